"""Damage in a raw stream costs the damaged lines, and nothing else."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import harness
from harness.core.journal import Stream
from harness.core.recording import read_recording
from harness.core.writer import last_stamp_ns
from harness.dataset.build import build_dataset
from harness.dataset.signals import raw_lines
from tests.dataset.recordings import T0, channel, entries_of, ns, write

ROWS = 40
STAMP = b"%d" % ns(T0 + 7.5)
DAMAGE = {
    "text": b"my secret",
    "a word for a number": STAMP + b",oops",
    "too many cells": STAMP + b",900,900",
    "cut before the comma": STAMP[:11],
    "cut, and joined to the next": STAMP + b",9" + STAMP + b",900",
    "the start is lost": STAMP[3:] + b",900",
    "a stamp years ahead": b"8" + STAMP[1:] + b",900",
    "a stamp past 64 bits": b"9" * 19 + b",900",
    "no stamp": b",900",
    "empty": b"",
    "an open quote": STAMP + b',"900',
    "NULs before a row": bytes(4096) + STAMP + b",900",
    "NULs in a number": STAMP + b",9\0\0",
    "NULs for more than a block": bytes(30_000),
    "not UTF-8": STAMP + b",9\xe9",
}


def recording_with(folder, lines):
    """Return a recording of 50 W in which each line given has the number that is its key."""
    streams = {"meter": (T0 + np.arange(ROWS), {channel(): [50] * ROWS})}
    path = write(folder, streams, entries_of([(T0 + 2, T0 + 32, "w", 1, "run")]))
    rows = (path / "raw/meter.csv").read_bytes().splitlines()
    for number, line in sorted(lines.items()):
        rows.insert(number - 1, line)
    (path / "raw/meter.csv").write_bytes(b"\n".join(rows) + b"\n")
    return path


def read(path):
    recording, notes = read_recording(path), []
    blocks = raw_lines.sound_lines(recording, recording.of(Stream)[0], notes)
    rows = [tuple(row.values()) for block in blocks for row in block.table.to_pylist()]
    return rows, [(note.fields["count"], note.fields["at"]) for note in notes]


@pytest.mark.parametrize("number", [2, 10, ROWS + 2])
@pytest.mark.parametrize("damage", DAMAGE)
def test_a_damaged_line_is_named_and_never_read(tmp_path, monkeypatch, damage, number):
    monkeypatch.setattr(raw_lines, "BLOCK_BYTES", 10_000)
    rows, named = read(recording_with(tmp_path, {number: DAMAGE[damage]}))
    assert rows == [(ns(T0 + second), 50) for second in range(ROWS)]
    assert named == [(1, [number])]


@given(st.dictionaries(st.integers(2, ROWS), st.binary(max_size=30), min_size=1, max_size=15))
def test_lines_keep_their_numbers_across_blocks(tmp_path_factory, lines):
    lines = {number: line.replace(b"\n", b"") + b"x" for number, line in lines.items()}
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(raw_lines, "BLOCK_BYTES", 200)
        rows, named = read(recording_with(tmp_path_factory.mktemp("r"), lines))
    assert (len(rows), named) == (ROWS, [(len(lines), sorted(lines)[:10])])


def test_a_damaged_header_is_a_line_but_another_tables_is_refused(tmp_path):
    file = recording_with(tmp_path, {}) / "raw/meter.csv"
    header, _, rows = file.read_bytes().partition(b"\n")
    for damaged in (bytes(len(header)), header[:9]):
        file.write_bytes(damaged + b"\n" + rows)
        assert read(tmp_path)[1] == [(1, [1])]
    file.write_bytes(b"t_ns,volts\n" + rows)
    with pytest.raises(harness.DataError, match=r"meter\.csv:1 does not have the columns"):
        read(tmp_path)


def test_the_dataset_the_deposit_and_a_resumption_go_on_without_it(tmp_path):
    lines = {10: DAMAGE["text"], ROWS + 3: DAMAGE["a stamp years ahead"]}
    dataset = build_dataset(path := recording_with(tmp_path / "r", lines))
    assert dataset.runs.energy_j[0] == pytest.approx(30 * 50)
    assert f"raw/meter.csv: left out 2 damaged lines, at line 10, {ROWS + 3}" in map(
        str, dataset.notes
    )
    assert last_stamp_ns(read_recording(path)) < ns(T0 + 365 * 86_400 * 50)
    about = {"title": "T", "authors": ["A"], "license": "CC-BY-4.0", "allow_simulated": True}
    deposit = harness.publish(path, out=tmp_path / "d", no_model=True, **about).directory
    [copy] = deposit.rglob("raw/*.csv")
    assert copy.read_bytes().count(b"\n") == ROWS + 1
    assert b"secret" not in copy.read_bytes()
