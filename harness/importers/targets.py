"""Choosing the channels whose sum is each node's `power_w`, or asking for them."""

import difflib
import re
from collections.abc import Sequence
from dataclasses import dataclass

from harness.core.channel import WHOLE_NODE_SITES
from harness.core.errors import ConfigError
from harness.core.remedies import option, quoted_option
from harness.importers.channels import LogColumn
from harness.importers.log import NODE, fits
from harness.importers.streams import StreamFile
from harness.tables.headers import fold, is_limit

MAX_LISTED = 30
# Words for a whole computer's power, the most trusted first.
_TOTALS = (
    r"wall|wattmet|pdu|mains|(^|_)ac(_|$)",
    r"^(?!.*bmc).*(total|system|node|host|platform|input|combined)",
    r"bmc|ipmi|dcmi",
)


@dataclass(frozen=True)
class _Candidate:
    part: StreamFile
    column: LogColumn

    @property
    def name(self) -> str:
        return self.column.channel.name

    @property
    def total_rank(self) -> int | None:
        return self.part.form.total_rank(self.name)


def choose_targets(parts: Sequence[StreamFile], wanted: Sequence[str]) -> dict[str, list[str]]:
    """Return each node's target: the `wanted` columns, or else the customary ones."""
    every = [_Candidate(part, column) for part in parts for column in part.columns]
    by_node: dict[str, list[_Candidate]] = {}
    for one in every:
        if one.column.given.unit in ("W", "J") and one.name in one.part.filled:
            by_node.setdefault(one.column.channel.node, []).append(one)
    if wanted:
        targets = _named([one for found in by_node.values() for one in found], every, wanted)
    else:
        for one in every:
            if one.column.given.unknown and one.column.doubt and not one.part.form.totals:
                raise one.column.doubt
        targets = {node: _customary(node, found) for node, found in by_node.items()}
    for node, names in targets.items():
        _require_sound(by_node[node], set(names))
    return targets


def _require_sound(found: list[_Candidate], names: set[str]) -> None:
    # A column that continues in another file may be in doubt only there, under another name.
    headers = {one.column.header for one in found if one.name in names}
    chosen = [
        one.column
        for one in found
        if one.name in names or (one.column.doubt and one.column.header in headers)
    ]
    if doubt := next((column.doubt for column in chosen if column.doubt), None):
        raise doubt
    if chosen[0].too_small and all(column.too_small for column in chosen):
        raise chosen[0].too_small


def _named(
    found: list[_Candidate], every: list[_Candidate], wanted: Sequence[str]
) -> dict[str, list[str]]:
    targets: dict[str, dict[str, None]] = {}
    for name in wanted:
        exact = [one for one in found if name in (one.name, one.column.channel.key)]
        fitting = exact or [one for one in found if one.column.answers_to(name)]
        if "*" in name and not is_limit(name):
            fitting = [one for one in fitting if not is_limit(one.column.name)]
        if not fitting:
            raise _no_such_column(name, found, every)
        chosen = {one.column.channel.key: one.column.channel for one in fitting}
        if "*" not in name and len({channel.node for channel in chosen.values()}) < len(chosen):
            raise ConfigError(
                f"{option('power', name)} fits several power columns: {_listing(fitting)}",
                _how_to_choose(fitting),
            )
        for channel in chosen.values():
            targets.setdefault(channel.node, {})[channel.name] = None
    return {node: list(names) for node, names in targets.items()}


def _no_such_column(name: str, found: list[_Candidate], every: list[_Candidate]) -> ConfigError:
    for one in every:
        if (unit := one.column.given.unit) not in ("", "W", "J") and one.column.answers_to(name):
            return ConfigError(
                f"{option('power', name)} is in {unit}, and not in watts or joules",
                f"choose another, or if it is watts, add {quoted_option('unit', f'{name}=W')}",
            )
    problem = f"{option('power', name)} is none of the power columns"
    if not found:
        return ConfigError(problem, "there are none")
    # `n0_energy` may mean all of `n0_package_energy` and `n0_ram_energy`.
    pattern = f"*{fold(name).replace('_', '*')}"
    if len(parts := {one.name for one in found if fits(f"{pattern}*", one.name)}) > 1:
        every_part = quoted_option("power", f"{pattern}*")
        hint = f"if it means the sum of {', '.join(sorted(parts)[:MAX_LISTED])}, give {every_part}"
        return ConfigError(f"{problem}: {_listing(found)}", hint)
    nearest = difflib.get_close_matches(name, {one.name for one in found}, n=1)
    hint = f"did you mean {nearest[0]!r}? Or " if nearest else ""
    return ConfigError(f"{problem}: {_listing(found)}", hint + _how_to_choose(found))


