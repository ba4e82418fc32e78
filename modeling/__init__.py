"""The models, one module for each group of equations, and the inference core."""
