"""Decides whether a model's log density is normalised, and by what constant it is not."""
