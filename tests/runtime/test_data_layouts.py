"""Data sets as competitions, hubs and labelling tools ship them read as a clean table does."""

import json
import os
from dataclasses import replace
from pathlib import Path

import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import cfx_runtime as cfx
from cfx_runtime.auditing.collecting.cases import read_cases
from cfx_runtime.datasets.labels import Classes, Labelling
from cfx_runtime.datasets.layouts import list_splits
from cfx_runtime.inputs.formats import opened
from tests.data_sets import ANIMALS, IDS, LABELS, TRUTH, dot, folders, lay_out, pictures, table

PAIRS = [*zip(IDS, LABELS, strict=True)]
ONE_HOT = "{id},{cat},{dog}"
OTHERS = ["train/cat/a.png", "train/dog/b.png"]


def studio_task(name, label):
    result = [{"from_name": "animal", "value": {"choices": [label]}}]
    annotations = [{"result": result}, {"was_cancelled": True, "result": []}]
    data = {"image": f"/data/upload/1/0a1b2c3d-{name}.png"}
    return {"id": 1, "data": data, "annotations": annotations}


# The files, what is given as the data, and any settings.
LAYOUTS = {
    "class folders": (folders(""), "."),
    "splits": ([*folders("Validation/"), *OTHERS, "preview.png"], "."),
    "an archive's own folder": ([*folders("pets/test/"), *(f"pets/{x}" for x in OTHERS)], "."),
    "val and test": ([*folders("val/"), "test/cat/a.png", "preview.png"], "."),
    "folds": ([f"fold_{n % 3}/{y}/{x}.png" for n, (x, y) in enumerate(PAIRS)], "."),
    "masks in each class": ([*folders(""), *(f"{y}/masks/{x}.png" for x, y in PAIRS)], "."),
    "masks by name": ([*folders(""), *(f"{y}/{x}_mask.png" for x, y in PAIRS)], "."),
    "images and masks": ([f"{y}/{z}/{x}.png" for x, y in PAIRS for z in ("images", "masks")], "."),
    "ground truth": ([*folders("test/"), *OTHERS, "ground_truth/dog/x.png"], "."),
    "predictions beside class folders": (
        [*folders(""), ("scores.csv", table("file,label", "{label}/{id}.png,cat"))],
        ".",
    ),
    "ids in a folder named as the table": (
        [*pictures("pets/"), *pictures("other/"), ("pets.csv", table("id,has", "{id},{label}"))],
        "pets.csv",
    ),
    "ids without their zeros": (
        [
            *pictures("train/"),
            *pictures("test/"),
            ("trainLabels.csv", table("id,label", "{number},{label}")),
        ],
        "trainLabels.csv",
    ),
    "row numbers called id": (
        [*pictures("x/"), ("t.csv", table("id,shot,class", "{row},{id}.png,{label}"))],
        "t.csv",
    ),
    "a column for each class": (
        [*pictures("images/"), ("truth.csv", table("image_id,cat,dog", ONE_HOT))],
        ".",
    ),
    "numbers with exponents": (
        [*pictures(""), ("t.csv", table("id,cat,dog", "{id},{cat:e},{dog:.0E}"))],
        "t.csv",
    ),
    "Roboflow": (
        [*pictures("valid/"), ("valid/_classes.csv", table("filename, cat, dog", ONE_HOT))],
        ".",
    ),
    "metadata over shards": (
        [
            *(f"{n // 3}/{x}.png" for n, x in enumerate(IDS)),
            ("metadata.csv", table("file_name,label", "{shard}/{id}.png,{label}")),
        ],
        ".",
    ),
    "JSON lines": (
        [
            *pictures("test/"),
            ("test/metadata.jsonl", table("", '{{"file_name": "{id}.png", "label": "{label}"}}')),
        ],
        ".",
    ),
    "Label Studio": (
        [*pictures("photos/"), ("export.json", json.dumps([studio_task(*x) for x in PAIRS]))],
        ".",
    ),
    "paths of another machine": (
        [*folders(""), ("t.tsv", table("Path\tDx", "C:\\pets\\{label}\\{id}.png\t{label}"))],
        "t.tsv",
    ),
    "pandas' index": (
        [*pictures(""), ("t.csv", pd.DataFrame({"img": pictures(""), "y": LABELS}).to_csv())],
        "t.csv",
    ),
    "one table for both splits": (
        [
            *("train/a.png", "train/b.png", *pictures("val/")),
            ("labels.csv", table("file,label\na.png,cat\nb.png,dog", "{id}.png,{label}")),
        ],
        ".",
    ),
    "a table that lies elsewhere": (
        [*pictures("a/"), ("b/t.csv", table("photo;age;kind", "{id};3;{label}"))],
        "a",
        {"table": "b/t.csv", "label_column": "Kind"},
    ),
    "columns by flag": (
        [*pictures("a/"), ("t.csv", table("x,y,z", "{id},{id},{label}"))],
        "t.csv",
        {"file_column": "x", "label_column": "z"},
    ),
    "several labels for a class": (
        [
            f"{y if y == 'cat' else ('pug', 'Great_Dane')[n > 2]}/{x}.png"
            for n, (x, y) in enumerate(PAIRS)
        ],
        ".",
        {"label_map": {"pug": "dog", "great dane": "dog"}},
    ),
}


