"""Seeded faults in each command on the four-node SSH test bed, and then `resume`. Needs root."""

import sys
import tempfile
import traceback
from collections.abc import Iterator
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

from benchmarks.figures import Figure
from tests.faults import COMMANDS, FAULTS, Trial

# A trial mostly waits, for patterns and for outages.
AT_ONCE = 3


def survives(seed: int) -> bool:
    # The two counts have no common factor, so the seeds go through every pair in turn.
    command, fault = COMMANDS[seed % len(COMMANDS)], FAULTS[seed % len(FAULTS)]
    with tempfile.TemporaryDirectory() as folder:
        try:
            Trial(Path(folder), [fault], seed, command).run()
        except AssertionError:
            print(f"seed {seed}, {command}, {fault}:\n{traceback.format_exc()}", file=sys.stderr)
            return False
    return True


def measure(quick: bool) -> Iterator[Figure]:
    trials = 2 * len(COMMANDS) * (1 if quick else len(FAULTS))
    with ProcessPoolExecutor(AT_ONCE) as pool:
        survived = list(pool.map(survives, range(trials)))
    for number, command in enumerate(COMMANDS):
        own = survived[number :: len(COMMANDS)]
        what = f"{command}: trials of {len(own)} that lost nothing"
        yield Figure(what, sum(own), "", goal="all", met=all(own))
