import gzip
import threading

import pytest
from hypothesis import given
from hypothesis import strategies as st

from harness.core.errors import ConfigError, TransientError
from harness.meters import web
from tests.meters.devices import free_port, http_device, meter


def fetch(answer, timeout_s=20, digest=False):
    with http_device(answer) as address, web.connect(web.origin(**address), timeout_s) as server:
        if digest:
            server.login("lab", "secret", digest=True)
        return server.request("GET", "/a").json()


def endless(head, chunk, pause_s):
    def answer(request):
        request.wfile.write(head)
        while not threading.Event().wait(pause_s):
            request.wfile.write(chunk)

    return answer


@pytest.mark.parametrize("head", [b"HTTP/1.1 200 OK\r\nX: ", b"HTTP/1.1 200 OK\r\n\r\n"])
def test_a_trickling_reply_ends(head):
    with pytest.raises(TransientError):
        fetch(endless(head, b" ", 0.02), timeout_s=0.2)


@pytest.mark.parametrize(
    "status", [b"200 OK", b"401 No\r\nWWW-Authenticate: Digest realm=a,nonce=b"]
)
def test_an_endless_reply_is_refused(status):
    with pytest.raises(TransientError, match="limit of 4 MiB"):
        fetch(endless(b"HTTP/1.1 %s\r\n\r\n" % status, b" " * 2**16, 0), digest=True)


@pytest.mark.parametrize(
    "reply",
    [
        (200, {"Content-Encoding": "gzip"}, gzip.compress(b"[1]")),
        (200, {}, b"[" * 100_000),
        (200, {}, b"<html>"),
        (500, {}, {}),
        (302, {"Location": "/a"}, {}),
        (302, {"Location": "http://["}, {}),
        (401, {"WWW-Authenticate": "Digest realm=a,nonce=b,algorithm=x"}, {}),
        (401, {"WWW-Authenticate": "Digest junk"}, {}),
    ],
)
def test_bad_replies_are_faults(reply):
    with pytest.raises(TransientError):
        fetch(lambda _: reply, digest=True)


def test_a_redirect_stays_on_the_device():
    elsewhere = []
    with http_device(elsewhere.append) as other:
        moved = (308, {"Location": f"{web.origin(**other)}/a/"}, {})
        assert fetch(lambda request: [1] if request.path == "/a/" else moved) == [1]
    assert elsewhere == []


def test_lab_traffic_ignores_the_proxy(monkeypatch):
    for name in ("http_proxy", "all_proxy"):
        monkeypatch.setenv(name, web.origin("127.0.0.1", free_port()))
    monkeypatch.setenv("no_proxy", "")
    assert fetch(lambda _: (200, {}, b'{"a": "stray\rreturn"}')) == {"a": "stray return"}


def test_a_dropped_connection_is_tried_once_more():
    replies = [[1], None]
    assert fetch(lambda _: replies.pop()) == [1]


def test_a_host_is_never_a_url():
    with pytest.raises(ConfigError, match="host") as refusal:
        meter("shelly", host="http://admin:hunter2@plug")
    assert "hunter2" not in str(refusal.value)


@given(st.integers(0, 15))
def test_a_cut_reply_is_not_a_smaller_number(length):
    with pytest.raises(TransientError):
        web.Reply(200, {}, b'{"power": 1234.5}'[:length]).json()
