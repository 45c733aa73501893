"""Run cfx's commands in this process."""

from functools import partial

from click.testing import CliRunner

import cfx_export.cli
import cfx_runtime.commands.main
import cfx_training.cli
import cfx_training.evaluation.cli


def _invoke(command, *arguments):
    return CliRunner().invoke(command.main, list(map(str, arguments)), catch_exceptions=False)


cfx_command = partial(_invoke, cfx_runtime.commands.main)
cfx_train = partial(_invoke, cfx_training.cli)
cfx_export_command = partial(_invoke, cfx_export.cli)
cfx_eval = partial(_invoke, cfx_training.evaluation.cli)


def succeeded(run):
    assert run.exit_code == 0, run.output
    return run


def refusal(run):
    """The one line of a command that failed."""
    assert (run.exit_code, run.stdout) == (1, ""), run.output
    (line,) = [line for line in run.stderr.splitlines() if line.startswith("Error")]
    assert run.stderr.endswith(f"{line}\n")
    return line
