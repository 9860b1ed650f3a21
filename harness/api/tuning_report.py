"""The end of any tuning, live or replayed."""

from dataclasses import replace

from harness.api.reports import first_report
from harness.tuning.result import Tuning, require_winner


def reported(result: Tuning) -> Tuning:
    """Write a tuning's report, and raise `NoWinnerError` if it has no winner."""
    report = first_report(result.directory)
    result = replace(result, notes=[*result.notes, *report.notes], report=report.path)
    require_winner(result)
    return result
