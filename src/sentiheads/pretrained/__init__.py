"""The sentiment adapters, and the built-in models that they make."""
