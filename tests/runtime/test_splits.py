"""An audit gets the held-out images and training the others, or the choices are listed."""

from pathlib import Path

import pytest

import cfx_runtime as cfx
from cfx_runtime.auditing.collecting.cases import read_cases
from cfx_runtime.datasets.labels import Classes, Labelling
from cfx_runtime.datasets.layouts import list_splits
from tests.data_sets import ANIMALS, IDS, LABELS, folders, lay_out, pictures, table

TRAINED = ["train/cat/a.png", "train/dog/b.png"]
TRAINED_ROWS = "file,label\ntrain/cat/a.png,cat\ntrain/dog/b.png,dog"


@pytest.fixture(autouse=True)
def in_an_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def stems(data, classes=ANIMALS, **settings):
    splits = list_splits(Path(data), Labelling(classes=classes, **settings))
    return [sorted(file.stem for file in split.files) for split in splits]


def audited(data, classes=ANIMALS):
    return read_cases(Path(data), Labelling(classes=classes))


def with_splits(header, trained, held_out):
    rows = f"file,label,{header}\na.png,cat,{trained}\nb.png,dog,{trained}"
    return table(rows, "{id}.png,{label}," + held_out)


@pytest.mark.parametrize("classes", [ANIMALS, Classes()])
@pytest.mark.parametrize(
    "name", ["eval", "dev", "hold-out", "val2017", "test1", "Held_Out_Set", "testset", "valimages"]
)
def test_a_held_out_folder_has_many_names(name, classes):
    lay_out([*TRAINED, *folders(f"{name}/"), "unsorted/x.png"])
    assert stems(".", classes) == [["a", "b"], IDS]
    assert any("unsorted" in note for note in audited(".").notes)


@pytest.mark.parametrize(
    ("others", "choices"),
    [
        (["clinic_b"], "clinic_b, train"),
        (["dev", "eval"], "dev, eval"),
        (["test1", "test2"], "test1, test2"),
        ([], "train .the training images"),
    ],
)
def test_training_images_are_audited_only_if_they_alone_are_named(others, choices):
    lay_out([*TRAINED, *(file for name in others for file in folders(f"{name}/"))])
    with pytest.raises(cfx.Error, match=choices):
        audited(".")
    assert stems(".") == [["a", "b"]]
    assert len(audited("train").files) == 2


def test_a_folder_beside_val_is_not_pooled_with_it():
    lay_out(["fit/cat/a.png", *folders("val/")])
    assert stems(".") == [IDS]
    assert "give the training images: fit, val" in list_splits(Path())[0].why_not_trained


def test_a_class_with_folders_of_its_own_is_not_taken_for_the_training_split():
    lay_out(["bus/coach/a.png", "train/tram/b.png", ".22/c.png"])
    assert stems(".", Classes(("bus", "train", ".22"))) == [["a", "b", "c"]]
    with pytest.raises(cfx.Error, match="train may be a split, or a class beside bus"):
        stems(".", Classes())


@pytest.mark.parametrize("name", ["t.csv", "metadata.csv"])
@pytest.mark.parametrize(
    "column",
    [
        ("split", "train", "val"),
        ("split", "\uff54rain", "\uff56al"),
        ("Usage", "Training", "PublicTest"),
        ("group", "TRAIN", "dev"),
        ("part", "trainset", "testdata"),
        ("test_only", "0", "1"),
        ("is_valid", "False", "True"),
        ("is_training_image", "1.0", "0.0"),
        ("test", "", "yes"),
        ("used_for_training", "Y", "N"),
        ("train,val", "1,0", "0,1"),
    ],
)
def test_a_column_gives_the_splits(name, column):
    lay_out(["a.png", "b.png", *pictures(""), (name, with_splits(*column))])
    assert stems(name) == stems(".") == stems(".", Classes(), table=name) == [["a", "b"], IDS]
    assert [Path(file).stem for file in audited(name).files] == IDS


def test_a_column_parts_the_training_folder_beside_an_unlabelled_test():
    files = ["train/a.png", "train/b.png", *pictures("train/"), "test/x.png"]
    lay_out([*files, ("train.csv", with_splits("is_valid", "0", "1"))])
    assert stems(".") == [["a", "b"], IDS]
    assert len(audited(".").files) == len(IDS)


def test_a_tables_paths_give_the_splits():
    rows = table(TRAINED_ROWS, "val/{label}/{id}.png,{label}")
    lay_out([*TRAINED, *folders("val/"), ("t.csv", rows)])
    assert stems("t.csv") == [["a", "b"], IDS]


