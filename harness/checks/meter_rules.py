"""From what the meters showed to what is wrong with them."""

import math
import statistics
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property

from msgspec.structs import asdict

from harness.campaign.preflight import Finding, Level, with_remedy
from harness.core.channel import WHOLE_NODE_SITES
from harness.core.machine import Machine
from harness.core.notes import Note
from harness.core.observed import CheckedChannel, Observed
from harness.core.remedies import option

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
        """Apply every rule to every channel."""
        unreadable: set[str] = set()
        for view in self._views:
            if impossible := self._impossible(view):
                yield impossible
                unreadable.update(part.channel.key for part in view.parts if not part.feeds)
            elif view.mean_w > 0:
                yield from self._agreement(view)
        yield from self._rails()
        for seen in self.observed:
            yield from self._sign(seen)
            if seen.channel.key not in unreadable:
                yield from self._wiring(seen)
            if seen.feeds:
                yield self._timing(seen)

    def figures(self, seen: Observed) -> CheckedChannel:
        """Return a channel's row. The gain is its rise over the node's most trusted meter's."""
        best = seen.responses[0] if seen.responses else None
        views = self._sound.get(frozenset([best.node]), []) if best else []
        against = next((other for other in views if other.rise_w and seen not in other.parts), None)
        fitted = asdict(best) if best else {}
        fitted.pop("node", None)
        return CheckedChannel(
            node=seen.channel.node,
            channel=seen.channel.name,
            meter=seen.meter,
            origin=seen.channel.origin,
            feeds=seen.feeds,
            mean_w=round(seen.mean_w, 4),
            step_w=seen.step_w,
            refresh_s=seen.refresh_s,
            gain=round(best.rise_w / against.rise_w, 4) if best and against else None,
            against=against.name if against else None,
            **fitted,
        )

    @cached_property
    def _views(self) -> list[NodeView]:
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
        """The believable views, by what they feed."""
        found: dict[frozenset[str], list[NodeView]] = {}
        for view in self._views:
            if view.mean_w > 0 and not self._absurdity(view):
                found.setdefault(view.feeds, []).append(view)
        return found

    def _reference(self, feeds: frozenset[str]) -> NodeView | None:
        return next(iter(self._sound.get(feeds, ())), None)

    def _absurdity(self, view: NodeView) -> Note | None:
        known = [self.facts[node] for node in view.feeds if node in self.facts]
        pc = any(facts.architecture == "x86_64" for facts in known)
        cores = max((facts.cores or math.inf for facts in known), default=math.inf)
        if view.mean_w > MAX_NODE_W:
            return Note("reads_too_much", {"mean_w": view.mean_w})
        if 0 <= view.mean_w < (MIN_PC_W if pc else MIN_BOARD_W):
            return Note("reads_too_little", {"mean_w": view.mean_w})
        if view.rise_w > MAX_RISE_W + MAX_RISE_PER_CORE_W * cores:
            return Note("rises_too_much", {"rise_w": view.rise_w})
        return None

    def _impossible(self, view: NodeView) -> Finding | None:
        if not (note := self._absurdity(view)):
            return None
        figures: dict[str, object] = {"mean_w": view.mean_w, "factor": None}
        other = self._reference(view.feeds)
        if other and view.mean_w:
            factor = view.mean_w / other.mean_w
            figures |= {"factor": factor, "against": other.name}
            note = Note(
                "reads_times_other", {"reading": note, "factor": factor, "channel": other.name}
            )
        level: Level = "fault"
        if view.mean_w > MIN_PC_W:
            remedy = Note("check_large_unit")
        elif other or view.node in self.facts:
            remedy = Note("check_small_unit")
        else:
            level, remedy = "warning", Note("if_it_is_on", {"remedy": Note("check_small_unit")})
        return Finding("unit", view.name, level, with_remedy(note, remedy), figures)

    def _agreement(self, view: NodeView) -> Iterator[Finding]:
        """Compare with the node's most trusted meter; or, if this is the only one, with twins'."""
        first, *others = self._sound[view.feeds]
        twins_w = self._twins_w(view)
        if first is not view and _apart(view.mean_w, first.mean_w) > USUAL_RATIO:
            if twins_w:  # they tell which of the two is wrong
                usual_w = statistics.median(twins_w)
                first, view = sorted((first, view), key=lambda g: _apart(g.mean_w, usual_w))
            factor = view.mean_w / first.mean_w
            note = Note(
                "meters_disagree", {"mean_w": view.mean_w, "factor": factor, "channel": first.name}
            )
            figures = {"mean_w": view.mean_w, "factor": factor, "against": first.name}
            if _apart(factor, 1) > UNIT_RATIO:
                note = with_remedy(note, Note("check_both_units"))
                yield Finding("unit", view.name, "fault", note, figures)
            else:
                note = with_remedy(note, Note("check_supplies_covered"))
                yield Finding("gain", view.name, "warning", note, figures)
        odd = all(_apart(view.mean_w, twin_w) > UNIT_RATIO for twin_w in twins_w)
        if odd and len(twins_w) > 1 and not others:
            factor = view.mean_w / statistics.median(twins_w)
            note = with_remedy(Note("unlike_its_twins", {"factor": factor}), Note("check_unit"))
            figures = {"mean_w": view.mean_w, "factor": factor}
            yield Finding("unit", view.name, "warning", note, figures)

    def _twins_w(self, view: NodeView) -> list[float]:
        cpu = self.facts.get(min(view.feeds), Machine()).cpu
        twins = (node for node, facts in self.facts.items() if facts.cpu == cpu)
        views = (self._sound.get(frozenset([node]), []) for node in twins if node not in view.feeds)
        return [twin.mean_w for own in views for twin in own]

    def _rails(self) -> Iterator[Finding]:
        groups: dict[str, list[Observed]] = {}
        for seen in self.observed:
            if not self._is_whole(seen):
                # Only rails are known not to overlap.
                key = seen.meter if seen.channel.rail else seen.channel.key
                groups.setdefault(key, []).append(seen)
        for rails in (NodeView(tuple(parts)) for parts in groups.values()):
            mean_w, wall = rails.mean_w, self._reference(rails.feeds)
            figures = {"mean_w": mean_w}
            if wall and mean_w > RAIL_TOLERANCE * wall.mean_w:
                note = Note(
                    "rails_above_wall",
                    {"mean_w": mean_w, "wall_w": wall.mean_w, "channel": wall.name},
                )
                figures["factor"] = mean_w / wall.mean_w
                yield Finding("rails", rails.name, "fault", note, figures)
            elif mean_w > MAX_NODE_W:
                note = with_remedy(Note("reads_too_much", {"mean_w": mean_w}), Note("check_unit"))
                yield Finding("unit", rails.name, "fault", note, figures)
            elif not mean_w and rails.parts[0].channel.key in self.targets:
                yield Finding("unit", rails.name, "fault", Note("target_reads_zero"), figures)

    def _sign(self, seen: Observed) -> Iterator[Finding]:
        # An unloaded rail's noise may dip below zero.
        if seen.mean_w < 0 or (seen.lowest_w < 0 and self._is_whole(seen)):
            yield Finding(
                "sign",
                seen.channel.key,
                "fault" if seen.mean_w < 0 else "warning",
                Note("reads_below_zero", {"lowest_w": seen.lowest_w}),
                {"mean_w": seen.mean_w, "lowest_w": seen.lowest_w},
            )

    def _wiring(self, seen: Observed) -> Iterator[Finding]:
        node, key, feeds, meter = seen.channel.node, seen.channel.key, seen.feeds, seen.meter

        def finding(level: Level, note: Note) -> Finding:
            return Finding(
                "wiring", key, level, note, {"meter": meter, "node": node, "feeds": feeds}
            )

        if feeds == [node]:
            yield finding("ok", Note("follows_own_node"))
        elif node in feeds:
            others = [other for other in feeds if other != node]
            note = Note("also_measures", {"meter": meter, "nodes": [*others]})
            yield finding("fault" if key in self.targets else "warning", note)
        elif feeds:
            note = Note("measures_other_node", {"meter": meter, "nodes": [*feeds], "node": node})
            if self._is_crossed(node, feeds[0]):
                first, second = sorted([node, feeds[0]])
                note = Note("meters_swapped", {"finding": note, "first": first, "second": second})
            yield finding("fault", with_remedy(note, Note("correct_wiring")))
        elif node in self.loaded and seen.mean_w >= 0:
            note = Note(
                "follows_no_load",
                {"meter": meter, "lowest_w": seen.lowest_w, "highest_w": seen.highest_w},
            )
            if not (self._is_whole(seen) or seen.channel.site == "cpu"):
                yield finding("info", Note("usual_away_from_processor", {"finding": note}))
                return
            # A second supply may stand by.
            own = [other for other in self.observed if other.channel.node == node]
            summed = any(other.feeds and other.channel.key in self.targets for other in own)
            remedy = Note("check_plugged_in", {"node": node, "option": option("slot", 60)})
            level: Level = "fault" if key in self.targets and not summed else "warning"
            yield finding(level, with_remedy(note, remedy))

    def _is_crossed(self, node: str, other: str) -> bool:
        theirs = (seen for seen in self.observed if seen.channel.node == other)
        return any(seen.feeds == [node] for seen in theirs)

    def _timing(self, seen: Observed) -> Finding:
        channel, figures = seen.channel, asdict(self.figures(seen))
        level: Level = "warning" if channel.key in self.targets else "info"
        if not seen.responses:
            note = Note("too_slow_to_time", {"option": option("slot", 60)})
            return Finding("timing", channel.key, level, note, figures)
        best = seen.responses[0]
        note = Note("meter_timing", {"lag_s": best.lag_s, "window_s": best.window_s})
        if seen.refresh_s:
            note = Note("meter_renewed_every", {"timing": note, "refresh_s": seen.refresh_s})
        real_s = max(best.window_s, seen.refresh_s or 0, best.lag_s if best.lag_s > LATE_S else 0)
        stated_s = max(channel.period_s, channel.window_s or 0, 1)
        if real_s <= 2 * stated_s:
            return Finding("timing", channel.key, "ok", note, figures)
        note = with_remedy(note, Note("state_slower_period", {"period_s": real_s}))
        return Finding("timing", channel.key, level, note, figures)
