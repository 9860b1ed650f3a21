"""The user's own MPI program: its ranks and threads, and the nodes that are measured."""

import re

import pytest

from harness.campaign.plan import distinct_runs
from harness.campaign.script import ScriptContext, script_of
from harness.campaign.script_nodes import ScriptNode
from harness.core.errors import ConfigError
from harness.core.lab import Lab, Mpi, Node
from harness.core.plan import Invocation, Plan
from harness.core.suite import find
from harness.core.workload import load_workload

TWO_NODES = Lab(nodes=[Node(name=name, host=name) for name in "ab"])


def planned(line, lab=TWO_NODES, env=None, **settings):
    invocation = Invocation(shell=True, env=env or {})
    chosen = {name: [str(value)] for name, value in settings.items()}
    runs = distinct_runs([find("command")], lab, chosen, [line], invocation)
    return Plan(runs=runs, labels=[], seed=0, command=[line], invocation=invocation)


def launched(mpi=None, **settings):
    """Return the launcher's command line, on two nodes of eight cores."""
    plan = planned("./solve", on="mpi", **settings)
    context = ScriptContext([ScriptNode(name, 8) for name in "ab"], mpi or Mpi(), 1)
    script = script_of(load_workload(find("command")), plan.runs[0], plan, context)
    return " ".join(script.stages["phase"][0].jobs["a"].argv)


@pytest.mark.parametrize(
    "settings, ranks_a_node, threads",
    [
        ({}, 8, 1),
        ({"threads": 4}, 2, 4),
        ({"ranks": 4}, 2, 1),
        ({"ranks": 2, "threads": 3}, 1, 3),
        ({"env": {"OMP_NUM_THREADS": "{t}"}, "t": 2}, 4, 2),
        ({"mpi": Mpi(ranks_per_node=2)}, 2, 4),
        ({"mpi": Mpi(ranks_per_node=2), "threads": 1}, 2, 1),
    ],
)
def test_threads_of_a_rank_get_cores_of_their_own(settings, ranks_a_node, threads):
    line = launched(**settings)
    assert re.findall(r"-np (\d+)", line) == [str(ranks_a_node)] * 2
    assert re.findall(r"OMP_NUM_THREADS=(\d+)", line) == [str(threads)] * 2
    assert ("--bind-to none" in line) == (threads > 1)


def test_a_binding_that_the_lab_chose_is_kept():
    mpi = Mpi(launcher=["mpirun", "--map-by", "slot:PE=4"])
    assert "--bind-to" not in launched(mpi, threads=4)


@pytest.mark.parametrize("name, value", [("threads", 0), ("threads", "many"), ("ranks", 1.5)])
def test_a_count_that_is_none_is_refused(name, value):
    with pytest.raises(ConfigError, match=name):
        launched(**{name: value})


@pytest.mark.parametrize(
    "line", ["mpirun -H a,b ./solve", "cd x && /opt/bin/mpiexec --hostfile=h ./solve"]
)
def test_ranks_on_nodes_that_are_not_measured_are_refused(line):
    with pytest.raises(ConfigError, match="only a would be measured"):
        planned(line)
    assert planned(line, TWO_NODES.only(["a"], "node")).runs


def test_a_launcher_may_stay_on_the_main_node_but_is_not_launched_twice():
    assert planned("mpirun -np 4 ./solve").runs
    with pytest.raises(ConfigError, match="would run mpirun again"):
        planned("mpirun -np 4 ./solve", on="mpi")


def test_a_launcher_is_found_in_a_script_but_not_in_its_comments(tmp_path):
    script = tmp_path / "job"
    script.write_text("#!/bin/sh\n# mpirun -H a,b ./solve\nmpirun -np 2 ./solve\nrm -f out\n")
    assert planned(str(script)).runs
    script.write_text("#!/bin/sh\nmpirun -np 2 \\\n  --hostfile hosts ./solve\n")
    with pytest.raises(ConfigError, match="only a would be measured"):
        planned(f"time {script}")
