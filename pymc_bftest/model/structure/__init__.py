"""Finds the structure in a density that lets part of it be integrated out."""
