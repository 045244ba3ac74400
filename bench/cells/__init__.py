"""The cells of everything.py. Each module's `cells(options)` yields a name and a builder."""
