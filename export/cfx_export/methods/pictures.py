"""Between uint8 pixels and the floats that networks take, in a graph."""

from onnx import TensorProto

from cfx_export.graphs.values import Port, Value, op


def pixel_port(name: str, shape: tuple[int, int, int]) -> Port:
    return Port(name, shape, TensorProto.UINT8)


def unit_value(pixels: Value) -> Value:
    """uint8 [N, H, W, C] to floats in 0..1, [N, C, H, W]."""
    # Transposed first: ONNX Runtime broadcasts very slowly over a last axis of length 1.
    return pixels.to_float().transpose(0, 3, 1, 2) / 255


def pixel_value(images: Value) -> Value:
    return op("Cast", op("Round", images * 255).transpose(0, 2, 3, 1), to=TensorProto.UINT8)
