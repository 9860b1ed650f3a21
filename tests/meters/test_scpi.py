import os
import socket
import threading
import tty
from contextlib import suppress

import pytest
import pyvisa
from hypothesis import given
from hypothesis import strategies as st

from harness.core.errors import ConfigError, TransientError
from harness.meters import contract, scpi, visa
from tests.meters.devices import converse, free_port, line_device, meter, vxi11_device

GOOD = "230.00E+00,500.00E-03,100.00E+00"
EXPECTED = {"n1/wall_w": 100, "n1/wall_v": 230, "n1/wall_a": 0.5}
QUERIES = {
    "wt310": (":INP", ":NUM:NORM:VAL?", GOOD),
    "wt210": (":CONF", ":MEAS:VAL?", f"{GOOD},50.0E+00"),
    "gpm8213": (":INP", ":NUMERIC:NORMAL:VALUE?", GOOD),
    "pw3335": ("", ":MEAS? U,I,P", "U +230.00E+0;I +500.00E-3;P +0.1000E+3"),
}


def bench(profile, *values, current_range="1.0E+00", auto="0", heard=None):
    root, query, usual = QUERIES[profile]
    queue = list(values)
    replies = {
        "*IDN?": "MAKER,MODEL,SERIAL42,F1.03",
        ":STAT:EESR?": "1",
        f"{root}:CURR:RANG?": current_range,
        f"{root}:CURR:AUTO?": auto,
        f"{root}:VOLT:RANG?": f"{root}:VOLT:RANG 300.0E+00",
        f"{root}:VOLT:AUTO?": "OFF",
    }

    def answer(command):
        if heard is not None:
            heard.append(command)
        if command == query:
            return queue.pop(0) if queue else usual
        return replies.get(command)

    return answer


def driver(profile, address, **keys):
    return meter("scpi", **{"profile": profile, "period_s": 0.1, "timeout_s": 20} | address | keys)


def readings(count, *values, **settings):
    server = line_device(bench("wt310", *values, **settings))
    with server as address, driver("wt310", address).open() as device:
        return [device.read()[0] for _ in range(count)], device.info


@pytest.mark.parametrize("profile", QUERIES)
def test_contract(profile):
    with line_device(bench(profile)) as address:
        assert contract.check(driver(profile, address), readings=1) == EXPECTED


def test_over_vxi11():
    with vxi11_device(bench("wt310")) as address:
        assert contract.check(driver("wt310", address, vxi11=True), readings=2) == EXPECTED
    closed = driver("wt310", {"host": "127.0.0.1", "port": free_port()}, vxi11=True, timeout_s=1)
    assert isinstance(contract.check_failure(closed), TransientError)


def test_a_usb_meter_is_opened_by_its_ids(monkeypatch):
    asked, really_open = [], pyvisa.ResourceManager.open_resource
    with vxi11_device(bench("gpm8213")) as address:

        def open_ours(manager, name, **options):
            asked.append(pyvisa.rname.parse_resource_name(name))
            return really_open(manager, visa.vxi11_resource(**address), **options)

        monkeypatch.setattr(pyvisa.ResourceManager, "open_resource", open_ours)
        assert contract.check(driver("gpm8213", {"usb": "0b21:0025:C2"}), readings=1) == EXPECTED
    assert (asked[0].manufacturer_id, asked[0].serial_number) == ("0x0b21", "C2")


def test_over_a_serial_port():
    ours, theirs = os.openpty()
    tty.setraw(theirs)
    with open(ours, "r+b", buffering=0) as wire:
        thread = threading.Thread(target=converse, args=(wire, wire, bench("wt210")), daemon=True)
        thread.start()
        try:
            assert contract.check(driver("wt210", {"port": os.ttyname(theirs)})) == EXPECTED
        finally:
            os.close(theirs)
            thread.join(20)


@pytest.mark.parametrize(("profile", "n"), [("lmg95", ""), ("lmg670", "1")])
def test_a_zes_meter_streams_and_is_left_stopped(profile, n):
    heard, left = [], threading.Event()
    replies = {"*IDN?": "ZES,LMG", f"irng{n}?": "10", f"urng{n}?": "250", "iam?": "MANUAL"}

    def answer(command):
        heard.append(command)
        if command == "gtl":
            left.set()
        if command == "cont on":
            return "\r\n".join(["2.3E+02;5.0E-01;1.0E+02"] * 3)
        return replies.get(command, "0" if command.endswith("?") and ";" not in command else None)

    with line_device(answer) as address:
        with driver(profile, address).open() as device:
            assert device.read()[0].values == [100, 230, 0.5]
            assert (device.info["current_range_a"], device.info["current_auto"]) == (10, False)
        assert left.wait(20)
        assert (heard[0], heard[-3]) == ("cont off", "cont off")
        assert f"actn;utrms{n}?;itrms{n}?;p{n}?" in heard
        assert contract.check(driver(profile, address)) == EXPECTED


