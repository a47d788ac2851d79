"""Turns a user's table or formula into a design matrix."""
