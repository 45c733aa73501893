"""Start servers on free loopback ports, and talk to them."""

import http.client
import io
import json
import os
import subprocess
import sys
import time
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

from PIL import Image
from prometheus_client.parser import text_string_to_metric_families

CFX = Path(sys.executable).with_name("cfx")
COUNTEX_BUNDLE = Path(__file__).parents[1] / "fixtures" / "v1" / "countex-bundle"
INFER = "/v2/models/mnist/infer"
# Only ends a test that would otherwise hang.
PATIENCE = 120


@dataclass
class Server:
    port: int
    process: subprocess.Popen | None = None

    @property
    def address(self):
        return f"127.0.0.1:{self.port}"

    def connect(self):
        return http.client.HTTPConnection(self.address, timeout=PATIENCE)

    def call(self, path, body=None, headers=None):
        """POST if there is a body. Returns the status, and the answer parsed if it is JSON."""
        connection = self.connect()
        body = json.dumps(body).encode() if isinstance(body, dict | list) else body
        connection.request("GET" if body is None else "POST", path, body, headers or {})
        return read_answer(connection)

    def begin(self, path, length):
        """Send the head of a request, and leave its body to the caller."""
        connection = self.connect()
        connection.putrequest("POST", path)
        connection.putheader("Content-Length", length)
        connection.endheaders()
        return connection

    def samples(self):
        families = text_string_to_metric_families(self.call("/metrics")[1].decode())
        return [sample for family in families for sample in family.samples]

    def metric(self, name, **labels):
        matching = (s for s in self.samples() if labels.items() <= s.labels.items())
        return sum(sample.value for sample in matching if sample.name == name)


@contextmanager
def serving(*arguments, token=None):
    environment = {name: value for name, value in os.environ.items() if name != "CFX_TOKEN"}
    environment |= {"CFX_TOKEN": token} if token else {}
    command = [CFX, "serve", *map(str, arguments), "--port", "0", "--device", "cpu"]
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True, env=environment) as process:
        try:
            listening, ready = process.stderr.readline(), process.stderr.readline()
            assert listening.startswith("listening on http://127.0.0.1:"), listening
            assert ready.startswith("ready: "), ready
            yield Server(int(listening.rpartition(":")[2]), process)
            process.terminate()
            log = process.communicate(timeout=PATIENCE)[1]
            assert "Traceback" not in log, log
        finally:
            process.kill()


def read_answer(connection):
    response = connection.getresponse()
    content = response.read()
    connection.close()
    is_json = response.headers["Content-Type"] == "application/json"
    return response.status, json.loads(content) if is_json else content


def wait_until(holds):
    give_up = time.monotonic() + PATIENCE
    while not holds():
        assert time.monotonic() < give_up
        time.sleep(0.01)


def encoded(pixels, kind="PNG"):
    file = io.BytesIO()
    Image.fromarray(pixels).save(file, kind)
    return file.getvalue()


def tensor(name, datatype, shape, data):
    return {"name": name, "datatype": datatype, "shape": list(shape), "data": data}


def json_request(images, targets=None, **parameters):
    inputs = [tensor("image", "UINT8", images.shape, images.ravel().tolist())]
    if targets is not None:
        inputs.append(tensor("target", "INT64", [len(targets)], targets))
    return {"inputs": inputs, "parameters": parameters}


def outputs(answer):
    return {output["name"]: output["data"] for output in answer["outputs"]}


def edited_bundle(source, folder, edit):
    """A copy of a bundle, after `edit` has changed its manifest in place."""
    folder.mkdir()
    for file in source.iterdir():
        (folder / file.name).write_bytes(file.read_bytes())
    manifest = json.loads((folder / "manifest.json").read_text())
    edit(manifest)
    (folder / "manifest.json").write_text(json.dumps(manifest))
    return folder
