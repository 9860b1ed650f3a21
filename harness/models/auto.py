"""The default model."""

from dataclasses import dataclass

from harness.models.baselines import XGBoost


@dataclass
class Auto(XGBoost):
    """The default."""
