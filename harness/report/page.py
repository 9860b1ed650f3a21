"""Assembling `report.html`."""

from pathlib import Path


def build_report(path: Path, out: Path | None = None) -> Path:
    return path / "report.html"
