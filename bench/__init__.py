"""The benchmarks. Run `python -m bench` in the clone."""