def test_a_yokogawa_reading_waits_for_the_next_update():
    heard = []
    readings(1, heard=heard)
    assert heard[-3:] == [":STAT:EESR?", ":COMM:WAIT 1", ":NUM:NORM:VAL?"]
    assert {":SAMP:RATE 0.1", ":STAT:FILT1 FALL"} < set(heard)


def test_nan_is_one_missing_sample():
    taken, _ = readings(3, GOOD, "230.0E+00,0.5E+00,NAN", GOOD)
    assert [reading.values[0] for reading in taken] == [100, None, 100]
    assert not any(reading.notes for reading in taken)


def test_a_bad_power_factor_keeps_good_watts():
    assert scpi.decode(f"{GOOD},INF", more_fields=True) == ([100, 230, 0.5], False)


@pytest.mark.parametrize(
    ("text", "over"),
    [("INF", True), ("9.9E+37", True), ("9.91E+37", False), ("-777.77E+9", False)],
)
def test_stand_ins_are_missing(text, over):
    assert scpi.decode(f"230,0.5,{text}") == ([None, 230, 0.5], over)


@pytest.mark.parametrize(("auto", "levels"), [("0", ["suspect"]), ("1", [])])
def test_current_above_a_fixed_range_is_suspect(auto, levels):
    line = "247.87E+00,64.124E-03,8.163E+00"
    [reading], info = readings(1, line, current_range="50.0E-03", auto=auto)
    assert reading.values[0] == 8.163 and [note.level for note in reading.notes] == levels
    assert (info["current_range_a"], info["voltage_range_v"]) == (0.05, 300)
    assert "SERIAL42" not in str(info)


def test_negative_watts_are_kept_with_a_warning():
    [reading], _ = readings(1, "230.0E+00,0.1E+00,-11.112E+00")
    assert reading.values[0] == -11.112 and "polarity" in reading.notes[0].text


def test_a_lost_decimal_point_is_not_ten_kilowatts():
    [reading], _ = readings(1, GOOD.replace("100.00", "10000"))
    assert reading.values == [None, None, None] and reading.notes


def test_an_unanswered_range_query_leaves_the_range_unknown():
    server = line_device(bench("pw3335", current_range=None))
    with server as address, driver("pw3335", address, timeout_s=2).open() as device:
        assert device.info["current_range_a"] is None
        assert device.read()[0].values == [100, 230, 0.5]


def test_a_silent_meter_fails_in_time():
    with socket.create_server(("127.0.0.1", 0)) as silent:
        address = {"host": "127.0.0.1", "port": silent.getsockname()[1]}
        error = contract.check_failure(driver("wt310", address, timeout_s=0.1))
    assert isinstance(error, TransientError)


@pytest.mark.parametrize("line", ["YOKOGAWA,WT310,42,F1.03", "230.0,0.5", "1,2,3,4", "1,2,1_0", ""])
def test_other_replies_are_refused(line):
    with pytest.raises(TransientError, match="baud"):
        scpi.decode(line)


# Damage that leaves a numeral, padded or not, cannot be seen.
VISIBLE = st.characters(exclude_characters="0123456789+-.Ee").filter(str.strip)


@given(st.integers(0, len(GOOD) - 1), VISIBLE)
def test_a_corrupt_byte_gives_no_wrong_value(at, junk):
    with suppress(TransientError):
        values, _ = scpi.decode(GOOD[:at] + junk + GOOD[at + 1 :])
        assert values == [100, 230, 0.5]


def test_the_wt310_needs_a_serial_servers_port():
    with pytest.raises(ConfigError, match="serial server"):
        meter("scpi", profile="wt310", host="bench")


def test_a_rate_that_a_yokogawa_lacks_is_refused():
    with pytest.raises(ConfigError, match=r"one of 0.1, 0.25, 0.5"):
        meter("scpi", profile="wt310", port="/dev/ttyS9", period_s=0.2)
