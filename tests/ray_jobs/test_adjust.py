"""The method `adjust` in the Ray stage."""

import pyarrow as pa

import cfx_runtime as cfx
from cfx_runtime.ray import Explain
from tests.adjust.casts import cast_pictures
from tests.server.servers import encoded


def test_a_row_has_the_picture_and_the_amounts_of_its_own_controls(tiny):
    green = cast_pictures(1, seed=1)[0][0]
    cases = [("pink", ["contrast"]), ("bright", ["tint"])]
    items = [{"image": encoded(green), "wanted": x, "never": never} for x, never in cases]
    columns = {"target_column": "wanted", "option_columns": {"exclude": "never"}}
    rows = Explain(tiny.casts, method="adjust", **columns)(pa.Table.from_pylist(items)).to_pylist()
    assert [[x["name"] for x in row["concepts"]] for row in rows] == [["tint"], ["brightness"]]
    explainer = cfx.load(tiny.casts)
    for row, (target, never) in zip(rows, cases, strict=True):
        expected = explainer.explain(green, target, method="adjust", exclude=never)
        assert cfx.Explanation.from_dict(row).to_dict() == expected.to_dict()
