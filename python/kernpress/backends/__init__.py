"""Where the rows live, and who runs the passes over them."""
