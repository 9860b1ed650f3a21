"""`init_lab`, `catalogue` and `estimate`, as a Python program calls them."""

import os
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import harness
from harness.core.lab import load_lab


@pytest.fixture(scope="module")
def model():
    load_pct = np.linspace(0, 100, 200)
    frame = pd.DataFrame({"cpu_util_pct": load_pct, "power_w": 40 + load_pct / 2})
    return harness.train(frame, model="linear", evaluate=False)


def test_init_lab_writes_this_machine_and_prints_nothing(tmp_path, capfd):
    events = []
    result = harness.init_lab("local", out=str(tmp_path / "a/lab.toml"), progress=events.append)
    assert result.ok and [node.host for node in load_lab(result.file).nodes] == ["local"]
    assert result.nodes[0].facts.cores == len(os.sched_getaffinity(0))
    assert (events[-1].done, events[-1].total) == (1, 1)
    assert "`harness.check`" in str(result) and capfd.readouterr() == ("", "")


def test_the_catalogue_lists_all_or_one_workload(capfd):
    listed = harness.catalogue()
    assert "wattsup" in [driver.name for driver in listed.drivers]
    assert "<td>npb</td>" in listed._repr_html_() and str(listed).startswith("Workloads\n")
    assert "ep" in harness.catalogue("npb").parameters["kernel"].choices
    assert capfd.readouterr() == ("", "")


def test_estimates_arrive_as_events_and_the_callback_can_end_them(model, capfd):
    watts = []

    def take_three(event):
        watts.extend(event.watts.values())
        if len(watts) == 3:
            raise KeyboardInterrupt

    result = harness.estimate(model, period=0.05, progress=take_three)
    assert [each.value for each in result.estimates] == watts
    assert result.mean == pytest.approx(np.mean(watts)) and 39 < result.mean < 91
    assert capfd.readouterr() == ("", "")


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda _: harness.init_lab([1]), "`hosts` is of the type int"),
        (lambda _: harness.init_lab(out=None), "`out` is of the type None"),
        (lambda _: harness.init_lab(out=Path.cwd()), "edit it, or use `out`"),
        (lambda _: harness.init_lab(ssh_config="absent"), "absent does not exist"),
        (lambda _: harness.catalogue("nbp"), "did you mean 'npb'"),
        (lambda _: harness.catalogue(3), "give a path"),
        (lambda _: harness.estimate(3), "give a path"),
        (lambda model: harness.estimate(model, node="n1"), "node='n1' needs a lab.toml"),
        (lambda model: harness.estimate(model, lab="demo", node=7), "unknown node 7"),
        (lambda model: harness.estimate(model, period=0), "`period` must be at least"),
        (lambda model: harness.estimate(model, duration="soon"), "not a duration"),
    ],
)
def test_bad_arguments_are_named(call, message, model):
    with pytest.raises(harness.HarnessError, match=message):
        call(model)
