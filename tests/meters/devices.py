"""Loopback stand-ins for networked meters, and launching of other people's servers."""

import datetime
import ipaddress
import json
import socket
import socketserver
import ssl
import subprocess
import threading
import time
from contextlib import contextmanager, suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec, rsa
from hypothesis import strategies as st

from harness.core.lab import Lab, Node
from harness.meters.driver import configure
from tests.support import shared

PASSWORD = "pa55 &w0rd/secret"


def meter(driver, nodes=("n1",), **keys):
    """Build a driver as the inventory does."""
    lab = Lab(nodes=[Node(name=name) for name in nodes], meters=[{"driver": driver, **keys}])
    return configure(lab)[0]


def capture(name):
    return json.loads(shared(f"captures/{name}.json").read_text())


def free_port(kind=socket.SOCK_STREAM):
    with socket.socket(type=kind) as probe:
        probe.bind(("127.0.0.1", 0))
        return probe.getsockname()[1]


@contextmanager
def launched(command, log, ready, **options):
    with log.open("wb") as output:
        process = subprocess.Popen(command, stdout=output, stderr=output, **options)
    try:
        deadline = time.monotonic() + 120
        while not ready():
            assert process.poll() is None and time.monotonic() < deadline, log.read_text()
            time.sleep(0.05)
        yield
    finally:
        process.kill()
        process.wait()


@contextmanager
def _serving(server):
    server.daemon_threads = True
    server.handle_error = lambda *_: None  # clients hang up on purpose
    threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
    with server:
        try:
            yield {"host": "127.0.0.1", "port": server.server_address[1]}
        finally:
            server.shutdown()


def http_device(answer, certificate=None, ciphers=None):
    """`answer(request)` gives a document, or (status, headers, document), or writes by itself."""

    class Handler(BaseHTTPRequestHandler):
        protocol_version = "HTTP/1.1"
        disable_nagle_algorithm = True

        def do_GET(self):
            self.body = self.rfile.read(int(self.headers.get("content-length", 0)))
            if (reply := answer(self)) is None:
                self.close_connection = True
                return
            status, headers, document = reply if isinstance(reply, tuple) else (200, {}, reply)
            body = document if isinstance(document, bytes) else json.dumps(document).encode()
            self.send_response(status)
            for name, value in (headers | {"Content-Length": len(body)}).items():
                self.send_header(name, value)
            self.end_headers()
            self.wfile.write(body)

        do_POST = do_DELETE = do_GET

        def log_message(self, *_):
            pass

    server = ThreadingHTTPServer(("127.0.0.1", 0), Handler)
    if certificate:
        context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
        context.load_cert_chain(certificate)
        if ciphers:
            context.maximum_version = ssl.TLSVersion.TLSv1_2
            context.set_ciphers(ciphers)
        server.socket = context.wrap_socket(server.socket, server_side=True)
    return _serving(server)


def line_device(answer):
    """`answer(command)` gives the reply's text, or None for no reply."""

    class Handler(socketserver.StreamRequestHandler):
        disable_nagle_algorithm = True

        def handle(self):
            converse(self.rfile, self.wfile, answer)

    return _serving(socketserver.ThreadingTCPServer(("127.0.0.1", 0), Handler))


def vxi11_device(answer):
    """A VXI-11 core channel (ONC RPC) for a `line_device`'s answers. A read out of turn fails."""

    class Handler(socketserver.StreamRequestHandler):
        disable_nagle_algorithm = True

        def handle(self):
            due = None
            while mark := self.rfile.read(4):
                call = self.rfile.read(int.from_bytes(mark) & 0x7FFFFFFF)
                procedure, arguments, data = int.from_bytes(call[20:24]), call[40:], b""
                if procedure == 10:  # create_link
                    fields = [0, 1, 0, 1024]
                elif procedure == 11:  # device_write
                    size = int.from_bytes(arguments[16:20])
                    due, fields = answer(arguments[20 : 20 + size].decode().strip()), [0, size]
                elif procedure == 12:  # device_read
                    data = (due or "").encode()
                    due, fields = None, [0 if due else 17, 4, len(data)]
                else:
                    fields = [0]
                words = b"".join(field.to_bytes(4) for field in [1, 0, 0, 0, 0, *fields])
                reply = call[:4] + words + data + bytes(-len(data) % 4)
                self.wfile.write((len(reply) | 1 << 31).to_bytes(4) + reply)

    return _serving(socketserver.ThreadingTCPServer(("127.0.0.1", 0), Handler))


def converse(commands, replies, answer):
    with suppress(OSError):
        for line in commands:
            if (reply := answer(line.decode().strip())) is not None:
                replies.write(reply.encode() + b"\r\n")


def self_signed(path, old=False):
    """Write a key and certificate for 127.0.0.1 into one file. Return the fingerprint."""
    key = rsa.generate_private_key(65537, 2048) if old else ec.generate_private_key(ec.SECP256R1())
    name = x509.Name([x509.NameAttribute(x509.NameOID.COMMON_NAME, path.stem)])
    now, day = datetime.datetime.now(datetime.UTC), datetime.timedelta(days=1)
    names = x509.SubjectAlternativeName([x509.IPAddress(ipaddress.ip_address("127.0.0.1"))])
    builder = x509.CertificateBuilder(name, name, key.public_key(), 1, now - day, now + day)
    certificate = builder.add_extension(names, critical=False).sign(key, hashes.SHA256())
    pem = serialization.Encoding.PEM
    private = key.private_bytes(
        pem, serialization.PrivateFormat.PKCS8, serialization.NoEncryption()
    )
    path.write_bytes(private + certificate.public_bytes(pem))
    return certificate.fingerprint(hashes.SHA256()).hex(":").upper()


ANY_JSON = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats() | st.text(max_size=5),
    lambda inner: st.lists(inner, max_size=2) | st.dictionaries(st.text(max_size=2), inner),
    max_leaves=3,
)


@st.composite
def damaged(draw, document):
    """The document with one part, at any depth, replaced by any JSON."""
    keys = list(document) if isinstance(document, dict) else []
    keys = list(range(len(document))) if isinstance(document, list) else keys
    if not keys or draw(st.integers(0, 5)) == 5:
        return draw(ANY_JSON)
    copy, key = document.copy(), draw(st.sampled_from(keys))
    copy[key] = draw(damaged(document[key]))
    return copy


@st.composite
def pieces(draw, data):
    cuts = sorted(draw(st.lists(st.integers(0, len(data)), max_size=20)))
    return [data[a:b] for a, b in zip([0, *cuts], [*cuts, len(data)], strict=True)]
