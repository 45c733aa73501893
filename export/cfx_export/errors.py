"""The export's own error."""

from cfx_runtime.errors import Error


class ExportError(Error, RuntimeError):
    """A model cannot be exported, or its graph disagrees with PyTorch."""
