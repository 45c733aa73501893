"""Let only tensors and tensor operators through from a `.pt2` archive.

`torch.export.load` trusts its file. It unpickles weights and sample inputs, loads compiled
libraries, evaluates sizes as Python, imports what a tree's type names, and writes the graph's names
into source code. So torch never sees the given archive, only a new one made of the checked parts.
"""

import ast
import io
import json
import re
import zipfile
from typing import Any

import torch

from cfx_runtime.errors import BundleError

_GRAPH, _SAMPLE_INPUTS = "models/model.json", "data/sample_inputs/model.pt"
_LISTS = ("data/weights/model_weights_config.json", "data/constants/model_constants_config.json")
_TENSOR = r"weight_\d+|tensor_\d+"
_RAW_PART = (
    rf"data/(weights|constants)/({_TENSOR})"
    r"|archive_format|archive_version|byteorder|\.data/(version|serialization_id)"
)

# No bracket, quote or line break, so it cannot make a call wherever it is pasted.
_PLAIN_TEXT = r"[\w .,+*/>-]*"
_VARIABLES = {"name", "as_name", "forward_arg_names", "user_input_name"}
_LIBRARY_OPERATOR = r"torch\.ops\.(aten|prims|torchvision)\.(\w+)\.(\w+)"
_FILE_OPERATORS = {"from_file", "save"}
_OTHER_OPERATOR = (
    r"_operator\.(getitem|add|sub|mul|truediv|floordiv|mod|pow|neg|pos|and_|or_|eq|ne|[lg][te])"
    r"|math\.(ceil|floor|trunc)|torch\._?sym_(int|float|max|min|not|ite|sqrt|sum)"
    r"|torch\.ops\.higher_order\.(cond|wrap_with_set_grad_enabled|wrap_with_autocast)"
)
_SIZE_FUNCTION = (
    r"Symbol|Integer|Rational|Float|Add|Mul|Pow|Max|Min|(Python)?Mod|(Floor|Ceil|Clean)Div"
    r"|(Int|Float)TrueDiv|(Trunc|Floor|Ceil|Round)ToInt|ToFloat"
    r"|Equality|Unequality|(Strict)?(Greater|Less)Than|And|Or|Not|true|false"
)
_CONTAINERS = (None, "builtins.tuple", "builtins.list", "builtins.dict")


def without_code(archive: bytes) -> bytes:
    """The same program, or `BundleError` if any part of it could run code."""
    file = io.BytesIO()
    with zipfile.ZipFile(io.BytesIO(archive)) as given, zipfile.ZipFile(file, "w") as checked:
        for name in given.namelist():
            part = name.partition("/")[2]
            checked.writestr(f"archive/{part}", _checked_part(part, given.read(name)))
    return file.getvalue()


def _checked_part(part: str, content: bytes) -> bytes | str:
    if part == _GRAPH:
        return json.dumps(_checked(json.loads(content)))
    if part in _LISTS:
        listed = _checked(json.loads(content))
        for name, entry in listed["config"].items():
            is_raw = entry["use_pickle"] is False and re.fullmatch(_TENSOR, entry["path_name"])
            _require(is_raw, f"the pickle {name}")
        return json.dumps(listed)
    if part == _SAMPLE_INPUTS:  # A pickle, which nothing needs.
        return b""
    _require(re.fullmatch(_RAW_PART, part), f"the file {part}")
    return content


def _checked(value: Any, key: str = "") -> Any:
    """A value of the JSON, without the notes and guards that running it does not need."""
    if key in ("metadata", "treespec_namedtuple_fields"):
        return {}
    if key == "guards_code":
        return []
    if isinstance(value, dict):
        return {_checked(name): _checked(each, name) for name, each in value.items()}
    if isinstance(value, list):
        return [_checked(each, key) for each in value]
    if isinstance(value, str):
        _require(_is_harmless(value, key), f"the {key or 'key'} {value}")
    return value


def _is_harmless(text: str, key: str) -> bool:
    if key in ("target", "as_operator"):
        return _is_tensor_operator(text)
    if key == "expr_str":
        return all(map(_is_arithmetic, ast.walk(ast.parse(text, mode="eval"))))
    if key in ("in_spec", "out_spec"):
        return _is_plain_tree(json.loads(text)[1])
    return bool(re.fullmatch(r"\w*" if key in _VARIABLES else _PLAIN_TEXT, text))


def _is_tensor_operator(target: str) -> bool:
    match = re.fullmatch(_LIBRARY_OPERATOR, target)
    if not match:
        return bool(re.fullmatch(_OTHER_OPERATOR, target))
    library, name, overload = match.groups()
    operator = getattr(getattr(torch.ops, library), name)
    return name not in _FILE_OPERATORS and overload in operator.overloads()


def _is_arithmetic(node: ast.AST) -> bool:
    if isinstance(node, ast.Name):
        return bool(re.fullmatch(_SIZE_FUNCTION, node.id))
    if isinstance(node, ast.Constant):  # SymPy evaluates a text again.
        return bool(re.fullmatch(r"\w+|[\d.e+-]+", str(node.value)))
    return isinstance(
        node, ast.Expression | ast.Call | ast.keyword | ast.Load | ast.UnaryOp | ast.USub
    )


def _is_plain_tree(tree: dict[str, Any]) -> bool:
    return (
        tree["type"] in _CONTAINERS
        and tree["context"] in (None, "null", "[]")
        and all(map(_is_plain_tree, tree["children_spec"]))
    )


def _require(holds: object, what: str) -> None:
    if not holds:
        raise BundleError(f"it has {what!a:.80}, which could run code")
