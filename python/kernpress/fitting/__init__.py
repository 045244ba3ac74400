"""Chooses the kernel, learns its parameters, and solves."""
