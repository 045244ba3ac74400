"""What `python -m bench NAME` runs."""
