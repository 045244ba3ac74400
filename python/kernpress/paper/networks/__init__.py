"""The paper's classes of networks."""
