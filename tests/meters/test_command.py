import sys

import psutil
import pytest
from hypothesis import given
from hypothesis import strategies as st

from harness.core.errors import ConfigError, TransientError
from harness.meters import contract
from harness.meters.command import CommandColumn, decode
from tests.meters.devices import PASSWORD, meter

WALL = [CommandColumn(name="wall_w")]


def shell(script, **keys):
    return meter("command", run=["sh", "-c", script], **{"period_s": 0.01, "timeout_s": 30} | keys)


def test_streams_columns_after_a_header():
    script = (
        'echo "index, power, temp, energy"; while :; do echo "0, 71.5 W, 40, 1500"; sleep .01; done'
    )
    columns = ["_", "gpu_w", "gpu_temp_c", {"name": "gpu_j", "scale": 0.001}]
    driver = shell(script, columns=columns)
    assert contract.check(driver) == {"n1/gpu_w": 71.5, "n1/gpu_temp_c": 40, "n1/gpu_j": 1.5}
    with driver.open() as printer:
        assert [(c.site, c.kind, c.role) for c in printer.channels] == [
            ("gpu", "instant", "outcome"),
            ("gpu", "instant", "feature"),
            ("gpu", "counter", "outcome"),
        ]


def test_a_program_that_does_not_flush_is_still_read_at_once(monkeypatch):
    monkeypatch.delenv("PYTHONUNBUFFERED", raising=False)
    run = [sys.executable, "-c", "import time; print(41.25); time.sleep(600)"]
    with meter("command", run=run, timeout_s=60).open() as printer:
        assert printer.read()[0].values == [41.25]


def test_polls_with_a_pattern():
    driver = shell("printf 'min: 3 W\\nnow: 412 Watts'", mode="poll", pattern=r"now: (\S+) Watts")
    assert contract.check(driver) == {"n1/wall_w": 412}


def test_a_burst_is_suspect():
    with shell("printf '1\\n2\\n3\\n'; sleep 600", period_s=1).open() as printer:
        assert [note.level for note in printer.read()[0].notes] == ["suspect"]


def test_closing_ends_the_programs_children():
    with shell("trap '' TERM; sleep 600 & echo $!; wait", columns=["pid"]).open() as printer:
        child = psutil.Process(int(printer.read()[0].values[0]))
    for _ in range(600):
        try:
            if child.status() == psutil.STATUS_ZOMBIE:
                return
            child.wait(0.05)
        except psutil.NoSuchProcess:
            return
        except psutil.TimeoutExpired:
            continue
    pytest.fail("the child outlived the meter")


@pytest.mark.parametrize(
    ("script", "keys", "words"),
    [
        ("echo 0; exit 3", {"mode": "poll"}, "status 3"),
        ("printf 4; exit 1", {}, "status 1"),
        ("true", {}, 'mode = "poll"'),
        ("echo 1; echo 2", {"mode": "poll"}, "several readings"),
        ("sleep 600", {"mode": "poll", "timeout_s": 0.1}, "did not end"),
        ("yes no", {"timeout_s": 0.1}, "no reading"),
        ("yes >&2", {"timeout_s": 0.1}, "no reading"),
        ("cat /dev/zero", {}, "limit"),
    ],
)
def test_failures(script, keys, words):
    assert words in str(contract.check_failure(shell(script, **keys)))


def test_an_echoed_password_is_not_kept(monkeypatch):
    monkeypatch.setenv("METER_LOGIN", PASSWORD)
    error = contract.check_failure(shell('echo "refused: $METER_LOGIN" >&2; exit 1'))
    assert isinstance(error, TransientError) and "refused: $METER_LOGIN" in str(error)


def test_a_shell_line_is_not_a_program():
    error = contract.check_failure(meter("command", run=["cat power | head"]))
    assert isinstance(error, ConfigError) and "no shell" in str(error)


@pytest.mark.parametrize(
    "keys",
    [
        {"columns": ["_"]},
        {"columns": ["a_w", "a_w"]},
        {"columns": ["a b"]},
        {"pattern": "("},
        {"pattern": "W"},
    ],
)
def test_inventory_mistakes(keys):
    with pytest.raises(ConfigError):
        shell("true", **keys)


@pytest.mark.parametrize("line", ["41,5", "41250 mW", "4 1", "0x29", "12:30", "", "1_0"])
def test_what_is_not_watts_is_no_reading(line):
    assert decode(line, WALL) is None


@pytest.mark.parametrize("line", ["[N/A]", "nan", "-inf", "1e999"])
def test_missing_is_not_zero(line):
    assert decode(line, WALL) == [None]


@given(st.floats(-1e6, 1e6), st.sampled_from([",", ", ", ";", "\t", " ", "   "]), st.text())
def test_any_separator_and_any_junk(watts, separator, junk):
    assert decode(f"x{separator}{watts}", [None, *WALL]) == [round(watts, 9)]
    assert len(decode(junk, WALL) or [None]) == 1
