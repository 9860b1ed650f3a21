"""Run the command in a fork of a process that has loaded its libraries.

Loading them takes longer than most commands' work on a test's data. System tests
start a fresh interpreter, so that path is tested too.
"""

import multiprocessing
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

LIBRARIES = ["xgboost", "scipy.linalg", "scipy.optimize", "scipy.stats", "scipy.signal"]
LIBRARIES += [
    f"harness.api.{name}"
    for name in ("campaigns", "comparing", "importing", "publishing", "showing", "tuning")
]
LIBRARIES += ["harness.cli.main", "harness.report.page", __name__]


def context():
    """Return a multiprocessing context whose processes have the libraries loaded."""
    forks = multiprocessing.get_context("forkserver")
    forks.set_forkserver_preload(LIBRARIES)
    return forks


def run(arguments, cwd=None):
    """Return what `subprocess.run` would, for the command with these arguments."""
    with tempfile.TemporaryDirectory() as scratch:
        outputs = [Path(scratch, "stdout"), Path(scratch, "stderr")]
        setting = (Path(cwd or ".").resolve(), dict(os.environ), outputs)
        process = context().Process(target=_main, args=(arguments, *setting))
        process.start()
        try:
            process.join()
        finally:
            process.kill()
        texts = (path.read_text() for path in outputs)
        return subprocess.CompletedProcess(arguments, process.exitcode, *texts)


def _main(arguments, cwd, environment, outputs):
    from harness.cli.main import main

    os.chdir(cwd)
    os.environ.clear()
    os.environ.update(environment)
    time.tzset()
    for stream, path in zip((sys.stdout, sys.stderr), outputs, strict=True):
        os.dup2(os.open(path, os.O_WRONLY | os.O_CREAT), stream.fileno())
    try:
        main(arguments, prog_name="harness")
    finally:
        # A fork would wait for joblib's idle workers, which a whole interpreter ends as it exits.
        if multiprocessing.active_children():
            from joblib.externals.loky import get_reusable_executor

            get_reusable_executor(reuse=True).shutdown()
