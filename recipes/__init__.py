"""Training scripts and their presets."""