def _customary(node: str, found: list[_Candidate]) -> list[str]:
    drawn = [one for one in found if not is_limit(one.column.name)]
    direct = [one for one in drawn if one.column.given.unit == "W" or one.total_rank is not None]
    by_file: dict[str, list[_Candidate]] = {}
    for one in direct or drawn:
        by_file.setdefault(str(one.part.log.path), []).append(one)
    # Each choice, and the site that it covers if it is a tool's total.
    sites: dict[tuple[str, ...], str] = {}
    for own in by_file.values():
        best = min((one.total_rank for one in own if one.total_rank is not None), default=None)
        names = list(dict.fromkeys(one.name for one in own if one.total_rank == best))
        form = own[0].part.form
        if best is not None and form.adds:
            sites[tuple(sorted(names))] = form.site
        else:
            sites |= {(name,): "" if best is None else form.site for name in names}
    choices = list(sites)
    if all(sites.values()):  # a wall meter's total, then a BMC's, before a part's
        ranked = ([names for names in sites if sites[names] == site] for site in WHOLE_NODE_SITES)
        choices = next(filter(None, ranked), choices)
    if len(choices) == 1:
        return list(choices[0])
    subject = "there are" if node == NODE else f"{node} has"
    what = "several power columns" if choices else "only limits or extremes of power"
    raise ConfigError(f"{subject} {what}: {_listing(found)}", _how_to_choose(found))


def _means_w(found: list[_Candidate]) -> dict[str, float | None]:
    """Return each channel's mean, over all the files that it is in."""
    columns: dict[str, list[LogColumn]] = {}
    for one in found:
        columns.setdefault(one.name, []).append(one.column)
    return {name: LogColumn.mean_w(own) for name, own in columns.items()}


def _ranked(found: list[_Candidate]) -> list[_Candidate]:
    """Put the likely total first. A total is never much below one of its parts."""
    distinct = list({one.name: one for one in found}.values())
    means_w = _means_w(found)
    drawn_w = [means_w[one.name] or 0 for one in distinct if not is_limit(one.column.name)]
    least_w = 0.7 * max(drawn_w, default=0)

    def rank(one: _Candidate) -> tuple[bool, int, float]:
        mean_w, name = means_w[one.name] or 0, fold(one.name)
        words = (i for i, form in enumerate(_TOTALS) if mean_w >= least_w and re.search(form, name))
        return is_limit(one.column.name), next(words, len(_TOTALS)), -mean_w

    return sorted(distinct, key=rank)


def _listing(found: list[_Candidate]) -> str:
    ranked, means_w = _ranked(found), _means_w(found)
    shown = [
        f"{one.name} ({'unit unclear' if mean_w is None else f'mean {mean_w:.4g} W'})"
        for one in ranked[:MAX_LISTED]
        for mean_w in [means_w[one.name]]
    ]
    more = f" and {len(ranked) - MAX_LISTED} more" if len(ranked) > MAX_LISTED else ""
    keys = dict.fromkeys(key for one in found for key in one.part.log.keys)
    parted = f". The rows are parted into series by {', '.join(keys)}" if keys else ""
    return f"{', '.join(shown)}{more}{parted}"


def _how_to_choose(found: list[_Candidate]) -> str:
    first, *others = _ranked(found)
    choose = f"choose the target with {option('power', first.name)}"
    if any(one.column.name == first.column.name for one in others):
        every = quoted_option("power", f"*{first.column.name}")
        return f"{choose}, or add up series that do not overlap, as in {every}"
    return f"{choose}, or give {option('power')} several to add them up"
