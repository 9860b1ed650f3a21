"""Logs become a recording, with no dataset or report, so that a test takes milliseconds."""

import itertools

import pandas as pd
import pytest

from harness.core.journal import RunStart, Stream
from harness.core.notes import Note
from harness.core.recording import read_recording
from harness.importers.log import ImportOptions
from harness.importers.recording import LogFile, write_recording

T0 = 1_800_000_000


class Imported:
    def __init__(self, path):
        self.recording = read_recording(path)
        self.targets = self.recording.header.targets
        self.channels = {channel.name: channel for channel in self.recording.channels()}
        self.notes = " ".join(note.text for note in self.recording.of(Note))
        self.runs = [(run.workload, run.run) for run in self.recording.of(RunStart)]
        self.raw = pd.concat(pd.read_csv(path / s.file) for s in self.recording.of(Stream))

    def values(self, name, node="node"):
        return self.raw[f"{node}/{name}"].dropna().tolist()

    def mean_w(self, node="node"):
        """Return the sum of the target channels' means."""
        return sum(self.raw[f"{node}/{name}"].mean() for name in self.targets[node])

    def seconds(self):
        return [(stamp - T0 * 10**9) / 1e9 for stamp in self.raw["t_ns"]]


@pytest.fixture
def run(tmp_path):
    numbers = itertools.count()

    def as_path(content):
        if not isinstance(content, str):
            return content
        (path := tmp_path / f"log{next(numbers)}.txt").write_text(content)
        return path

    def imported(*logs, nodes=(), **settings):
        sources = [LogFile(as_path(log), node) for log, node in itertools.zip_longest(logs, nodes)]
        write_recording(sources, out := tmp_path / f"out{next(numbers)}", ImportOptions(**settings))
        return Imported(out)

    return imported
