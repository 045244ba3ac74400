"""Interventional Shapley values of the raw columns, one additive term at a time."""
