"""The fitted model, its kernel, and their numbers as bits."""
