"""Summarizes a file of predictions: shares, significant changes and themes."""
