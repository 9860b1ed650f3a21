"""The report of a 24-hour recording of four nodes, beside pyarrow's reading of its raw streams."""

import subprocess
import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path

from benchmarks.figures import Figure, timed
from harness.report.page import build_report
from tests.report import labs
from tests.support import harness

FLOOR = "import sys, pyarrow.csv\nfor file in sys.argv[1:]: pyarrow.csv.read_csv(file)"
# As in the demo lab: a wall meter and a BMC at 1 Hz, and two rails at this rate.
RAIL_HZ = 16


def measure(quick: bool) -> Iterator[Figure]:
    with tempfile.TemporaryDirectory() as scratch:
        hours = 6 if quick else 24
        day = labs.recording(Path(scratch, "day"), 4, hours * 3600, rail_hz=RAIL_HZ)
        yield from _figures(f"{hours} hours of 4 nodes", day, judged=not quick)
        if not quick:
            fleet = labs.recording(Path(scratch, "fleet"), 200, 5 * 86400, period_s=5)
            yield from _figures("5 days of 200 nodes", fleet, judged=False)
        small = Path(scratch, "h100")
        harness("import", "example:h100", "--out", small)
        build_report(small)  # a command that ends with a report has loaded its libraries
        yield Figure(
            "report of the h100 example, in process", timed(lambda: build_report(small)), "s"
        )
        size_mb = (small / "report.html").stat().st_size / 1e6
        yield Figure("its report.html", size_mb, "MB", "", None, "at most 2 MB", size_mb <= 2)


def _figures(what: str, path: Path, *, judged: bool) -> Iterator[Figure]:
    floor = [sys.executable, "-c", FLOOR, *path.glob("raw/*.csv")]
    floor_s = timed(lambda: subprocess.run(floor, check=True))
    took_s = timed(lambda: harness("report", path))
    size_mb = (path / "report.html").stat().st_size / 1e6
    goals = [("under 10 s", took_s < 10), ("under 15 MB", size_mb < 15)] if judged else [(), ()]
    yield Figure(
        f"harness report, {what}", took_s, "s", "pyarrow reads its raw CSV", floor_s, *goals[0]
    )
    yield Figure(f"report.html, {what}", size_mb, "MB", "", None, *goals[1])
