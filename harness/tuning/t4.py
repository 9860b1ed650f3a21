"""T4, the results format that autotuners share (the Open Autotuning Results Schema, 1.0.0)."""

import math
import statistics
from pathlib import Path

import msgspec
import pandas as pd

from harness.core.errors import DataError
from harness.core.files import to_json
from harness.core.mismatches import explain
from harness.tuning.tuning import EDP, TuningFile, TuningRow

T4_FILE = "t4.json"
MEASUREMENTS = {
    "runtime_s": ("time", "s"),
    "energy_j": ("energy", "J"),
    "power_w": ("power", "W"),
    EDP: ("edp", "J s"),
}
_PREFIXES = {"": 1, "k": 1e3, "m": 1e-3, "u": 1e-6, "µ": 1e-6, "n": 1e-9}
_PREFIXES |= {"kilo": 1e3, "milli": 1e-3, "mili": 1e-3, "micro": 1e-6, "nano": 1e-9}
_UNITS = {"runtime_s": ("s", "second"), "energy_j": ("j", "joule"), "power_w": ("w", "watt")}


class _Measurement(msgspec.Struct):
    name: str
    value: object = None
    unit: str = ""


class _Times(msgspec.Struct):
    runtimes: list[object] = []


class _Result(msgspec.Struct, kw_only=True):
    configuration: dict[str, object]
    times: _Times = msgspec.field(default_factory=_Times)
    invalidity: str = "correct"
    correctness: float = 1
    measurements: list[_Measurement] = []
    objectives: list[str] = []


class _Metadata(msgspec.Struct):
    timeunit: str = "milliseconds"
    origin: str = ""


class _T4File(msgspec.Struct, kw_only=True):
    schema_version: str = "1.0.0"
    metadata: _Metadata = msgspec.field(default_factory=_Metadata)
    results: list[_Result]


def t4_bytes(stored: TuningFile) -> bytes:
    """Return a tuning's history as T4."""

    def result(row: TuningRow) -> _Result:
        is_ok = row["status"] == "ok"
        measured = {column: row[column] for column in MEASUREMENTS if is_ok and column in row}
        return _Result(
            configuration={name: row[name] for name in stored.parameters},
            times=_Times([measured["runtime_s"]] if "runtime_s" in measured else []),
            invalidity="correct" if is_ok else _invalidity(row),
            correctness=int(is_ok),
            measurements=[
                _Measurement(MEASUREMENTS[column][0], value, MEASUREMENTS[column][1])
                for column, value in measured.items()
            ],
            objectives=[MEASUREMENTS[stored.objective][0]],
        )

    metadata = _Metadata("seconds", stored.origin)
    return to_json(_T4File(metadata=metadata, results=[*map(result, stored.history)]))


def _invalidity(row: TuningRow) -> str:
    known = ("timeout", "compile", "correctness", "constraints")
    return str(row["status"]) if row["status"] in known else "runtime"


def read_t4(document: object, path: Path) -> tuple[pd.DataFrame, list[str], str]:
    """Return the rows of T4 results, their parameters, and the name of their energy or power."""
    try:
        found = msgspec.convert(document, _T4File)
    except msgspec.ValidationError as error:
        problem, remedy = explain(error, document, _T4File)
        raise DataError(f"{path} does not hold T4 results: {problem}", remedy) from None
    keys = list(dict.fromkeys(key for result in found.results for key in result.configuration))
    named = dict.fromkeys(each.name for result in found.results for each in result.measurements)
    # NVML's sensor is slow, so any other is believed first.
    names = sorted(named, key=lambda name: (name.startswith("nvml"), len(name)))
    columns = {}
    for column, words in (
        ("runtime_s", ("time", "runtime", "duration", "totalduration")),
        ("energy_j", ("energy",)),
        ("power_w", ("power",)),
    ):
        ends = tuple(f"_{word}" for word in words if column != "runtime_s")
        if matching := [n for n in names if n.lower() in words or n.lower().endswith(ends)]:
            columns[matching[0]] = column
    rows = []
    for result in found.results:
        settings = result.configuration.items()
        row = {k: str(v) if isinstance(v, list | dict) else v for k, v in settings}
        if times := [each for each in map(_number, result.times.runtimes) if each == each]:
            unit = found.metadata.timeunit
            row["runtime_s"] = statistics.mean(times) * _scale(unit, "runtime_s", path)
        for each in (each for each in result.measurements if each.name in columns):
            column = columns[each.name]
            usual = found.metadata.timeunit if column == "runtime_s" else _UNITS[column][0]
            row[column] = _number(each.value) * _scale(each.unit or usual, column, path)
        is_wrong = result.invalidity == "correct" and not result.correctness
        rows.append(row | {"status": "correctness" if is_wrong else result.invalidity})
    frame = pd.DataFrame(rows)
    if found.metadata.origin:
        frame["origin"] = found.metadata.origin
    return frame, keys, " and ".join(n for n in columns if columns[n] != "runtime_s")


def _number(value: object) -> float:
    """Return a measurement. A failed variant has a word, or nothing, in its place."""
    return float(value) if isinstance(value, int | float) else math.nan


def _scale(unit: str, column: str, path: Path) -> float:
    symbol, word = _UNITS[column]
    for prefix, scale in _PREFIXES.items():
        is_prefix = unit.startswith(prefix) or (len(prefix) > 1 and unit.lower().startswith(prefix))
        if is_prefix and unit[len(prefix) :].lower() in (symbol, word, f"{word}s"):
            return scale
    raise DataError(f"{path} gives {column} in the unknown unit {unit!r}")
