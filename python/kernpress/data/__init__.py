"""Validates and encodes input: frames, arrays, sparse matrices, labels and parameters."""
