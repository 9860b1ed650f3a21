"""One attempt at one run: set-up, pattern, phases, and the verdict."""

import re
import statistics
from collections import Counter, defaultdict
from concurrent.futures import Future
from dataclasses import dataclass, field
from pathlib import Path

from harness.campaign import phases, proof
from harness.campaign.metrics import MetricError, MetricValues, combined, read_stage, stage_metrics
from harness.campaign.plan import PlannedRun
from harness.campaign.script import Script, Stage
from harness.campaign.session import Session, require_present
from harness.core import sync
from harness.core.config import Scalar
from harness.core.journal import MeasuredStep, Status
from harness.lab.cluster import in_parallel
from harness.lab.remote import NodeLostError, Outcome, Probe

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


@dataclass
class Attempt:
    session: Session
    run: PlannedRun
    script: Script
    number: int
    probes: dict[str, Probe]
    status: Status = "ok"
    message: str = ""
    metrics: dict[str, dict[str, Scalar]] = field(default_factory=lambda: defaultdict(dict))
    _meters_answer: bool = True
    _performed: list[_Performed] = field(default_factory=list)
    _services: list[tuple[Stage, Probe, Future[Outcome]]] = field(default_factory=list)
    _extents_ns: dict[str, tuple[int, int]] = field(default_factory=dict)
    _units: dict[str, str] = field(default_factory=dict)
    _partial: set[str] = field(default_factory=set)
    _outputs: list[Path] = field(default_factory=list)

    def perform(self) -> None:
        session = self.session
        try:
            try:
                self._measure()
            finally:
                session.sweep(self.probes.values())
            ends_ns = {node: end_ns for node, (_, end_ns) in self._extents_ns.items()}
            for node, extent_ns in self._extents_ns.items():
                session.watch.worked(node, [(self.run.label, *extent_ns)])
            session.settle(self.number, ends_ns)
            self._meters_answer = session.await_readings(ends_ns)
            require_present(self.probes.values())
            self._judge()
        except NodeLostError as error:
            self.status, self.message = "node_lost", str(error)
        session.end(
            self.number,
            self.status,
            message=self.message,
            metrics={node: self.script.facts | self.metrics[node] for node in self.script.nodes},
            units=self._units,
            partial=sorted(self._partial),
            outputs=[str(path.relative_to(session.writer.path)) for path in self._outputs],
            steps=self._measured_steps(),
            one_job=self._is_one_job(),
        )

    @property
    def is_worth_repeating(self) -> bool:
        return self.status == "node_lost" or (self.status == "low_coverage" and self._meters_answer)

    @property
    def duration_s(self) -> float:
        return max(((end - start) / 1e9 for start, end in self._extents_ns.values()), default=0)

    def _measure(self) -> None:
        session, stages = self.session, self.script.stages
        pinned = session.set_frequency(self.probes.values(), self.run.freq_mhz, self.run.boost)
        for node, khz in pinned.items():
            self.metrics[node]["freq_read_back_mhz"] = khz / 1000
        if not all(map(self._succeeds, stages["setup"])) or not all(
            map(self._serves, stages["service"])
        ):
            return
        pattern = sync.short_pattern(session.period_s, self.number)
        session.play(pattern, self.number, self.script.nodes)
        for stage in stages["phase"]:
            if not self._succeeds(stage, measured=True):
                break
        self._services_alive()

    def _succeeds(self, stage: Stage, *, measured: bool = False) -> bool:
        jobs = {self.probes[node]: job for node, job in stage.jobs.items()}
        ended = self.session.run(jobs, needing=self.probes.values())
        extents_ns = {}
        if measured:
            writer = self.session.writer
            spans = {
                p.name: phases.spans(writer.timeline, p, result, stage.label)
                for p, result in ended.items()
            }
            serving = [node for service in self.script.stages["service"] for node in service.nodes]
            for node in dict.fromkeys([*stage.nodes, *serving]):
                # A server or an MPI rank follows the job that drives it.
                if own := spans.get(node) or next(iter(spans.values())):
                    phases.log_phases(writer, node, own, self.number)
                    extents_ns[node] = own[0][1], own[-1][2]
                    start_ns = self._extents_ns.get(node, extents_ns[node])[0]
                    self._extents_ns[node] = start_ns, own[-1][2]
        outcomes = {probe.name: result for probe, result in ended.items()}
        self._performed.append(_Performed(stage, outcomes, extents_ns))
        return all(result.status == 0 for result in ended.values())

    def _serves(self, stage: Stage) -> bool:
        replies = self.session.start({self.probes[node]: job for node, job in stage.jobs.items()})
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
            self._fail("failed", f"{silent[0]}: nothing listens on port {stage.ports[silent[0]]}")
        return not silent

    def _services_alive(self) -> bool:
        for stage, probe, reply in self._services:
            if reply.done():
                ended = reply.result()
                words = ended.problem or proof.last_words(self._fetch(stage, probe))
                self._fail("failed", f"{probe.name}: a service ended early ({words})")
                return False
        return True

    def _fail(self, status: Status, message: str) -> None:
        if self.status == "ok":
            self.status, self.message = status, message

    def _fetch(self, stage: Stage, probe: Probe) -> list[Path]:
        log = stage.jobs[probe.name].log
        label = re.sub(r"[^\w.+-]", "_", self.run.label)[:80]
        stem = f"raw/output/{self.number:04}-{label}/{probe.name}.{Path(log).name}"
        files = probe.fetch_logs(log, self.session.writer.path / stem)
        self._outputs += files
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
        jobs = [(step, node) for step in self._performed for node in step.outcomes]
        fetched = in_parallel(lambda job: self._fetch(job[0].stage, self.probes[job[1]]), jobs)
        self._outputs.sort()
        files, proven = iter(fetched), []
        for step in self._performed:
            outputs = {node: (ended, next(files)) for node, ended in step.outcomes.items()}
            # A job that was stopped because another failed is not the cause.
            for node in sorted(outputs, key=lambda node: outputs[node][0].was_stopped):
                ended, own = outputs[node]
                if why := proof.fault(step.stage.step, ended, own):
                    status: Status = "timeout" if ended.timed_out else "failed"
                    self._fail(status, f"{node}: {why}")
                    del outputs[node]
            try:
                proven.append((step.stage, read_stage(step.stage, outputs)))
            except MetricError as error:
                self._fail("failed", str(error))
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
                self._units[name] = metric.unit
                if metric.partial or (len(by_step) > 1 and metric.combine != "sum"):
                    self._partial.add(name)
            # A node that only serves gets the figures that its clients measured.
            seen = [self.metrics[node][name] for node in by_node if node in clients]
            if seen and metric.across:
                for node in servers:
                    self.metrics[node].setdefault(name, combined(metric.across, seen))

    def _store_rounds(self) -> None:
        """Give every node the count of each looped step, under a name that is not the user's."""
        looped = [step for step in self._performed if step.extents_ns and step.stage.step.repeat]
        prefixes = Counter(step.stage.prefix for step in looped)
        taken = {*self._units, *self.script.facts}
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

    def _judge(self) -> None:
        self._store_metrics(self._check_outputs())
        self._store_rounds()
        for node, extent_ns in self._extents_ns.items():
            if fault := self.session.meter_fault(node, *extent_ns):
                self._fail("low_coverage", f"{node}: {fault}")
