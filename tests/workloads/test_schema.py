"""Workload and suite files as users write them: templates, plans, scripts and proof."""

import pytest
from hypothesis import given
from hypothesis import strategies as st

from harness.campaign import proof
from harness.campaign.plan import distinct_runs, schedule
from harness.campaign.script import ScriptContext, write_script
from harness.campaign.script_nodes import ScriptNode
from harness.core.errors import ConfigError
from harness.core.lab import Lab, Mpi
from harness.core.suite import find
from harness.core.workload import Step, fill, fill_arguments, load_workload
from harness.lab.remote import Outcome

PHASE = '[[phase]]\nrun = ["true"]\n'


def folder(path, text, file="workload.toml"):
    path.mkdir(exist_ok=True)
    (path / file).write_text(text)
    return path


def script(path, cores=(2, 2)):
    (run,) = distinct_runs([path], Lab(), {}, [])
    places = [ScriptNode(f"n{i}", count, address=f"a{i}") for i, count in enumerate(cores, 1)]
    return write_script(load_workload(path), "w", run.parameters, ScriptContext(places, Mpi(), 20))


@given(st.text())
def test_any_value_is_one_argument_and_never_a_template(text):
    values = {"a": text, "b": [text, "{a}"]}
    assert fill_arguments(["{a}", "-x={a}", "{b}"], values) == [text, f"-x={text}", text, "{a}"]


def test_braces_that_are_not_placeholders_stay():
    assert fill("${HOME} {{a}} {a} x{2}", {"a": 1.0}) == "${HOME} {a} 1 x{2}"


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("phase = []", "has no"),
        ("[[phase]]\nrun = []", "`run` is empty"),
        ('[[phase]]\nrun = "ls -l"', "give a list"),
        (PHASE + 'expcet = "x"', "expect"),
        (PHASE + 'expect = "("', "not a regular expression"),
        (PHASE + 'metrics.x = { pattern = "x" }', "parentheses"),
        (PHASE + 'each = "x"', "not a parameter"),
        (PHASE + 'on = "mian"', "main"),
        (PHASE + 'label = "{coers}"', "cores"),
        (PHASE + "when = { cores = 99 }", "has no phase"),
        (PHASE + 'timeout_s = "soon"', "not a duration"),
        (PHASE + "timeout_s = -1", "timeout_s"),
        (PHASE + "timeout_s = nan", "timeout_s"),
        (PHASE + '[parameters]\na = { default = "", replaces = "b" }', "not a parameter"),
        (PHASE + "[parameters]\na = []", "empty list"),
        (PHASE + '[parameters]\nranks = "many"', "whole number"),
        ('[[phase]]\nrun = ["a", ":", "b"]\non = "mpi"', "another program"),
        ('[[case]]\nset = { a = [] }\n[[phase]]\nrun = ["{a}"]', "no program"),
        ('[[phase]]\nrun = [""]', "no program"),
    ],
)
def test_a_mistake_is_named(tmp_path, text, message):
    with pytest.raises(ConfigError, match=message):
        script(folder(tmp_path, text))


def test_set_wins_over_a_suite_and_a_suite_over_the_lab(tmp_path):
    folder(tmp_path / "w", "[parameters]\na = 0\nb = 0\nc = 0\nd = 0\n" + PHASE)
    folder(tmp_path, 'member = [{ name = "w", set = { a = 2, b = 2 } }]', "suite.toml")
    lab = Lab(workloads={"w": {"a": 1, "b": 1, "c": 1}})
    (run,) = distinct_runs([tmp_path], lab, {"w.a": ["3"]}, [])
    assert (run.parameters, run.label) == ({"a": 3, "b": 2, "c": 1, "d": 0}, "w_a-3_b-2_c-1")


def test_a_suite_that_holds_itself_is_refused(tmp_path):
    folder(tmp_path, "member = [" + 20 * '{ name = "." },' + "]", "suite.toml")
    with pytest.raises(ConfigError, match="nested"):
        distinct_runs([tmp_path], Lab(), {}, [])


def test_a_huge_sweep_is_refused_before_it_is_made(tmp_path):
    axes = "".join(f"p{i} = {list(range(10))}\n" for i in range(12))
    with pytest.raises(ConfigError, match="past the limit"):
        distinct_runs([folder(tmp_path, f"[parameters]\n{axes}{PHASE}")], Lab(), {}, [])


@given(st.integers(0, 2**32))
def test_each_repetition_holds_every_run_in_a_seeded_order(seed):
    runs = distinct_runs([find("npb")], Lab(), {}, [])
    order = schedule(runs, 3, seed, runs[0])
    assert order == schedule(runs, 3, seed, runs[0])
    assert [run.repetition for run in order] == [0] + 5 * [1] + 5 * [2] + 5 * [3]
    assert len({(run.label, run.repetition) for run in order}) == 16


def test_ranks_are_dealt_by_cores(tmp_path):
    found = script(folder(tmp_path, PHASE + 'on = "mpi"\n[parameters]\nranks = 6'), (8, 2, 2))
    (stage,) = found.stages["phase"]
    assert [word for word in stage.jobs["n1"].argv if word[0] == "a"] == ["a1:4", "a2:1", "a3:1"]
    assert (list(stage.jobs), stage.nodes) == (["n1"], ["n1", "n2", "n3"])


def test_every_round_must_prove_success(tmp_path):
    files = [tmp_path / "job.out"]
    files[0].write_bytes(b"ok ok\n\xff\xfe\n")
    step = Step(run=["x"], expect="ok")
    assert proof.fault(step, Outcome(0, "", [(0, 0)], 0, 1, []), files) is None
    assert (
        "lacks the proof"
        in proof.fault(step, Outcome(0, None, [(0, 0), (6, 0)], 0, 1, []), files).text
    )
    assert "exit status 3" in proof.fault(step, Outcome(3, None, [(0, 0)], 0, 1, []), files).text
