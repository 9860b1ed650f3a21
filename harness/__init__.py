"""Measure the power of computers, and model it."""

from importlib import import_module

__version__ = "0.2.0"
__all__ = ["load", "load_model", "train"]

# Imported on first use, so that `harness --help` and recording never pay for pandas.
_HOMES = {"load": "dataset.tables", "train": "models.training", "load_model": "models.model"}

TYPE_CHECKING = False
if TYPE_CHECKING:
    from harness.dataset.tables import load
    from harness.models.model import load_model
    from harness.models.training import train


def __getattr__(name: str) -> object:
    if name not in _HOMES:
        raise AttributeError(f"module 'harness' has no attribute {name!r}")
    return getattr(import_module(f"harness.{_HOMES[name]}"), name)


def __dir__() -> list[str]:
    return [*__all__, "__version__"]
