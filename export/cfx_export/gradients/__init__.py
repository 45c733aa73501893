"""Reverse-mode differentiation of ONNX graphs: one rule for each operator."""
