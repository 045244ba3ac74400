"""The pictures of the paper's claims."""
