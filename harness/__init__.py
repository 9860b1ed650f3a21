"""Measure the power of computers, and model it. `docs/python.md` shows each function."""

from importlib import import_module

from harness.core.version import __version__ as __version__

# Imported on first use, so that `harness --help` and recording never pay for pandas.
_MODULES = {
    "api.campaigns": ("run_campaign", "resume"),
    "api.checking": ("check",),
    "api.recording": ("record",),
    "api.datasets": ("build_dataset", "load"),
    "api.measuring": ("measure",),
    "api.monitoring": ("monitor",),
    "api.showing": ("summarise",),
    "api.comparing": ("ablate", "compare"),
    "api.models": ("evaluate", "predict", "train"),
    "api.tuning": ("tune",),
    "api.variants": ("write_variant",),
    "api.reports": ("write_report",),
    "api.importing": ("import_logs",),
    "api.publishing": ("publish", "verify"),
    "api.estimating": ("estimate",),
    "api.labs": ("init_lab",),
    "api.listing": ("catalogue",),
    "core.errors": ("HarnessError", "ConfigError", "DataError", "LabError"),
    "core.notes": ("Note",),
    "core.progress": ("Progress",),
    "models.model": ("load_model",),
}
_HOMES = {name: module for module, names in _MODULES.items() for name in names}
__all__ = sorted(_HOMES)

TYPE_CHECKING = False
if TYPE_CHECKING:
    from harness.api.campaigns import resume as resume
    from harness.api.campaigns import run_campaign as run_campaign
    from harness.api.checking import check as check
    from harness.api.comparing import ablate as ablate
    from harness.api.comparing import compare as compare
    from harness.api.datasets import build_dataset as build_dataset
    from harness.api.datasets import load as load
    from harness.api.estimating import estimate as estimate
    from harness.api.importing import import_logs as import_logs
    from harness.api.labs import init_lab as init_lab
    from harness.api.listing import catalogue as catalogue
    from harness.api.measuring import measure as measure
    from harness.api.models import evaluate as evaluate
    from harness.api.models import predict as predict
    from harness.api.models import train as train
    from harness.api.monitoring import monitor as monitor
    from harness.api.publishing import publish as publish
    from harness.api.publishing import verify as verify
    from harness.api.recording import record as record
    from harness.api.reports import write_report as write_report
    from harness.api.showing import summarise as summarise
    from harness.api.tuning import tune as tune
    from harness.api.variants import write_variant as write_variant
    from harness.models.model import load_model as load_model


def __getattr__(name: str) -> object:
    if name not in _HOMES:
        raise AttributeError(f"module 'harness' has no attribute {name!r}")
    return getattr(import_module(f"harness.{_HOMES[name]}"), name)


def __dir__() -> list[str]:
    return [*__all__, "__version__"]
