"""The kernel's spectrum, and pictures of fitted models."""
