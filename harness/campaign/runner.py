"""Working through a plan, so that a fault costs one run at most."""

import shlex
import tempfile
import time
from collections.abc import Callable, Collection, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path

from harness.campaign import preflight, proof
from harness.campaign.attempt import Attempt
from harness.campaign.plan import Plan, PlannedRun, folder_files
from harness.campaign.programs import Programs, copied_files
from harness.campaign.script import (
    Script,
    ScriptContext,
    ScriptNode,
    source_folder,
    stdin_copy,
    work_folder,
    write_script,
)
from harness.campaign.session import Session, require_present
from harness.campaign.timing import added_s, is_long
from harness.core import sync
from harness.core.config import Scalar
from harness.core.errors import LabError
from harness.core.notes import free_text
from harness.core.redaction import conceal, is_secret
from harness.core.suite import find
from harness.core.workload import Workload, load_workload, spell
from harness.lab.cluster import in_parallel
from harness.lab.remote import NodeLostError, Probe, RemoteJob

MAX_ATTEMPTS = 3
MIN_REPETITIONS = 3


def place_of(probe: Probe) -> ScriptNode:
    return ScriptNode(
        probe.name,
        probe.cores,
        probe.facts.memory_bytes,
        probe.address,
        probe.workdir,
        probe.python,
        probe.owner,
        probe.node.host == "local",
        probe.node.env,
    )


