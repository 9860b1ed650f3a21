"""The metrics in a program's output, each as its value for one solution."""

import math
import re
import statistics
from collections.abc import Mapping, Sequence
from pathlib import Path

from harness.campaign import proof
from harness.campaign.script import Stage
from harness.core.config import Scalar
from harness.core.notes import Note
from harness.core.workload import Metric, is_rate
from harness.lab.remote import Outcome

MetricValues = dict[str, Scalar]

RESULTS_FILE = ".txt"
MULTIPLES = {"k": 1e3, "K": 1e3, "M": 1e6, "G": 1e9, "T": 1e12}
MULTIPLES |= {"Ki": 2**10, "Mi": 2**20, "Gi": 2**30, "Ti": 2**40}

_MULTIPLE = re.compile(r"(.*\d)\s?([kKMGT]|[KMGT]i)")
# Groups of three digits; or of two before the last three, as in India.
_GROUPED = r"[-+]?[1-9]\d{{0,2}}(?:{0}\d{{2,3}})*{0}\d{{3}}"
_NUMBER_BEFORE = re.compile(rb"\d[\d,]*\.\Z")
_GROUPS_BEFORE = re.compile(rb"(?<![\d.,])\d{1,3}(,\d{3})*,\Z")
_NUMBER_AFTER = re.compile(rb"(,\d{3})+(?!\d)|\.\d+|[eE][-+]?\d+")
_MULTIPLE_AFTER = re.compile(rb"[kKMGT]i?\b")
_CONTEXT_BYTES = 40


class MetricError(Exception):
    """A metric cannot be read, which fails the run."""

    def __init__(self, note: Note) -> None:
        super().__init__(note)
        self.note = note


def stage_metrics(stage: Stage) -> dict[str, Metric]:
    """Return a stage's metrics, under the names that they are stored by."""
    return {
        name if metric.combine == "text" else stage.prefix + name: metric
        for name, metric in stage.step.metrics.items()
    }


def read_stage(
    stage: Stage, outputs: Mapping[str, tuple[Outcome, Sequence[Path]]]
) -> dict[str, MetricValues]:
    """Return each node's metrics. Unless a metric is optional, some node must have printed it."""
    found: dict[str, MetricValues] = {node: {} for node in outputs}
    for name, metric in stage_metrics(stage).items():
        for node, (outcome, files) in outputs.items():
            try:
                if (value := read(metric, outcome, files)) is not None:
                    found[node][name] = value
            except MetricError as error:
                if not metric.optional:
                    raise MetricError(
                        Note(
                            "metric_unreadable",
                            {"node": node, "metric": name, "reason": error.note},
                        )
                    ) from None
        if found and not metric.optional and not any(name in own for own in found.values()):
            raise MetricError(
                Note(
                    "metric_absent",
                    {"node": next(iter(found)), "metric": name},
                )
            )
    return found


def read(metric: Metric, outcome: Outcome, files: Sequence[Path]) -> Scalar | None:
    """Return a metric's value for one solution, or None if the program never printed it."""
    rounds = _matches_by_round(metric, outcome, files)
    if not (matched := [matches for matches in rounds if matches]):
        return None
    if metric.combine == "text":
        return _text(matched[-1][-1])
    if len(matched) < len(rounds):
        raise MetricError(
            Note("metric_in_some_rounds", {"matched": len(matched), "rounds": len(rounds)})
        )
    values = []
    for matches in rounds:
        counted = matches[-1:] if metric.combine == "last" else matches
        values.append(float(combined(metric.combine, [_value(metric, m) for m in counted])))
    if is_rate(metric.unit) and min(values) > 0:
        # Every round does the same work, so this is all the work over all the time.
        return statistics.harmonic_mean(values)
    return statistics.fmean(values)


def combined(how: str, values: Sequence[Scalar]) -> Scalar:
    """Return the `last`, the `sum` or the `mean` of several values; of `text`, the last."""
    if how in ("last", "text"):
        return values[-1]
    return (math.fsum if how == "sum" else statistics.fmean)(map(float, values))


