"""From a description, a checkpoint, a hub or an ONNX file to a classifier."""
