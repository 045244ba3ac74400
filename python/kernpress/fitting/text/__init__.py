"""Fits the terms of text columns, and reduces each to one weight per n-gram."""
