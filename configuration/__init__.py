"""Typed configs. Like tokenization/ and modeling/, this code is copied into every checkpoint."""
