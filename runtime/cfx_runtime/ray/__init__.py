"""Explain images with Ray Data. Needs the `ray` extra."""

from cfx_runtime.errors import needs_extra

with needs_extra("ray"):
    from cfx_runtime.ray.stage import Explain

__all__ = ["Explain"]
