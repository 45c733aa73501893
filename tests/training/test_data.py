import gzip

import numpy as np
import pytest
from torchvision.datasets import ImageFolder
from torchvision.transforms.functional import to_tensor

import cfx_runtime as cfx
from cfx_runtime.inputs.preprocessing import Preprocessing
from cfx_training.data.sizing import preprocessing_for
from cfx_training.data.sources import read_data
from tests.shapes import CLASSES, shapes, write_class_folders

IMAGES, NAMES = shapes(12, colour=False)
LABELS = np.array([CLASSES.index(name) for name in NAMES], np.uint8)


def content(split):
    pixels, split = split.read(Preprocessing(14, 18, 1))
    return sorted(zip(split.labels, map(bytes, pixels), strict=True))


EXPECTED = sorted(zip(map(str, LABELS), map(bytes, IMAGES), strict=True))


@pytest.fixture
def files(tmp_path):
    return write_class_folders(tmp_path / "train", IMAGES, LABELS.astype(str))


def test_every_layout_gives_the_same_data(tmp_path, files):
    (tmp_path / "train" / "notes.txt").touch()
    np.savez(tmp_path / "data.npz", images=IMAGES, labels=LABELS)
    (tmp_path / "idx").mkdir()
    for name, array in (("images-idx3", IMAGES), ("labels-idx1", LABELS)):
        header = bytes([0, 0, 8, array.ndim]) + np.array(array.shape, ">u4").tobytes()
        file = tmp_path / "idx" / f"train-{name}-ubyte.gz"
        file.write_bytes(gzip.compress(header + array.tobytes()))
    paths = [tmp_path / name for name in (".", "train", "data.npz", "idx")]
    for source in (*paths, (IMAGES, LABELS), ImageFolder(tmp_path / "train")):
        assert content(read_data(source).train) == EXPECTED


@pytest.mark.parametrize(
    ("header", "row"),
    [
        ("file,label\n", "{file},{label}\n"),
        ("\ufeffFile;LABEL\r\n", "{file};{label}\r\n"),
        ("My digits, by file and label\n\nlabel\tnote\tfile\n", "{label}\t\t{file}\n\t\t\n"),
        ('"file", "label"\n', ' "{file}", {label}.0 \n\n'),
    ],
)
def test_a_csv_reads_the_same_however_it_was_saved(tmp_path, files, header, row):
    rows = [row.format(file=f.relative_to(tmp_path), label=f.parent.name) for f in files]
    (tmp_path / "labels.csv").write_text(header + "".join(rows), newline="")
    assert content(read_data(tmp_path / "labels.csv").train) == EXPECTED


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (b"a.png,1\n", "needs a header"),
        (b"file,label\na,b.png,1\n", "line 2 has more cells"),
        (b'file,label\na.png,"cat\nb.png,dog\n', "quote"),
        (b"file,label\na.png,cat\nb.png,Cat\n", "differ only in case"),
        ("file,label\n".encode("utf-16"), "UTF-8"),
    ],
)
def test_an_ambiguous_csv_names_the_cause(tmp_path, text, message):
    (tmp_path / "labels.csv").write_bytes(text)
    with pytest.raises(cfx.Error, match=message):
        read_data(tmp_path / "labels.csv")


@pytest.mark.parametrize(
    ("arrays", "message"),
    [
        ({"x": IMAGES}, "no array named 'images'"),
        ({"images": IMAGES / 255, "labels": LABELS}, "uint8"),
        ({"images": IMAGES[:, None], "labels": LABELS}, "channels-first"),
        ({"images": IMAGES, "labels": LABELS[1:]}, "one label each"),
        ({"images": IMAGES, "labels": LABELS * np.nan}, "NaN"),
    ],
)
def test_a_bad_archive_names_the_cause(tmp_path, arrays, message):
    np.savez(tmp_path / "data.npz", **arrays)
    with pytest.raises(cfx.Error, match=message):
        read_data(tmp_path / "data.npz")


def test_an_unreadable_image_is_reported_and_skipped(tmp_path, files, caplog):
    (files[0].parent / "broken.png").write_text("junk")
    assert content(read_data(tmp_path).train) == EXPECTED
    assert "broken.png" in caplog.text


def test_numbered_classes_are_in_numeric_order():
    assert read_data((IMAGES, np.arange(12))).classes() == tuple(map(str, range(12)))


@pytest.mark.parametrize(
    ("images", "shape"),
    [
        (np.repeat(IMAGES[..., None], 3, axis=3), (14, 18, 1)),
        (shapes(3, 200, 400)[0], (64, 128, 3)),
    ],
)
def test_size_and_colour_follow_the_images(images, shape):
    assert preprocessing_for(read_data((images, None)).train, None).shape == shape


def test_train_is_a_class_beside_other_classes(tmp_path):
    write_class_folders(tmp_path, shapes(6)[0], ["bus", "car", "train"] * 2)
    assert read_data(tmp_path).classes() == ("bus", "car", "train")


def test_held_out_images_are_not_trained_on_in_place_of_a_folder_of_another_name(tmp_path):
    for name in ("fit", "val"):
        write_class_folders(tmp_path / name, *shapes(3))
    with pytest.raises(cfx.Error, match=r"give the training images: .*fit"):
        read_data(tmp_path)


def test_two_idx_data_sets_in_one_folder_are_refused(tmp_path):
    for name in ("digits", "letters"):
        (tmp_path / f"{name}-train-images-idx3-ubyte").touch()
    with pytest.raises(cfx.Error, match="keep one data set"):
        read_data(tmp_path)


def test_training_and_testing_are_splits(tmp_path):
    for name, count in (("training", 6), ("testing", 3)):
        write_class_folders(tmp_path / name, *shapes(count))
    assert [*map(len, read_data(tmp_path).splits(seed=0))] == [6, 3]


def test_a_torch_data_set_keeps_its_pixels_and_its_order_of_classes():
    class Items(list):
        classes = ("wide", "square", "tall")

    images, _ = shapes(3)
    data = read_data(Items((to_tensor(image), label) for label, image in enumerate(images)))
    assert data.classes() == data.label_names() == Items.classes
    assert np.array_equal(data.train.images, images)
    with pytest.raises(cfx.Error, match="normalisation"):
        read_data([(to_tensor(images[0]) - 0.5, 0)])
