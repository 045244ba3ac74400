"""Losses of scores f (n, k) against targets y. A fit minimises Σ weight·loss + alpha·‖f‖²/2."""
