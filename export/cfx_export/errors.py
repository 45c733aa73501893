"""The export's own error."""

import re

from cfx_runtime.errors import Error


class ExportError(Error, RuntimeError):
    """A model cannot be exported, or its graph disagrees with PyTorch."""


def holder(scopes: list[str]) -> str:
    """Where an operator is, from the paths of the modules around it and then the call's name."""
    *_, module, call = ["", "", *scopes]
    name = re.sub(r"^(network\b\.?)*(model\b\.?)?", "", module)  # cfx's own wrappers.
    return f"module {name!r} (at {call})" if name else f"the model's own forward (at {call})"
