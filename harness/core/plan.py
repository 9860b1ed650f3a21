"""What a recording set out to do, as its journal's header keeps it."""

from collections.abc import Mapping

import msgspec

from harness.core.config import Scalar

MAX_NAMED_IN_LABEL = 8


class PlannedRun(msgspec.Struct, frozen=True, kw_only=True, omit_defaults=True):
    """One run of a workload, of a kernel's variant or of the load test."""

    source: str = ""
    """A bundled workload's name, or the path of the user's."""
    label: str
    parameters: dict[str, Scalar]
    """With a stand-in, such as `secret1`, for each of `secrets`."""
    secrets: dict[str, Scalar] = {}
    """The true values of the secret parameters. A stored plan has only their names."""
    freq_mhz: int | None = None
    boost: bool | None = None
    repetition: int = 1
    """0 for the warm-up; for a kernel, that is its untransformed source."""


class Tools(msgspec.Struct, frozen=True, kw_only=True):
    """The programs that make a kernel's variants."""

    generator: str
    compiler: str
    flags: list[str]


class Plan(msgspec.Struct, frozen=True, kw_only=True, omit_defaults=True):
    """All that `resume` needs. Each kind of recording fills its own fields."""

    runs: list[PlannedRun] = []
    seed: int | None = None
    lab_name: str | None = None
    variables: list[str] | None = None
    """The only counters to sample; None is all."""
    all_events: bool = False
    """Open every hardware event, whatever the lab file says."""
    width_pct: float | None = None
    """Stop repeating a run once its energy's confidence interval is this narrow."""

    # Workloads
    digests: dict[str, str] = {}
    """Of each workload's folder, so that a resumed campaign runs the same thing."""
    command: list[str] = []
    cwd: str = ""
    stdin: str | None = None
    """The controller's file that each start of `command` reads, from `stdin_offset` on."""
    stdin_offset: int = 0
    folders: list[str] = []
    settings: dict[str, list[str]] = {}
    """What the runs were made from, so that their secrets can be found again."""
    withheld: list[str] = []
    """In a stored plan: the keys of the secret settings, and `--` if `command` held a secret."""

    # A kernel's variants
    kernel: dict[str, object] | None = None
    """The fields of a `kernels.kernel.Kernel`, a package that analysis must not load."""
    tools: Tools | None = None

    # Meters alone
    duration_s: float | None = None

    # An import
    zone_in_doubt: bool = False
    """Only one of its events and its counters came with a time zone."""
    labelled_rows: bool = False
    """The runs were named on the meters' own rows, so they share a clock."""


def variant_run(kernel: str, variant: Mapping[str, Scalar], repetition: int) -> PlannedRun:
    """Return the run of one variant, with a label such as `mm_size500_ti8`."""
    words = [kernel] if repetition else [kernel, "plain"]
    for name, value in variant.items():
        words.append(f"{name}{value}" if len(variant) <= MAX_NAMED_IN_LABEL else str(value))
    return PlannedRun(label="_".join(words), parameters=dict(variant), repetition=repetition)
