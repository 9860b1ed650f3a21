"""JSON over HTTP from lab devices, bounded in size and time, with secrets kept to one server."""

import hashlib
import socket
import ssl
import threading
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from functools import cache
from pathlib import Path
from typing import Any, NamedTuple
from urllib.parse import quote, urlencode, urlsplit

import httpx
import msgspec

from harness.core.errors import ConfigError, LabError, TransientError, cause

MAX_REPLY_BYTES = 4 * 2**20
MAX_REDIRECTS = 3
# With RSA key exchange, which is all that older BMCs offer, and which Python leaves out.
OLD_CIPHERS = "HIGH:!aNULL:!PSK:!SRP:@SECLEVEL=1"


class Reply(NamedTuple):
    status: int
    headers: Mapping[str, str]
    body: bytes

    def json(self) -> object:
        if self.status != 200:
            raise TransientError(
                f"the device answers HTTP {self.status}", "check `host` and `driver`"
            )
        try:
            # Some BMCs put raw carriage returns, and Latin-1, inside strings.
            return msgspec.json.decode(self.body.replace(b"\r", b" ").decode(errors="replace"))
        except (msgspec.DecodeError, RecursionError):
            raise TransientError(
                "the reply is not whole JSON", "check `host` and `driver`"
            ) from None


def origin(host: str, port: int | None = None, *, tls: bool = False) -> str:
    """Return a server's URL, without a path."""
    name = f"[{host}]" if ":" in host else host
    return f"{'https' if tls else 'http'}://{name}{f':{port}' if port else ''}"


def fingerprint(certificate: bytes) -> str:
    """Return a DER certificate's SHA-256, in hexadecimal."""
    return hashlib.sha256(certificate).hexdigest()


@cache  # the system's certificates take a megabyte, and a lab has hundreds of BMCs
def trusting(ca_file: str | None = None, *, old_ciphers: bool = False) -> ssl.SSLContext:
    """Trust the authorities in a PEM file, or else the system's."""
    try:
        context = ssl.create_default_context(cafile=ca_file and Path(ca_file).expanduser())
    except OSError as error:
        raise ConfigError(
            f"cannot use ca_file {ca_file}: {error.strerror}", "give the path of a PEM file"
        ) from None
    if old_ciphers:
        context.set_ciphers(OLD_CIPHERS)
    return context


def pinning(expected: str, *, old_ciphers: bool = False) -> ssl.SSLContext:
    """Trust one certificate. It is checked in the handshake, so before any request is sent."""

    class Pinned(ssl.SSLSocket):
        def do_handshake(self, block: bool = False) -> None:
            super().do_handshake(block)
            seen = fingerprint(self.getpeercert(binary_form=True) or b"")
            if seen != expected.replace(":", "").lower():
                self.close()
                raise LabError(
                    f"the certificate has the SHA-256 fingerprint {seen}, not the pinned one",
                    "if you know that it was replaced, update `fingerprint`",
                )

    context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    context.check_hostname, context.verify_mode = False, ssl.CERT_NONE
    context.sslsocket_class = Pinned
    if old_ciphers:
        context.set_ciphers(OLD_CIPHERS)
    return context


class _Bounded(httpx.SyncByteStream):
    def __init__(self, stream: httpx.SyncByteStream) -> None:
        self._stream = stream

    def __iter__(self) -> Iterator[bytes]:
        size = 0
        for chunk in self._stream:
            if (size := size + len(chunk)) > MAX_REPLY_BYTES:
                raise TransientError(f"the reply passes the limit of {MAX_REPLY_BYTES >> 20} MiB")
            yield chunk

    def close(self) -> None:
        self._stream.close()


def _bound(response: httpx.Response) -> None:
    # A hook, because httpx itself reads the body of a digest challenge.
    response.headers.pop("content-encoding", None)  # none was asked for, and it could inflate
    assert isinstance(response.stream, httpx.SyncByteStream)
    response.stream = _Bounded(response.stream)


