import math

import pytest
from hypothesis import given
from hypothesis import strategies as st

from harness.core.channel import Channel, targets
from harness.core.errors import ConfigError, DataError
from harness.core.files import INTERNAL_FILE, replacing, result_directory
from harness.core.journal import SessionStart, Stream
from harness.core.lab import Lab, Node
from harness.core.notes import Note, free_text
from harness.core.recording import read_recording
from harness.core.writer import Writer, new_header


def channel(name, site="wall", unit="W"):
    return Channel(name=name, unit=unit, node="n", site=site, period_s=1)


def record(path, rows=()):
    with Writer(path, new_header("record", "test")) as writer:
        writer.append(writer.declare("m", "test", [channel("wall_w")]), rows)
    return path / "journal.jsonl"


@given(st.lists(st.none() | st.floats(), max_size=20))
def test_values_come_back_exactly_and_what_is_not_finite_is_missing(tmp_path_factory, values):
    path = tmp_path_factory.mktemp("r")
    record(path, [(i, [value]) for i, value in enumerate(values)])
    cells = [line.split(",")[1] for line in (path / "raw/m.csv").read_text().splitlines()[1:]]
    expected = [v if v is not None and math.isfinite(v) else None for v in values]
    assert [float(cell) if cell else None for cell in cells] == expected


def test_a_torn_line_is_dropped_and_a_later_session_goes_on(tmp_path):
    journal = record(tmp_path)
    whole = read_recording(tmp_path).entries
    journal.write_bytes(journal.read_bytes() + b'{"type":"note","te')
    assert read_recording(tmp_path).entries == whole
    with Writer(tmp_path, None) as writer:
        writer.declare("m", "test", [channel("wall_w")])
        writer.log(free_text("again"))
    recording = read_recording(tmp_path)
    assert [stream.file for stream in recording.of(Stream)] == ["raw/m.csv", "raw/m.2.csv"]
    assert recording.of(Note) == [free_text("again")]


def test_a_clock_set_back_does_not_make_the_timeline_run_twice(tmp_path):
    late_ns = 4 * 10**18
    record(tmp_path, [(late_ns, [1.0]), (late_ns + 5, [1.0])])
    with Writer(tmp_path, None, utc_ns=lambda: 1000):
        pass
    second = read_recording(tmp_path).of(SessionStart)[1]
    assert second.t_ns > late_ns + 5 and second.utc_ns == 1000


def test_one_writer_at_a_time(tmp_path):
    with Writer(tmp_path, new_header("record", "t")), pytest.raises(ConfigError, match="another"):
        Writer(tmp_path, None).__enter__()


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        (b'"format":2', b'"format":99,"novelty":1', "format version 99.*upgrade"),
        (b'"type":"session"', b'"type":"session', "journal.jsonl:2 is damaged"),
        (b"raw/m.csv", b"../../secret", "outside the result directory"),
    ],
)
def test_a_journal_that_cannot_be_trusted_is_refused(tmp_path, old, new, message):
    journal = record(tmp_path)
    journal.write_bytes(journal.read_bytes().replace(old, new))
    with pytest.raises(DataError, match=message):
        read_recording(tmp_path)


def test_a_nodes_environment_is_not_stored():
    lab = Lab(nodes=[Node(name="n", env={"TOKEN": "hunter2"})])
    assert "hunter2" not in repr(new_header("campaign", "t", lab))


def test_the_target_is_the_named_channel_then_the_wall_then_the_bmc():
    wall, bmc, rail = channel("wall_w"), channel("bmc_w", "bmc"), channel("cpu_w", "cpu")
    assert targets([rail, bmc, wall], "n") == [wall]
    assert targets([rail, bmc], "n") == [bmc]
    assert targets([rail], "n") == []
    assert targets([rail, bmc, wall], "n", ["cpu_w"]) == [rail]
    with pytest.raises(ConfigError, match="for their sum"):
        targets([wall, channel("psu2_wall_w")], "n")


def test_nothing_that_exists_is_overwritten(tmp_path):
    (tmp_path / "kept").write_text("old")
    with pytest.raises(ConfigError, match="never overwritten"):
        result_directory(tmp_path, "npb")
    with pytest.raises(KeyboardInterrupt), replacing(tmp_path / "kept", INTERNAL_FILE) as scratch:
        scratch.write_text("half")
        raise KeyboardInterrupt
    assert [path.read_text() for path in tmp_path.iterdir()] == ["old"]
