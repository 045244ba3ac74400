"""The paper's bounds as numbers."""
