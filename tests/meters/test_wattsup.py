import itertools
from types import SimpleNamespace

import pytest
from hypothesis import given
from hypothesis import strategies as st

from harness.core.errors import TransientError
from harness.meters import contract, wattsup
from harness.meters.serialport import open_port
from harness.meters.wattsup import MAX_RECORD_BYTES, WattsUp, WattsUpConnection, WattsUpDecoder
from tests.metering import emulated_meter, terminal
from tests.meters.devices import pieces

FULL = b"#d,-,18,972,2277,433,5,0,70035,5602,973,2280,435,972,2274,432,95,0,0,500,1020;\r\n"
SPARSE = b"#d,-,18,124,1191,97,0,_,_,_,124,_,_,_,_,_,100,_,_,_,_;\r\n"
HEADER = b"#h,-,18,W,V,A,WH,Cost,WH/Mo,Cost/Mo,Wmax,Vmax,Amax,Wmin,Vmin,Amin,PF,DC,PC,Hz,VA;\r\n"
STREAM = b"0,500;\r\n" + HEADER + FULL + b"\0" + SPARSE + FULL
VALUES = [(97.2, 227.7, 0.433), (12.4, 119.1, 0.097), (97.2, 227.7, 0.433)]
CONFIG = WattsUp(name="m", driver="wattsup", node="n1", port="a port")


@given(pieces(STREAM))
def test_any_split_gives_the_same_readings(chunks):
    decoder = WattsUpDecoder()
    assert [values for chunk in chunks for values in decoder.feed(chunk)] == VALUES


def test_no_byte_that_is_out_of_place_gives_a_wrong_value():
    """A digit in place of another digit is the one damage that the protocol cannot show."""
    for at, byte in itertools.product(range(len(FULL)), set(range(256)) - set(b"0123456789")):
        decoded = WattsUpDecoder().feed(FULL[:at] + bytes([byte]) + FULL[at + 1 :] + SPARSE)
        assert decoded[-1] == VALUES[1]
        for values in filter(None, decoded[:-1]):
            assert all(v in (None, right) for v, right in zip(values, VALUES[0], strict=True))


@given(st.lists(st.binary(max_size=2000)))
def test_junk_is_survived_in_bounded_memory(chunks):
    decoder = WattsUpDecoder()
    for chunk in chunks:
        decoder.feed(chunk)
        assert len(decoder.unread) <= MAX_RECORD_BYTES
    assert decoder.feed(FULL)[-1] == VALUES[0]


def test_a_field_that_is_switched_off_is_missing():
    assert WattsUpDecoder().feed(SPARSE.replace(b"1191", b"_")) == [(12.4, None, 0.097)]


def test_a_pause_inside_a_record_does_not_make_a_smaller_number(monkeypatch):
    with terminal() as (path, send), open_port(path, wattsup.BAUD) as port:
        meter = WattsUpConnection(CONFIG, port)
        send(b"#d,-,18,12")
        with monkeypatch.context() as patch, pytest.raises(TransientError):
            patch.setattr(wattsup, "REPLY_S", -0.9)
            meter.read()
        send(b"45,1191,97,0,_,_,_,124,_,_,_,_,_,100,_,_,_,_;")
        assert [reading.values[0] for reading in meter.read()] == [124.5]


def test_endless_bytes_are_a_framing_error(monkeypatch):
    monkeypatch.setattr(wattsup, "REPLY_S", -0.9)
    with pytest.raises(TransientError, match="no whole record"):
        WattsUpConnection(CONFIG, SimpleNamespace(read=lambda _: b"7" * 999)).read()


def test_queued_records_are_stamped_a_period_apart_and_damage_is_counted():
    port = SimpleNamespace(read=lambda _: FULL + FULL.replace(b",433", b"") + SPARSE)
    first, damaged, last = WattsUpConnection(CONFIG, port).read()
    assert last.monotonic_ns - first.monotonic_ns == 2 * 10**9
    assert damaged.values == (None, None, None) and "damaged" in damaged.notes[0].text


def test_the_contract_against_the_emulator():
    with emulated_meter(driver="wattsup") as (_, driver):
        last = contract.check(driver, readings=1)
    assert 55 < last["n1/wall_w"] < 66
    assert last["n1/wall_w"] == pytest.approx(last["n1/wall_v"] * last["n1/wall_a"] * 0.95, 0.01)


def test_an_older_pro_sends_16_fields():
    record = b"#d,-,16,1234,1201,1100" + b",0" * 13
    assert wattsup.decode(record + b";") == (123.4, 120.1, 1.1)
    assert wattsup.decode(record + b",0,0;") is None
