import os
from types import SimpleNamespace

import psutil
import pytest

from harness.core.errors import ConfigError, LabError
from harness.core.journal import Gap
from harness.core.notes import Note
from harness.core.recording import read_recording
from harness.recorder import poller, pool
from harness.recorder.recorder import HANG_S, Recorder
from tests.campaign.scripted_meter import Isolated, Scripted
from tests.metering import closed_gaps, gain_readings, recording, rows, until

both_kinds = pytest.mark.parametrize("kind", [Scripted, Isolated])


@pytest.fixture
def meters(tmp_path):
    def make(kind, *names, **keys):
        return [kind(name=n, prefix=f"{n}_", orders=str(tmp_path / n), **keys) for n in names]

    return make


@pytest.fixture
def out(tmp_path):
    return tmp_path / "out"


def unbroken(path, name):
    counts = [count for _, count, _ in rows(path, name)]
    return counts == [counts[0] + n for n in range(len(counts))]


@both_kinds
def test_prefix_and_origin_are_applied_and_meters_are_closed(meters, out, kind):
    (meter,) = meters(kind, "a", origin="simulated", period_s=1000)
    with recording(out, [meter]) as recorder:
        until(lambda: recorder.feeds[0].readings)  # at once, not in 1000 s
    assert {(c.name, c.origin) for c in read_recording(out).channels()} == {
        ("a_count", "simulated"),
        ("a_pid", "simulated"),
    }
    assert (rows(out, "a")[0][2] != os.getpid()) == kind.isolated
    assert os.path.exists(f"{meter.orders}.closed")


@both_kinds
@pytest.mark.parametrize("fault", ["dead", "bug", "hang"])
def test_one_meters_fault_is_a_gap_that_costs_no_other_a_reading(meters, out, kind, fault):
    bad, good = meters(kind, "bad", "good")
    with recording(out, [bad, good]) as recorder:
        gain_readings(recorder.feeds[0], 2)
        bad.order(fault)
        until(lambda: "bad" in recorder.down)
        gain_readings(recorder.feeds[1], 5)
        bad.order("")
        if fault == "hang":
            recorder.feeds[0]._expected_s -= HANG_S  # in place of waiting that long
        gain_readings(recorder.feeds[0], 2)
    gap = max(closed_gaps(out, "bad"), key=lambda gap: gap.end_ns - gap.start_ns)
    stamps = [row[0] for row in rows(out, "bad")]
    assert stamps.index(gap.end_ns) == stamps.index(gap.start_ns) + 1
    assert unbroken(out, "good")
    assert sum(gap.start_ns < row[0] < gap.end_ns for row in rows(out, "good")) >= 4
    assert not any(psutil.pid_exists(int(pid)) for *_, pid in rows(out, "bad") if kind.isolated)


def test_a_process_that_died_is_replaced(meters, out):
    (meter,) = meters(Isolated, "a")
    with recording(out, [meter]) as recorder:
        gain_readings(recorder.feeds[0], 1)
        meter.order("crash")
        until(lambda: recorder.down)
        meter.order("")
        gain_readings(recorder.feeds[0], 1)
    assert len({pid for *_, pid in rows(out, "a")}) == 2 and closed_gaps(out, "a")


def test_isolated_meters_share_a_few_processes(meters, out, monkeypatch):
    monkeypatch.setattr(pool, "METERS_PER_PROCESS", 3)
    with recording(out, meters(Isolated, *"abcde")) as recorder:
        until(lambda: all(source.readings for source in recorder.feeds))
    assert len({rows(out, name)[0][2] for name in "abcde"}) == 2


@both_kinds
@pytest.mark.parametrize(("fault", "error"), [("dead", LabError), ("refuse", ConfigError)])
def test_a_meter_that_does_not_open_stops_the_start(meters, out, kind, fault, error):
    bad, good = meters(kind, "bad", "good")
    bad.order(fault)
    with pytest.raises(error, match=f"^meter bad: it is {fault}$"), recording(out, [good, bad]):
        pass
    assert not out.exists()


def test_a_meter_that_never_opens_stops_the_start(meters, monkeypatch):
    monkeypatch.setattr("harness.recorder.recorder.CLOSE_GRACE_S", 0)
    (meter,) = meters(Scripted, "a")
    meter.order("hang")
    with pytest.raises(LabError, match="no answer"), Recorder([meter], hang_s=0.1):
        pass


def test_a_tolerant_recorder_takes_a_meter_in_when_it_answers(meters, out):
    late, good = meters(Scripted, "late", "good")
    late.order("dead")
    with pytest.raises(LabError), Recorder([late], tolerate="absent meters"):
        pass
    with recording(out, [late, good], tolerate="absent meters") as recorder:
        assert recorder.down["late"] == "it is dead"
        late.order("")
        gain_readings(recorder.feeds[0], 1)
    opening, closing, *_ = (g for g in read_recording(out).of(Gap) if g.stream == "late")
    assert opening.end_ns is None and closing.end_ns == rows(out, "late")[0][0]


def test_two_channels_of_one_name_need_a_prefix(tmp_path):
    twins = [Scripted(name=name, orders=str(tmp_path / name)) for name in "ab"]
    with (
        pytest.raises(ConfigError, match=r"meter (a: meter b|b: meter a) also.*`prefix`"),
        Recorder(twins),
    ):
        pass


def test_notes_are_thinned_and_missing_values_are_counted(meters, out):
    (meter,) = meters(Scripted, "a")
    meter.order("doubt")
    with recording(out, [meter]) as recorder:
        gain_readings(recorder.feeds[0], 5)
    doubt, counts = read_recording(out).of(Note)
    assert doubt.text.startswith("n1: meter a: ") and doubt.node == "n1" and doubt.t_ns
    assert counts.figures["missing"] == dict.fromkeys(
        ["n1/a_count", "n1/a_pid"], len(rows(out, "a"))
    )


def test_polls_keep_to_their_slots_however_long_replies_take(meters, monkeypatch):
    clock = SimpleNamespace(now_s=100.0)
    monkeypatch.setattr(poller, "time", SimpleNamespace(monotonic=lambda: clock.now_s))
    thread = poller.Poller(meters(Scripted, "a", period_s=10)[0], print)
    thread._wake = SimpleNamespace(
        wait=lambda wait_s: setattr(clock, "now_s", clock.now_s + wait_s)
    )
    polls = []
    for reply_s in (3, 0.5, 24, 1, 1):
        polls.append((thread._await_slot(), clock.now_s))
        clock.now_s += reply_s
    assert polls == [(0, 100), (0, 110), (0, 120), (1, 144), (0, 150)]
