"""What `cfx bench` reports and decides. Where time matters, the clock is a made-up one."""

import json
from pathlib import Path
from unittest import mock

import numpy as np
import pytest
from PIL import Image

import cfx_runtime as cfx
from cfx_runtime.bench import slowdown
from cfx_runtime.bench.charts import line_chart
from cfx_runtime.bench.workloads import Setup, Workload, with_targets
from cfx_runtime.commands import bench
from tests.commands import cfx_command, refusal, succeeded
from tests.server.servers import edited_bundle

QUICKLY = ("--method", "clarity", "--seconds", 0)


def with_defaults(bundle, folder, **defaults):
    def edit(manifest):
        manifest["methods"]["clarity"]["rules"]["adaptive"]["defaults"] |= defaults

    return edited_bundle(bundle, folder, edit)


@pytest.fixture
def clock_of_steps(monkeypatch):
    """A call takes a millisecond, and one more for each step."""

    def timed(function, *arguments):
        results = function(*arguments)
        return results, 1.0 + sum(result.steps for result in results)

    monkeypatch.setattr(slowdown, "timed", timed)


def test_json_holds_every_combination_and_the_machine(mnist_bundle, tmp_path):
    options = ("--batch", 1, "--batch", 300, "--threads", 1, *QUICKLY, "--json")
    run = succeeded(cfx_command("bench", mnist_bundle, *options, "--plot", tmp_path / "plot.png"))
    report = json.loads(run.stdout)
    assert {"cpu", "cores", "onnxruntime", "cfx-runtime"} <= report["machine"].keys()
    assert [(row["batch"], row["threads"]) for row in report["results"]] == [(1, 1), (300, 1)]
    for row in report["results"]:
        assert (row["found"], row["calls"], row["p99_ms"]) == (1, 3, None)
        assert list(row["parts_ms"]) == ["preprocess", "encode", "search", "decode"]
        assert min(row["load_ms"], row["first_call_ms"], *row["parts_ms"].values()) > 0
    assert Image.open(tmp_path / "plot.png").width > 500


def test_a_time_limit_gives_the_shares_found_and_late(mnist_bundle):
    def row(*limit):
        run = cfx_command("bench", mnist_bundle, *QUICKLY, "--batch", 1, "--json", *limit)
        return json.loads(succeeded(run).stdout)["results"][0]

    none, ample, unlimited = row("--time-limit", 0), row("--time-limit", 100), row()
    assert [(x["found"], x["late"]) for x in (none, ample, unlimited)] == [
        (0, 1),
        (1, 0),
        (1, None),
    ]
    assert ample["slowest_ms"] >= ample["p50_ms"]
    cost = ample["in_predictions"]["slowest"]
    assert cost == pytest.approx(ample["slowest_ms"] / ample["predict_ms"])
    assert "0 or more seconds" in refusal(cfx_command("bench", mnist_bundle, "--time-limit", -1))


def test_a_default_batch_that_would_take_long_is_left_out(monkeypatch):
    ten_a_second = mock.Mock(return_value=mock.Mock(images_per_second=10))
    monkeypatch.setattr(bench, "measure", ten_a_second)
    setups = [Setup("patch", None, size, "cpu", 1) for size in (1, 16, 256)]
    for seconds, may_skip, timed in ((2, True, 1), (10, True, 2), (2, False, 3)):
        assert len(bench._measure_each(Path(), setups, None, seconds, may_skip)) == timed


def test_the_users_files_are_timed_and_a_bad_one_is_skipped(mnist_bundle, digits, tmp_path):
    Image.fromarray(digits[3]).resize((90, 70)).save(tmp_path / "three.JPG")
    (tmp_path / "bad.png").write_text("junk")
    run = succeeded(cfx_command("bench", mnist_bundle, tmp_path, "--batch", 2, "--seconds", 0))
    assert "bad.png" in run.stderr
    assert run.stdout.count("| clarity | 2 ") == run.stdout.count("| edit    | 2 ") == 3


def test_no_target_is_a_class_that_the_image_has(mnist_bundle, digits):
    cases = with_targets(list(digits), [explainer := cfx.load(mnist_bundle)])
    sources = explainer.predict(cases.images).argmax(1).astype(str)
    assert len(set(cases.targets)) == 10
    assert not (sources == cases.targets).any()
    batches = Workload([*"abcde"], [*"12345"]).batches(3)
    assert [batch.targets for batch in batches] == [[*"123"], [*"451"]]


@pytest.mark.usefixtures("clock_of_steps")
@pytest.mark.parametrize(
    ("defaults", "complaint"),
    [({}, None), ({"radius": 0.5}, "times as long"), ({"max_steps": 1}, "needs 0.98")],
)
def test_the_gate_fails_a_slower_bundle_and_one_that_gives_up(
    mnist_bundle, tmp_path, defaults, complaint
):
    new = with_defaults(mnist_bundle, tmp_path / "new", **defaults)
    run = cfx_command("bench", new, "--against", mnist_bundle, *QUICKLY, "--json")
    assert (run.exit_code, json.loads(run.stdout)["passed"]) == (bool(complaint), not complaint)
    assert (complaint or "") in run.stderr


@pytest.mark.usefixtures("clock_of_steps")
def test_failing_early_is_no_speed_even_where_failure_is_allowed(mnist_bundle, tmp_path):
    new = with_defaults(mnist_bundle, tmp_path / "new", max_steps=2)
    options = ("--against", mnist_bundle, *QUICKLY, "--min-found", 0)
    assert "times as long" in cfx_command("bench", new, *options).stderr


@pytest.mark.parametrize(
    ("options", "message"),
    [
        (["--method", "countex"], "unknown method"),
        (["--step-rule", "sparse"], "unknown clarity step rule"),
        (["--device", "cuda:999"], "cannot use"),
        (["--threads", 0], "threads must be"),
        (["--seconds", "nan"], "--seconds"),
        (["--min-found", 0.9], "need --against"),
        (["--plot", __file__], "writes a PNG"),
        (["--plot", Path(__file__).parents[2] / "docs/figures/demo.png"], "exists already"),
        (["nowhere.png"], "none of the images"),
    ],
)
def test_bad_input_is_refused_before_the_timing(mnist_bundle, options, message):
    assert message in refusal(cfx_command("bench", mnist_bundle, *options))


@pytest.mark.parametrize("values", [[1], [0.003, 0.97], [7, 12_345], [10, 1000], [0.6, 0.61]])
def test_a_chart_shows_every_point(values):
    chart = np.asarray(line_chart({"": [(value, value) for value in values]}, "", ""))
    blue = (chart == (38, 104, 188)).all(2)
    assert blue.sum() > 20 * len(values)
    assert not blue[[0, -1]].any()
    assert not blue[:, [0, -1]].any()
