"""From an ONNX model and its libraries to a check for each distinct plugin node."""
