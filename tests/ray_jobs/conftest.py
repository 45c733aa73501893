import pytest


@pytest.fixture(scope="package", autouse=True)
def private_home(tmp_path_factory):
    """A new Ray writes its access token under the home folder."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("HOME", str(tmp_path_factory.mktemp("home")))
        yield
