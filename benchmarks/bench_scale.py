"""One controller with 64 SSH nodes, each with an emulated wattmeter. Needs root."""

import subprocess
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path

import pandas as pd
import psutil

from benchmarks.figures import Figure
from harness.core.journal import Gap, RunEnd, RunStart, SessionEnd, Stream
from harness.core.lab import load_lab
from harness.sim.lab import Simulator
from tests.support import HARNESS
from tests.testbed import journal, meter_tables, running_bed, wait_until, workload


def measure(quick: bool) -> Iterator[Figure]:
    count, run_s = (16, 10) if quick else (64, 60)
    with (
        tempfile.TemporaryDirectory() as scratch,
        running_bed(folder := Path(scratch), count) as bed,
    ):
        tables = [{"driver": "wattsup", "node": node} for node in bed.nodes]
        with Simulator(load_lab(bed.lab(folder / "emulated.toml", meter_tables(tables)))) as meters:
            lab, out = bed.lab(folder / "lab.toml", meter_tables(meters.lab.meters)), folder / "out"
            argv = [
                *HARNESS,
                "campaign",
                workload(folder / "w", f"sleep {run_s}"),
                "--lab",
                lab,
                "--out",
                out,
            ]
            # The nodes share two cores, so none of them gets load enough to show its pattern.
            argv += ["--repeat", "2", "--no-warmup", "--lag", "0.3", "--window", "1"]
            with psutil.Popen(
                [*bed.inside(), *argv], stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL
            ) as controller:
                wait_until(lambda: journal(out, RunStart), "the campaign begins", 300)
                start_s, start_cpu_s, peak_bytes = (
                    time.monotonic(),
                    sum(controller.cpu_times()[:2]),
                    0,
                )
                while not journal(out, SessionEnd):
                    share = (sum(controller.cpu_times()[:2]) - start_cpu_s) / (
                        time.monotonic() - start_s
                    )
                    peak_bytes = max(peak_bytes, controller.memory_info().rss)
                    time.sleep(0.5)
                recording_mb = peak_bytes / 1e6
                while controller.poll() is None:
                    peak_bytes = max(peak_bytes, controller.memory_info().rss)
                    time.sleep(0.05)
            assert controller.returncode == 0 and len(journal(out, RunEnd)) == 2
        # A late tick still covers its whole interval; a lost batch would leave a second out.
        probes = [stream for stream in journal(out, Stream) if stream.source == "probe"]
        steps_s = pd.concat(pd.read_csv(out / s.file)["t_ns"].diff() / 1e9 for s in probes)
        lost = int((steps_s > 1).sum()) + len(journal(out, Gap)) + count - len(probes)
    yield Figure(f"holes in the streams of {count} nodes", lost, "", goal="none", met=lost == 0)
    yield Figure("longest step between samples at 10 Hz", steps_s.max(), "s")
    yield Figure("controller's memory while recording", recording_mb, "MB")
    yield Figure(
        "and at its peak, in the analysis",
        peak_bytes / 1e6,
        "MB",
        goal="500 MB",
        met=peak_bytes <= 5e8,
    )
    yield Figure("controller's CPU for each node", 100 * share / count, "% of a core")
    yield Figure("nodes at which that fills one core", count / share, "nodes")
