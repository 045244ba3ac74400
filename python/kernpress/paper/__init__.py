"""Goel and Klivans's constructions: Algorithm 1's selection scheme, and Problem 3."""
