"""What is known of a node's hardware and software."""

import msgspec


class Cpufreq(msgspec.Struct, frozen=True, kw_only=True):
    """What the processor's frequency driver offers."""

    driver: str
    governor: str
    min_khz: int
    max_khz: int
    steps_khz: list[int]
    """Empty where any frequency between the limits can be set."""
    boost: bool | None
    """None if there is no switch."""
    writable: bool


class Machine(msgspec.Struct, frozen=True, kw_only=True, omit_defaults=True):
    """A node's facts as they are stored. A deposit keeps only some, so any may be missing."""

    cpu: str | None = None
    architecture: str | None = None
    cores: int | None = None
    """How many the workloads may use."""
    smt: bool | None = None
    memory_bytes: int | None = None
    kernel: str | None = None
    compiler: str | None = None
    python: str | None = None
    disk_free_bytes: int | None = None
    utc_minus_monotonic_ns: int | None = None
    cpufreq: Cpufreq | None = None
    governor: str | None = None
    probe_cpu_pct: float | None = None
    """The probe's share of one core over a session."""
    probe_bytes: int | None = None
    """The probe's peak memory."""


class ProbedMachine(Machine, frozen=True, kw_only=True):
    """A node's facts as its probe gives them: these are never missing."""

    cpu: str
    architecture: str
    cores: int
    memory_bytes: int
    kernel: str
    python: str
    disk_free_bytes: int
    utc_minus_monotonic_ns: int
