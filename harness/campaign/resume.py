"""What is left of a campaign, and whether it is still the same one."""

import shlex
from collections.abc import Iterator, Mapping
from math import inf

import msgspec
from msgspec.structs import replace

from harness.campaign.plan import COMMAND, digest, distinct_runs
from harness.core import remedies
from harness.core.errors import ConfigError
from harness.core.lab import Lab
from harness.core.plan import Plan, PlannedRun
from harness.core.recording import Recording
from harness.core.redaction import conceal
from harness.core.remedies import program, setting
from harness.core.suite import find
from harness.core.writer import stored_lab, without_secrets

# A workload's own failure is a result. Any other ending says nothing about the workload.
FINAL = ("ok", "failed", "timeout")
CHANGE_BACK = "change it back, or start a new campaign"


def unfinished(recording: Recording, plan: Plan) -> dict[int, PlannedRun]:
    """Return the runs that need a further attempt, by their position in the plan."""
    done = {start.index for start, end in recording.runs() if end and end.status in FINAL}
    wanted = ((i, run) for i, run in enumerate(plan.runs) if run.repetition <= (plan.repeat or inf))
    return {index: run for index, run in wanted if index not in done}


def require_same_lab(recording: Recording, lab: Lab) -> None:
    """Raise, and name the difference, if the lab is not the one that the recording began in."""
    labs = without_secrets(recording.header.lab or Lab()), stored_lab(lab)
    was, now = (msgspec.json.decode(msgspec.json.encode(each)) for each in labs)
    if changes := list(_differences(was, now, "")):
        raise ConfigError(
            f"the lab has changed since {recording.path} began: {'; '.join(changes[:5])}",
            CHANGE_BACK,
        )


def require_same_workloads(recording: Recording) -> None:
    """Raise if a workload's folder is not as it was when the recording began."""
    for source, was in recording.header.plan.digests.items():
        if digest(find(source)) != was:
            raise ConfigError(
                f"the workload {source} has changed since {recording.path} began", CHANGE_BACK
            )


def with_secrets(
    recording: Recording, plan: Plan, lab: Lab, given: Mapping[str, list[str]], command: list[str]
) -> Plan:
    """Return a stored plan with its secrets: those `given` again, and those in the user's files."""
    path = recording.path
    offered = [*given, COMMAND] if command else list(given)
    if extra := [key for key in offered if key not in plan.withheld]:
        what = "program" if extra[0] == COMMAND else setting(extra[0], "...")
        raise ConfigError(
            f"{path} keeps its plan, and takes only secrets again", f"drop the {what}"
        )
    if set(plan.withheld) - set(offered):
        words = [
            program(plan.command) if k == COMMAND else setting(k, "...") for k in plan.withheld
        ]
        raise ConfigError(
            "secrets are never stored",
            f"give them again, in their order: {remedies.command('resume', path, options=words)}",
        )
    if command and conceal(command)[0] != plan.command:
        raise ConfigError(f"but for its secrets, the program must be: {shlex.join(plan.command)}")
    plan = replace(plan, command=command or plan.command)
    if not any(run.secrets for run in plan.runs):
        return plan
    folders, settings = [find(name) for name in plan.folders], {**plan.settings, **given}
    runs = distinct_runs(folders, lab, settings, plan.command, plan.invocation)
    anew = {run.label: run for run in runs}
    if {n: r.parameters for n, r in anew.items()} != {r.label: r.parameters for r in plan.runs}:
        raise ConfigError(
            f"these secrets do not give the runs that {path} planned",
            "give as many values as before, and leave its suites as they were",
        )
    return replace(plan, runs=[replace(run, secrets=anew[run.label].secrets) for run in plan.runs])


def _differences(was: object, now: object, where: str) -> Iterator[str]:
    if isinstance(was, list) and isinstance(now, list) and where in ("node", "meter"):
        was, now = ({t.get("name", str(i)): t for i, t in enumerate(x, 1)} for x in (was, now))
    if isinstance(was, dict) and isinstance(now, dict):
        for key in {**was, **now}:
            yield from _differences(was.get(key), now.get(key), f"{where}.{key}".lstrip("."))
    elif was is None and now:
        yield f"{where} was added"
    elif now is None and was:
        yield f"{where} was removed"
    elif was != now and None not in (was, now):
        yield f"{where} was {was!r} and is now {now!r}"
