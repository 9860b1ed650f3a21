"""From what the meters showed to what is wrong with them."""

import math
import statistics
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

from harness.campaign.preflight import Finding, Level
from harness.core.channel import WHOLE_NODE_SITES
from harness.core.machine import Machine
from harness.core.observed import Observed

# From the smallest board that runs Linux to more than the largest server with GPUs.
MIN_BOARD_W, MIN_PC_W, MAX_NODE_W = 0.3, 2.0, 25_000.0
# More than loading one core, and each further one, adds to any processor with its fans.
MAX_RISE_W, MAX_RISE_PER_CORE_W = 200.0, 40.0
# A BMC may leave out the supply's loss, so two honest meters can differ by this much.
USUAL_RATIO = 1.2
UNIT_RATIO = 5.0
RAIL_TOLERANCE = 1.05
LATE_S = 3.0
PART_SITES = ("cpu", "dimm", "gpu")
CHECK_UNIT = "check the unit that the device sends, and the driver's `scale`, `unit` or profile"


def _apart(a: float, b: float) -> float:
    return max(a / b, b / a)


@dataclass(frozen=True)
class NodeView:
    """One view of a whole node: a channel, or the channels that its `target` adds up."""

    parts: tuple[Observed, ...]

    @property
    def node(self) -> str:
        return self.parts[0].channel.node

    @property
    def name(self) -> str:
        return f"{self.node}/{'+'.join(part.channel.name for part in self.parts)}"

    @property
    def mean_w(self) -> float:
        return sum(part.mean_w for part in self.parts)

    @property
    def rise_w(self) -> float:
        return sum(part.responses[0].rise_w for part in self.parts if part.responses)

    @property
    def feeds(self) -> frozenset[str]:
        """The nodes that it really sees; without evidence, the lab file's."""
        return frozenset([node for part in self.parts for node in part.feeds] or [self.node])


