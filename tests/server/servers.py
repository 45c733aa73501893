"""Start servers on free loopback ports, and talk to them."""

import http.client
import io
import json
import os
import shutil
import socket
import subprocess
import sys
import tempfile
import time
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

import pytest
from PIL import Image
from prometheus_client.parser import text_string_to_metric_families

CFX = Path(sys.executable).with_name("cfx")
COUNTEX_BUNDLE = Path(__file__).parents[1] / "fixtures" / "v1" / "countex-bundle"
INFER = "/v2/models/mnist/infer"
# Only ends a test that would otherwise hang.
PATIENCE = 120
# Options under which a digit's search takes every one of its steps.
ENDLESS = {"step_rule": "sgd", "learning_rate": 1e-9, "max_steps": 100_000}
PREFIX = "/team/cfx"
_NGINX = """
daemon off; master_process off; pid pid; events {{}}
http {{
    access_log off;
    client_body_temp_path t; proxy_temp_path t;
    fastcgi_temp_path t; uwsgi_temp_path t; scgi_temp_path t;
    server {{
        listen 127.0.0.1:{port};
        location {prefix}/ {{ proxy_pass http://{upstream}/; }}
    }}
}}
"""


@dataclass
class Server:
    port: int
    process: subprocess.Popen | None = None
    log: Path | None = None
    prefix: str = ""
    notice: str = ""

    @property
    def address(self):
        return f"127.0.0.1:{self.port}"

    def connect(self):
        return http.client.HTTPConnection(self.address, timeout=PATIENCE)

    def call(self, path, body=None, headers=None):
        """POST if there is a body. Returns the status, and the answer parsed if it is JSON."""
        connection = self.connect()
        body = json.dumps(body).encode() if isinstance(body, dict | list) else body
        connection.request(
            "GET" if body is None else "POST", self.prefix + path, body, headers or {}
        )
        return read_answer(connection)

    def begin(self, path, length):
        """Send the head of a request, and leave its body to the caller."""
        connection = self.connect()
        connection.putrequest("POST", path)
        connection.putheader("Content-Length", length)
        connection.endheaders()
        return connection

    def logged(self, request_id):
        def lines():
            every = map(json.loads, self.log.read_text().split("\n")[:-1])
            return [line for line in every if line["request_id"] == request_id]

        wait_until(lines)
        (line,) = lines()
        return line

    def samples(self):
        families = text_string_to_metric_families(self.call("/metrics")[1].decode())
        return [sample for family in families for sample in family.samples]

    def metric(self, name, **labels):
        matching = (s for s in self.samples() if labels.items() <= s.labels.items())
        return sum(sample.value for sample in matching if sample.name == name)


@contextmanager
def serving(*arguments, token=None, port=0, checkout=None):
    """With a `checkout`, that runtime serves. With `port=None`, the arguments name the port."""
    environment = {name: value for name, value in os.environ.items() if name != "CFX_TOKEN"}
    environment |= {"CFX_TOKEN": token} if token else {}
    environment |= {"PYTHONPATH": str(checkout / "runtime")} if checkout else {}
    command = [CFX, "serve", *map(str, arguments), "--device", "cpu"]
    command += [] if port is None else ["--port", str(port)]
    piped = {"stderr": subprocess.PIPE, "text": True, "env": environment}
    with (
        tempfile.NamedTemporaryFile() as requests,
        subprocess.Popen(command, stdout=requests, **piped) as process,
    ):
        try:
            lines = (line for line in process.stderr if not line.startswith("warning: "))
            listening, ready = next(lines, ""), next(lines, "")
            assert listening.startswith("listening on http://127.0.0.1:"), listening
            assert ready.startswith("ready: "), ready
            notice = "" if checkout else next(lines)
            yield Server(
                int(listening.rpartition(":")[2]), process, Path(requests.name), "", notice
            )
            process.terminate()
            log = process.communicate(timeout=PATIENCE)[1]
            assert "Traceback" not in log, log
        finally:
            process.kill()


@contextmanager
def behind_nginx(server):
    """Under `PREFIX`, with nginx's own limit of 1 MB on a body."""
    nginx = shutil.which("nginx") or shutil.which("/usr/sbin/nginx")
    if nginx is None:
        pytest.skip("nginx is not installed")
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]

    def listens():
        assert process.poll() is None
        with suppress(ConnectionError), socket.create_connection(("127.0.0.1", port)):
            return True

    with tempfile.TemporaryDirectory() as folder:
        settings = _NGINX.format(port=port, prefix=PREFIX, upstream=server.address)
        Path(folder, "nginx.conf").write_text(settings)
        with subprocess.Popen([nginx, "-p", folder, "-c", "nginx.conf", "-e", "stderr"]) as process:
            try:
                wait_until(listens)
                yield Server(port, process, prefix=PREFIX)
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


def blank_png(width, height):
    file = io.BytesIO()
    Image.new("1", (width, height)).save(file, "PNG")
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