@pytest.mark.parametrize(
    ("column", "message"),
    [
        (("split", "0", "1"), "has the splits '0', '1'"),
        (("split", "train", "unseen"), "has the splits 'train', 'unseen'"),
        (("train_test", "0", "1"), "has the splits '0', '1'"),
        (("is_valid", "FAUX", "VRAI"), "has the splits 'FAUX', 'VRAI'"),
        (("source", "train", "external_test"), "has the splits 'train', 'external_test'"),
        (("validation", "", "x"), "has the splits '', 'x'"),
        (("split", "fit", "val"), "has the splits 'val', 'fit'"),
        (("split_1,split_2", "train,val", "val,train"), "train by 'split_1' and val by 'split_2'"),
    ],
)
def test_splits_that_are_not_evident_are_listed(column, message):
    lay_out([("t.csv", with_splits(*column))])
    with pytest.raises(cfx.Error, match=message):
        audited("t.csv")


def test_a_row_in_no_split_is_counted_and_other_columns_stay_at_hand():
    rows = with_splits("split,site", "train,north", "val,south") + "\nc.png,cat,,east"
    lay_out([("t.csv", rows)])
    cases = audited("t.csv")
    assert [(x["file"], x["cause"]) for x in cases.skipped] == [("c.png", "no_split")]
    assert [cases.cells[file]["site"] for file in cases.files] == ["south"] * len(IDS)


@pytest.mark.parametrize("known", [True, False])
@pytest.mark.parametrize(
    "names",
    [("bus", "train"), ("invalid", "valid"), ("dev", "prod"), ("faces", "masks"), ("gt", "suv")],
)
def test_no_class_vanishes_for_its_name(names, known):
    labels = [names[label == "dog"] for label in LABELS]
    files = [f"data/{label}/{name}.png" for name, label in zip(IDS, labels, strict=True)]
    rows = "".join(f"{file},{label}\n" for file, label in zip(files, labels, strict=True))
    lay_out([*files, ("t.csv", f"file,label\n{rows}")])
    for data in ("data", "t.csv"):
        (listing,) = list_splits(Path(data), Labelling(classes=Classes(names if known else ())))
        assert sorted(listing.labels) == sorted(labels)


def test_classes_that_are_named_as_splits_need_the_model_to_tell():
    lay_out(["bus/a.png", "train/b.png", "test/c.png"])
    assert stems(".", Classes(("bus", "test", "train"))) == [["a", "b", "c"]]
    with pytest.raises(cfx.Error, match="train, test may be splits or classes"):
        stems(".", Classes())


def test_two_levels_of_folders_that_may_be_the_classes_are_refused():
    lay_out(f"{x}/{y}/a.png" for x in "01" for y in ("cats", "dogs"))
    for classes in (ANIMALS, Classes()):
        with pytest.raises(cfx.Error, match="may be 0, 1, or else cats, dogs"):
            stems(".", classes)


@pytest.mark.parametrize(
    ("column", "can_be_trained"),
    [(("fold", "1", "0"), True), (("cv_fold", "A", "B"), True), (("Set", "0", "1"), False)],
)
def test_numbered_parts_are_audited_only_in_a_table_that_is_held_out(column, can_be_trained):
    lay_out([(name, with_splits(*column)) for name in ("t.csv", "val.csv", "test/t.csv")])
    with pytest.raises(cfx.Error, match=f"{column[0]}' parts t.csv into .* write train and val"):
        audited("t.csv")
    assert bool(list_splits(Path("t.csv"))[0].why_not_trained) != can_be_trained
    assert len(audited("val.csv").files) == len(audited("test/t.csv").files) == 2 + len(IDS)


def test_folds_beside_a_column_of_splits_are_no_doubt():
    lay_out([("t.csv", with_splits("fold,val_flag", "1,0", "0,1"))])
    assert [Path(file).stem for file in audited("t.csv").files] == IDS


@pytest.mark.parametrize("names", [("train_small", "test_small"), ("new", "old_training")])
def test_folders_whose_names_mention_different_splits_are_not_pooled(names):
    lay_out(file for name in names for file in folders(f"{name}/"))
    with pytest.raises(cfx.Error, match=f"several data sets.* {', '.join(sorted(names))}"):
        audited(".")


def test_a_tables_paths_may_have_words_beside_the_splits_names():
    rows = TRAINED_ROWS.replace("train/", "train_small/")
    lay_out([("t.csv", table(rows, "test_small/{label}/{id}.png,{label}"))])
    assert stems("t.csv") == [["a", "b"], IDS]
