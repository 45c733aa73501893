import io
import logging
import sys

from cfx_runtime.commands.reporting import logging_to_terminal
from cfx_runtime.inputs.preprocessing import Preprocessing
from cfx_training.data.splits import Split
from tests.shapes import shapes


class Terminal(io.StringIO):
    def isatty(self):
        return True


def test_a_bar_shows_under_a_command_and_not_in_a_library_call(monkeypatch, caplog):
    caplog.set_level(logging.WARNING)
    monkeypatch.setattr(sys, "stderr", terminal := Terminal())
    images = Split(list(shapes(3)[0]), None)
    images.read(Preprocessing(8, 8, 3))
    assert terminal.getvalue() == ""
    with logging_to_terminal():
        images.read(Preprocessing(8, 8, 3))
    assert "reading" in terminal.getvalue()
