import base64
import hashlib
import logging
import re
from urllib.parse import parse_qs, urlsplit

import pytest
from hypothesis import given
from hypothesis import strategies as st

from harness.core.errors import ConfigError, TransientError
from harness.meters import contract, shelly, tasmota
from tests.meters.devices import PASSWORD, capture, damaged, free_port, http_device, meter
from tests.support import shared

ENERGY = {"Total": 1.5, "Power": 41, "Voltage": 229, "Current": 0.2}


@pytest.fixture(autouse=True)
def secrets(monkeypatch):
    monkeypatch.setenv("PLUG_PASSWORD", PASSWORD)
    monkeypatch.setenv("PLUG_WRONG", "a-wrong-secret")


def plug(driver, address, **keys):
    usual = {"password_env": "PLUG_PASSWORD", "period_s": 0.01, "timeout_s": 20}
    return meter(driver, **usual | address | keys)


def gen1(status):
    identity = capture("http/shelly_gen1_shelly")

    def answer(request):
        if request.path == "/shelly":
            return identity
        expected = "Basic " + base64.b64encode(f"admin:{PASSWORD}".encode()).decode()
        right = (request.path, request.headers.get("Authorization")) == ("/status", expected)
        return status if right else (401, {}, {})

    return http_device(answer)


def gen2(request):
    """Checks the SHA-256 digest of RFC 7616."""
    if request.path == "/shelly":
        return capture("http/shelly_gen2_shelly")

    def sha(*parts):
        return hashlib.sha256(":".join(parts).encode()).hexdigest()

    sent = dict(re.findall(r'(\w+)="?([^",]*)', request.headers.get("Authorization", "")))
    secret, wanted = sha("admin", "plug", PASSWORD), sha("GET", "/rpc/Shelly.GetStatus")
    if sent and sent["response"] == sha(secret, "7", sent["nc"], sent["cnonce"], "auth", wanted):
        return capture("http/shelly_gen2_status_excerpt")
    challenge = 'Digest qop="auth", realm="plug", nonce="7", algorithm=SHA-256'
    return 401, {"WWW-Authenticate": challenge}, {}


def test_shelly_gen1():
    with gen1(capture("http/shelly_gen1_status_excerpt")) as address:
        assert contract.check(plug("shelly", address)) == {"n1/wall_w": 0, "n1/wall_j": 2632 * 60}
        assert "channel 1" in str(contract.check_failure(plug("shelly", address, channel=1)))


def test_shelly_gen2():
    shared("captures/http")  # a skip in the server's thread would not reach pytest
    with http_device(gen2) as address:
        assert contract.check(plug("shelly", address)) == {
            "n1/wall_w": 2.7,
            "n1/wall_v": 227.9,
            "n1/wall_a": 0.121,
            "n1/wall_j": pytest.approx(7258.589 * 3600),
        }
        error = contract.check_failure(plug("shelly", address, password_env="PLUG_WRONG"))
        assert isinstance(error, ConfigError)


def test_watt_minutes_and_a_restart():
    status, readings = {"meters": [{"power": 60, "total": 23389}]}, []
    with gen1(status) as address, plug("shelly", address).open() as device:
        for total, uptime in [(23389, 500), (23449, 560), (2, 30), (9, 20), (10, 21)]:
            status.update(uptime=uptime, meters=[{"power": 60, "total": total}])
            readings += device.read()
        assert (device.channels[1].kind, device.channels[1].wrap) == ("counter", None)
    joules = [reading.values[1] for reading in readings]
    assert joules[0] / 3600 == pytest.approx(389.8, abs=0.05)
    assert joules[1] - joules[0] == 3600
    assert joules[2] == 120  # a fall without a wrap is an unknown interval
    levels = [[note.level for note in reading.notes] for reading in readings]
    assert levels == [[], [], ["warning"], ["suspect"], []]


@pytest.mark.parametrize(
    ("entry", "expected"),
    [
        ({"power": 9, "total": 0, "timestamp": 0}, {"W": 9, "J": None}),
        ({"power": 0, "total": 5, "is_valid": False}, {"W": None, "J": None}),
        ({"power": 60, "is_valid": True}, {}),
    ],
)
def test_shelly_figures_that_are_not_measurements(entry, expected):
    assert shelly.decode({"meters": [entry]}, 0) == expected


@pytest.mark.parametrize("refusal", [200, 401])
def test_tasmota_keeps_its_password_out_of_logs(caplog, refusal):
    def answer(request):
        query = parse_qs(urlsplit(request.path).query)
        if query == {"cmnd": ["Status 10"], "user": ["admin"], "password": [PASSWORD]}:
            return {"StatusSNS": {"ENERGY": ENERGY}}
        return refusal, {}, {"WARNING": "Need user=<username>&password=<password>"}

    caplog.set_level(logging.DEBUG)
    with http_device(answer) as address:
        got = contract.check(plug("tasmota", address))
        error = contract.check_failure(plug("tasmota", address, password_env="PLUG_WRONG"))
    assert list(got.values()) == [41, 229, 0.2, 1.5 * 3.6e6]
    assert isinstance(error, ConfigError)
    assert "/cm?cmnd" in caplog.text and "secret" not in caplog.text


def test_tasmota_channels_do_not_share_a_total():
    status = {"StatusSNS": {"ENERGY": ENERGY | {"Power": [10, 20], "Current": [0.1, 0.2]}}}
    assert tasmota.decode(status, 1) == {"W": 20, "V": 229, "A": 0.2}
    assert tasmota.decode(status, 2) == {}
    assert tasmota.decode({"StatusSNS": {"ENERGY": ENERGY}}, 1) == {}
    with pytest.raises(ConfigError, match="add `channel`"):
        tasmota.decode(status, None)


@pytest.mark.parametrize("driver", ["shelly", "tasmota"])
def test_an_absent_plug_is_a_passing_fault(driver):
    error = contract.check_failure(plug(driver, {"host": "127.0.0.1", "port": free_port()}))
    assert isinstance(error, TransientError)


@given(st.data())
def test_a_damaged_status_does_not_crash_the_decoders(data):
    for decode, status in [
        (shelly.decode, capture("http/shelly_gen1_status_excerpt")),
        (shelly.decode, capture("http/shelly_gen2_status_excerpt")),
        (tasmota.decode, {"StatusSNS": {"ENERGY": ENERGY}}),
    ]:
        values = decode(data.draw(damaged(status)), 0).values()
        assert all(value is None or abs(value) < 1e40 for value in values)


def test_a_tasmota_that_wants_a_referer():
    def answer(request):
        is_own = request.headers.get("Referer", "").startswith("http://127.0.0.1")
        return {"StatusSNS": {"ENERGY": ENERGY}} if is_own else None

    with http_device(answer) as address:
        assert contract.check(plug("tasmota", address), readings=1)["n1/wall_w"] == 41


def test_shellys_with_current_clamps():
    clamps = [{"power": 5, "is_valid": False}, {"power": 80.5, "voltage": 230, "is_valid": True}]
    assert shelly.decode({"emeters": clamps}, None) == {"W": None}
    assert shelly.decode({"emeters": clamps}, 1) == {"W": 80.5, "V": 230}
    phases = {"em:0": {"b_act_power": 70, "b_current": 0.4, "total_act_power": 210}}
    assert shelly.decode(phases, None) == {"W": 210}
    assert shelly.decode(phases, 1) == {"W": 70, "A": 0.4}
    assert shelly.decode(phases, 3) == {}
