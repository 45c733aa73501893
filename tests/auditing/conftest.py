import pytest

from tests.shapes import shapes, write_class_folders


@pytest.fixture(scope="session")
def mislabelled(tmp_path_factory):
    """Class folders in which 12 bars are labelled as posts, with those files."""
    images, labels = shapes(120, seed=5)
    labels[:36:3] = "post"
    folder = tmp_path_factory.mktemp("audited") / "val"
    return folder, {str(file) for file in write_class_folders(folder, images, labels)[:36:3]}
