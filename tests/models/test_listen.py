"""`--listen`, as Prometheus and its own linter see it."""

import re
import socket
import subprocess
import time
from contextlib import contextmanager, suppress

import httpx
import pytest

import harness as api
from harness.models import exported
from harness.models.live import Estimate
from tests.models.planted import campaign
from tests.support import HARNESS, program


@pytest.fixture(scope="module")
def model():
    return api.train(campaign(), features=["cpu_util_pct"], evaluate=False)


@contextmanager
def running(*command, **options):
    with subprocess.Popen(list(map(str, command)), text=True, **options) as process:
        try:
            yield process
        finally:
            process.kill()


def scrape(url):
    return httpx.get(url, trust_env=False).text


def values(text):
    from prometheus_client.parser import text_string_to_metric_families

    return [s for family in text_string_to_metric_families(text) for s in family.samples]


def lint(text):
    checked = subprocess.run(
        [program("promtool"), "check", "metrics"], input=text, text=True, capture_output=True
    )
    assert checked.returncode == 0, checked.stdout + checked.stderr


def test_a_scrape_gives_the_latest_estimate_and_the_port_closes(model, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    urls, pages = [], []

    def watch(event):
        if not event.note:
            pages.append({s.name: s.value for s in values(scrape(urls[0]))})
        elif event.note.code == "serving_metrics":
            urls.append(event.note.fields["url"])

    result = api.estimate(model, period=0.2, duration=0.4, listen=0, progress=watch)
    assert urls[0].startswith("http://127.0.0.1:")
    assert [p["harness_estimated_power_watts"] for p in pages] == [
        estimate.value for estimate in result.estimates
    ]
    assert pages[0]["harness_estimated_power_upper_watts"] == result.estimates[0].upper
    with pytest.raises(httpx.ConnectError):
        scrape(urls[0])


def test_energy_skips_a_gap_and_a_stale_estimate_is_withheld(model, monkeypatch):
    latest = exported.LatestEstimate(model.card, "n1", 1.0)
    for time_s in (0, 1, 3, 100):
        latest.add(Estimate(time_s, 50, 40, 60, False))
    assert len(list(latest())) == 5
    monkeypatch.setattr(exported, "DELIVERY_S", -10)
    assert [(m.name, m.value) for m in latest()] == [("harness_estimated_energy_joules_total", 250)]


def test_a_bad_or_busy_address_is_refused_before_anything_is_written(tmp_path):
    with socket.create_server(("127.0.0.1", 0)) as busy:
        cases = {busy.getsockname()[1]: "cannot listen", "a:b": "HOST:PORT", 70000: "HOST:PORT"}
        for listen, message in cases.items():
            with pytest.raises(api.ConfigError, match=message):
                api.record(lab="demo", out=tmp_path / "r", duration=1, listen=listen)
    assert not list(tmp_path.iterdir())


@pytest.mark.system
def test_a_recordings_readings_pass_promtool(tmp_path):
    urls, pages = [], []

    def watch(event):
        if event.note and event.note.code == "serving_metrics":
            urls.append(event.note.fields["url"])
        elif any(event.watts.values()) and not pages:
            pages.append(scrape(urls[0]))

    result = api.record(lab="demo", out=tmp_path / "r", duration=4, listen=0, progress=watch)
    lint(pages[0])
    found = values(pages[0])
    power = next(s for s in found if s.name == "harness_power_watts")
    samples = result.dataset.samples
    recorded_w = samples.loc[samples["node"] == power.labels["node"], "power_w"]
    assert 0.5 * recorded_w.min() < power.value < 2 * recorded_w.max()
    assert power.labels["origin"] == "simulated"
    assert {"harness_reading_watts", "harness_meter_up"} <= {s.name for s in found}


@pytest.mark.system
def test_prometheus_scrapes_estimate(model, tmp_path):
    model.save(tmp_path / "m.json")
    estimate = [*HARNESS, "estimate", "m.json", "--period", "0.2", "--duration", "2m"]
    pipes = {"cwd": tmp_path, "stdout": subprocess.DEVNULL, "stderr": subprocess.PIPE}
    with running(*estimate, "--listen", "0", **pipes) as ours:
        target = next(filter(None, (re.search(r"http://(\S+)/", line) for line in ours.stderr)))[1]
        (tmp_path / "p.yml").write_text(
            "scrape_configs: [{job_name: harness, scrape_interval: 500ms, "
            f"static_configs: [{{targets: ['{target}']}}]}}]"
        )
        with socket.create_server(("127.0.0.1", 0)) as free:
            address = f"127.0.0.1:{free.getsockname()[1]}"
        options = [
            "--config.file=p.yml",
            "--storage.tsdb.path=d",
            f"--web.listen-address={address}",
        ]
        query = f"http://{address}/api/v1/query?query=harness_estimated_power_watts"
        with running(program("prometheus"), *options, cwd=tmp_path):
            found, deadline_s = [], time.monotonic() + 90
            while not found and time.monotonic() < deadline_s:
                time.sleep(0.3)
                with suppress(httpx.TransportError, ValueError):
                    found = httpx.get(query, trust_env=False).json()["data"]["result"]
        lint(scrape(f"http://{target}/metrics"))
    (series,) = found
    assert series["metric"]["node"] == "local" and 20 < float(series["value"][1]) < 100
