"""Downloading an encoder, from a mock hub on the loopback interface."""

import hashlib
import json
import threading
from dataclasses import replace
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest

from pcfgspn import Grammar, InputError

pytest.importorskip("transformers")

from huggingface_hub import constants

from pcfgspn.scorer.neural.encoder import hub
from pcfgspn.scorer.neural.encoder.span_scorer import EncoderScorer
from pcfgspn.scorer.stored import StoredScorer

NAME = "owner/encoder"
OLD_COMMIT, NEW_COMMIT = "a" * 40, "b" * 40
FILENAMES = ["config.json", "model.safetensors", "vocab.txt", "pytorch_model.bin", "onnx/config.json"]


class HubHandler(BaseHTTPRequestHandler):
    """Every file contains its commit hash. `server.failures` lists the statuses of the next matching requests."""

    def do_GET(self):
        server = self.server
        server.requests.append(self.path)
        commit = OLD_COMMIT if OLD_COMMIT in self.path else server.main_commit
        body = commit.encode()
        if self.path.startswith("/api/models"):
            siblings = [{"rfilename": filename, "size": len(commit)} for filename in FILENAMES]
            body = json.dumps({"id": NAME, "sha": commit, "siblings": siblings}).encode()
        is_failing = server.failures and self.command == "GET" and server.failing_path in self.path
        status = server.failures.pop(0) if is_failing else 200
        if status in ("timeout", "disconnect"):
            server.stopped.wait(None if status == "timeout" else 0)
            return
        self.send_response(status)
        self.send_header("X-Repo-Commit", commit)
        self.send_header("ETag", hashlib.sha256(body + self.path.rpartition("/")[2].encode()).hexdigest())
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        if self.command == "GET":
            self.wfile.write(body)

    def do_HEAD(self):
        self.do_GET()

    def log_message(self, *_):
        pass


@pytest.fixture
def server(monkeypatch, tmp_path):
    with ThreadingHTTPServer(("127.0.0.1", 0), HubHandler) as server:
        server.main_commit, server.failing_path, server.failures, server.requests = OLD_COMMIT, "/api/models", [], []
        server.stopped = threading.Event()
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        endpoint = f"http://127.0.0.1:{server.server_port}"
        url_template = constants.HUGGINGFACE_CO_URL_TEMPLATE.replace(constants.ENDPOINT, endpoint)
        monkeypatch.setattr(constants, "HUGGINGFACE_CO_URL_TEMPLATE", url_template)
        monkeypatch.setattr(constants, "ENDPOINT", endpoint)
        monkeypatch.setattr(constants, "HF_HUB_CACHE", str(tmp_path))
        monkeypatch.setattr(constants, "HF_HUB_OFFLINE", False)
        monkeypatch.setattr(constants, "HF_HUB_DISABLE_IMPLICIT_TOKEN", True)
        monkeypatch.setattr(constants, "HF_HUB_DISABLE_TELEMETRY", True)
        monkeypatch.setattr(hub, "RETRY_DELAYS_SECONDS", (0, 0))
        yield server
        server.stopped.set()
        server.shutdown()


def test_revision_is_resolved_and_cached(server):
    files = hub.locate_encoder(NAME)
    assert files.revision == OLD_COMMIT
    assert sorted(path.name for path in files.directory.iterdir()) == FILENAMES[:3]
    server.requests.clear()
    assert hub.locate_encoder(NAME) == hub.locate_encoder(NAME, OLD_COMMIT) == files
    assert not server.requests


def test_pinned_revision_ignores_later_commits(server):
    server.main_commit = NEW_COMMIT
    assert (hub.locate_encoder(NAME).directory / "model.safetensors").read_text() == NEW_COMMIT
    assert (hub.locate_encoder(NAME, OLD_COMMIT).directory / "model.safetensors").read_text() == OLD_COMMIT


def test_scorer_without_stored_revision_requests_the_known_one(server):
    extras = {key: value for key, value in Grammar.load("english-neural").extras.items() if key != "scorer/revision"}
    stored = StoredScorer.from_extras(extras)
    server.failures = [404]
    with pytest.raises(InputError, match="at revision e2da8e2f"):
        EncoderScorer(stored, stored.encoder.name, "cpu", 1)
    assert "roberta-base/revision/e2da8e2f811d1448a5b465c236feacd80ffbac7b" in server.requests[-1]
    for revision in (None, NEW_COMMIT):
        other = replace(stored, encoder=stored.encoder._replace(fingerprint="unknown", revision=revision))
        assert StoredScorer.from_extras(other.to_extras()).encoder.revision == revision


@pytest.mark.parametrize("failing_path", ["/api/models", "model.safetensors"])
@pytest.mark.parametrize(
    ("status", "cause", "attempt_count"),
    [(401, "HF_TOKEN", 1), (403, "denied", 1), (404, "does not exist", 1), (503, "try again later", 3)],
)
def test_http_status_is_reported(server, failing_path, status, cause, attempt_count):
    server.failing_path, server.failures = failing_path, [status] * 5
    with pytest.raises(InputError, match=f"{NAME} .* HTTP {status} .*{cause}"):
        hub.locate_encoder(NAME)
    assert 5 - len(server.failures) == attempt_count
    server.failures.clear()
    assert (hub.locate_encoder(NAME).directory / "model.safetensors").read_text() == OLD_COMMIT


@pytest.mark.parametrize("configured_timeout", [1_500_000_000, -1])
def test_timeout_is_finite_and_retried(server, monkeypatch, configured_timeout):
    monkeypatch.setattr(hub, "MAX_TIMEOUT_SECONDS", 0.5)
    monkeypatch.setattr(constants, "HF_HUB_ETAG_TIMEOUT", configured_timeout)
    monkeypatch.setattr(constants, "HF_HUB_DOWNLOAD_TIMEOUT", configured_timeout)
    server.failures = ["timeout"] * 3
    with pytest.raises(InputError, match="timed out"):
        hub.locate_encoder(NAME)
    server.failing_path, server.failures = "model.safetensors", [503, "timeout"]
    assert hub.locate_encoder(NAME).revision == OLD_COMMIT
    assert configured_timeout == constants.HF_HUB_ETAG_TIMEOUT


def test_connection_failure_is_reported(server):
    server.failures = ["disconnect"] * 3
    with pytest.raises(InputError, match=r"no connection to http://127\.0\.0\.1.*`encoder`"):
        hub.locate_encoder(NAME)


def test_offline_mode_is_reported(server, monkeypatch):
    monkeypatch.setattr(constants, "HF_HUB_OFFLINE", True)
    with pytest.raises(InputError, match="HF_HUB_OFFLINE is set"):
        hub.locate_encoder(NAME)
    assert not server.requests
