"""Passes and s-by-s algebra on an NVIDIA GPU, through CuPy.

`gpu` and `rows` can be imported without CuPy. The other modules need it.
"""
