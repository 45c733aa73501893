"""KServe's own client, through nginx. Its pins clash with ours, so it has its own environment."""

import json
import subprocess
from pathlib import Path

import numpy as np
import pytest

import cfx_runtime as cfx
from tests.explainers import same_answers
from tests.server.servers import PREFIX, behind_nginx, serving

PYTHON = Path(__file__).parents[2] / ".venv-kserve" / "bin" / "python"


@pytest.mark.skipif(not PYTHON.exists(), reason="`make acceptance` installs KServe")
def test_kserves_client_gets_the_librarys_answers(mnist_bundle, digits):
    request = {"instances": digits.tolist(), "parameters": {"target": "8", "pictures": "png"}}
    with serving(mnist_bundle, token="sesame") as server, behind_nginx(server) as proxy:
        url = f"http://{proxy.address}{PREFIX}/"
        asked = json.dumps({"url": url, "model": "mnist", "token": "sesame", "request": request})
        client = Path(__file__).with_name("kserve_client.py")
        gave = json.loads(subprocess.check_output([PYTHON, client], input=asked.encode()))
    library = cfx.load(mnist_bundle, device="cpu")
    assert [gave["live"], gave["ready"], *gave["v2 probes"]] == [True] * 5
    np.testing.assert_allclose(gave["predictions"], library.predict(digits), atol=1e-5)
    served = [*map(cfx.Explanation.from_dict, gave["explanations"])]
    assert same_answers(served, library.explain_batch(digits, "8")).all()
    assert "unknown class 'cat'" in gave["error"]
    expected = [result.image for result in library.explain_batch(digits)]
    for binary in (True, False):
        np.testing.assert_allclose(gave[f"v2 binary={binary}"], np.array(expected, int), atol=1)
