"""Trains small models on a larger model's outputs."""
