"""ONNX files as exporters and quantisers write them, and what production gets from them."""

import copy
import json
import warnings

import numpy as np
import onnx
import onnxruntime as ort
import timm
import torch
from onnx import helper, numpy_helper
from onnxruntime import quantization
from onnxruntime.transformers import float16

from cfx_training.countex.stored import CountexRun
from cfx_training.pixels import to_unit
from cfx_training.runs import read_run


def as_input(images):
    return to_unit(torch.tensor(np.array(images))).contiguous()


def exported(model, example, file, opset=17, open_axes=(0,)):
    """By PyTorch's older exporter, which wrote most of the files that exist."""
    axes = {"x": {axis: f"size{axis}" for axis in open_axes}}
    with warnings.catch_warnings(action="ignore"):
        torch.onnx.export(
            model.eval(), (example,), file, input_names=["x"], dynamic_axes=axes,
            opset_version=opset, dynamo=False,
        )  # fmt: skip
    return str(file)


def rounded(kind, model, batch, file, may_overflow=False):
    """`kind` is float16, converted (to float16), dynamic, or else QDQ or QOperator on `batch`."""
    if kind == "float16":
        return exported(copy.deepcopy(model).half(), batch[:2].half(), file)
    source = exported(model, batch[:2], file.with_name("float.onnx"))
    if kind == "converted":
        onnx.save(float16.convert_float_to_float16(onnx.load(source), keep_io_types=True), file)
        return str(file)
    unsigned = quantization.QuantType.QUInt8
    if kind == "dynamic":
        quantization.quantize_dynamic(source, file, weight_type=unsigned)
        return str(file)

    class Rows(quantization.CalibrationDataReader):
        rows = iter(batch.split(1))

        def get_next(self):
            return next(({"x": row.numpy()} for row in self.rows), None)

    settings = {"quant_format": quantization.QuantFormat[kind], "per_channel": True}
    settings |= {"activation_type": unsigned} if kind == "QOperator" else {}
    # Weights of 7 bits give the same sums on every CPU.
    quantization.quantize_static(source, file, Rows(), reduce_range=not may_overflow, **settings)
    return str(file)


def in_production(file, batch):
    """ONNX Runtime on the file itself, one image at a time."""
    session = ort.InferenceSession(file, providers=["CPUExecutionProvider"])
    port = session.get_inputs()[0]
    batch = batch.half() if port.type == "tensor(float16)" else batch
    rows = [session.run(None, {port.name: row.numpy()})[0].ravel() for row in batch.split(1)]
    return torch.tensor(np.array(rows)).float()


def written(text, **weights):
    """A model from ONNX's text form of a graph, with `weights` as its initializers."""
    model = onnx.parser.parse_model(f'<ir_version: 10, opset_import: ["": 18]> model {text}')
    for name, weight in weights.items():
        model.graph.initializer.append(numpy_helper.from_array(np.asarray(weight), name))
    domains = {node.domain for node in model.graph.node} - {""}
    model.opset_import.extend(helper.make_opsetid(domain, 1) for domain in domains)
    return model


def resnet18_as_a_file(run, folder):
    """The classifier of a CounTEX run of timm's ResNet18, as an ONNX file with its TOML file."""
    head = CountexRun.read(stored := read_run(run)).top.original.state_dict()
    model = timm.create_model("resnet18.a1_in1k", pretrained=True, num_classes=len(head["bias"]))
    model.fc.load_state_dict(head)
    torch.onnx.export(model.eval(), (torch.rand(1, 3, 224, 224),), folder / "model.onnx")
    config = model.pretrained_cfg
    keys = {key: config[key] for key in ("mean", "std", "interpolation")}
    keys |= {"onnx": "model.onnx", "resize": 235, "classes": stored.index.classes}
    text = "".join(f"{key} = {json.dumps(value)}\n" for key, value in keys.items())
    (folder / "model.toml").write_text(text)
    return folder / "model.toml"
