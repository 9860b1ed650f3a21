"""Play a sync pattern: `python -c <this file> CORES START_S PHASE SECONDS PHASE SECONDS...`."""

import os
import sys
import time
from typing import List


def play(cores: int, edge_s: float, slots: List[str]) -> None:
    """Load every core, or sleep, through each pair of phase and seconds in `slots`."""
    leader = all(os.fork() for _ in range(cores - 1))
    with open(os.environ["HARNESS_PHASES"], "wb", buffering=0) as marks:
        for phase, length_s in zip(slots[::2], slots[1::2]):
            edge_s += float(length_s)
            if leader:
                marks.write(phase.encode() + b"\n")
            if phase == "sync_low":
                time.sleep(max(0.0, edge_s - time.monotonic()))
            while time.monotonic() < edge_s:
                pow(3, 2000)


if __name__ == "__main__":
    play(int(sys.argv[1]), float(sys.argv[2]), sys.argv[3:])
