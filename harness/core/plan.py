"""What a recording set out to do, as its journal's header keeps it."""

import random
from collections.abc import Mapping

import msgspec

from harness.core.config import Scalar
from harness.core.lab import SyncMode

MAX_NAMED_IN_LABEL = 8
KNOB_COLUMNS = (
    *("governor", "power_cap_w", "uncore_freq_mhz", "cstate"),
    *("gpu_freq_mhz", "gpu_mem_freq_mhz", "gpu_power_cap_w"),
)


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
    knobs: dict[str, int | str] = {}
    """The node's other settings, by their columns in `runs`."""
    program: int = 0
    """Which of the plan's shell lines it runs."""
    repetition: int = 1
    """0 for the warm-up; for a kernel, that is its untransformed source."""


class Invocation(msgspec.Struct, frozen=True, kw_only=True, omit_defaults=True):
    """How the user's own program is started."""

    shell: bool = False
    """Each word of the plan's `command` is a whole line for `sh`, and a workload of its own."""
    names: list[str] = []
    prepare: str = ""
    env: dict[str, str] = {}
    loop: bool = False
    timeout_s: float | None = None
    copy: list[str] = []
    """Files and folders that go to a remote node before each run."""
    fetch: list[str] = []
    """Files that each run leaves, and that are kept with its output."""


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
    nodes: list[str] = []
    """The part of the lab that it uses; all of it if empty."""
    model: bool = True
    """Whether a model is trained at the end."""
    repeat: int | None = None
    """Set when it is extended: runs of later repetitions are not made."""

    # Workloads
    labels: list[str] = []
    """In the order that they were given."""
    sync: SyncMode | None = None
    """A suite's, in place of the lab's."""
    invocation: Invocation = Invocation()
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

    @property
    def own_order(self) -> list[str]:
        """The workloads in the order that they were given, where that is the user's own."""
        return self.labels if self.invocation.shell else []


def extended(plan: Plan, repeat: int) -> Plan:
    """Return a plan with so many repetitions in all. Its runs keep their positions."""
    first = [run for run in plan.runs if run.repetition == 1]
    runs = list(plan.runs)
    for number in range(max((run.repetition for run in runs), default=0) + 1, repeat + 1):
        order = random.Random(f"{plan.seed} {number}").sample(first, len(first))
        runs += [msgspec.structs.replace(run, repetition=number) for run in order]
    return msgspec.structs.replace(plan, runs=runs, repeat=repeat, width_pct=None)


def path_names(path: str) -> list[str]:
    """Return what may stand for a path in a label, shortest first: `bin`, `npb+bin`..."""
    parts = [part for part in path.split("/") if part] or ["root"]
    return ["+".join(parts[-count:]) for count in range(1, len(parts) + 1)]


def variant_run(kernel: str, variant: Mapping[str, Scalar], repetition: int) -> PlannedRun:
    """Return the run of one variant, with a label such as `mm_size500_ti8`."""
    words = [kernel] if repetition else [kernel, "plain"]
    for name, value in variant.items():
        words.append(f"{name}{value}" if len(variant) <= MAX_NAMED_IN_LABEL else str(value))
    return PlannedRun(label="_".join(words), parameters=dict(variant), repetition=repetition)
