"""Weighted ridge solvers: exact, iterative, and on landmarks."""
