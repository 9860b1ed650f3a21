"""One screen at the end of a command, the rest under --verbose, and progress on the way."""

import time

import click
import pytest
from click.testing import CliRunner

from harness.campaign import proof
from harness.campaign.preflight import Finding, require_sound
from harness.cli import progress as shown
from harness.cli.main import COMMANDS, main
from harness.core.errors import LabError
from harness.core.formatting import shortened
from harness.core.notes import Note
from harness.core.progress import Progress
from harness.core.summary import Brief, Detail, Items, Summarised, Table, on_one_screen
from harness.core.workload import Step
from harness.lab.remote import Outcome


def height(text, width=80):
    return sum(-(-len(line) // width) or 1 for line in text.splitlines())


def stuck(node, why="read_stuck"):
    return Note("stretch_left_out", {"channel": "w", "why": Note(why), "s": len(node)}, node=node)


class Fleet(Summarised):
    def summary(self):
        rows = [[f"server{n}", 1.5, "x" * 90] for n in range(500)]
        yield Table("Power", ["node", "W", "remark"], rows, optional=["remark"])
        yield Items("problem", [f"problem {n}" for n in range(40)])
        yield from (stuck(f"server{n}") for n in range(300))
        yield stuck("odd", "read_negative")
        yield Detail("for a specialist")
        yield Brief("in short")


def test_a_table_does_not_give_up_one_row_for_a_line_that_tells_of_it():
    table = Table("Energy", ["threads"], [[1], [2], [4], [8]])
    first, *_ = on_one_screen([table, *["a line"] * 30])
    assert first.text() == table.text()


def test_a_large_result_fits_and_keeps_every_kind_of_warning(monkeypatch):
    monkeypatch.setenv("COLUMNS", "80")
    screen, whole = str(Fleet()), Fleet().full_text()
    assert height(screen) == 25 and "remark" not in screen
    assert "server0: w was stuck" in screen and "and 299 more like it: server1" in screen
    assert "odd: w read less than 0 W" in screen
    assert f"and {500 - screen.count(' 1.5')} more rows" in screen and "--verbose" not in screen
    assert "in short" in screen and "specialist" not in screen
    assert whole.count(" 1.5 ") == 500 and whole.count("was stuck") == 300
    assert "specialist" in whole and "in short" not in whole
    assert "specialist" in Fleet()._repr_html_().partition("<details>")[2]


def test_the_screen_overflows_before_it_hides_a_warning():
    class Troubled(Summarised):
        def summary(self):
            return [Note("free_text", {"text": "z" * n}) for n in range(1, 41)]

    assert str(Troubled()).count("warning: ") == 40


def test_a_long_list_in_a_sentence_is_counted():
    names = ", ".join(f"n{n}.lab" for n in range(240))
    assert shortened(f"{names}: lost.") == "n0.lab, n1.lab, n2.lab, n3.lab and 236 more: lost."
    assert shortened("a, b, c, and so on") == "a, b, c, and so on"


@pytest.mark.parametrize("name", COMMANDS)
def test_every_command_takes_verbose_and_has_plain_help(name):
    text = CliRunner().invoke(main, [name, "--help"]).output
    assert "--verbose" in text and "RANGE" not in text and "x>" not in text


def test_verbose_may_come_before_the_command():
    brief, whole = (CliRunner().invoke(main, words).stdout for words in (["list"], ["-v", "list"]))
    assert height(brief) <= 25 < height(whole) and "npb" in brief and "NAS Parallel" in whole


def test_a_number_out_of_bounds_is_refused_in_words():
    said = CliRunner().invoke(main, ["tune", "mm", "--budget", "0"]).output
    assert "give a whole number from 1 to 100000" in said


def test_a_fleet_is_imported_on_one_screen(tmp_path):
    rows = (f"{1.8e9 + t},s{n},{100 + n + t % 7}" for t in range(30) for n in range(60))
    (tmp_path / "f.csv").write_text("\n".join(["time_s,node,power_w", *rows, ""]))
    words = ["import", str(tmp_path / "f.csv"), "--out", str(tmp_path / "out")]
    screen = CliRunner().invoke(main, words, env={"COLUMNS": "80"}).stdout
    assert height(screen) <= 25 and "more rows (see --verbose)" in screen
    assert screen.splitlines()[3].split()[::3] == ["s59", "161.8"]
    assert "s0 " in CliRunner().invoke(main, ["show", words[-1], "--verbose"]).stdout


@pytest.mark.parametrize(
    ("stderr", "line"),
    [
        (
            'Traceback (most recent call last):\n  File "a.py"\n    raise KeyError(k)\nKeyError: 3',
            "KeyError: 3",
        ),
        (
            "warning: cannot pin\nstep 1, error = 0.5\nlu: libm.so: No such file\n----\n"
            "mpirun detected a non-zero status\nThe first process was:\n Name: 1\n Exit code: 127",
            "lu: libm.so: No such file | Exit code: 127",
        ),
        ("one\ntwo\nthree\nfour", "two | three | four"),
    ],
)
def test_a_failed_run_shows_the_line_that_explains_it(tmp_path, stderr, line):
    (tmp_path / "a.err").write_text(stderr)
    assert proof.last_words([tmp_path / "a.err"]) == line


def test_a_rejected_run_shows_its_line_and_not_the_pattern(tmp_path):
    (tmp_path / "a.out").write_text("start\n Verification = UNSUCCESSFUL\nend\n")
    outcome = Outcome(0, None, [(0, 0)], 0, 1, [])
    for keys in ({"reject": r"=\s*UNS"}, {"expect": r"=\s*SUCC"}):
        said = proof.fault(Step(run=["x"], **keys), outcome, [tmp_path / "a.out"]).text
        assert "Verification = UNSUCCESSFUL" in said and "\\s" not in said


def test_a_log_gets_progress_and_is_not_flooded(monkeypatch, capsys):
    monkeypatch.setattr(shown, "FIRST_INTERVAL_S", 0.001)
    lines, deadline_s = [], time.monotonic() + 30
    with click.Context(main), shown.shown_progress() as progress:
        for n in range(1000):
            progress(Progress("Scoring", n, 1000, note=stuck(f"s{n}")))
        while "Scoring: 999 of 1000" not in lines and time.monotonic() < deadline_s:
            time.sleep(0.01)
            lines += capsys.readouterr().err.splitlines()
    assert "Scoring: 999 of 1000" in lines and len(lines) < 30
    assert sum("was stuck" in line for line in lines) == shown.BURST_NOTES


def test_a_rack_that_cannot_be_reached_is_one_line():
    reasons = {f"n{n}": f"cannot reach 10.0.0.{n}" for n in range(200)} | {"odd": "no key"}
    faults = [
        Finding("login", node, "fault", Note("host_failed", {"error": why}, node=node))
        for node, why in reasons.items()
    ]
    with pytest.raises(LabError, match=r"^n0.*199 more like it.*\nodd.*no key") as caught:
        require_sound(faults)
    assert len(str(caught.value).splitlines()) == 2
