"""Predictions for rows that a fit has not seen."""
