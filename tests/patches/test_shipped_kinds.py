"""`cfx build` on models as their owners ship them. ONNX Runtime on the file is the reference."""

import numpy as np
import onnx
import pytest
from onnx import TensorProto, helper
from PIL import Image, ImageOps

import cfx_export
import cfx_runtime as cfx
from tests.commands import cfx_command, succeeded
from tests.export.layer_zoo import Apply
from tests.flawed_parts import spot_cnn, spotted
from tests.onnx_files import as_input, exported, in_production

IMAGES, LABELS = spotted(30)
NEW, NEW_LABELS = spotted(9, seed=5)
GREY = (128, 128, 128)


def test_a_padded_average_that_scores_and_has_seen_only_good_parts(tmp_path, caplog):
    def averaged(x, a, b):
        return 42 + (a(x) + b(x.flip(3))).amax(1) * 100

    def scores(images):
        padded = [ImageOps.pad(Image.fromarray(x), (30, 30), color=GREY) for x in images]
        return in_production(file, as_input(padded))[:, 0].numpy()

    model = Apply(averaged, spot_cnn(as_labels=True), spot_cnn(as_labels=True))
    file = exported(model, as_input(IMAGES[:2]), tmp_path / "model.onnx", open_axes=(0, 2))
    for index, image in enumerate(NEW):
        Image.fromarray(image).save(tmp_path / f"{index}.png")
    rows = "".join(f"{index}.png,{score:.1f}\n" for index, score in enumerate(scores(NEW)))
    (expect := tmp_path / "production.csv").write_text("file,score\n" + rows)
    keys = {"onnx": file, "height": 30, "aspect": "pad", "pad_colour": GREY}
    keys |= {"classes": ["good", "flawed"], "output": "score", "threshold": 42}
    cfx_export.build((IMAGES[LABELS == 0], None), bundle := tmp_path / "b", keys, expect=expect)
    assert "weights" not in caplog.text
    assert "sigmoid((score - 42" in succeeded(cfx_command("inspect", bundle)).stdout

    flawed = NEW[NEW_LABELS > 0]
    flawed[0, :3, 24:27] = 240  # It touches the padding.
    results = cfx.load(bundle).explain_batch(flawed)
    assert {(result.status, result.target) for result in results} == {("found", "good")}
    answers = np.array([result.image for result in results])
    assert (np.delete(answers, range(3, 27), 1) == GREY).all()
    assert scores(answers[:, 3:27]).max() < 42 < scores(flawed).min()


def test_a_head_from_scikit_learn_whose_spare_outputs_have_no_name(tmp_path):
    model = onnx.load(exported(spot_cnn()[:4], as_input(IMAGES[:2]), file := tmp_path / "m.onnx"))
    head = helper.make_node(
        "LinearClassifier", [model.graph.output.pop().name], ["label", "p"], domain="ai.onnx.ml",
        classlabels_strings=["", "bright", "", "dark"], post_transform="LOGISTIC",
        coefficients=[0.0, 0, 50, 0, 0, 0, 0, 50], intercepts=[0.0, -10, 0, -10],
    )  # fmt: skip
    model.graph.node.append(head)
    model.graph.output.append(helper.make_tensor_value_info("p", TensorProto.FLOAT, [None, 4]))
    model.opset_import.append(helper.make_opsetid("ai.onnx.ml", 1))
    onnx.save(model, file)
    keys = {"onnx": str(file), "output": "label_probabilities", "threshold": [0.5, 0.9, 0.5, 0.1]}
    cfx_export.build((IMAGES, None), tmp_path / "bundle", keys)
    explainer, before = cfx.load(tmp_path / "bundle"), in_production(file, as_input(NEW)).numpy()
    assert explainer.predict(NEW) == pytest.approx(before, abs=1e-5)
    nearest = 1 + 2 * abs(before - keys["threshold"])[:, 1::2].argmin(1)
    results = explainer.explain_batch(NEW)
    assert [result.target_index for result in results] == nearest.tolist()
    assert {result.status for result in results} == {"found"}
