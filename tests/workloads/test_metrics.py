"""Metrics as programs print them: read for one solution, or refused by name."""

import itertools

import pytest
from hypothesis import given
from hypothesis import strategies as st

from harness.campaign.metrics import MetricError, read
from harness.core.workload import Metric
from harness.lab.remote import Outcome


@pytest.fixture
def value(tmp_path):
    def of(*rounds, pattern=r"x=(.+)", results=None, **keys):
        files = {tmp_path / "job.out": "".join(rounds), tmp_path / "job.txt": results}
        for file, text in files.items():
            file.write_text(text or "")
        starts = itertools.accumulate((len(text.encode()) for text in rounds[:-1]), initial=0)
        outcome = Outcome(0, "", [(start, 0) for start in starts], 0, 1, [])
        return read(Metric(pattern=pattern, **keys), outcome, [f for f in files if files[f]])

    return of


@pytest.mark.parametrize(
    ("text", "keys", "number"),
    [
        ("1,234,567", {}, 1234567),
        ("1,234.5", {}, 1234.5),
        ("1.234.567", {}, 1234567),
        ("1.234,5", {}, 1234.5),
        ("12,34,567", {}, 1234567),
        ("1 234 567", {}, 1234567),
        ("1\u202f234,5", {}, 1234.5),
        ("1'234", {}, 1234),
        ("12,5", {}, 12.5),
        ("0,125", {}, 0.125),
        ("1,234", {"decimal": "."}, 1234),
        ("1,234", {"decimal": ","}, 1.234),
        ("1.234", {"decimal": ","}, 1234),
        ("12.3k", {}, 12300),
        ("4 M", {}, 4e6),
        ("2Ki", {"unit": "B"}, 2048),
        ("1.5D+03", {"scale": 2}, 3000),
        ("-7,", {}, -7),
        ("45%", {"unit": "%"}, 45),
    ],
)
def test_numbers_as_they_are_printed(value, text, keys, number):
    assert value(f"x={text}\n", **keys) == pytest.approx(number)


@given(st.integers(10**6, 10**15), st.sampled_from([",", ".", " ", "'", "_"]))
def test_any_separator_of_thousands(tmp_path_factory, number, separator):
    file = tmp_path_factory.getbasetemp() / "job.out"
    file.write_text(f"{number:,}".replace(",", separator))
    assert read(Metric(pattern="(.+)"), Outcome(0, "", [(0, 0)], 0, 1, []), [file]) == number


@pytest.mark.parametrize(
    ("text", "keys", "words"),
    [
        ("x=1,234", {}, "thousands or decimals"),
        ("x=nan", {}, "not a number"),
        ("x=****", {}, "not a number"),
        ("x=1,2,3", {}, "not a number"),
        ("x=5m", {}, "not a number"),
        ("x=12M", {"unit": "B/s"}, "letter is unclear"),
        ("x=12k", {"unit": "kop"}, "letter is unclear"),
        ("x=1,234,567", {"pattern": r"x=(\d+)"}, "only '1' of '1,234,567'"),
        ("1,234,567 items", {"pattern": r"(\d+) items"}, "only '567' of '1,234,567'"),
        ("x=12.3k", {"pattern": r"x=([\d.]+)"}, "only '12.3' of '12.3k'"),
        ("x=1.5e+06", {"pattern": r"x=([\d.]+)"}, "only '1.5' of"),
        ("12.5 ms", {"pattern": r"(\d+) ms"}, "only '5' of '12.5'"),
    ],
)
def test_what_cannot_be_read_is_refused(value, text, keys, words):
    with pytest.raises(MetricError, match=words):
        value(text, **keys)


def test_a_pattern_may_take_one_field_of_a_list(value):
    assert value("x=12,345,6", pattern=r"x=(\d+),") == 12
    assert value("x=12k", pattern=r"x=(\d+)", scale=1000) == 12000


@pytest.mark.parametrize("unit", ["Mop/s", "ns/day", "GFLOPS"])
def test_a_rate_over_unequal_rounds_is_work_over_time(value, unit):
    work, times_s = 420, [0.02, 0.03, 0.9, 0.025]
    rounds = [f"x={work / time_s}\n" for time_s in times_s]
    assert value(*rounds, unit=unit) == pytest.approx(4 * work / sum(times_s))


def test_other_metrics_are_for_one_round(value):
    rounds = ["x=1\nx=3\n", "x=2\nx=6\n"]
    found = {how: value(*rounds, combine=how) for how in ("mean", "sum", "last", "text")}
    assert found == {"mean": 3, "sum": 6, "last": 4.5, "text": "6"}
    assert value("y=1\n") is None
    with pytest.raises(MetricError, match="only 1 of 2 rounds"):
        value("x=1\n", "cached\n")


def test_a_results_file_holds_the_last_round_or_all(value):
    assert value("a", "b", results="x=30\n", unit="1/s") == 30
    assert value("a", "b", results="x=30\nx=60\n", unit="1/s") == 40
    with pytest.raises(MetricError, match="one round or all"):
        value("a", "b", results="x=30\nx=60\n", combine="sum")
