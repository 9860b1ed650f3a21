import itertools
import random
from types import SimpleNamespace

import pytest
from hypothesis import given
from hypothesis import strategies as st

from harness.core.errors import ConfigError, TransientError
from harness.meters import contract, powermon2
from harness.meters.driver import configure
from harness.meters.powermon2 import SENSE_VOLT_STEP, BoardClock, SweepDecoder, convert
from tests.metering import emulated_meter, idle_lab
from tests.meters.devices import pieces
from tests.support import shared

SENSORS, PERIOD_TICKS = (0, 3, 4), 128
RAILS = [{"name": "cpu", "sensor": 3}, {"name": "dimm", "sensor": 4, "sense_ohm": 0.00422}]


def sweep(n):
    return b"".join(bytes((sensor, 0x73, 0x50 + n, 0xD1)) for sensor in SENSORS)


SWEEPS = [sweep(n) for n in range(40)]
STREAM = b"".join(
    data + (bytes((0x40, 0, 0, 2 + n // 8)) if n % 8 == 7 else b"") for n, data in enumerate(SWEEPS)
)


def test_the_published_vector():
    values, saturated = convert(bytes.fromhex("037333D1"), [SENSE_VOLT_STEP / 0.00422])
    assert values == pytest.approx([60.018, 11.9975, 5.0026], abs=1e-3) and not saturated


def test_a_silent_or_pinned_sensor_gives_no_reading_and_an_unloaded_rail_gives_zero():
    values, saturated = convert(bytes.fromhex("00000000 0173FFDF 027300D0"), [0.005] * 3)
    assert values == [None] * 6 + [0, 11.9975, 0] and saturated


@given(pieces(STREAM))
def test_any_split_gives_the_same_sweeps(chunks):
    decoder = SweepDecoder(SENSORS, PERIOD_TICKS)
    assert [found for chunk in chunks for found in decoder.feed(chunk)] == SWEEPS[:-1]
    assert not decoder.fault


def test_lost_or_added_bytes_never_give_a_wrong_sweep():
    for at, count in itertools.product(range(200), (1, 2, 3, 5, 6, 7)):
        lost, added = (
            STREAM[:at] + STREAM[at + count :],
            STREAM[:at] + b"\x99" * count + STREAM[at:],
        )
        for damaged in (lost, added):
            decoder = SweepDecoder(SENSORS, PERIOD_TICKS)
            sweeps = decoder.feed(damaged)
            assert sweeps == SWEEPS[: len(sweeps)] and decoder.fault, (at, count)


@given(st.lists(st.binary(max_size=500)), st.sets(st.integers(0, 7), min_size=1))
def test_junk_is_survived_in_bounded_memory(chunks, sensors):
    decoder = SweepDecoder(sorted(sensors), 1)
    for chunk in chunks:
        for found in decoder.feed(chunk):
            assert len(convert(found, [0.005] * len(sensors))[0]) == 3 * len(sensors)
        assert len(decoder.unread) < 32


def test_whole_lost_sweeps_show_at_the_next_timestamp():
    decoder = SweepDecoder(SENSORS, PERIOD_TICKS)
    decoder.feed(STREAM.replace(b"".join(SWEEPS[9:13]), b""))
    assert "whole sweeps" in decoder.fault.problem


@pytest.mark.parametrize("true_hz", [1024 * (1 + 200e-6), 1024 * (1 - 200e-6), 1000, 3125])
def test_the_tick_is_measured_through_late_arrivals(true_hz):
    clock, noise = BoardClock(1024), random.Random(1)
    for batch in range(1, 2400):
        ticks = round(batch * 0.05 * true_hz)
        late_s = noise.uniform(0, 0.016) + 0.04 * (batch % 100 < 30)
        clock.observe(ticks, round((500 + ticks / true_hz + late_s) * 1e9))
    assert 1e9 / clock.tick_ns == pytest.approx(true_hz, rel=20e-6)
    assert clock.at(ticks) / 1e9 == pytest.approx(500 + ticks / true_hz, abs=0.001)


@pytest.mark.parametrize(("rails", "tick_hz", "ticks"), [(3, 1024, 1), (8, 1024, 3), (3, 3125, 4)])
def test_the_period_stays_within_the_boards_limit(rails, tick_hz, ticks):
    table = {"driver": "powermon2", "port": "p", "rate_hz": 3072 // rails}
    table["rails"] = [{"name": f"r{n}", "sensor": n} for n in range(rails)]
    assert configure(idle_lab(table))[0].period_ticks(tick_hz) == ticks


@pytest.mark.parametrize(
    ("keys", "remedy"),
    [({"rate_hz": 1024}, "384 or less"), ({"rails": [RAILS[0], RAILS[0]]}, "its own `name`")],
)
def test_impossible_settings_are_refused(keys, remedy):
    with pytest.raises(ConfigError, match=remedy):
        configure(idle_lab({"driver": "powermon2", "port": "p", **keys}))


def test_a_real_boards_version_is_read():
    console = shared("captures/serial/powermon2_console.txt").read_text().replace("\n", "\r\n")
    reply = console.encode().partition(b"OK\r\n")[0] + b"OK\r\n"
    port = SimpleNamespace(write=len, read_until=lambda *_: reply)
    assert powermon2._command(port, "v", "PowerMon") == "PowerMon HW v2.0 SW v2.2"


def test_the_contract_against_the_emulator():
    with emulated_meter(driver="powermon2", rails=RAILS) as (_, driver):
        last = contract.check(driver, readings=20)
        with driver.open() as meter:
            assert meter.info["sense_ohm"] == {"cpu": 0.005, "dimm": 0.00422}
            assert [c.site for c in meter.channels if c.unit == "W"] == ["cpu", "dimm"]
            assert "sense_ohm" in meter.read()[0].notes[0].text
    assert 12 < last["n1/cpu_w"] < 16 and last["n1/dimm_w"] == pytest.approx(6, abs=0.3)


@pytest.mark.parametrize(("fault", "message"), [("overflow", "overflowed"), ("noise", "damaged")])
def test_a_loss_ends_the_run_and_the_next_is_sound(fault, message):
    with emulated_meter(driver="powermon2") as (simulator, driver):
        with pytest.raises(TransientError, match=message), driver.open() as meter:
            meter.read()
            simulator.fault("m", fault)
            while True:
                assert all(0 < v < 20 for reading in meter.read() for v in reading.values)
        simulator.fault("m", None)
        with driver.open() as meter:
            assert len(meter.read()[0].values) == 24


def test_the_ticks_that_a_fast_board_loses_are_timed():
    board = {"tick_hz": 3125, "lost_ticks": 1}
    with emulated_meter(driver="powermon2", emulator=board) as (_, driver), driver.open() as meter:
        assert (driver.period_ticks(3125), meter.info["period_ticks"]) == (49, 50)
        assert meter.channels[0].period_s == 50 / 3125 and meter.read()
