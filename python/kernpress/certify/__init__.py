"""Bounds on the error on new data, from training rows or from held-out ones."""
