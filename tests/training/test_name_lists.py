import os

import pytest

from cfx_runtime.datasets.layouts import list_splits
from cfx_training.countex.concepts import read_concepts
from cfx_training.evaluation.attributes import read_attributes

NAMES = ["black", "long tail", "4 legs"]


@pytest.mark.parametrize(
    "mark", ["", "{} ", "{}. ", "{}) ", "({}) ", "     {}\t", "{}, ", "- ", "* ", "• ", "  - "]
)
def test_a_lists_marks_are_no_part_of_its_names(tmp_path, mark):
    def listed(names):
        return "".join(f"{mark.format(n)}{name}\n" for n, name in enumerate(names, 1))

    (tmp_path / "predicates.txt").write_text(f"Attributes:\n\n{listed(NAMES)}")
    assert [concept.name for concept in read_concepts(tmp_path / "predicates.txt")] == NAMES
    (tmp_path / "classes.txt").write_text(listed(["polar bear", "grizzly bear"]))
    (tmp_path / "predicate-matrix-binary.txt").write_text("0 0 1\n1 0 1\n")
    aligned = read_attributes(tmp_path).aligned(["grizzly+bear", "polar bear"], NAMES)
    assert aligned.tolist() == [[1, 0, 1], [0, 0, 1]]


@pytest.mark.parametrize(
    ("lines", "names"),
    [
        ("1 black|2. white|- red", "black|white|red"),
        ('Colours|"1"\t"black"|2.0\t**dark red**', "black|dark red"),
        ("café|cafe\u0301", "café"),
        ("1 - black|2 - 2 doors|# a comment|#1 sticker", "black|2 doors|#1 sticker"),
        ("1 door|red|1.5 litres|-5 degrees|3D", None),
        ("2 wheels|4 wheels", None),
        ("1 door|2 doors|4 doors|red", None),
        ("red|1 door|2 doors|4 doors", None),
        ("2 doors|4 doors|6 wheels|8 seats|18 wheels", None),
        ("2 doors|1 spoiler|4 wheels", None),
        ("- red|2 doors|- blue", "red|2 doors|blue"),
    ],
)
def test_a_number_is_kept_unless_it_counts_the_lines(tmp_path, lines, names):
    (file := tmp_path / "concepts.txt").write_text(lines.replace("|", "\n"))
    assert [concept.name for concept in read_concepts(file)] == (names or lines).split("|")


@pytest.mark.parametrize("lines", ["1 door|2 doors|3 doors", "red|1 door|2 doors", "3 a|4 b|7 c"])
def test_a_number_that_may_be_either_is_refused(tmp_path, lines):
    (file := tmp_path / "concepts.txt").write_text(lines.replace("|", "\n"))
    with pytest.raises(ValueError, match="to keep the number"):
        read_concepts(file)


def test_concepts_may_come_through_a_pipe():
    reader, writer = os.pipe()
    os.write(writer, b"red\nblue\n")
    os.close(writer)
    assert len(read_concepts(f"/dev/fd/{reader}")) == 2
    os.close(reader)


def test_two_spellings_of_a_label_never_make_two_classes(tmp_path):
    (table := tmp_path / "labels.csv").write_text("file,label\na,café\nb,cafe\u0301\n")
    assert list_splits(table)[0].labels == ["café", "café"]
    for other in ("tea.", "\uff54ea"):
        table.write_text(f"file,label\na,tea\nb,{other}\n")
        with pytest.raises(ValueError, match=r"line 3: .* write them alike"):
            list_splits(table)
