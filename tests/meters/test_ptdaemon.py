import threading

import pytest
from hypothesis import given
from hypothesis import strategies as st

from harness.core.errors import LabError, TransientError
from harness.core.notes import Note
from harness.meters import contract, ptdaemon
from tests.meters.devices import line_device, meter
from tests.support import shared

MS = 10**6


def sample(watts, volts="230.000000", amps="0.500000", pf="0.900000"):
    return f"Time,01-22-2021 15:05:14.313,Watts,{watts},Volts,{volts},Amps,{amps},PF,{pf},Mark,m"


class Daemon:
    def __init__(self, lines, fetch="RL", ranges="Ranges,0,5.000000,0,300.000000"):
        self.lines, self.fetch, self.ranges = lines, fetch, ranges
        self.running, self.deaf = False, threading.Event()

    def __call__(self, command):
        if self.deaf.is_set():
            raise OSError
        if command == self.fetch:
            return "\r\n".join([f"Last {len(self.lines)} samples", *self.lines])
        if command.startswith("Go,"):
            was, self.running = self.running, True
            return "Error: busy" if was else "Starting untimed measurement, maximum 500000 samples"
        if command == "Stop":
            self.running = False
            return "Stopping untimed measurement"
        replies = {"Hello": "Hello, PTDaemon here!", "RR": self.ranges}
        return replies.get(
            command, "Invalid number of parameters" if "," in command else "Unknown command"
        )


def driver(address, **keys):
    return meter("ptdaemon", **{"timeout_s": 20} | address | keys)


def read(*lines, **settings):
    with line_device(Daemon(lines, **settings)) as address, driver(address).open() as analyser:
        return analyser.read(), analyser.info


@pytest.mark.parametrize("fetch", ["RL,*,*", "RL", "DC-RL"])
def test_contract_on_a_real_log(fetch):
    daemon = Daemon(shared("logs/ptd-wt210-r7525.spl.txt").read_text().splitlines()[:3], fetch)
    with line_device(daemon) as address:
        got = contract.check(driver(address))
    assert got == {"n1/wall_w": 497.7, "n1/wall_v": 206.71, "n1/wall_a": 2.504}
    assert not daemon.running


def test_messages_are_notes_of_distinct_weight():
    lines = shared("captures/ptdaemon/log_lines.txt").read_text().splitlines()
    warning = "Time,11-07-2020 17:54:49.071,WARNING,Uncertainty above 1%"
    taken, _ = read(warning, *lines)
    assert [reading.values[0] for reading in taken] == [22.97, 25.65, 272.93]
    assert [note.level for note in taken[0].notes] == ["info", "info", "warning"]
    assert "REPLACED" not in str(taken[0].notes)


def test_nan_is_missing_and_a_bad_power_factor_is_harmless():
    taken, _ = read(sample("100.000000", pf="inf"), sample("nan"), sample("-1.000000"))
    assert [reading.values[0] for reading in taken] == [100, None, None]


def test_current_above_the_range_is_suspect():
    line = sample("8.163000", "247.870000", "0.064124")
    [reading], info = read(line, ranges="Ranges,0,0.050000,1,-1.000000")
    assert [note.level for note in reading.notes] == ["suspect"]
    assert (info["current_range_a"], info["voltage_range_v"]) == (0.05, None)


def test_minus_one_is_missing_and_a_negative_channel_is_reported():
    parts = "".join(
        f",Ch{n},Watts,{watts},Volts,230.000000,Amps,2.000000,PF,0.900000"
        for n, watts in enumerate(["-11.112000", "595.300000"], 1)
    )
    [reading], _ = read(sample("606.412000", "-1.000000", "-1.000000") + parts)
    assert reading.values == [606.412, None, None]
    assert "polarity" in reading.notes[0].text


def test_stops_only_a_measurement_of_its_own():
    daemon = Daemon([sample("1.000000")])
    with line_device(daemon) as address:
        with pytest.raises(TransientError), driver(address).open() as analyser:
            daemon.deaf.set()
            analyser.read()
        daemon.deaf.clear()
        assert daemon.running and contract.check(driver(address))
        daemon.running = True
        assert type(contract.check_failure(driver(address))) is LabError and daemon.running


def test_no_samples_is_a_gap():
    with line_device(Daemon([])) as address:
        error = contract.check_failure(driver(address, period_s=0.01, timeout_s=0.3))
    assert isinstance(error, TransientError)


def test_stamps_keep_their_spacing_and_ignore_summer_time():
    clock, zone = ptdaemon.DaemonClock(0), 10**18
    assert clock.place([zone + 1000 * MS], 1010 * MS, 1020 * MS) == [1020 * MS]
    late = [zone + 2000 * MS, zone + 3000 * MS]
    assert clock.place(late, 3900 * MS, 3910 * MS) == [2020 * MS, 3020 * MS]
    for hours, second in ((1, 4), (0, 5)):
        now = second * 1000 * MS
        assert clock.place([], now - 20 * MS, now - 10 * MS) == []
        [stamp] = clock.place([zone + now + hours * 3600_000 * MS], now + 30 * MS, now + 40 * MS)
        assert now - 20 * MS < stamp <= now + 40 * MS


@given(st.integers(0, 100), st.characters(exclude_characters="0123456789-"), st.booleans())
def test_a_corrupt_or_cut_line_gives_no_wrong_value(at, junk, cut):
    line = sample("100.250000")
    decoded = ptdaemon.decode(line[:at] + ("" if cut else junk + line[at + 1 :]))
    assert isinstance(decoded, Note) or decoded.parts == [[100.25, 230, 0.5]]
