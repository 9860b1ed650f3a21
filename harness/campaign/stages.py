"""One attempt at a workload's run: set-up, pattern, phases, and the check of its output."""

import re
import statistics
from collections import Counter, defaultdict
from collections.abc import Sequence
from concurrent.futures import Future
from dataclasses import dataclass
from pathlib import Path

from harness.campaign import jobs, proof
from harness.campaign.attempt import Attempt
from harness.campaign.cooling import Cooling
from harness.campaign.metrics import MetricError, MetricValues, combined, read_stage, stage_metrics
from harness.campaign.pacing import Pacing
from harness.campaign.script import Script, Stage
from harness.campaign.session import Session, require_present, sweep
from harness.core.journal import IDLE_PHASE, MeasuredStep, Status
from harness.core.notes import Note
from harness.lab.cluster import in_parallel
from harness.lab.remote import Outcome, Probe

SERVICE_START_S = 60


@dataclass(frozen=True)
class _Performed:
    """A set-up or a measured step, after its jobs have ended."""

    stage: Stage
    outcomes: dict[str, Outcome]
    extents_ns: dict[str, tuple[int, int]]
    """When it loaded each node; empty if it was not measured."""

    def rounds(self, node: str) -> float:
        """Return how often the program started. A server or an MPI rank follows those that did."""
        if node in self.outcomes:
            return len(self.outcomes[node].rounds)
        return statistics.mean(len(ended.rounds) for ended in self.outcomes.values())