@pytest.fixture(autouse=True)
def in_an_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def held_out(data, **settings):
    return list_splits(Path(data), Labelling(**settings))[-1]


def truths(data, classes=ANIMALS, **settings):
    cases = read_cases(Path(data), Labelling(classes=classes, **settings))
    return {Path(x).stem: y for x, y in zip(cases.files, cases.truths, strict=True)}


@pytest.mark.parametrize("classes", [ANIMALS, Classes()], ids=["with a model", "without"])
@pytest.mark.parametrize("name", LAYOUTS)
def test_each_layout_gives_the_same_labels(name, classes):
    files, data, *settings = LAYOUTS[name]
    lay_out(files)
    listing = held_out(data, classes=classes, **dict(*settings))
    assert sorted(zip((x.stem for x in listing.files), listing.labels, strict=True)) == PAIRS
    assert all(map(Path.is_file, listing.files))
    assert not listing.skipped


def test_parquet_shards_give_their_own_pictures_and_class_names():
    features = {"info": {"features": {"label": {"names": ["dog", "cat"]}}}}
    Path("data").mkdir()
    for name, rows in {"train-0": [0], "test-00000-9f": [1, 2, 3], "test-00001-9f": [4, 5]}.items():
        images = [{"bytes": dot(row), "path": None} for row in rows]
        columns = {"image": images, "label": [-1 if x == 5 else x % 2 for x in rows]}
        shard = pa.table(columns, metadata={"huggingface": json.dumps(features)})
        pq.write_table(shard, f"data/{name}.parquet", row_group_size=2)
    listing, levels = held_out("."), []
    for file in listing.files:
        with opened(file) as image:
            levels.append(image.getpixel((0, 0)))
    assert (levels, listing.labels) == ([1, 2, 3, 4], ["cat", "dog", "cat", "dog"])
    assert ([x.cause for x in listing.skipped], listing.order) == (["no_label"], ["dog", "cat"])


@pytest.mark.parametrize(
    ("names", "classes"),
    [
        (("000", "001"), ANIMALS),
        (("n02121808", "n02084071"), replace(ANIMALS, ids=("n02121808", "n02084071"))),
        (("CAT", "Sea_Dog"), Classes(("cat", "sea dog"))),
    ],
)
def test_labels_need_not_be_the_classes_names(names, classes):
    lay_out(f"{names[TRUTH[x][0]]}/{x}.png" for x in IDS)
    assert truths(".", classes) == TRUTH


@pytest.mark.parametrize(
    "text",
    [
        "Image Index,Finding Labels,Age\na.png,No Finding,3\nb.png,Dog|Cat,4\nc.png,Dog,5",
        "Path,Age,No Finding,Cat,Dog\na.png,3,1.0,,0.0\nb.png,4,,1.0,1.0\nc.png,5,,0.0,1.0",
        "image,tags\na,\nb,cat dog\nc,\"['dog']\"",
    ],
)
def test_several_labels_or_none(text):
    lay_out(["a.png", "b.png", "c.png", ("t.csv", text)])
    found = truths("t.csv", replace(ANIMALS, multi_label=True))
    assert found == {"a": (), "b": (0, 1), "c": (1,)}


