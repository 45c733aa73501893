"""Every method of every tiny bundle, in every bucket, on the stand-ins for CUDA."""

import pytest

from tests.gpu.test_on_stand_ins import assert_all_captured, libraries, on_cuda
from tests.tiny_runs import BUNDLES

__all__ = ["libraries", "on_cuda"]


@pytest.mark.parametrize("name", BUNDLES)
def test_every_graph_is_captured_in_every_bucket(on_cuda, tiny, name):
    assert_all_captured(on_cuda, getattr(tiny, name))
