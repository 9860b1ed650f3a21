"""One attempt at one run: set-up, pattern, phases, and the verdict."""

import re
from collections import defaultdict
from concurrent.futures import Future
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from harness.campaign import phases, proof
from harness.campaign.plan import Run
from harness.campaign.script import Script, Stage
from harness.campaign.session import Session, require_present
from harness.core import sync
from harness.core.config import Scalar
from harness.core.journal import Status
from harness.core.workload import Metric
from harness.lab.cluster import in_parallel
from harness.lab.remote import NodeLostError, Outcome, Probe, outcome

SERVICE_START_S = 60


@dataclass
class Attempt:
    session: Session
    run: Run
    script: Script
    number: int
    probes: dict[str, Probe]
    status: Status = "ok"
    message: str = ""
    metrics: dict[str, dict[str, Scalar]] = field(default_factory=lambda: defaultdict(dict))
    _meters_answer: bool = True
    _ended: list[tuple[Stage, Probe, Outcome]] = field(default_factory=list)
    _services: list[tuple[Stage, Probe, Future[Any]]] = field(default_factory=list)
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
        self._ended += [(stage, probe, result) for probe, result in ended.items()]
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
                    start_ns = self._extents_ns.get(node, own[0][1:])[0]
                    self._extents_ns[node] = start_ns, own[-1][2]
        return all(result.status == 0 for result in ended.values())

    def _serves(self, stage: Stage) -> bool:
        replies = self.session.start({self.probes[node]: job for node, job in stage.jobs.items()})
        self._services += [(stage, probe, reply) for probe, reply in replies.items()]

        def listening(node: str) -> bool:
            probe = self.probes[node]
            return bool(probe.call("answers", address=probe.address, port=stage.ports[node]))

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
                ended = outcome(reply)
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

    def _credit_servers(self, metrics: dict[str, Metric]) -> None:
        """Give a node that only serves the figures that its clients measured."""
        clients = {node for stage in self.script.stages["phase"] for node in stage.jobs}
        servers = {node for stage in self.script.stages["service"] for node in stage.jobs} - clients
        for name, metric in metrics.items():
            values = [
                self.metrics[node][name] for node in sorted(clients) if name in self.metrics[node]
            ]
            if values and metric.across:
                for node in servers:
                    self.metrics[node].setdefault(name, proof.combined(metric.across, values))

    def _judge(self) -> None:
        found: dict[tuple[str, str], tuple[Metric, list[Scalar]]] = {}
        fetched = in_parallel(lambda job: self._fetch(*job[:2]), self._ended)
        self._outputs.sort()
        # A job that was stopped because another failed is not the cause.
        for (stage, probe, ended), files in sorted(
            zip(self._ended, fetched, strict=True), key=lambda job: job[0][2].problem == "stopped"
        ):
            if why := proof.fault(stage.step, ended, files):
                self._fail(
                    "timeout" if ended.problem == "timeout" else "failed", f"{probe.name}: {why}"
                )
                continue
            if stage.step.repeat:
                self.metrics[probe.name][stage.prefix + "rounds"] = len(ended.rounds)
            for name, metric in stage.step.metrics.items():
                name = name if metric.combine == "text" else stage.prefix + name
                _, values = found.setdefault((probe.name, name), (metric, []))
                values += proof.readings(metric, files)
                if metric.partial or stage.prefix:
                    self._partial.add(name)
        for (node, name), (metric, values) in found.items():
            if values:
                self.metrics[node][name] = proof.combined(metric.combine, values)
                self._units[name] = metric.unit
        self._credit_servers({name: metric for (_, name), (metric, _) in found.items()})
        for node, extent_ns in self._extents_ns.items():
            coverage = self.session.watch.coverage(node, *extent_ns)
            if coverage < self.session.lab.campaign.min_coverage:
                self._fail("low_coverage", f"{node}: its meter saw {coverage:.0%} of the run")
