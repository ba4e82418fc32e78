"""Semantic enhancement augmentation (CISEA-MRFE, §3.4 and Eq. 8)."""