def _matches_by_round(
    metric: Metric, outcome: Outcome, files: Sequence[Path]
) -> list[list[re.Match[bytes]]]:
    find = proof.expression(metric.pattern).finditer
    rounds, results = [], None
    for output in proof.output_by_round(outcome, files):
        results = output.pop(RESULTS_FILE, None)
        rounds.append([match for data in output.values() for match in find(data)])
    if results is None or not (filed := list(find(results))):
        return rounds
    if len(rounds) == 1:
        return [rounds[0] + filed]
    if any(rounds):
        return rounds
    # Each round has either replaced the results file or added to it.
    if metric.combine == "sum":
        raise MetricError(Note("metric_sums_results_file"))
    each, rest = divmod(len(filed), len(rounds))
    if rest or metric.combine == "last":
        return [filed]
    return [filed[first : first + each] for first in range(0, len(filed), each)]


def _text(match: re.Match[bytes]) -> str:
    return bytes(match[1] or b"").decode(errors="replace").strip()


def _value(metric: Metric, match: re.Match[bytes]) -> float:
    text = _text(match)
    if (whole := _whole_number(metric, match)) != text:
        raise MetricError(Note("metric_partly_read", {"text": repr(text), "whole": repr(whole)}))
    return parse_number(text, metric) * metric.scale


def _whole_number(metric: Metric, match: re.Match[bytes]) -> str:
    """Return the matched value, with any part of the number that the pattern leaves unread."""
    (start, end), text = match.span(1), _text(match)
    if start == match.start() and text[:1].isdigit():
        before = bytes(match.string[max(start - _CONTEXT_BYTES, 0) : start])
        head = _NUMBER_BEFORE.search(before)
        if re.match(r"\d{3}(?!\d)", text):
            head = head or _GROUPS_BEFORE.search(before)
        text = head[0].decode() + text if head else text
    if end == match.end() and text[-1:].isdigit():
        after = bytes(match.string[end : end + _CONTEXT_BYTES])
        tail = _NUMBER_AFTER.match(after)
        # A scale or a unit such as kB may stand for the letter.
        if metric.scale == 1 and not metric.unit.startswith(tuple(MULTIPLES)):
            tail = tail or _MULTIPLE_AFTER.match(after)
        text = text + tail[0].decode() if tail else text
    return text


def parse_number(text: str, metric: Metric) -> float:
    """Read a number as programs print it: 1,234,567 or 1.234,5 or 12.3k or 1.5D+03."""
    digits, multiple = text.rstrip(",;").removesuffix(metric.unit).strip() or text, 1.0
    if found := _MULTIPLE.fullmatch(digits):
        digits, multiple = found[1], MULTIPLES[found[2]]
        if metric.unit.startswith(tuple(MULTIPLES)) or ("B" in metric.unit and len(found[2]) == 1):
            raise MetricError(
                Note("metric_letter_unclear", {"text": repr(text), "unit": metric.unit})
            )
    decimal = metric.decimal or _decimal_mark(digits)
    whole, mark, fraction = digits.partition(decimal)
    separator = r"['\s.]" if decimal == "," else r"['\s,]"
    if re.fullmatch(_GROUPED.format(separator), whole):
        whole = re.sub(separator, "", whole)
    try:
        # Fortran writes its exponent with a D.
        number = float(f"{whole}{'.' if mark else ''}{fraction}".lower().replace("d", "e"))
    except ValueError:
        number = math.nan
    if not math.isfinite(number):
        raise MetricError(Note("metric_not_a_number", {"text": repr(text[:40])}))
    return number * multiple


def _decimal_mark(digits: str) -> str:
    if re.fullmatch(r"[-+]?[1-9]\d{0,2},\d{3}", digits):
        raise MetricError(Note("metric_comma_unclear", {"text": repr(digits)}))
    marks = re.findall("[.,]", digits)
    if len(marks) > 1 and len(set(marks)) == 1:  # they all mark thousands
        return "," if marks[0] == "." else "."
    return marks[-1] if marks else "."
