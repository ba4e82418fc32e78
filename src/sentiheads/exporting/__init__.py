"""Writes a model as one graph for ONNX Runtime or OpenVINO."""
