"""A table's labels come from the one column that fits, or the choices are listed."""

from dataclasses import replace
from pathlib import Path

import pytest

import cfx_runtime as cfx
from cfx_runtime.auditing.collecting.cases import read_cases
from cfx_runtime.datasets.labels import Classes, Labelling
from cfx_runtime.datasets.layouts import list_splits
from cfx_training.data.sources import read_data
from tests.data_sets import ANIMALS, IDS, LABELS, TRUTH, folders, lay_out, pictures, table


@pytest.fixture(autouse=True)
def in_an_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def cases_in(text, classes=ANIMALS, leave_out=(), **settings):
    lay_out([("t.csv", text)])
    return read_cases(Path("t.csv"), Labelling(classes=classes, **settings), leave_out)


def listing_in(text, **settings):
    lay_out([("t.csv", text)])
    return list_splits(Path("t.csv"), Labelling(**settings))[0]


@pytest.mark.parametrize(
    ("header", "row", "settings"),
    [
        ("is_cat", "{cat}", {}),
        ("hasCat,age", "{cat}.0,3", {}),
        ("cat,age", "{cat},3", {"label_column": "cat"}),
        ("is_pet", "{cat}", {"label_column": "is_pet", "label_map": {1: "cat", 0: "dog"}}),
        ("label,label_name", "{cat},{label}", {}),
        ("label,animal", "{cat},{label}", {}),
        ("label,cat,dog", "{cat},{cat},{dog}", {}),
        ("class_idx,camera", "{dog},{cat}", {}),
        ("camera,kind", "{cat},{label}", {}),
        ("species,breed", "{label},b{row}", {}),
        ("prediction,label,resnet", "cat,{label},dog", {}),
        ("label,cat,dog", "{label},0.5,0.5", {}),
    ],
)
def test_the_reading_that_fits_is_taken(header, row, settings):
    cases = cases_in(table(f"file,{header}", "{id}.png," + row), **settings)
    assert cases.truths == [TRUTH[name] for name in IDS]


@pytest.mark.parametrize(
    ("header", "row", "settings", "message"),
    [
        ("camera", "{cat}", {}, "file, camera. Name one with --label-column"),
        ("not_cat", "{dog}", {}, "--label-column"),
        ("prediction", "{label}", {}, "--label-column"),
        ("is_pet", "{cat}", {"label_column": "is_pet"}, "--map 1=CLASS"),
        ("label,true_label", "cat,{label}", {}, "'label' or 'true_label', which differ"),
        ("label,relabel", "cat,{label}", {}, "'label' or 'relabel', which differ"),
        ("label,target", "{cat},{dog}", {}, "'label' or 'target', which differ"),
        ("label,label_name", "{cat},a {label}", {}, "'label' or 'label_name', which differ"),
    ],
)
def test_any_other_is_refused_with_the_choices(header, row, settings, message):
    with pytest.raises(cfx.Error, match=message):
        cases_in(table(f"file,{header}", "{id}.png," + row), **settings)


def test_two_columns_of_different_files_are_refused():
    lay_out([*pictures("raw/"), *pictures("crop/")])
    with pytest.raises(cfx.Error, match="--file-column"):
        cases_in(table("image,path,label", "raw/{id}.png,crop/{id}.png,{label}"))
    assert len(cases_in(table("image,path,label", "{id}.png,crop/{id}.png,{label}")).files) == 6


@pytest.mark.parametrize("camera", ["{shard}", "lens {shard}"])
def test_a_camera_does_not_replace_the_class_folders(camera):
    lay_out([*folders(""), ("metadata.csv", table("file,camera", "{label}/{id}.png," + camera))])
    assert sorted(list_splits(Path(), Labelling(classes=ANIMALS))[0].labels) == sorted(LABELS)
    if camera != "{shard}":
        with pytest.raises(cfx.Error, match="give --label-column camera"):
            list_splits(Path())


def test_without_a_model_a_tables_numbers_order_its_names():
    listing = listing_in(table("file,label,label_name", "{id}.png,{cat},{label}"))
    assert (listing.labels, listing.order) == (LABELS, ["dog", "cat"])


