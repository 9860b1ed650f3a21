"""What tests and benchmarks share: the command, outside data and system programs."""

import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from tests import forked

ROOT = Path(__file__).resolve().parent.parent
H100 = ROOT / "harness/examples/h100"
HARNESS = [sys.executable, "-m", "harness"]
IN_UNIT_TEST = "HARNESS_IN_UNIT_TEST"
UNPACKED = ROOT / ".system"
UNPACKED_ENV = {"LD_LIBRARY_PATH": ":".join(map(str, UNPACKED.glob("usr/lib/*-linux-gnu")))}


def shared(name):
    """Return a path in the outside data that lies beside the checkout, or skip."""
    path = ROOT.parent / "shared/data" / name
    if not path.exists():
        pytest.skip(f"needs the outside data in ../shared/data/{name}")
    return path


def program(name):
    """Return the path of a system program, or skip. Unpacked ones need UNPACKED_ENV."""
    folders = [UNPACKED / "usr/bin", UNPACKED / "usr/sbin", os.environ["PATH"], "/usr/sbin"]
    path = shutil.which(name, path=":".join(map(str, [Path(sys.executable).parent, *folders])))
    if path is None:
        pytest.skip(f"needs {name}: run `make system-deps`")
    return path


def validator(name, executable=None):
    """Return a program from the environment of frictionless, mlcroissant or cffconvert, or skip."""
    if not (path := UNPACKED / "validators" / name / "bin" / (executable or name)).exists():
        pytest.skip(f"needs {name}: run `make system-deps`")
    return path


def recent_programs():
    """Return a PATH that finds a recent OpenSSH and OpenSSL first, or skip."""
    if not (UNPACKED / "recent/bin/ssh").exists():
        pytest.skip("needs a recent OpenSSH and OpenSSL: run `make system-deps`")
    return f"{UNPACKED}/recent/bin:{os.environ['PATH']}"


def harness(*arguments, status=0, prefix=(), **options):
    """Run the command, and require no traceback, and an exit status unless that is None."""
    words = list(map(str, arguments))
    if os.environ.get(IN_UNIT_TEST) and not prefix and set(options) <= {"cwd"}:
        result = forked.run(words, **options)
    else:
        command = [*prefix, *HARNESS, *words]
        result = subprocess.run(command, capture_output=True, text=True, **options)
    assert "Traceback" not in result.stderr, result.stderr
    assert status in (result.returncode, None), result.stdout + result.stderr
    return result


def harness_json(command, *arguments, **options):
    return json.loads(harness(command, "--json", *arguments, **options).stdout)
