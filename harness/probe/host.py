"""The node itself: its facts, the probe's folder on it, and the right to use it."""

import _socket
import binascii
import errno
import fcntl
import os
import re
import subprocess
import sys
import time
from typing import Callable, Dict, List, Optional, Tuple

from .discovery import Discovery, text
from .messages import RefusalError
from .sysfs import CPUS

CHUNK_BYTES = 256 * 1024
# A probe whose controller has just died needs this long to stop its jobs and leave.
PATIENCE_S = 4.0
# From a file system without flock, such as Lustre with `noflock`.
NO_FLOCK = (errno.ENOSYS, errno.ENOLCK, errno.EOPNOTSUPP)
PID_FILE = "probe.pid"
MACHINE_LOCK = "harness-node"
ELSEWHERE = "give this node another `workdir`"
# Reading more would keep the probe from answering for too long.
MAX_CHECKSUM_BYTES = 64 * 2**20
_checksums: Dict[object, str] = {}
_held: List[object] = []


def claim(workdir: Optional[str], node: str, campaign: Optional[str], home: Optional[str]) -> str:
    """Lock the node's folder, and with `campaign` the whole machine. Return the folder.

    `home` is what `~` stands for, if that is not the probe's own.
    """
    if workdir is None:
        parent = _own_folder("/var/tmp/harness-%d" % os.geteuid())
    elif home and workdir.partition("/")[0] == "~":
        parent = home + workdir[1:]
    else:
        parent = os.path.abspath(os.path.expanduser(workdir))
    # A folder of our own, since we delete in it, and the user's may be a home or shared by nodes.
    folder = _own_folder(os.path.join(parent, "harness-" + node))
    held = os.listdir(folder)
    if workdir is not None and held and PID_FILE not in held:
        raise RefusalError(folder + " holds files that harness did not put there", ELSEWHERE)
    descriptor = os.open(os.path.join(folder, PID_FILE), os.O_RDWR | os.O_CREAT, 0o600)
    _wait_for(lambda: _lock(descriptor))
    # An abstract socket is a lock that all users see, and that no crash can leave behind.
    # Several nodes of one campaign may share a machine: the first locks it for them all.
    if campaign and _bind("harness-campaign-" + campaign):
        _wait_for(lambda: _bind(MACHINE_LOCK))
    os.ftruncate(descriptor, 0)
    os.write(descriptor, str(os.getpid()).encode())
    return folder


def _own_folder(path: str) -> str:
    """Make a folder, or take the one that this user made before. Root could enter anyone's."""
    os.makedirs(path, mode=0o700, exist_ok=True)
    if os.path.islink(path):
        raise RefusalError(path + " is a link", ELSEWHERE)
    if os.stat(path).st_uid != os.geteuid():
        raise RefusalError(path + " belongs to another user", ELSEWHERE)
    return path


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
    except OSError as error:
        if error.errno not in NO_FLOCK:
            raise
        status = os.fstat(descriptor)
        return _bind("harness-file-%d-%d" % (status.st_dev, status.st_ino))
    return True


def _wait_for(acquire: Callable[[], bool]) -> None:
    deadline_s = time.monotonic() + PATIENCE_S
    while not acquire():
        if time.monotonic() > deadline_s:
            raise RefusalError("in use by another campaign", "wait for that one to end, or stop it")
        time.sleep(0.05)


def facts(search: Discovery, workdir: str, environment: Dict[str, str]) -> Dict[str, object]:
    """Describe the node, with the keys of the controller's `Machine`."""
    model = re.search(r"(?m)^(?:model name|cpu)\s*: (.*)", text(search.path("proc/cpuinfo")))
    disk = os.statvfs(workdir)
    return {
        "cpu": model.group(1) if model else os.uname().machine,
        "architecture": os.uname().machine,
        "cores": len(os.sched_getaffinity(0)),
        "smt": text(search.path(CPUS, "smt/active")) == "1",
        "memory_bytes": os.sysconf("SC_PAGE_SIZE") * os.sysconf("SC_PHYS_PAGES"),
        "kernel": os.uname().release,
        "compiler": compiler_version(environment),
        "python": "%d.%d.%d" % sys.version_info[:3],
        "disk_free_bytes": disk.f_bavail * disk.f_frsize,
        "utc_minus_monotonic_ns": int((time.time() - time.monotonic()) * 1e9),
    }


def compiler_version(environment: Dict[str, str]) -> Optional[str]:
    """Return the first line that `cc --version` prints, if there is a `cc`."""
    compiler = which("cc", environment["PATH"])
    if not compiler:
        return None
    said = subprocess.run([compiler, "--version"], stdout=subprocess.PIPE, env=environment)
    return said.stdout.decode(errors="replace").partition("\n")[0]


def which(name: str, path: str) -> Optional[str]:
    """Find a program on `path`. A name with a slash may be any file."""
    if "/" in name:
        return name if os.path.exists(name) else None
    candidates = (os.path.join(folder, name) for folder in path.split(":"))
    return next((c for c in candidates if os.path.isfile(c) and os.access(c, os.X_OK)), None)


def version(path: Optional[str]) -> Optional[Tuple[int, int, int, int]]:
    """Return what changes whenever a file is written, or None if there is no such file."""
    if not path or not os.path.isfile(path):
        return None
    status = os.stat(path)
    return status.st_ino, status.st_size, status.st_mtime_ns, status.st_ctime_ns


def fingerprint(path: Optional[str]) -> Optional[Tuple[str, int]]:
    """Return what tells a file's content from another, and when it was written; None if absent."""
    found = version(path)
    if not path or not found or os.path.realpath(path).startswith(("/proc/", "/sys/")):
        return None
    _, size, modified_ns, _ = found
    if size > MAX_CHECKSUM_BYTES or not os.access(path, os.R_OK, effective_ids=True):
        return "%d bytes of %d" % (size, modified_ns), modified_ns
    if (path, found) not in _checksums:
        checksum = 0
        with open(path, "rb") as file:
            for _ in range(0, size, CHUNK_BYTES):
                checksum = binascii.crc32(file.read(CHUNK_BYTES), checksum)
        _checksums[path, found] = "%d bytes, CRC %08x" % (size, checksum)
    return _checksums[path, found], modified_ns


def put(path: str, data: str, offset: int, mode: int) -> None:
    """Write one base64 chunk of a file. Offset 0 starts the file anew."""
    os.makedirs(os.path.dirname(path), exist_ok=True)
    with open(path, "ab" if offset else "wb") as file:
        file.write(binascii.a2b_base64(data))
    os.chmod(path, mode)


def get(path: str, offset: int) -> str:
    """Return one chunk of a file as base64, if it has one. A negative offset is from its end."""
    if not os.path.isfile(path):
        return ""
    with open(path, "rb") as file:
        file.seek(offset if offset >= 0 else max(0, os.path.getsize(path) + offset))
        return binascii.b2a_base64(file.read(CHUNK_BYTES), newline=False).decode()


def remove(path: str) -> None:
    """Delete a file or folder, if it exists."""
    subprocess.run(["rm", "-rf", "--", path], stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL)


def free_port() -> int:
    """Return a TCP port on which nothing listens."""
    socket = _socket.socket()
    try:
        socket.bind(("", 0))
        return int(socket.getsockname()[1])
    finally:
        socket.close()


def answers(address: str, port: int) -> bool:
    """Return whether a TCP port accepts a connection within a second."""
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
