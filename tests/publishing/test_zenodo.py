"""The server here is written from Zenodo's REST API documentation (developers.zenodo.org)."""

import hashlib
import json
import os
import threading
from dataclasses import replace
from http.server import BaseHTTPRequestHandler, HTTPServer

import pytest

from harness.core.errors import ConfigError, LabError
from harness.publishing.zenodo import configure
from tests.publishing import sites
from tests.support import harness

TOKEN = "t0ken-of-the-test"
REQUIRED = ("upload_type", "title", "creators", "description", "access_right", "license")
METADATA = dict.fromkeys(REQUIRED, "x")


class Api(BaseHTTPRequestHandler):
    def do_POST(self):
        server = self.server
        body = self.rfile.read(int(self.headers["Content-Length"]))
        server.requests.append((self.command, self.path))
        if self.headers["Authorization"] != f"Bearer {TOKEN}":
            self.reply(401, {"message": "The server could not verify you", "status": 401})
        elif self.command == "PUT" and self.path.startswith("/api/files/b1/"):
            fault = server.faults.pop(0) if server.faults else None
            if fault == "busy":
                return self.reply(429, {"message": "Too many requests", "status": 429})
            stored = server.files[self.path.rpartition("/")[2]] = body[fault == "cut" :]
            self.reply(201, {"checksum": f"md5:{hashlib.md5(stored).hexdigest()}"})
        elif (self.command, self.path) != ("POST", "/api/deposit/depositions"):
            self.reply(404, {"message": "Not found", "status": 404})
        elif self.headers["Content-Type"] != "application/json":
            self.reply(415, {"message": "Unsupported media type", "status": 415})
        elif missing := [key for key in REQUIRED if key not in json.loads(body)["metadata"]]:
            errors = [{"code": 10, "field": key, "message": "Required"} for key in missing]
            self.reply(400, {"message": "Validation error", "status": 400, "errors": errors})
        else:
            server.metadata = json.loads(body)["metadata"]
            links = {"bucket": f"{server.files_at}/api/files/b1", "html": f"{server.url}/deposit/7"}
            links["publish"] = f"{server.url}/api/deposit/depositions/7/actions/publish"
            self.reply(201, {"id": 7, "state": "unsubmitted", "submitted": False, "links": links})

    do_PUT = do_POST

    def reply(self, status, document):
        self.send_response(status)
        self.send_header("Content-Length", str(len(body := json.dumps(document).encode())))
        self.end_headers()
        self.wfile.write(body)

    def log_message(self, *arguments):
        pass


@pytest.fixture
def server(monkeypatch):
    monkeypatch.setenv("ZENODO_TOKEN", TOKEN)
    with HTTPServer(("127.0.0.1", 0), Api) as running:
        running.url = running.files_at = f"http://127.0.0.1:{running.server_port}"
        running.requests, running.files, running.faults = [], {}, []
        threading.Thread(target=running.serve_forever, args=[0.01]).start()
        yield running
        running.shutdown()


def upload(server, metadata, file):
    return replace(configure(server.url), sleep=lambda _: None).upload(metadata, [file])


def test_a_draft_is_uploaded_and_never_made_public(server, campaigns, tmp_path):
    out = tmp_path / "rack"
    command = ["publish", campaigns[0], "--out", out, *sites.OPTIONS, "--no-model", "--json"]
    command += ["--zenodo", "--zenodo-url", server.url]
    refused = harness(*command, status=1, env=os.environ | {"ZENODO_TOKEN": "wrong-one"})
    assert "refused the token" in refused.stderr and "wrong-one" not in refused.stderr
    server.requests.clear()
    result = harness(*command)
    assert json.loads(result.stdout)["zenodo"] == {"id": 7, "url": f"{server.url}/deposit/7"}
    assert server.requests == [
        ("POST", "/api/deposit/depositions"),
        ("PUT", "/api/files/b1/rack.zip"),
        ("PUT", "/api/files/b1/README.md"),
    ]
    assert server.files["rack.zip"] == (tmp_path / "rack.zip").read_bytes()
    assert server.metadata["creators"] == [{"name": "Doe, Jane"}]
    assert (server.metadata["license"], server.metadata["upload_type"]) == ("cc-by-4.0", "dataset")
    assert TOKEN not in result.stdout + result.stderr and not sites.leaks(out, [TOKEN])


def test_a_file_is_sent_again_until_it_arrives_whole(server, deposit):
    server.faults = ["busy", "cut"]
    upload(server, METADATA, deposit / "README.md")
    assert server.files["README.md"] == (deposit / "README.md").read_bytes()
    server.faults = ["cut"] * 4
    with pytest.raises(LabError, match=r"another checksum.*unfinished draft"):
        upload(server, METADATA, deposit / "README.md")


def test_the_servers_objection_is_shown(server, deposit):
    with pytest.raises(LabError, match=r"HTTP 400: Validation error; .*title: Required"):
        upload(server, {}, deposit / "README.md")


def test_the_token_goes_nowhere_else(server, deposit, monkeypatch):
    server.files_at = server.url.replace("127.0.0.1", "localhost")
    with pytest.raises(LabError, match="gets no token"):
        upload(server, METADATA, deposit / "README.md")
    assert len(server.requests) == 1
    with pytest.raises(ConfigError, match="only by https"):
        configure(server.url.replace("http", "ftp"))
    monkeypatch.delenv("ZENODO_TOKEN")
    with pytest.raises(ConfigError, match="ZENODO_TOKEN"):
        configure(server.url)
