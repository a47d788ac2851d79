"""Accuracy and time of the evidence estimators, beside their peers."""
