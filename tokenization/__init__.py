"""From a raw text to the ids that a model reads."""
