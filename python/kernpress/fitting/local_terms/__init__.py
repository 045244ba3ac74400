"""Local terms: kernel terms with short length scales in a few columns, learned on residuals."""
