"""Write ONNX graphs as expressions."""
