import pytest

import cfx_runtime as cfx
from tests.shapes import distinct_shapes, write_class_folders


@pytest.fixture(scope="session")
def mislabelled(tmp_path_factory):
    """Class folders in which 12 bars are labelled as posts, with those files."""
    images, labels = distinct_shapes(120, seed=5)
    labels[:36:3] = "post"
    folder = tmp_path_factory.mktemp("audited") / "val"
    return folder, {str(file) for file in write_class_folders(folder, images, labels)[:36:3]}


@pytest.fixture(scope="module")
def context(browser):
    return browser.new_context(viewport={"width": 1100, "height": 800})


@pytest.fixture
def visit(context):
    """Opens a report, and fails on a script's error or a request for anything else."""
    page, problems = context.new_page(), []
    page.on("pageerror", lambda error: problems.append(error))
    page.on("console", lambda line: problems.append(line.text))
    allowed = ["data:"]
    page.on("request", lambda x: x.url.startswith((*allowed,)) or problems.append(x))

    def opened(url):
        allowed.append(url)
        page.goto(url)
        return page

    yield opened
    page.close()
    assert problems == []


@pytest.fixture
def audited(visit, tmp_path):
    def audit(bundle, data):
        found = cfx.audit(cfx.load(bundle, "cpu"), data, tmp_path / "out")
        return found, visit((tmp_path / "out" / "report.html").as_uri())

    return audit