@dataclass
class MeterRules:
    observed: Sequence[Observed]
    targets: Collection[str]
    """The keys of the channels that make up `power_w`."""
    facts: Mapping[str, Machine]
    """Of the nodes that we logged in to, and which are therefore on."""
    loaded: Collection[str]

    def findings(self) -> Iterator[Finding]:
        unreadable: set[str] = set()
        for gauge in self._gauges:
            if impossible := self._impossible(gauge):
                yield impossible
                unreadable.update(part.channel.key for part in gauge.parts if not part.feeds)
            elif gauge.mean_w > 0:
                yield from self._agreement(gauge)
        yield from self._rails()
        for seen in self.observed:
            yield from self._sign(seen)
            if seen.channel.key not in unreadable:
                yield from self._wiring(seen)
            if seen.feeds:
                yield self._timing(seen)

    def figures(self, seen: Observed) -> dict[str, Any]:
        """Return one flat row. The gain is its rise over that of the node's most trusted meter."""
        best = seen.responses[0] if seen.responses else None
        views = self._sound.get(frozenset([best.node]), []) if best else []
        against = next((view for view in views if view.rise_w and seen not in view.parts), None)
        fitted = ("lag_s", "window_s", "uncertainty_s", "idle_w", "rise_w", "r2")
        return {
            "node": seen.channel.node,
            "channel": seen.channel.name,
            "meter": seen.meter,
            "origin": seen.channel.origin,
            "feeds": seen.feeds,
            "mean_w": round(seen.mean_w, 4),
            **{name: best and getattr(best, name) for name in fitted},
            "step_w": seen.step_w,
            "refresh_s": seen.refresh_s,
            "gain": round(best.rise_w / against.rise_w, 4) if best and against else None,
            "against": against and against.name,
        }

    @cached_property
    def _gauges(self) -> list[NodeView]:
        """With the most trusted first: wall meters before BMCs, and targets before the rest."""
        groups: dict[str, list[Observed]] = {}
        for seen in sorted(filter(self._is_whole, self.observed), key=self._trust):
            key = seen.channel.node if seen.channel.key in self.targets else seen.channel.key
            groups.setdefault(key, []).append(seen)
        return [NodeView(tuple(parts)) for parts in groups.values()]

    def _is_whole(self, seen: Observed) -> bool:
        """A `command` may call its column anything, and be the node's target."""
        of_a_part = seen.channel.site in PART_SITES or seen.channel.rail or seen.from_probe
        return seen.channel.site in WHOLE_NODE_SITES or (
            seen.channel.key in self.targets and not of_a_part
        )

    def _trust(self, seen: Observed) -> tuple[bool, bool]:
        return seen.channel.site == "bmc", seen.channel.key not in self.targets

    @cached_property
    def _sound(self) -> dict[frozenset[str], list[NodeView]]:
        """The believable gauges, by what they feed."""
        found: dict[frozenset[str], list[NodeView]] = {}
        for gauge in self._gauges:
            if gauge.mean_w > 0 and not self._absurdity(gauge):
                found.setdefault(gauge.feeds, []).append(gauge)
        return found

    def _reference(self, feeds: frozenset[str]) -> NodeView | None:
        return next(iter(self._sound.get(feeds, ())), None)

    def _absurdity(self, gauge: NodeView) -> str:
        known = [self.facts[node] for node in gauge.feeds if node in self.facts]
        pc = any(facts.architecture == "x86_64" for facts in known)
        cores = max((facts.cores or math.inf for facts in known), default=math.inf)
        if gauge.mean_w > MAX_NODE_W:
            return f"reads {gauge.mean_w:.0f} W, more than any node draws"
        if 0 <= gauge.mean_w < (MIN_PC_W if pc else MIN_BOARD_W):
            return f"reads {gauge.mean_w:.3g} W, less than any running node draws"
        if gauge.rise_w > MAX_RISE_W + MAX_RISE_PER_CORE_W * cores:
            return f"rises by {gauge.rise_w:.0f} W, more than loading its processor can cause"
        return ""

    def _impossible(self, gauge: NodeView) -> Finding | None:
        if not (detail := self._absurdity(gauge)):
            return None
        figures: dict[str, Any] = {"mean_w": gauge.mean_w, "factor": None}
        other = self._reference(gauge.feeds)
        if other and gauge.mean_w:
            figures |= {"factor": gauge.mean_w / other.mean_w, "against": other.name}
            detail += f", and {figures['factor']:.4g} times {other.name}"
        if gauge.mean_w > MIN_PC_W:
            return Finding("unit", gauge.name, "fault", detail, f"{CHECK_UNIT} (mW?)", figures)
        remedy = f"{CHECK_UNIT} (kW or A?), and that the node is plugged into it"
        if other or gauge.node in self.facts:
            return Finding("unit", gauge.name, "fault", detail, remedy, figures)
        return Finding("unit", gauge.name, "warning", detail, f"if it is on, {remedy}", figures)

    def _agreement(self, gauge: NodeView) -> Iterator[Finding]:
        """Compare with the node's most trusted meter; or, if this is the only one, with twins'."""
        first, *others = self._sound[gauge.feeds]
        twins_w = self._twins_w(gauge)
        if first is not gauge and _apart(gauge.mean_w, first.mean_w) > USUAL_RATIO:
            if twins_w:  # they tell which of the two is wrong
                usual_w = statistics.median(twins_w)
                first, gauge = sorted((first, gauge), key=lambda g: _apart(g.mean_w, usual_w))
            factor = gauge.mean_w / first.mean_w
            detail = f"reads {gauge.mean_w:.4g} W, {factor:.3g} times {first.name}"
            figures = {"mean_w": gauge.mean_w, "factor": factor, "against": first.name}
            if _apart(factor, 1) > UNIT_RATIO:
                remedy = f"for both, {CHECK_UNIT}"
                yield Finding("unit", gauge.name, "fault", detail, remedy, figures)
            else:
                remedy = "see that both cover all of the node's supplies, and try a known load"
                yield Finding("gain", gauge.name, "warning", detail, remedy, figures)
        odd = all(_apart(gauge.mean_w, twin_w) > UNIT_RATIO for twin_w in twins_w)
        if odd and len(twins_w) > 1 and not others:
            factor = gauge.mean_w / statistics.median(twins_w)
            detail = f"reads {factor:.3g} times what nodes with the same processor do"
            figures = {"mean_w": gauge.mean_w, "factor": factor}
            yield Finding("unit", gauge.name, "warning", detail, CHECK_UNIT, figures)

    def _twins_w(self, gauge: NodeView) -> list[float]:
        cpu = self.facts.get(min(gauge.feeds), Machine()).cpu
        twins = (node for node, facts in self.facts.items() if facts.cpu == cpu)
        views = (
            self._sound.get(frozenset([node]), []) for node in twins if node not in gauge.feeds
        )
        return [view.mean_w for own in views for view in own]

    def _rails(self) -> Iterator[Finding]:
        groups: dict[str, list[Observed]] = {}
        for seen in self.observed:
            if not self._is_whole(seen):
                # Only rails are known not to overlap.
                key = seen.meter if seen.channel.rail else seen.channel.key
                groups.setdefault(key, []).append(seen)
        for rails in (NodeView(tuple(parts)) for parts in groups.values()):
            detail, figures = f"reads {rails.mean_w:.4g} W", {"mean_w": rails.mean_w}
            remedy = "check its unit or `sense_ohm`, and that both meters are on this node"
            wall = self._reference(rails.feeds)
            if wall and rails.mean_w > RAIL_TOLERANCE * wall.mean_w:
                detail += f", above the {wall.mean_w:.4g} W of {wall.name} for the whole node"
                figures["factor"] = rails.mean_w / wall.mean_w
                yield Finding("rails", rails.name, "fault", detail, remedy, figures)
            elif rails.mean_w > MAX_NODE_W:
                detail += ", more than any node draws"
                yield Finding("unit", rails.name, "fault", detail, CHECK_UNIT, figures)
            elif not rails.mean_w and rails.parts[0].channel.key in self.targets:
                remedy = "this sensor does not work here, so choose another `target`"
                yield Finding("unit", rails.name, "fault", detail, remedy, figures)

    def _sign(self, seen: Observed) -> Iterator[Finding]:
        # An unloaded rail's noise may dip below zero.
        if seen.mean_w < 0 or (seen.lowest_w < 0 and self._is_whole(seen)):
            yield Finding(
                "sign",
                seen.channel.key,
                "fault" if seen.mean_w < 0 else "warning",
                f"reads down to {seen.lowest_w:.4g} W",
                "turn the meter's current leads or clamp around",
                {"mean_w": seen.mean_w, "lowest_w": seen.lowest_w},
            )

    def _wiring(self, seen: Observed) -> Iterator[Finding]:
        node, key, feeds = seen.channel.node, seen.channel.key, seen.feeds

        def finding(level: Level, detail: str, remedy: str = "") -> Finding:
            figures = {"meter": seen.meter, "node": node, "feeds": feeds}
            return Finding("wiring", key, level, detail, remedy, figures)

        if feeds == [node]:
            yield finding("ok", "follows its own node")
        elif node in feeds:
            others = ", ".join(other for other in feeds if other != node)
            level: Level = "fault" if key in self.targets else "warning"
            remedy = "give each node its own outlet, or each machine one [[node]]"
            yield finding(level, f"{seen.meter} also measures {others}", remedy)
        elif feeds:
            detail = f"{seen.meter} really measures {', '.join(feeds)}, not {node}"
            if self._is_crossed(node, feeds[0]):
                detail += f": {' and '.join(sorted([node, feeds[0]]))} are swapped"
            remedy = "correct its `node` or `outlets` in the lab file, or move the cable"
            yield finding("fault", detail, remedy)
        elif node in self.loaded and seen.mean_w >= 0:
            span = f"{seen.lowest_w:.4g} to {seen.highest_w:.4g} W"
            detail = f"{seen.meter} follows no node's load (it read {span})"
            own = [other for other in self.observed if other.channel.node == node]
            if not (self._is_whole(seen) or seen.channel.site == "cpu"):
                yield finding("info", f"{detail}, as is usual away from the processor")
                return
            # A second supply may stand by.
            summed = any(other.feeds and other.channel.key in self.targets for other in own)
            yield finding(
                "fault" if key in self.targets and not summed else "warning",
                detail,
                f"check that {node} is plugged into it; if it is only slow, try --slot 60",
            )

    def _is_crossed(self, node: str, other: str) -> bool:
        theirs = (seen for seen in self.observed if seen.channel.node == other)
        return any(seen.feeds == [node] for seen in theirs)

    def _timing(self, seen: Observed) -> Finding:
        channel = seen.channel
        level: Level = "warning" if channel.key in self.targets else "info"
        if not seen.responses:
            detail = "follows the load too slowly or unevenly to be timed"
            remedy = "check again when the node is idle, with --slot 60"
            return Finding("timing", channel.key, level, detail, remedy, self.figures(seen))
        best = seen.responses[0]
        detail = f"lags by {best.lag_s:.2f} s, and averages over {best.window_s:.2f} s"
        detail += f"; it is renewed every {seen.refresh_s:.3g} s" if seen.refresh_s else ""
        real_s = max(best.window_s, seen.refresh_s or 0, best.lag_s if best.lag_s > LATE_S else 0)
        stated_s = max(channel.period_s, channel.window_s or 0, 1)
        if real_s <= 2 * stated_s:
            return Finding("timing", channel.key, "ok", detail, "", self.figures(seen))
        remedy = (
            f"set the meter's `window_s` or `period_s` to {real_s:.0f}, so that campaigns make "
            "their sync pattern and their runs long enough for it"
        )
        return Finding("timing", channel.key, level, detail, remedy, self.figures(seen))
