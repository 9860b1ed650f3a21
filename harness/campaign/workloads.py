"""The executor of workloads: it installs and builds them, and makes one run at a time."""

import tempfile
import time
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path

from msgspec.structs import replace

from harness.campaign import commands, jobs, preflight, proof
from harness.campaign.attempt import Attempt, Executor, Lane
from harness.campaign.cooling import Cooling
from harness.campaign.plan import folder_files
from harness.campaign.programs import Programs, copied_files
from harness.campaign.runner import MIN_REPETITIONS
from harness.campaign.script import Script, ScriptContext, script_of
from harness.campaign.script_nodes import script_node, source_folder, stdin_copy, work_folder
from harness.campaign.session import Session
from harness.campaign.stages import StageSequence
from harness.campaign.timing import READINGS_A_COMPARED_RUN, min_run_s
from harness.core import sync
from harness.core.config import Scalar
from harness.core.errors import LabError
from harness.core.notes import Note
from harness.core.plan import Plan, PlannedRun
from harness.core.redaction import conceal, is_secret
from harness.core.suite import find
from harness.core.workload import load_workload, spell
from harness.lab.cluster import in_parallel
from harness.lab.remote import NodeLostError, Probe, RemoteJob


class WorkloadExecutor(Executor):
    """On creation it checks and builds all that `runs` need, so nothing is found missing at night.

    `before_run` may raise, to stop the campaign.
    """

    def __init__(
        self,
        session: Session,
        plan: Plan,
        runs: Iterable[PlannedRun],
        before_run: Callable[[], None] | None = None,
    ) -> None:
        self._session, self._plan, self._before_run = session, plan, before_run
        self.total = len(plan.runs)
        self._workloads = {source: load_workload(find(source)) for source in plan.digests}
        self._pacing = session.pacing(plan.sync or session.lab.campaign.sync)
        self._synced_s = time.monotonic()
        within_c = session.lab.campaign.steady_temp_c
        self._cooling = Cooling(session, within_c) if within_c else None
        self._min_run_s = session.min_run_s
        if plan.invocation.shell:
            self._min_run_s = min_run_s(session.lab, session.period_s, READINGS_A_COMPARED_RUN)
        runs = list(runs)
        # How many runs are sure to be made decides how much pattern they are worth.
        self._sure_runs = sum(
            not plan.width_pct or run.repetition <= MIN_REPETITIONS for run in runs
        )
        self._installed: set[tuple[Probe, str]] = set()
        self._probes: Sequence[Probe] = session.probes
        """The nodes that the current script is written for."""
        self._distinct = {run.label: run for run in runs}
        self._scripts = {label: self._script(run) for label, run in self._distinct.items()}
        """With every node present."""
        extra_s = self._pacing.added_s()
        self._took_s = {label: s.estimate_s + extra_s for label, s in self._scripts.items()}
        session.cluster.mask.add(self._secrets())
        self._require_needs()
        session.watch.activity = "building"
        for label, script in self._scripts.items():
            self._install(self._distinct[label], script.nodes)
        scripts = self._scripts.values()
        self.programs = Programs(
            plan,
            {(node, need) for s in scripts for node, own in s.needs.items() for need in own},
            self._probes_of({node for script in scripts for node in script.nodes}),
            rebuilt=any(script.stages["setup"] for script in scripts),
        )

    def admit(self, run: PlannedRun, probes: Sequence[Probe]) -> None:
        """Check and build a run that was not known on creation, such as a search's next choice."""
        if run.label not in self._scripts:
            self._probes = probes
            script = self._script(run)
            self._install(run, script.nodes)
            self._distinct[run.label], self._scripts[run.label] = run, script
            self._took_s[run.label] = script.estimate_s
            self._session.cluster.mask.add(self._secrets())

    def _probes_of(self, nodes: Iterable[str]) -> list[Probe]:
        names = set(nodes)
        return [probe for probe in self._probes if probe.name in names]

    def _script(self, run: PlannedRun, attempt: int = 0, port: int = 0) -> Script:
        if not self._probes:
            raise NodeLostError("every node was lost")
        nodes = list(map(script_node, self._probes))
        context = ScriptContext(nodes, self._session.lab.mpi, self._min_run_s, port=port)
        return script_of(self._workloads[run.source], run, self._plan, context, attempt)

    def _secrets(self) -> Iterator[str]:
        yield from conceal(self._plan.command)[1]
        for label, script in self._scripts.items():
            yield from map(spell, self._distinct[label].secrets.values())
            for stage in (stage for stages in script.stages.values() for stage in stages):
                for job in stage.jobs.values():
                    yield from (value for name, value in job.env.items() if is_secret(name, value))

    def _require_needs(self) -> None:
        runs, scripts = self._distinct.values(), self._scripts.values()

        def inspect(probe: Probe) -> list[preflight.Finding]:
            needs = {need for script in scripts for need in script.needs.get(probe.name, ())}
            found = list(preflight.missing_programs(probe, needs))
            if any(probe.name in script.runs_own_programs for script in scripts):
                found += preflight.noexec_faults(probe)
            if needs:
                found += preflight.processor_faults(probe, runs)
            return found

        preflight.require_sound(f for found in in_parallel(inspect, self._probes) for f in found)
        # Only trying tells: a frequency above the base one, for example, needs boost.
        for run, script in zip(runs, scripts, strict=True):
            jobs.set_knobs(self._probes_of(script.nodes), run)
        jobs.set_frequency(self._probes, None)

    def _install(self, run: PlannedRun, nodes: Sequence[str]) -> None:
        folder, script = find(run.source), self._script(run)

        def install(probe: Probe) -> None:
            if (probe, run.source) not in self._installed:
                remote = source_folder(script_node(probe), run.source)
                for path in folder_files(folder):
                    probe.put(f"{remote}/{path.relative_to(folder)}", path)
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

        in_parallel(install, self._probes_of(nodes))

    def run_s(self, run: PlannedRun) -> float:
        return self._took_s[run.label]

    @contextmanager
    def framed(self, *, is_long: bool) -> Iterator[None]:
        pacing = self._pacing
        self._play("opening pattern", pacing.opening(self._sure_runs, is_long=is_long))
        yield
        self._play("closing pattern", pacing.closing(self._sure_runs, is_long=is_long))

    def _play(self, activity: str, pattern: sync.Pattern) -> None:
        if pattern:
            self._session.watch.activity = activity
            with suppress(NodeLostError):
                jobs.play_sync(self._session, pattern)
            self._synced_s = time.monotonic()

    def assign(self, waiting: Mapping[int, PlannedRun], probes: Sequence[Probe]) -> list[Lane]:
        index, run = next(iter(waiting.items()))
        which = f"run {run.repetition}" if run.repetition else "warm-up"
        title = f"[{index + 1}/{self.total}] {run.label}, {which}"
        self._session.watch.activity, self._probes = title, probes
        parameters: dict[str, Scalar | None] = {
            "freq_mhz": run.freq_mhz,
            "boost": run.boost,
            **run.knobs,
            "command": self._public_command(run) or None,
            **run.parameters,
        }
        workload = self._workloads[run.source]
        for name in workload.parameters:
            if workload.parameter(name).counts and not run.parameters.get(name):
                parameters[name] = None  # 0 is no count, but stands for all
        stated = {name: value for name, value in parameters.items() if value is not None}
        obstacle = self._obstacle(self._scripts[run.label])
        script = self._scripts[run.label] if obstacle else self._script(run)
        return [[Attempt(index, run, title, script.nodes, stated, obstacle)]]

    def _public_command(self, run: PlannedRun) -> str:
        plan, public = self._plan, replace(run, secrets={})
        words = conceal(plan.command)[0]
        argv = commands.argv_of(self._workloads[run.source], public, words, plan.invocation)
        return commands.as_typed(argv, plan.invocation)

    def _obstacle(self, whole: Script) -> Note | None:
        present = {probe.name for probe in self._probes}
        nodes = [node.name for node in self._session.lab.workload_nodes]
        absent = [node for node in nodes if node not in present]
        lacks_main = whole.needs_main and nodes[0] in absent
        if absent and (whole.needs_every_node or lacks_main or not present):
            return Note("needs_absent_nodes", {"nodes": [*absent]})
        return None

    @contextmanager
    def around(self, attempt: Attempt) -> Iterator[None]:
        session = self._session
        if self._before_run:
            self._before_run()
        self.programs.require_unedited(session.probes)
        start_s = time.monotonic()
        self._install(attempt.run, attempt.nodes)
        if self._pacing.mode != "each":
            since_s = time.monotonic() - self._synced_s
            self._play(session.watch.activity, self._pacing.before_run(attempt.index, since_s))
        yield
        if written := self.programs.drop_written(session.probes):
            session.note(written)
        # As a job, since the probe must go on answering while a large folder is removed.
        removals = {}
        for probe in attempt.probes:
            folder = work_folder(script_node(probe), attempt.number)
            removals[probe] = RemoteJob(["rm", "-rf", folder], "/", f"{probe.workdir}/runs/rm")
        with suppress(NodeLostError):
            jobs.run(session, removals, together=False)
        if attempt.status == "ok":
            self._took_s[attempt.run.label] = time.monotonic() - start_s

    def execute(self, attempt: Attempt) -> None:
        in_parallel(lambda probe: self._install_inputs(probe, attempt.number), attempt.probes)
        script = self._script(attempt.run, attempt.number, self._probes[0].free_port())
        values = attempt.run.parameters
        kept = [commands.filled(name, values) for name in self._plan.invocation.fetch]
        StageSequence(self._session, attempt, script, self._pacing, self._cooling, kept).perform()

    def _install_inputs(self, probe: Probe, attempt: int) -> None:
        """Make the run's folder, and copy to it a remote command's `./x` files and its input."""
        node, plan = script_node(probe), self._plan
        probe.put(f"{work_folder(node, attempt)}/.log/made", b"")
        if node.local:
            return
        for argument in copied_files(plan):
            probe.put(f"{work_folder(node, attempt)}/{argument}", Path(plan.cwd, argument))
        if plan.stdin:
            probe.put(stdin_copy(node, attempt), Path(plan.stdin))
