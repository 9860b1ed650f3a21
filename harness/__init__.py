"""Measure the power of computers, and model it."""

from importlib import import_module

from harness.core.version import __version__ as __version__

__all__ = ["load", "load_model", "train"]

# Imported on first use, so that `harness --help` and recording never pay for pandas.
_HOMES = {"load": "dataset.store", "train": "models.training", "load_model": "models.model"}

TYPE_CHECKING = False
if TYPE_CHECKING:
    from harness.dataset.store import load
    from harness.models.model import load_model
    from harness.models.training import train


def __getattr__(name: str) -> object:
    if name not in _HOMES:
        raise AttributeError(f"module 'harness' has no attribute {name!r}")
    return getattr(import_module(f"harness.{_HOMES[name]}"), name)


def __dir__() -> list[str]:
    return [*__all__, "__version__"]
