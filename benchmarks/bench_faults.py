"""Seeded faults on the four-node SSH test bed, each followed by `resume`. Needs root."""

import sys
import tempfile
import traceback
from collections.abc import Iterator
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

from benchmarks.figures import Figure
from tests.faults import FAULTS, Trial

# A trial mostly waits, for patterns and for outages.
AT_ONCE = 3


def survives(seed: int) -> bool:
    fault = FAULTS[seed % len(FAULTS)]
    with tempfile.TemporaryDirectory() as folder:
        try:
            Trial(Path(folder), [fault], seed).run()
        except AssertionError:
            print(f"seed {seed}, {fault}:\n{traceback.format_exc()}", file=sys.stderr)
            return False
    return True


def measure(quick: bool) -> Iterator[Figure]:
    trials = AT_ONCE if quick else 50
    with ProcessPoolExecutor(AT_ONCE) as pool:
        passed = sum(pool.map(survives, range(trials)))
    yield Figure(
        f"trials of {trials} that lost nothing", passed, "", goal="all", met=passed == trials
    )
