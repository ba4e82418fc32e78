"""Loads checkpoints and exports, and predicts with them."""
