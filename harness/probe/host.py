"""The node itself: its facts, the probe's folder on it, and the right to use it."""

import _socket
import binascii
import fcntl
import os
import re
import subprocess
import sys
import time
from typing import Any, Callable, Dict, List, Optional

from .sources import Search, text
from .sysfs import CPUS

CHUNK_BYTES = 256 * 1024
# A probe whose controller has just died needs this long to stop its jobs and leave.
PATIENCE_S = 4.0
_held: List[object] = []


def claim(workdir: Optional[str], node: str, campaign: Optional[str]) -> str:
    """Lock the node's folder, and with `campaign` the whole machine. Return the folder."""
    if workdir is None:
        workdir = "/var/tmp/harness-%d" % os.getuid()
        os.makedirs(workdir, mode=0o700, exist_ok=True)
        if os.lstat(workdir).st_uid != os.getuid():
            raise OSError("%s belongs to another user; set this node's `workdir`" % workdir)
    # A folder of our own, since we delete in it, and the user's may be a home or shared by nodes.
    folder = os.path.join(os.path.abspath(os.path.expanduser(workdir)), "harness-" + node)
    os.makedirs(folder, mode=0o700, exist_ok=True)
    descriptor = os.open(os.path.join(folder, "probe.pid"), os.O_RDWR | os.O_CREAT, 0o600)
    _wait_for(lambda: _lock(descriptor))
    # An abstract socket is a lock that all users see, and that no crash can leave behind.
    # Several nodes of one campaign may share a machine: the first locks it for them all.
    if campaign and _bind("harness-campaign-" + campaign):
        _wait_for(lambda: _bind("harness-node"))
    os.ftruncate(descriptor, 0)
    os.write(descriptor, str(os.getpid()).encode())
    return folder


def _bind(name: str) -> bool:
    socket = _socket.socket(_socket.AF_UNIX, _socket.SOCK_DGRAM)
    try:
        socket.bind("\0" + name)
    except OSError:
        socket.close()
        return False
    _held.append(socket)
    return True


def _lock(descriptor: int) -> bool:
    try:
        fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except BlockingIOError:
        return False
    return True


def _wait_for(acquire: Callable[[], bool]) -> None:
    deadline_s = time.monotonic() + PATIENCE_S
    while not acquire():
        if time.monotonic() > deadline_s:
            raise OSError("in use by another campaign; wait for that one to end, or stop it")
        time.sleep(0.05)


def facts(search: Search, workdir: str, path: str) -> Dict[str, Any]:
    model = re.search(r"(?m)^(?:model name|cpu)\s*: (.*)", text(search.path("proc/cpuinfo")))
    compiler = which("cc", path)
    version = subprocess.run([compiler, "--version"], stdout=subprocess.PIPE) if compiler else None
    disk = os.statvfs(workdir)
    return {
        "cpu": model.group(1) if model else os.uname().machine,
        "architecture": os.uname().machine,
        "cores": len(os.sched_getaffinity(0)),
        "smt": text(search.path(CPUS, "smt/active")) == "1",
        "memory_bytes": os.sysconf("SC_PAGE_SIZE") * os.sysconf("SC_PHYS_PAGES"),
        "kernel": os.uname().release,
        "compiler": version.stdout.decode(errors="replace").partition("\n")[0] if version else None,
        "python": "%d.%d.%d" % sys.version_info[:3],
        "disk_free_bytes": disk.f_bavail * disk.f_frsize,
        "utc_minus_monotonic_ns": int((time.time() - time.monotonic()) * 1e9),
    }


def which(name: str, path: str) -> Optional[str]:
    """Find a program on `path`. A name with a slash may be any file."""
    if "/" in name:
        return name if os.path.exists(name) else None
    candidates = (os.path.join(folder, name) for folder in path.split(":"))
    return next((c for c in candidates if os.path.isfile(c) and os.access(c, os.X_OK)), None)


def put(path: str, data: str, offset: int, mode: int) -> None:
    os.makedirs(os.path.dirname(path), exist_ok=True)
    with open(path, "ab" if offset else "wb") as file:
        file.write(binascii.a2b_base64(data))
    os.chmod(path, mode)


def get(path: str, offset: int) -> Optional[str]:
    if not os.path.isfile(path):
        return None
    with open(path, "rb") as file:
        file.seek(offset)
        return binascii.b2a_base64(file.read(CHUNK_BYTES)).decode()


def remove(path: str) -> None:
    subprocess.run(["rm", "-rf", "--", path], stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL)


def free_port() -> int:
    socket = _socket.socket()
    try:
        socket.bind(("", 0))
        return int(socket.getsockname()[1])
    finally:
        socket.close()


def answers(address: str, port: int) -> bool:
    try:
        family, kind, _, _, target = _socket.getaddrinfo(address, port, 0, _socket.SOCK_STREAM)[0]
        socket = _socket.socket(family, kind)
    except OSError:
        return False
    try:
        socket.settimeout(1)
        return socket.connect_ex(target) == 0
    finally:
        socket.close()
