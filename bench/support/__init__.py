"""Data, peers and timing, which the suites share."""
