"""Long work is never silent, and what the export would refuse is said before training."""

import itertools
import logging
from types import SimpleNamespace

import pytest
from torch import nn

import cfx_training
from cfx_runtime import progress
from tests.export.layer_zoo import Apply
from tests.shapes import CLASSES, shapes


def test_a_log_file_gets_a_line_every_ten_seconds(caplog, monkeypatch):
    monkeypatch.setattr(progress, "time", SimpleNamespace(monotonic=itertools.count(0, 4).__next__))
    with caplog.at_level(logging.INFO):
        assert [*progress.progress(range(8), "embedding")] == [*range(8)]
    assert caplog.messages == ["embedding: 3 of 8, 20 s left", "embedding: 6 of 8, 8 s left"]


def test_an_operator_without_a_gradient_is_named_before_the_images_are_read(tmp_path, caplog):
    network = nn.Sequential(nn.Flatten(), nn.Linear(3 * 14 * 18, 3), Apply(lambda x: x.cumsum(1)))
    model = {"factory": network, "height": 14, "width": 18, "classes": CLASSES}
    with pytest.raises(ValueError, match="too few readable images"):
        cfx_training.train_clarity(shapes(9), tmp_path / "run", classifier=model)
    assert "no gradient for CumSum" in caplog.text
    assert "--gradient analytic" in caplog.text
