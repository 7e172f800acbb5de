"""Engines of whole ONNX models: built by TensorRT's own parser, run, and inspected."""
