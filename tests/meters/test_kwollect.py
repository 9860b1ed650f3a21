import os
import time
from contextlib import suppress
from datetime import datetime, timedelta, timezone
from urllib.parse import parse_qs, urlsplit

import pytest
from hypothesis import given

from harness.core.errors import ConfigError, TransientError
from harness.meters import contract, kwollect, web
from tests.meters.devices import PASSWORD, damaged, free_port, http_device, meter

METRIC = "wattmetre_power_watt"


@pytest.fixture(autouse=True)
def environment(monkeypatch):
    monkeypatch.setenv("G5K_PASSWORD", PASSWORD)
    for name in [name for name in os.environ if name.lower().endswith("_proxy")]:
        monkeypatch.delenv(name)


def driver(address, **keys):
    """Always with `url`: the default is the real service."""
    login = {"user": "lab", "password_env": "G5K_PASSWORD"}
    url = f"{web.origin(**address)}/stable"
    return meter("kwollect", url=url, site="lyon", fetch_s=0.02, **login, **keys)


def record(stamp, value, ports="wattmetre1-port6", device="n1"):
    labels = {"_device_orig": ports}
    return {
        "timestamp": stamp,
        "device_id": device,
        "metric_id": METRIC,
        "value": value,
        "labels": labels,
    }


def service(request):
    url = urlsplit(request.path)
    query = {key: value for key, [value] in parse_qs(url.query).items()}
    if url.path != "/stable/sites/lyon/metrics" or "Authorization" not in request.headers:
        return 404, {}, {}
    end = min(int(query["end_time"]), time.time() - 0.05)
    ticks = range(int(query["start_time"]) * 50, int(end * 50))
    return [record(tick / 50, 90.18, device=query["nodes"]) for tick in ticks]


def test_contract():
    with http_device(service) as address:
        assert contract.check(driver(address, device="taurus-7")) == {"n1/wall_w": 90.18}


def test_goes_through_the_environments_proxy(monkeypatch):
    with http_device(service) as proxy:
        monkeypatch.setenv("http_proxy", web.origin(**proxy))
        assert contract.check(driver({"host": "127.0.0.1", "port": free_port()}))


@pytest.mark.parametrize(
    ("reply", "kind"), [((401, {}, {}), ConfigError), ([], TransientError), ({}, TransientError)]
)
def test_refusals(reply, kind):
    with http_device(lambda _: reply) as address:
        assert isinstance(contract.check_failure(driver(address)), kind)


@pytest.fixture
def feed(monkeypatch):
    """A feed opened at Unix second 1000 and monotonic second 5, with two supplies."""
    clock_s, records = [5], [record(999, 1, "a"), record(999, 1, ["b"])]

    class Time:
        time_ns = staticmethod(lambda: 1000 * 10**9)
        monotonic_ns = staticmethod(lambda: clock_s[0] * 10**9)

    monkeypatch.setattr(kwollect, "time", Time)
    unopened = driver({"host": "127.0.0.1", "port": free_port()})
    source = kwollect.Feed(unopened, lambda *_: kwollect.decode(records, "n1", METRIC))

    def read(at_s, *new):
        clock_s[0] = at_s
        records.extend(new)
        return [(r.monotonic_ns / 1e9, *r.values) for r in source.read()]

    return read


def test_late_readings_keep_their_own_times_and_come_once(feed):
    paris = datetime.fromtimestamp(1002, timezone(timedelta(hours=2))).isoformat()
    batch = [record(paris, 92, ["a", "b"]), record(1001.0, 91, ["a", "b"])]
    assert feed(15, *batch, record(1003, 5, device="other")) == [(6, 91), (7, 92)]
    assert feed(16) == []


def test_supplies_are_added_and_half_a_node_is_missing(feed):
    assert feed(10, record(1001, 40, "a")) == []
    assert feed(11, record(1001, 50, "b"), record(1002, 41, "a")) == [(6, 90)]
    assert feed(12, record(1003, 42, "a"), record(1003, 52, "b")) == [(7, None), (8, 94)]


def test_a_long_silence_is_a_gap(feed):
    with pytest.raises(TransientError, match="last 60 s"):
        feed(66)


def test_a_time_without_a_zone_is_refused():
    with pytest.raises(TransientError, match="UTC"):
        kwollect.decode([record("2025-07-22T13:05:25", 90)], "n1", METRIC)


@given(damaged([record("2025-07-22T13:05:25+02:00", 90.18, ["a"])]))
def test_a_damaged_reply_does_not_crash_the_decoder(records):
    with suppress(TransientError):
        assert len(kwollect.decode(records, "n1", METRIC)) <= 1
