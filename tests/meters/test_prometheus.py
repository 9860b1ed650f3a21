import itertools
import json
import time
from contextlib import suppress

import pytest
from hypothesis import given

from harness.core.errors import ConfigError, TransientError
from harness.meters import contract, prometheus
from tests.meters.devices import PASSWORD, damaged, free_port, http_device, launched, meter
from tests.support import program

PAGE = b"""# HELP psu_watts Input power.
# TYPE psu_watts gauge
psu_watts{host="n1",psu="1"} 120.5
psu_watts{host="n1",psu="2"} 80
psu_watts{host="n2",psu="1"} NaN
psu_watts_limit{host="n1"} 750
# TYPE used_wh counter
used_wh 2
"""
OWN = 'psu_watts{host="{node}"}'


def exporter(address, metric, **keys):
    url = "http://{host}:{port}".format(**address)
    return meter("prometheus", url=url, source="exporter", metric=metric, period_s=0.01, **keys)


def test_an_exporters_series_are_added_only_on_request(monkeypatch):
    monkeypatch.setenv("TOKEN", PASSWORD)

    def answer(request):
        asked = request.path, request.headers.get("Authorization")
        return PAGE if asked == ("/metrics", f"Bearer {PASSWORD}") else (401, {}, {})

    with http_device(answer) as address:
        both = exporter(address, OWN, series=2, token_env="TOKEN")
        assert contract.check(both) == {"n1/wall_w": 200.5}
        energy = {"column": {"name": "wall_j", "scale": 3600}, "token_env": "TOKEN"}
        assert contract.check(exporter(address, "used_wh", **energy)) == {"n1/wall_j": 7200}
        for metric, message in ((OWN, "more labels (psu)"), ("absent", "no recent sample")):
            error = contract.check_failure(exporter(address, metric, token_env="TOKEN"))
            assert message in str(error)
        assert "login is refused" in str(contract.check_failure(exporter(address, OWN)))


def test_half_of_a_nodes_supplies_is_no_reading():
    pages = iter([PAGE, PAGE.replace(b'psu_watts{host="n1",psu="2"} 80\n', b"")])
    with http_device(lambda _: next(pages)) as at, exporter(at, OWN, series=2).open() as feed:
        assert [reading.values for reading in feed.read()] == [[None]]


@pytest.mark.parametrize(
    ("keys", "message"),
    [({"metric": "sum(w)", "period_s": 1}, "plain selector"), ({"metric": "w"}, "scrape interval")],
)
def test_what_would_give_wrong_stamps_is_refused(keys, message):
    with pytest.raises(ConfigError, match=message):
        meter("prometheus", url="http://127.0.0.1", **keys)


@given(
    damaged({"data": {"resultType": "matrix", "result": [{"metric": {}, "values": [[1, "2"]]}]}})
)
def test_a_damaged_reply_crashes_nothing(reply):
    with suppress(TransientError):
        assert all(isinstance(t_ns, int) for t_ns in prometheus.decode_matrix(reply))


@pytest.mark.system
@pytest.mark.aside
def test_a_real_server_gives_each_sample_once_at_the_time_of_its_scrape(tmp_path):
    scraped_ns, count = {}, itertools.count(100)

    def answer(_):
        scraped_ns[watts := next(count)] = time.monotonic_ns()
        return b'power_watts{host="n1"} %d\n' % watts

    with http_device(answer) as address:
        job = {
            "job_name": "pdu",
            "static_configs": [{"targets": ["{host}:{port}".format(**address)]}],
        }
        config = {"global": {"scrape_interval": "500ms"}, "scrape_configs": [job]}
        (tmp_path / "prometheus.yml").write_text(json.dumps(config))
        listen = f"127.0.0.1:{free_port()}"
        argv = [program("prometheus"), f"--config.file={tmp_path}/prometheus.yml"]
        argv += [f"--storage.tsdb.path={tmp_path}/data", f"--web.listen-address={listen}"]
        keys = {"url": f"http://{listen}", "period_s": 0.5}
        driver = meter("prometheus", metric='power_watts{host=~"{node}"}', **keys)
        with launched(argv, tmp_path / "log", lambda: len(scraped_ns) > 1):
            assert contract.check(driver, readings=1)["n1/wall_w"] in scraped_ns
            with driver.open() as feed:
                taken = []
                while len(taken) < 3:
                    time.sleep(0.2)
                    taken += feed.read()
            error = contract.check_failure(meter("prometheus", metric="w{a}", **keys))
    watts = [reading.values[0] for reading in taken]
    assert watts == sorted(set(watts)) and "cannot read w{a}" in str(error)
    assert min(abs(r.monotonic_ns - scraped_ns[r.values[0]]) for r in taken) < 0.2e9