def test_letter_case_may_vary_where_the_classes_settle_it():
    lay_out([("t.csv", "file,label\na.png,cat\nb.png,CAT")])
    assert truths("t.csv") == {"a": (0,), "b": (0,)}
    assert truths("t.csv", Classes(("CAT", "cat"))) == {"a": (1,), "b": (0,)}


def test_the_models_classes_tell_folds_and_masks_from_classes():
    lay_out(f"{'AB'[n > 2]}/{('faces', 'masks')[TRUTH[x][0]]}/{x}.png" for n, x in enumerate(IDS))
    assert truths(".", Classes(("faces", "masks"))) == TRUTH


@pytest.mark.parametrize("classes", [ANIMALS, Classes()])
def test_folds_that_have_splits_are_not_pooled(classes):
    lay_out(x for fold in "12" for name in ("train", "val") for x in folders(f"fold{fold}/{name}/"))
    with pytest.raises(cfx.Error, match="several data sets; give one of them, such as fold1"):
        held_out(".", classes=classes)


def test_a_class_may_end_as_a_folder_of_masks_does():
    lay_out(["ford_gt/a.png", "with_mask/b.png", "mask/c.png", "bus/d.png", "bus_masks/d.png"])
    assert held_out(".").labels == ["bus", "ford_gt", "mask", "with_mask"]


@pytest.mark.parametrize(
    ("files", "data", "message"),
    [
        (
            [("t.csv", table("id,age,kind", "{id},3,a {label}"))],
            "t.csv",
            "id, age, kind. Name one with --label-column",
        ),
        (
            [("t.csv", table("a,b,label", "{id},{id},{label}"))],
            "t.csv",
            "a, b, label. Name one with --file-column",
        ),
        ([("t.csv", table("", "{id},{label}"))], "t.csv", "needs a header"),
        ([("t.csv", table("id,cat,dog", "{id},{cat},0.5"))], "t.csv", "line 2: 'dog' is '0.5'"),
        (
            [*pictures("b/"), ("t.csv", table("id,label", "{id},{label}"))],
            "t.csv",
            "may be a/.* or b/",
        ),
        (
            [(x, table("id,label", "{id},{label}")) for x in ("x.csv", "y.csv")],
            ".",
            "with --labels",
        ),
        (["scans/cat/x.dcm"], "scans", "DICOM; convert it to PNG as production does"),
        (["one.png"], "one.png", "is no CSV, JSON or Parquet table; give one, or class folders"),
        ([*OTHERS, "test/x.png"], ".", "to audit the training images, give train"),
    ],
)
def test_what_is_not_evident_is_refused_with_its_remedy(files, data, message):
    lay_out([*pictures("a/"), *files])
    with pytest.raises(cfx.Error, match=message):
        truths(data)


@pytest.mark.parametrize("last", ["", ' and more"'])
def test_an_open_quote_among_notes_hides_no_rows(last):
    rows = 'file,label,note\na.png,cat,"two\nlines, truly"\nb.png,dog,{}blurry\nc.png,dog,ok'
    lay_out([("sound.csv", rows.format("")), ("open.csv", rows.format('"') + last)])
    assert len(held_out("sound.csv").files) == 3
    with pytest.raises(cfx.Error, match="line 4: a quote is left open"):
        held_out("open.csv")


def test_a_class_folder_that_cannot_be_listed_is_skipped(monkeypatch):
    def scandir(path, real=os.scandir):
        if Path(path).name == "dog":
            raise PermissionError(13, "Permission denied")
        return real(path)

    lay_out(folders(""))
    with monkeypatch.context() as patch:
        patch.setattr(os, "scandir", scandir)
        (skipped,) = held_out(".").skipped
    assert (skipped.cause, skipped.error) == ("folder", "cannot read dog: Permission denied")


def test_a_map_to_no_class_is_refused_and_an_idle_one_is_named(caplog):
    lay_out(folders(""))
    with pytest.raises(ValueError, match="did you mean 'dog'"):
        truths(".", label_map={"cat": "dgo"})
    assert truths(".", label_map={"pug": "dog"}) == TRUTH
    assert "--map names 'pug'" in caplog.text


def test_only_a_few_unknown_labels_get_a_search_for_the_nearest_class():
    errors = ANIMALS.indices(f"kind {n}" for n in range(1000)).values()
    assert sum("the nearest" in str(error) for error in errors) == 10