class Web:
    """One server. Links and redirects give only a path, so nothing is sent to another host."""

    def __init__(self, client: httpx.Client, base: httpx.URL, timeout_s: float) -> None:
        self.auth: httpx.Auth | None = None
        self._client, self._base, self._timeout_s = client, base, timeout_s
        self._socket: socket.socket | None = None

    def login(self, user: str, password: str, *, digest: bool = False) -> None:
        self.auth = (httpx.DigestAuth if digest else httpx.BasicAuth)(user, password)

    def request(
        self,
        method: str,
        link: str,
        *,
        headers: Mapping[str, str] | None = None,
        json: object = None,
        private_query: Mapping[str, str] | None = None,
    ) -> Reply:
        """Send a request and follow redirects. `private_query` stays out of httpx's log."""
        for _ in range(MAX_REDIRECTS + 1):
            with self._deadline():
                parts = urlsplit(link)
                path = "/" + parts.path.lstrip("/") + (f"?{parts.query}" if parts.query else "")
                target = quote(path, safe="/%?&=$:@,;+").encode()
                extensions: dict[str, object] = {"trace": self._trace}
                if private_query:
                    query = urlencode(private_query, quote_via=quote).encode()
                    extensions["target"] = target + (b"&" if parts.query else b"?") + query
                url = self._base.copy_with(raw_path=target)
                request = self._client.build_request(
                    method, url, headers=headers, json=json, extensions=extensions
                )
                reply = self._send(request)
            if reply.status not in (301, 302, 307, 308):
                return reply
            link = reply.headers.get("location", link)
        raise TransientError(
            "the device keeps redirecting", "check `port`, and whether it needs TLS"
        )

    def _send(self, request: httpx.Request) -> Reply:
        try:
            response = self._client.send(request, auth=self.auth, stream=True)
        except (httpx.RemoteProtocolError, httpx.ReadError):
            if request.method == "POST" or self._socket is None:
                raise
            # A server may close an idle connection just as we use it again.
            response = self._client.send(request, auth=self.auth, stream=True)
        try:
            body = response.read()
        except httpx.TransportError:
            if response.status_code == 200:
                raise
            body = b""  # a refusal or a new login counts, even if its body is cut short
        finally:
            response.close()
        return Reply(response.status_code, response.headers, body)

    def _trace(self, event: str, info: Mapping[str, Any]) -> None:
        if event.endswith((".connect_tcp.complete", ".start_tls.complete")):
            self._socket = info["return_value"].get_extra_info("socket")

    def _cut(self) -> None:
        held, self._socket = self._socket, None
        if held is not None:
            with suppress(OSError):
                socket.socket.shutdown(held, socket.SHUT_RDWR)

    @contextmanager
    def _deadline(self) -> Iterator[None]:
        """Bound a whole request, and name its faults. httpx would wait on a trickle for ever."""
        timer = threading.Timer(2 * self._timeout_s, self._cut)
        timer.daemon = True
        timer.start()
        try:
            yield
        except httpx.ConnectError as error:
            if "CERTIFICATE_VERIFY_FAILED" in str(error):
                raise self._untrusted(error) from None
            if "HANDSHAKE_FAILURE" in str(error) or "DH_KEY_TOO_SMALL" in str(error):
                raise TransientError(
                    "the device and this Python have no TLS cipher in common",
                    "for an older BMC, set old_ciphers = true",
                ) from None
            raise TransientError(
                f"cannot connect ({cause(error)})", "check `host` and `port`"
            ) from None
        except httpx.TimeoutException:
            raise TransientError(
                f"no reply in {self._timeout_s:g} s", "check `host`, or raise `timeout_s`"
            ) from None
        # Their texts can quote a header or a reply. The last three come of a bad link or challenge.
        except (httpx.HTTPError, httpx.InvalidURL, ValueError, KeyError, NotImplementedError):
            raise TransientError("the HTTP reply is cut short or malformed") from None
        finally:
            timer.cancel()
            timer.join()

    def _untrusted(self, error: Exception) -> LabError:
        reason = str(error).rpartition("failed: ")[2].partition(" (_ssl")[0]
        remedy = "name its authority in `ca_file`"
        with suppress(OSError):
            address = (self._base.host, self._base.port or 443)
            seen = fingerprint(_certificate_of(address, self._timeout_s))
            remedy += f', or, if the device itself shows this SHA-256, set fingerprint = "{seen}"'
        return LabError(f"the TLS certificate is not trusted ({reason})", remedy)


def _certificate_of(address: tuple[str, int], timeout_s: float) -> bytes:
    """Return the certificate that a server shows, without trusting it or sending it anything."""
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    context.check_hostname, context.verify_mode = False, ssl.CERT_NONE
    context.set_ciphers(OLD_CIPHERS)
    with (
        socket.create_connection(address, timeout_s) as link,
        context.wrap_socket(link, server_hostname=address[0]) as secured,
    ):
        return secured.getpeercert(binary_form=True) or b""


@contextmanager
def connect(
    url: str, timeout_s: float, *, tls: ssl.SSLContext | None = None, proxied: bool = False
) -> Iterator[Web]:
    """Open a client for one server. Only a `proxied` one uses the environment's proxy."""
    try:
        base = httpx.URL(url)
    except (httpx.InvalidURL, ValueError):
        raise ConfigError(f"{url} is not an address", "a port goes in the key `port`") from None
    with httpx.Client(
        verify=tls or trusting(),
        trust_env=proxied,
        timeout=timeout_s,
        headers={"Accept": "application/json", "Accept-Encoding": "identity"},
        limits=httpx.Limits(max_connections=1, keepalive_expiry=60),
        event_hooks={"response": [_bound]},
    ) as client:
        yield Web(client, base, timeout_s)
