import subprocess
import sys
import time

import psutil
import pytest

from tests.publishing import sites
from tests.support import ROOT

# The fit is replaced by jobs that are sure to be running when the kill comes.
STUCK_PUBLISH = """
import sys, time
import harness
from harness.models.parallel import parallel_map
from harness.publishing import deposit

def fit(*_):
    parallel_map(abs, [(1,), (2,)])
    print("the workers are up", flush=True)
    parallel_map(time.sleep, [(60,), (60,)])

deposit.fit_baseline = fit
harness.publish(sys.argv[1], out=sys.argv[2], title="T", authors="A", license="MIT")
"""


@pytest.mark.system
def test_a_killed_publish_leaves_no_worker_and_nothing_in_the_next_ones_way(campaigns, tmp_path):
    command = [sys.executable, "-c", STUCK_PUBLISH, campaigns[0], tmp_path / "out"]
    with subprocess.Popen(command, cwd=ROOT, stdout=subprocess.PIPE) as process:
        assert process.stdout.readline()
        workers = psutil.Process(process.pid).children(recursive=True)
        process.kill()
    assert len(workers) >= 2 and [path.name[0] for path in tmp_path.iterdir()] == ["."]

    def alive(worker):
        try:
            return worker.status() != psutil.STATUS_ZOMBIE
        except psutil.NoSuchProcess:
            return False

    deadline = time.monotonic() + 30
    while (left := list(filter(alive, workers))) and time.monotonic() < deadline:
        time.sleep(0.1)
    for worker in left:
        worker.kill()
    assert not left
    sites.publish(campaigns[:1], tmp_path / "out")
    assert sorted(path.name for path in tmp_path.iterdir()) == ["out", "out.zip"]
