"""Starting the probe's program on a node, without writing it there."""

import contextlib
import functools
import shlex
import sys
import zlib

from harness.core.errors import LabError
from harness.core.files import PACKAGE
from harness.core.lab import Node, Ssh
from harness.lab.link import Link, ProcessLink
from harness.lab.slurm import srun

START_TIMEOUT_S = 30.0
GREETING = b"\nharness-probe\n"

# In order of dependence. They become modules in the node's memory, and are never written there.
_MODULES = (
    "messages discovery procfs sysfs hardware sampler frequency account processes host jobs server"
)
_LOADER = """
import sys
probe = sys.modules["probe"] = type(sys)("probe")
probe.__path__ = []
while SOURCES:
    name, source = SOURCES.pop(0)
    module = sys.modules["probe." + name] = type(sys)("probe." + name)
    module.__package__ = "probe"
    setattr(probe, name, module)
    exec(compile(source, "probe/%s.py" % name, "exec"), vars(module))
probe.server.main()
"""


@functools.cache
def _program() -> bytes:
    sources = [(n, (PACKAGE / f"probe/{n}.py").read_text()) for n in _MODULES.split()]
    return zlib.compress(f"SOURCES = {sources!r}\n{_LOADER}".encode())


def open_link(node: Node, ssh: Ssh) -> Link:
    """Start a Python on the node, which waits for `send_program`."""
    default = [sys.executable] if node.host == "local" else ["python3"]
    start = f"import sys,zlib;exec(zlib.decompress(sys.stdin.buffer.read({len(_program())})))"
    argv = [*(shlex.split(node.python) if node.python else default), "-I", "-S", "-c", start]
    if node.host == "local":
        return ProcessLink(argv, "localhost")
    if node.host == "slurm":
        return ProcessLink([*srun(node.name), *argv], node.name)
    from harness.lab.ssh import SshLink

    return SshLink(node, ssh, argv)


def send_program(link: Link) -> None:
    """Send the probe's code, and skip whatever the login shell prints before its greeting."""
    seen = b""
    with contextlib.suppress(OSError, EOFError):
        link.send(_program())
        while data := link.receive(START_TIMEOUT_S):
            seen = seen[-len(GREETING) :] + data
            if seen.endswith(GREETING):
                return
    raise LabError(
        f"the probe did not start ({last_error_line(link) or 'no answer'})",
        "it needs Python 3.6 or later; name it with `python` in the lab file",
    )


def last_error_line(link: Link) -> str:
    """Return the last line that the command wrote to stderr."""
    return link.stderr_tail().strip().rpartition("\n")[2]