class StageSequence:
    """Performs a script's stages, and puts what came of them into `attempt`.

    `kept` are the files that the user's program leaves, to be copied back.
    """

    def __init__(
        self,
        session: Session,
        attempt: Attempt,
        script: Script,
        pacing: Pacing,
        cooling: Cooling | None = None,
        kept: Sequence[str] = (),
    ) -> None:
        self._pacing, self._cooling, self._kept = pacing, cooling, kept
        self.session, self.attempt, self.script = session, attempt, script
        self.probes = {probe.name: probe for probe in attempt.probes}
        self.metrics: dict[str, MetricValues] = defaultdict(dict)
        self._performed: list[_Performed] = []
        self._services: list[tuple[Stage, Probe, Future[Outcome]]] = []

    def perform(self) -> None:
        """Set up, run the phases, rest, tear down, and check the output."""
        attempt, script = self.attempt, self.script
        try:
            try:
                self._measure()
            finally:
                sweep(attempt.probes)
            self._settle()
            self._tear_down()
            require_present(attempt.probes)
            self._fetch_kept()
            self._store_metrics(self._check_outputs())
            self._store_rounds()
        finally:  # an attempt that loses a node keeps what it has
            attempt.metrics = {node: script.facts | self.metrics[node] for node in script.nodes}
            attempt.steps, attempt.one_job = self._measured_steps(), self._is_one_job()

    def _settle(self) -> None:
        """Idle while the meters catch up, and log that as each node's closing phase."""
        session, attempt = self.session, self.attempt
        for node, extent_ns in attempt.extents_ns.items():
            session.watch.worked(node, [(attempt.run.label, *extent_ns)])
        session.pause(self._pacing.rest_s(attempt.number))
        for node, (_, end_ns) in attempt.extents_ns.items():
            idle = IDLE_PHASE, end_ns, session.writer.timeline.now_ns()
            jobs.log_phases(session.writer, node, [idle], attempt.number)

    def _measure(self) -> None:
        session, attempt, stages = self.session, self.attempt, self.script.stages
        pinned = jobs.set_knobs(attempt.probes, attempt.run)
        for node, khz in pinned.items():
            self.metrics[node]["freq_read_back_mhz"] = khz / 1000
        for node in attempt.nodes:
            if attempt.run.knobs:
                self.metrics[node]["knobs_set"] = "+".join(attempt.run.knobs)
            if own := [stage.jobs[node] for stage in stages["teardown"] if node in stage.jobs]:
                self.probes[node].owe(own)
        is_set_up = all(map(self._succeeds, stages["setup"]))
        if not is_set_up or not all(map(self._serves, stages["service"])):
            return
        if self._cooling:
            self._cooling.wait(attempt.nodes)
        if self._pacing.mode == "each":
            jobs.play_sync(session, self._pacing.before_run(attempt.number, 0), attempt)
        elif any(stages[kind] for kind in ("setup", "service", "teardown")):
            session.pause(self._pacing.rest_s(attempt.number))
        for stage in stages["phase"]:
            if not self._succeeds(stage, measured=True):
                break
        self._services_alive()

    def _tear_down(self) -> None:
        """Run every teardown step. A probe that does not hear of their end runs them itself."""
        for stage in self.script.stages["teardown"]:
            self._succeeds(stage)
        for node in {node for stage in self.script.stages["teardown"] for node in stage.jobs}:
            self.probes[node].owe([])

    def _fetch_kept(self) -> None:
        attempt, root = self.attempt, self.session.writer.path
        measured = [step.stage for step in self._performed if step.extents_ns]
        for node, job in measured[-1].jobs.items() if measured else ():
            for name in self._kept:
                # A swept value may lead upwards, which its copy must not.
                parts = [part for part in name.split("/") if part != ".."]
                local = root.joinpath(self._output_folder(), node, *parts)
                if self.probes[node].fetch(f"{job.cwd}/{name}", local):
                    attempt.outputs.append(str(local.relative_to(root)))
                else:
                    self.session.note(Note("result_file_missing", {"name": name}, node=node))

    def _output_folder(self) -> str:
        label = re.sub(r"[^\w.+-]", "_", self.attempt.run.label)[:80]
        return f"raw/output/{self.attempt.number:04}-{label}"

    def _succeeds(self, stage: Stage, *, measured: bool = False) -> bool:
        own_jobs = {self.probes[node]: job for node, job in stage.jobs.items()}
        ended = jobs.run(self.session, own_jobs, needing=self.probes.values(), shown=measured)
        extents_ns = {}
        if measured:
            writer = self.session.writer
            spans = {
                p.name: jobs.spans(writer.timeline, p, result, stage.label)
                for p, result in ended.items()
            }
            serving = [node for service in self.script.stages["service"] for node in service.nodes]
            for node in dict.fromkeys([*stage.nodes, *serving]):
                # A server or an MPI rank follows the job that drives it.
                if own := spans.get(node) or next(iter(spans.values())):
                    jobs.log_phases(writer, node, own, self.attempt.number)
                    extents_ns[node] = own[0][1], own[-1][2]
                    start_ns = self.attempt.extents_ns.get(node, extents_ns[node])[0]
                    self.attempt.extents_ns[node] = start_ns, own[-1][2]
        outcomes = {probe.name: result for probe, result in ended.items()}
        self._performed.append(_Performed(stage, outcomes, extents_ns))
        return all(result.status == 0 for result in ended.values())

    def _serves(self, stage: Stage) -> bool:
        replies = jobs.start({self.probes[node]: job for node, job in stage.jobs.items()})
        self._services += [(stage, probe, reply) for probe, reply in replies.items()]

        def listening(node: str) -> bool:
            probe = self.probes[node]
            return probe.answers(probe.address, stage.ports[node])

        def settled() -> bool:
            return any(r.done() for r in replies.values()) or all(map(listening, stage.ports))

        self.session.pause(SERVICE_START_S, until=settled)
        if not self._services_alive():
            return False
        if silent := [node for node in stage.ports if not listening(node)]:
            self.attempt.fail(
                "failed", Note("service_not_listening", {"port": stage.ports[silent[0]]}), silent[0]
            )
        return not silent

    def _services_alive(self) -> bool:
        for stage, probe, reply in self._services:
            if reply.done():
                ended = reply.result()
                words = ended.problem or proof.last_words(self._fetch(stage, probe))
                self.attempt.fail(
                    "failed", Note("service_ended_early", {"output": words}), probe.name
                )
                return False
        return True

    def _fetch(self, stage: Stage, probe: Probe) -> list[Path]:
        log = stage.jobs[probe.name].log
        stem = f"{self._output_folder()}/{probe.name}.{Path(log).name}"
        files = probe.fetch_logs(log, self.session.writer.path / stem)
        self.attempt.outputs += [str(file.relative_to(self.session.writer.path)) for file in files]
        return files

    def _is_one_job(self) -> bool:
        """Return whether the nodes work together: independent copies each run every step."""
        stages = [*self.script.stages["phase"], *self.script.stages["service"]]
        return any(set(stage.jobs) != set(self.script.nodes) for stage in stages)

    def _measured_steps(self) -> dict[str, list[MeasuredStep]]:
        steps = defaultdict(list)
        for number, step in enumerate(self._performed):
            for node, (start_ns, end_ns) in step.extents_ns.items():
                steps[node].append(
                    MeasuredStep(
                        number=number,
                        start_ns=start_ns,
                        end_ns=end_ns,
                        rounds=step.rounds(node) or None,
                        metrics=list(stage_metrics(step.stage)),
                    )
                )
        return dict(steps)

    def _check_outputs(self) -> list[tuple[Stage, dict[str, MetricValues]]]:
        """Return each step that proved its success, with the metrics of each of its nodes."""
        ran = [(step, node) for step in self._performed for node in step.outcomes]
        fetched = in_parallel(lambda job: self._fetch(job[0].stage, self.probes[job[1]]), ran)
        files, proven = iter(fetched), []
        for step in self._performed:
            outputs = {node: (ended, next(files)) for node, ended in step.outcomes.items()}
            # A job that was stopped because another failed is not the cause.
            for node in sorted(outputs, key=lambda node: outputs[node][0].was_stopped):
                ended, own = outputs[node]
                if why := proof.fault(step.stage.step, ended, own):
                    status: Status = "timeout" if ended.timed_out else "failed"
                    self.attempt.fail(status, why, node)
                    del outputs[node]
            try:
                proven.append((step.stage, read_stage(step.stage, outputs)))
            except MetricError as error:
                self.attempt.fail("failed", error.note)
        return proven

    def _store_metrics(self, proven: list[tuple[Stage, dict[str, MetricValues]]]) -> None:
        declared = {name: m for stage, _ in proven for name, m in stage_metrics(stage).items()}
        clients = {node for stage in self.script.stages["phase"] for node in stage.jobs}
        servers = {node for stage in self.script.stages["service"] for node in stage.jobs} - clients
        for name, metric in declared.items():
            by_node = defaultdict(list)
            for _, found in proven:
                for node, values in found.items():
                    if name in values:
                        by_node[node].append(values[name])
            for node, by_step in by_node.items():
                self.metrics[node][name] = combined(metric.combine, by_step)
                self.attempt.units[name] = metric.unit
                if metric.partial or (len(by_step) > 1 and metric.combine != "sum"):
                    self.attempt.partial.add(name)
            # A node that only serves gets the figures that its clients measured.
            seen = [self.metrics[node][name] for node in by_node if node in clients]
            if seen and metric.across:
                for node in servers:
                    self.metrics[node].setdefault(name, combined(metric.across, seen))

    def _store_rounds(self) -> None:
        """Give every node the count of each looped step, under a name that is not the user's."""
        looped = [step for step in self._performed if step.extents_ns and step.stage.step.repeat]
        prefixes = Counter(step.stage.prefix for step in looped)
        taken = {*self.attempt.units, *self.script.facts}
        for step in looped:
            stage = step.stage
            name = f"{stage.prefix}rounds"
            if prefixes[stage.prefix] > 1:
                name = f"{stage.label}_{name}"
            while name in taken:
                name = f"loop_{name}"
            taken.add(name)
            for node in step.extents_ns:
                self.metrics[node][name] = step.rounds(node)
