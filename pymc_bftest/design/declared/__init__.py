"""Designs whose structure is known, so that they simulate quickly and have a theory."""
