"""Start-up, the demo, and how closely four SSH nodes start. Needs root, for the test bed."""

import statistics
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path

import fabric

from benchmarks.figures import Figure, timed
from harness.campaign.jobs import start
from harness.campaign.session import open_session
from harness.core.lab import load_lab
from harness.lab.remote import RemoteJob
from tests.testbed import PLANTED_OFFSET_S, running_bed

COMMAND = Path(sys.executable).with_name("harness")


def wall_s(*argv: object) -> float:
    return timed(lambda: subprocess.run(list(map(str, argv)), check=True, capture_output=True))


def start_up() -> Iterator[Figure]:
    pairs = [(wall_s(COMMAND, "--help"), wall_s(sys.executable, "-c", "pass")) for _ in range(21)]
    ours, bare = (1000 * statistics.median(times) for times in zip(*pairs, strict=True))
    yield Figure("harness --help", ours, "ms", "bare Python", bare, "8 times", ours <= 8 * bare)


def start_skew(folder: Path, trials: int) -> Iterator[Figure]:
    """Each node runs `date`, and the wall clock, which all of them share, is the judge."""
    with running_bed(folder) as bed, bed.entered():
        lab = load_lab(bed.lab(folder / "lab.toml"))
        with open_session(lab) as session:
            jobs = {
                p: RemoteJob(["date", "+%s.%N"], "/", f"{folder}/{p.name}") for p in session.probes
            }
            ours = []
            for _ in range(trials):
                assert all(reply.result().status == 0 for reply in start(jobs).values())
                ours.append([float((folder / f"{node}.out").read_text()) for node in bed.nodes])
            planted_ns = PLANTED_OFFSET_S * 10**9
            error_ms = (
                max(abs(p.clock.best.offset_ns - int(p.name[1:]) * planted_ns) for p in jobs) / 1e6
            )
        with fabric.ThreadingGroup(
            *bed.nodes, config=fabric.Config(runtime_ssh_path=lab.ssh.config)
        ) as group:
            results = [
                group.run("date +%s.%N", hide=True, in_stream=False) for _ in range(trials + 1)
            ]
        theirs = [[float(r.stdout) for r in result.values()] for result in results[1:]]
    ms, fabric_ms = (
        1000 * statistics.median(max(t) - min(t) for t in all_) for all_ in (ours, theirs)
    )
    yield Figure(
        "start skew of four nodes", ms, "ms", "Fabric's group run", fabric_ms, "5 ms", ms <= 5
    )
    yield Figure(
        "worst error of a planted clock offset", error_ms, "ms", goal="1 ms", met=error_ms <= 1
    )


def demo(out: Path) -> Iterator[Figure]:
    total_s = wall_s(COMMAND, "campaign", "npb", "--lab", "demo", "--out", out)
    yield Figure(
        "the demo, with dataset, model and report", total_s, "s", goal="100 s", met=total_s <= 100
    )


def measure(quick: bool) -> Iterator[Figure]:
    yield from start_up()
    with tempfile.TemporaryDirectory() as folder:
        yield from start_skew(Path(folder), 5 if quick else 20)
        if not quick:
            yield from demo(Path(folder, "demo"))
