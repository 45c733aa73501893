"""Read, run, rewrite and split classifiers that are ONNX graphs."""
