"""Hub requests succeed when the timeout variables exceed what the operating system accepts."""

import hashlib
import json
import os
import subprocess
import sys
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import huggingface_hub
import loops
import pytest

from dpaudit import check_training, limit_hub_timeouts
from dpaudit.runtime.hub_timeouts import MAX_TIMEOUT_SECONDS

OVERSIZED_TIMEOUT = 1_500_000_000


class ModelHubHandler(BaseHTTPRequestHandler):
    """Serves one model. HTTP/1.0 makes every request open a connection, which is where timeouts overflow."""

    def do_GET(self):
        path = self.server.model_directory / self.path.rpartition("/")[2]
        status, headers, body = 404, {"X-Error-Code": "EntryNotFound"}, b""
        if "/resolve/" in self.path and path.is_file():
            body = path.read_bytes()
            status, headers = 200, {"ETag": hashlib.sha256(body).hexdigest()}
        self.send_response(status)
        for name, value in (headers | {"X-Repo-Commit": "a" * 40, "Content-Length": len(body)}).items():
            self.send_header(name, str(value))
        self.end_headers()
        if self.command == "GET":
            self.wfile.write(body)

    do_HEAD = do_GET

    def log_message(self, *_):
        pass


@pytest.fixture
def hub_url(tiny_model):
    with ThreadingHTTPServer(("127.0.0.1", 0), ModelHubHandler) as server:
        server.model_directory = tiny_model
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        yield f"http://127.0.0.1:{server.server_port}"
        server.shutdown()


def test_cli_downloads_model_with_oversized_timeouts_and_exits_without_leak_report(
    hub_url, scenario, tmp_path
):
    variables = {
        "HF_ENDPOINT": hub_url,
        "HF_HOME": str(tmp_path / "hub"),
        "HF_HUB_ETAG_TIMEOUT": str(OVERSIZED_TIMEOUT),
        "HF_HUB_DOWNLOAD_TIMEOUT": str(OVERSIZED_TIMEOUT),
        "DPAUDIT_CACHE": str(tmp_path / "store"),
    }
    command = [sys.executable, "-m", "dpaudit", "scenario", scenario(), "--model=example/tiny", "--json"]
    process = subprocess.run(command, env=os.environ | variables, capture_output=True, text=True)
    assert process.returncode == 0, process.stderr
    assert json.loads(process.stdout)["results"]
    assert list(tmp_path.glob("hub/hub/models--example--tiny/snapshots/*/model.safetensors"))
    assert "nanobind" not in process.stderr


@pytest.mark.parametrize(
    ("timeout", "expected"), [(OVERSIZED_TIMEOUT, MAX_TIMEOUT_SECONDS), (7, 7), (None, None)]
)
def test_only_oversized_timeouts_are_capped_on_a_recreated_client(hub_url, timeout, expected):
    with limit_hub_timeouts():
        huggingface_hub.close_session()
        response = huggingface_hub.get_session().head(f"{hub_url}/resolve/config.json", timeout=timeout)
    assert response.status_code == 200
    assert set(response.request.extensions["timeout"].values()) == {expected}


def test_checked_training_loop_can_use_an_oversized_timeout(hub_url):
    status_codes = []

    def download_and_train(dataset):
        response = huggingface_hub.get_session().head(
            f"{hub_url}/resolve/config.json", timeout=OVERSIZED_TIMEOUT
        )
        status_codes.append(response.status_code)
        return loops.by_hand()(dataset)

    check_training(download_and_train, loops.table(), epsilon=1)
    assert status_codes == [200]


def test_client_class_is_restored_after_the_block():
    client_class = type(huggingface_hub.get_session())
    original_send = client_class.send
    with limit_hub_timeouts():
        assert client_class.send is not original_send
    assert client_class.send is original_send
