"""Assembling `report.html`."""

from pathlib import Path


def build_report(path: Path) -> Path:
    return path / "report.html"
