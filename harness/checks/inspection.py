"""What a session shows of the lab's logins, targets and meters, and the load test's run."""

import time
from collections.abc import Iterator

from harness.campaign.preflight import Finding, Level, with_remedy
from harness.campaign.runner import Runner
from harness.campaign.session import Session
from harness.campaign.timing import meter_period_s
from harness.checks.load_test import LoadTestExecutor
from harness.core.channel import WHOLE_NODE_SITES, Channel
from harness.core.errors import HarnessError
from harness.core.notes import Note
from harness.core.recording import Recording
from harness.recorder.feed import MeterFeed

MIN_LISTEN_S, MAX_LISTEN_S = 2.0, 70.0
LATE_READING_S = 5.0
SLOW_RATIO = 1.25


def inspect_logins(session: Session) -> Iterator[Finding]:
    """Yield whether each node could be logged in to."""
    for name, error in session.login_errors.items():
        yield _fault("login", name, error)
    for probe in session.probes:
        counters = len(session.sampled[probe.name])
        note = Note("logged_in", {"python": probe.facts.python, "counters": counters})
        yield Finding("login", probe.name, "ok", note)


def inspect_targets(session: Session) -> Iterator[Finding]:
    """Yield which channels are each node's `power_w`, or why that is not known."""
    for name, error in session.target_errors.items():
        yield _fault("target", name, error)
    whole_node = [channel for channel in session.channels if channel.site in WHOLE_NODE_SITES]
    for node in session.lab.nodes:
        if not (chosen := session.targets.get(node.name)):
            continue
        note = Note("target_is", {"sum": " + ".join(channel.name for channel in chosen)})
        whole = [channel for channel in whole_node if channel.node == node.name]
        if whole and not any(channel in whole for channel in chosen):
            note = Note("target_is_a_part", {"target": note, "channel": whole[0].name})
        yield Finding("target", node.name, "warning" if note.remedy else "ok", note)


def _fault(check: str, subject: str, error: HarnessError) -> Finding:
    problem = error.problem.removeprefix(f"node {subject}: ")
    note = Note("with_remedy", {"problem": problem, "remedy": error.remedy or Note("mend_entry")})
    return Finding(check, subject, "fault", note)


def power_channels(session: Session) -> list[Channel]:
    """Return what can be compared. Most meters' energy counters are too coarse to move so soon."""
    own = (c for group in (*session.sampled.values(), *session.targets.values()) for c in group)
    counters = {channel.key for channel in own if channel.unit == "J"}
    return [c for c in session.channels if c.unit == "W" or c.key in counters]


def listen(session: Session) -> None:
    """Wait until every meter has shown its rate."""
    live = [feed for feed in session.recorder.feeds if feed.channels]
    if not live:
        session.pause(5 / session.lab.campaign.sample_hz if power_channels(session) else 0)
        return
    limit_s = min(2 * max(feed.period_s for feed in live) + LATE_READING_S, MAX_LISTEN_S)
    time.sleep(MIN_LISTEN_S)
    session.pause(limit_s - MIN_LISTEN_S, until=lambda: all(feed.readings > 1 for feed in live))


def load_nodes(session: Session, slot_s: float | None, rested_ns: int) -> Iterator[Finding]:
    """Make the load test. Yield a fault for each node that could not be loaded."""
    period_s = meter_period_s(c for c in power_channels(session) if c.unit == "W")
    executor = LoadTestExecutor(session, period_s, slot_s, rested_ns)
    for attempt in Runner(session, executor).run_plan(executor.runs).values():
        if attempt.fault and attempt.status != "low_coverage":  # the meter's pace tells that
            note = with_remedy(attempt.fault, Note("check_again_when_stable"))
            yield Finding("wiring", attempt.nodes[0], "fault", note)


def inspect_pace(session: Session, feed: MeterFeed) -> Finding:
    """Return whether a meter has given readings at the rate that it states."""
    name, stated_s, period_s = feed.driver.name, feed.period_s, feed.observed_period_s
    if feed.failure:
        return _fault("meter", name, HarnessError(feed.failure.problem, feed.failure.remedy))
    figures = {
        "readings": feed.readings,
        "period_s": round(period_s, 6) or None,
        "stated_period_s": stated_s,
        "missing": dict(feed.missing),
        "gaps": feed.gaps,
    }

    def finding(level: Level, note: Note) -> Finding:
        return Finding("meter", name, level, note, figures)

    if not feed.readings or feed.gap:
        return finding("fault", Note("meter_went_silent"))
    if empty := [key for key, count in feed.missing.items() if count >= feed.readings]:
        needed = any(c.key in empty for own in session.targets.values() for c in own)
        note = Note("channels_have_no_value", {"channels": [*empty]})
        return finding("fault" if needed else "warning", note)
    if feed.gaps:
        return finding("warning", Note("meter_had_gaps", {"gaps": feed.gaps}))
    if not period_s:
        return finding("info", Note("meter_gave_one_reading", {"stated_s": stated_s}))
    if period_s > SLOW_RATIO * stated_s:
        note = Note("meter_slower_than_stated", {"period_s": period_s, "stated_s": stated_s})
        return finding("warning", note)
    return finding("ok", Note("meter_pace", {"period_s": period_s}))


def driver_warnings(recording: Recording) -> Iterator[Finding]:
    """Yield what the meters' drivers have warned of."""
    for note in recording.of(Note):
        if note.level != "info" and (meter := note.fields.get("meter")):
            yield Finding("meter", str(meter), "warning", with_remedy(note, Note("mend_entry")))