@pytest.mark.parametrize("name", ["text", "note", "label", "target", "split", "train"])
def test_a_column_for_a_class_may_have_any_name(name):
    text, expected = table(f"file,cat,{name}", "{id}.png,{cat},{dog}"), ["cat", name] * 3
    if name in ("label", "target"):
        with pytest.raises(cfx.Error, match=f"'{name}' or the 0 and 1 under cat, {name}"):
            listing_in(text)
    else:
        assert listing_in(text).labels == expected
    assert listing_in(text, classes=Classes(("cat", name))).labels == expected


def test_a_class_that_looks_like_a_missing_value_or_a_number_is_kept():
    text = "file,label\na,null\nb,1.0\nc,1.5"
    assert listing_in(text, label_map={"null": "null"}).labels == ["null", "1.0", "1.5"]
    assert cases_in(text, Classes(("1.5", "1.0", "null"))).truths == [(2,), (1,), (0,)]
    with pytest.raises(cfx.Error, match="--map null=null"):
        listing_in(text)


@pytest.mark.parametrize(
    ("text", "multi_label", "truths", "uncertain"),
    [
        ("file,cat,dog\na,1.0,\nb,0.0,-1.0\nc,1.0,1.0", True, [(0,), (0, 1)], ["b"]),
        ("file,cat,dog\na,1,\nb,,-1\nc,,1", True, [(0,), (1,)], ["b"]),
        ("file,cat,dog\na,1,-1\nb,-1,-1", True, [(0,), ()], []),
        ("file,label\na,0\nb,-1\nc,1", False, [(0,), (1,)], ["b"]),
        ("file,label\na,cat\nb,-1", False, [(0,)], ["b"]),
    ],
)
def test_minus_one_is_uncertain_unless_it_is_the_only_way_to_say_off(
    text, multi_label, truths, uncertain
):
    cases = cases_in(text, replace(ANIMALS, multi_label=multi_label))
    assert cases.truths == truths
    assert [x["file"] for x in cases.skipped if x["cause"] == "uncertain"] == uncertain


def test_minus_one_is_not_dropped_where_it_may_be_a_class():
    with pytest.raises(cfx.Error, match="one is '-1'"):
        cases_in("file,label\na,-1\nb,0\nc,1", Classes(("low", "middle", "high")))


def test_a_label_that_is_left_out_does_not_keep_the_others_from_being_indices():
    *known, unsure = cases_in("file,label\na,1\nb,0\nc,Unsure", leave_out=["unsure"]).truths
    assert (known, unsure.cause) == ([(1,), (0,)], "left_out")


def test_indices_without_a_0_may_count_from_1_and_are_refused():
    text, classes = "file,label\na,1\nb,2", Classes(("low", "middle", "high"))
    with pytest.raises(cfx.Error, match=r"1 may be 'middle' or 'low'.*--map 1=CLASS"):
        cases_in(text, classes)
    assert cases_in(text, classes, label_map={1: "low", 2: "middle"}).truths == [(0,), (1,)]
    assert cases_in(text + "\nc,0", classes, leave_out=["0"]).truths[:2] == [(1,), (2,)]
    assert cases_in("file,label,split\na,0,train\nb,1,val\nc,2,val", classes).truths == [(1,), (2,)]


def test_a_sample_of_many_classes_needs_no_image_of_the_first():
    classes = Classes([f"class {n}" for n in range(100)])
    assert cases_in("file,label\na,1\nb,70", classes).truths == [(1,), (70,)]


@pytest.mark.parametrize(
    ("name", "data"), [("t.csv", "t.csv"), ("t.csv", "."), ("metadata.csv", ".")]
)
@pytest.mark.parametrize("classes", [ANIMALS, Classes()])
def test_training_asks_before_it_passes_over_a_column_that_may_be_labels(name, data, classes):
    lay_out([*pictures(""), (name, table("file,grade", "{id}.png,{dog}"))])
    with pytest.raises(cfx.Error, match=r"file, grade. Name one with .* --label-column none"):
        read_data(data, Labelling(classes=classes))
    assert read_data(data, Labelling(label_column="none", classes=classes)).train.labels is None
    lay_out([(name, table("file,text,age", "{id}.png,pet {id},{row}"))])
    assert read_data(data, Labelling(classes=classes)).train.labels is None


def test_training_asks_between_two_columns_of_a_table_among_the_pictures():
    lay_out([*pictures(""), ("t.csv", table("file,label,target", "{id}.png,{cat},{dog}"))])
    with pytest.raises(cfx.Error, match="'label' or 'target', which differ"):
        read_data(".", Labelling(classes=ANIMALS))
