"""Starting the probe's program on a node, without writing it there."""

import contextlib
import functools
import shlex
import shutil
import sys
import zlib

from harness.core.errors import LabError
from harness.core.files import PACKAGE
from harness.core.lab import Node, Ssh
from harness.lab.link import Link, ProcessLink, last_lines
from harness.lab.schedulers import srun
from harness.lab.sshconfig import destination, resolve

START_TIMEOUT_S = 30.0
GREETING = b"\nharness-probe\n"
READY = b"\nharness-ready\n"
# One line, which every shell can quote. It skips its input up to the line `go`.
_START = (
    r'import os,sys,zlib;os.write(1,b"\nharness-ready\n");i=sys.stdin.buffer;'
    r'any(l==b"go\n" for l in i);exec(zlib.decompress(i.read({size})))'
)

# In order of dependence. They become modules in the node's memory, and are never written there.
_MODULES = (
    "messages variables discovery procfs sysfs hardware sampler settings frequency gpu_knobs "
    "knobs account processes host jobs server"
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
    start = _START.format(size=len(_program()))
    argv = [*(shlex.split(node.python) if node.python else default), "-I", "-S", "-c", start]
    if node.host == "local":
        return ProcessLink(argv, "localhost")
    if node.host == "slurm":
        return ProcessLink([*srun(node.name), *argv], node.name)
    where, command = destination(str(node.host), node.user, node.port), f"exec {shlex.join(argv)}"
    link: Link
    if ssh.command:
        address = resolve(where, ssh).hostname if shutil.which("ssh") else where.alias
        link = ProcessLink([*ssh.command, *where.arguments(ssh), command], address)
    else:
        from harness.lab.ssh import SshLink

        link = SshLink(where, ssh, command)
    # A login script may start another shell, which drops our command and reads its input instead.
    with contextlib.suppress(OSError, EOFError):
        link.send(f"{command}\n".encode())
    return link


def send_program(link: Link) -> None:
    """Send the probe's code once Python waits for it. Skip whatever the login prints before."""
    seen, is_python = b"", False
    with contextlib.suppress(OSError, EOFError):
        while data := link.receive(START_TIMEOUT_S):
            seen = seen[-4096:] + data
            if seen.endswith(GREETING):
                return
            if not is_python and READY in seen:
                seen, is_python = b"", True
                link.send(b"go\n" + _program())
    errors = last_lines(link.stderr_tail())
    said = " ".join(filter(None, [last_lines(seen.decode(errors="replace")), errors]))
    if is_python or "python" in errors.lower():
        remedy = "it needs Python 3.6 or later; name it with `python` in the lab file"
    elif said:
        remedy = "check that you may run commands there without a prompt, and the node's `python`"
    else:
        remedy = "check that no login script there waits for input, and the node's `python`"
    answer = f'it said "{said}"' if said else "no answer"
    raise LabError(f"the probe did not start ({answer})", remedy)
