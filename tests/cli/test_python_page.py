"""The examples of docs/python.md, which take the whole chain through the API."""

import re

import pytest

import harness
from harness.cli.main import COMMANDS
from tests.support import ROOT

PAGE = (ROOT / "docs/python.md").read_text()


@pytest.mark.system
@pytest.mark.aside
def test_the_examples_run_and_print_nothing(tmp_path, monkeypatch, capfd):
    monkeypatch.chdir(tmp_path)
    made = {}
    exec("\n".join(re.findall(r"```python\n(.*?)```", PAGE, re.DOTALL)), made)
    assert capfd.readouterr() == ("", "")

    assert made["result"].ok and made["is_simulated"] and len(made["runs"]) == 4
    assert list(made["costs"].energy_j) == [pytest.approx(made["runs"].energy_j.mean())]
    assert made["finished"].ok and set(made["finished"].dataset.runs.run) == {1, 2}
    assert len(made["watts"]) == len(made["h100"].dataset.samples)
    assert made["best"]["energy_j"] == made["front"].energy_j.min()
    assert made["report"].path.is_file() and made["verified"].ok
    assert "kernal" in made["problem"] and "kernel" in made["remedy"]
    for name in ("result", "h100", "model", "tuning"):
        assert "<table>" in made[name]._repr_html_()


def test_the_page_names_every_command_and_function():
    rows = re.findall(r"(?m)^\| (?:`(\w+)` )?\| `(\w+)\(", PAGE)
    assert {command for command, _ in rows} - {""} == set(COMMANDS)
    assert {name for _, name in rows} == {name for name in harness.__all__ if name.islower()}