@dataclass
class Runner:
    session: Session
    plan: Plan
    pending: Sequence[int]
    """Positions in the plan."""
    steady: Callable[[], Collection[str]] = tuple
    """Returns the labels whose energy is already known well enough."""
    before_run: Callable[[], None] = lambda: None
    """May raise, to stop the campaign."""
    programs: Programs = field(init=False)
    """Set by `prepare`."""
    _installed: set[tuple[Probe, str]] = field(default_factory=set)
    _took_s: dict[str, float] = field(default_factory=dict)

    @cached_property
    def _workloads(self) -> dict[str, Workload]:
        return {source: load_workload(find(source)) for source in self.plan.digests}

    @cached_property
    def _distinct(self) -> list[tuple[PlannedRun, Script]]:
        runs = {self.plan.runs[index].label: self.plan.runs[index] for index in self.pending}
        return [(run, self._script(run)) for run in runs.values()]

    def _script(self, run: PlannedRun, attempt: int = 0) -> Script:
        session, plan = self.session, self.plan
        if not (probes := session.probes):
            raise NodeLostError("every node was lost")
        places, port = list(map(place_of, probes)), probes[0].free_port()
        scene = ScriptContext(
            places, session.lab.mpi, session.min_run_s, plan.command, plan.cwd, port
        )
        scene = replace(scene, stdin=plan.stdin, stdin_offset=plan.stdin_offset)
        values = run.parameters | run.secrets
        return write_script(self._workloads[run.source], run.source, values, scene, attempt)

    def prepare(self) -> None:
        """Check and build everything now, so that nothing is found missing at night."""
        runs = [run for run, _ in self._distinct]
        self.session.cluster.mask.add(self._secrets())
        frequencies_mhz = {run.freq_mhz for run in runs if run.freq_mhz}
        boost = any(run.boost is not None for run in runs)

        def inspect(probe: Probe) -> Iterator[preflight.Finding]:
            needs = {need for _, s in self._distinct for need in s.needs.get(probe.name, ())}
            yield from preflight.missing_programs(probe, needs)
            if needs and (frequencies_mhz or boost):
                yield from preflight.frequency_faults(probe, frequencies_mhz, boost)

        found = in_parallel(lambda probe: list(inspect(probe)), self.session.probes)
        preflight.require_sound(finding for findings in found for finding in findings)
        # Only trying tells: a frequency above the base one, for example, needs boost.
        for run, script in self._distinct:
            probes = [probe for probe in self.session.probes if probe.name in script.nodes]
            self.session.set_frequency(probes, run.freq_mhz, run.boost)
        self.session.set_frequency(self.session.probes, None, None)
        self.session.watch.activity = "building"
        for run, script in self._distinct:
            self._install(run, script)
        scripts = [script for _, script in self._distinct]
        needs = {(n, need) for script in scripts for n, own in script.needs.items() for need in own}
        probes = [p for p in self.session.probes if any(p.name in s.nodes for s in scripts)]
        rebuilt = any(script.stages["setup"] for script in scripts)
        self.programs = Programs(self.plan, needs, probes, rebuilt=rebuilt)

    def _secrets(self) -> Iterator[str]:
        yield from conceal(self.plan.command)[1]
        for run, script in self._distinct:
            yield from map(spell, run.secrets.values())
            for stage in (stage for stages in script.stages.values() for stage in stages):
                for job in stage.jobs.values():
                    yield from (value for name, value in job.env.items() if is_secret(name, value))

    def _install(self, run: PlannedRun, script: Script) -> None:
        folder = find(run.source)

        def install(probe: Probe) -> None:
            if (probe, run.source) not in self._installed:
                for path in folder_files(folder):
                    remote = (
                        f"{source_folder(place_of(probe), run.source)}/{path.relative_to(folder)}"
                    )
                    probe.put(remote, path)
                self._installed.add((probe, run.source))
            for stage in script.stages["build"]:
                job = stage.jobs[probe.name]
                if (probe, job.log) not in self._installed:
                    ended = probe.run(job)
                    with tempfile.TemporaryDirectory() as scratch:
                        files = probe.fetch_logs(job.log, Path(scratch, "build"))
                        if why := proof.fault(stage.step, ended, files):
                            raise LabError(f"node {probe.name}: building {run.label} failed: {why}")
                    self._installed.add((probe, job.log))

        in_parallel(install, [p for p in self.session.probes if p.name in script.nodes])

    def run(self) -> None:
        session, watch, runs = self.session, self.session.watch, self.plan.runs
        extra_s = added_s(session.period_s)
        self._took_s = {run.label: script.estimate_s + extra_s for run, script in self._distinct}
        left = list(self.pending)
        framed = is_long(session.lab, sum(self._took_s[runs[index].label] for index in left))
        if framed:
            self._play("opening pattern", sync.full_pattern(session.period_s))
        repetition = MIN_REPETITIONS
        while left:
            if self.plan.width_pct and runs[left[0]].repetition > repetition:
                repetition, steady = runs[left[0]].repetition, self.steady()
                left = [index for index in left if runs[index].label not in steady]
                continue
            watch.ends_s = time.monotonic() + sum(self._took_s[runs[i].label] for i in left)
            self._run(left.pop(0))
        closing = sync.short_pattern(session.period_s, 0)
        self._play("closing pattern", sync.full_pattern(session.period_s) if framed else closing)

    def _play(self, activity: str, pattern: sync.Pattern) -> None:
        self.session.watch.activity = activity
        with suppress(NodeLostError):
            self.session.play(pattern)

    def _run(self, index: int) -> None:
        session, watch, run = self.session, self.session.watch, self.plan.runs[index]
        which = f"run {run.repetition}" if run.repetition else "warm-up"
        watch.activity = f"[{index + 1}/{len(self.plan.runs)}] {run.label}, {which}"
        whole = next(script for planned, script in self._distinct if planned.label == run.label)
        obstacle = None
        for _ in range(MAX_ATTEMPTS):
            session.recover()
            session.check(self._took_s[run.label])
            if obstacle := self._lacking(whole):
                break
            self.before_run()
            self.programs.require_unedited(session.probes)
            start_s = time.monotonic()
            try:
                attempt = self._attempt(index, run)
            except NodeLostError as error:
                watch.say(obstacle := str(error))
                continue
            verdict = attempt.message or f"{attempt.duration_s:.1f} s"
            watch.say(f"{watch.activity}: {attempt.status}, {verdict}")
            if attempt.status == "ok":
                self._took_s[run.label] = time.monotonic() - start_s
            if not attempt.is_worth_repeating:
                return
        if obstacle:
            session.end(self._begin(index, run, whole), "node_lost", message=obstacle)
            session.note(free_text(f"{run.label} is left for `harness resume`: {obstacle}"))

    def _lacking(self, whole: Script) -> str | None:
        absent = [node.name for node in self.session.cluster.absent]
        needs_one = whole.needs_main and self.session.lab.workload_nodes[0].name in absent
        if absent and (whole.needs_every_node or needs_one or not self.session.probes):
            return f"it needs {', '.join(absent)}"
        return None

    def _begin(self, index: int, run: PlannedRun, script: Script) -> int:
        parameters: dict[str, Scalar | None] = {"freq_mhz": run.freq_mhz, "boost": run.boost}
        parameters |= {
            "command": shlex.join(conceal(self.plan.command)[0]) or None,
            **run.parameters,
        }
        stated = {name: value for name, value in parameters.items() if value is not None}
        return self.session.begin(index, run.label, run.repetition, script.nodes, stated)

    def _attempt(self, index: int, run: PlannedRun) -> Attempt:
        session, probes = self.session, self.session.probes
        script = self._script(run)
        self._install(run, script)
        number = self._begin(index, run, script)
        taking_part = {probe.name: probe for probe in probes if probe.name in script.nodes}
        in_parallel(lambda probe: self._install_inputs(probe, number), taking_part.values())
        require_present(probes)  # so that the script is for the same nodes
        attempt = Attempt(session, run, self._script(run, number), number, taking_part)
        attempt.perform()
        if written := self.programs.drop_written(session.probes):
            session.note(written)
        # As a job, since the probe must go on answering while a large folder is removed.
        removals = {
            probe: RemoteJob(
                ["rm", "-rf", work_folder(place_of(probe), number)], "/", f"{probe.workdir}/runs/rm"
            )
            for probe in taking_part.values()
        }
        with suppress(NodeLostError):
            session.run(removals, together=False)
        return attempt

    def _install_inputs(self, probe: Probe, attempt: int) -> None:
        """Make the run's folder, and copy to it a remote command's `./x` files and its input."""
        place = place_of(probe)
        probe.put(f"{work_folder(place, attempt)}/.log/made", b"")
        if place.local:
            return
        for argument in copied_files(self.plan):
            probe.put(f"{work_folder(place, attempt)}/{argument}", Path(self.plan.cwd, argument))
        if self.plan.stdin:
            probe.put(stdin_copy(place, attempt), Path(self.plan.stdin))
