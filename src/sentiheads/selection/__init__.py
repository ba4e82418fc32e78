"""Selects rows to label or to check, and compares two models."""
