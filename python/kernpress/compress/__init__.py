"""Compresses a fitted model by selecting, optimising and quantising its landmarks.

`api` reads the `inputs`, and `linearization` turns the model's loss into a least squares `problem`.
For each landmark count that `search` tries, it runs `selection`, `optimization` and `quantization`
on that problem, and `validation` measures the result.
"""
