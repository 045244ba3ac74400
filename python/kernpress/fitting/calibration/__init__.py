"""Calibrates probabilities and error bars on held-out predictions."""
