"""Which of a kernel's variants to run: the user's settings, the lab's frequencies, and the draw."""

import random
import shlex
import shutil
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import msgspec

from harness.campaign import preflight
from harness.campaign.plan import require_size
from harness.campaign.settings import frequency_mhz, like
from harness.core.config import Scalar, convert
from harness.core.errors import ConfigError, LabError, suggest
from harness.core.lab import Lab
from harness.core.notes import Note
from harness.core.plan import Plan, PlannedRun, Tools, variant_run
from harness.kernels.kernel import BUILT_IN, FREQUENCY, Kernel
from harness.kernels.space import Number, VariantSpace
from harness.lab.remote import Probe

TRIAL_VARIANTS = 5
TOOLS = ("generator", "compiler", "flags")


@dataclass(frozen=True)
class KernelChoice:
    """A kernel, with what the user has set."""

    kernel: Kernel
    tools: Tools
    axes: dict[str, list[Scalar]]
    is_simulated: bool
    """The nodes are this machine playing a simulated lab, so its frequency is left alone."""

    def space_in(self, probes: Sequence[Probe]) -> tuple[VariantSpace, list[Note]]:
        """Return the space at frequencies that these nodes have, and what to tell the user."""
        needs = (preflight.missing_programs(probe, [self.tools.compiler]) for probe in probes)
        preflight.require_sound(finding for findings in needs for finding in findings)
        if FREQUENCY in self.axes:
            preflight.require_sound(_faults(probes, _numbers(self.axes[FREQUENCY])))
        elif listed := self.kernel.parameters.get(FREQUENCY):
            found, notes = _frequencies(probes, _numbers(listed), self.is_simulated)
            return self.kernel.space({**self.axes, FREQUENCY: found}), notes
        return self.kernel.space(self.axes), []

    def plan(self, seed: int, lab_name: str) -> Plan:
        """Return a plan that holds the kernel's text, so that it resumes with the same one."""
        kernel = msgspec.to_builtins(self.kernel)
        return Plan(kernel=kernel, tools=self.tools, seed=seed, lab_name=lab_name)

    def require_variants(self) -> None:
        """Refuse now a source that cannot be read, or a recipe that never applies."""
        faults = []
        for point in self.kernel.space(self.axes).sample(TRIAL_VARIANTS, seed=0):
            self.kernel.program("", point)
            self.kernel.input_files(point)
            try:
                self.kernel.variant(point, self.tools.generator)
                return
            except ConfigError as error:
                faults.append(error)
        raise faults[0]


def choose(kernel: Kernel, lab: Lab, settings: Mapping[str, Sequence[Scalar]]) -> KernelChoice:
    """Apply the user's `settings` to a kernel. They win over the lab's, and those over its own."""
    parameters = kernel.parameters
    axes: dict[str, list[Scalar]] = {}
    tools = {"generator": BUILT_IN, "compiler": "cc", "flags": shlex.join(kernel.manifest.flags)}
    for key, given in [*lab.workloads.get(kernel.name, {}).items(), *settings.items()]:
        name = key.removeprefix(f"{kernel.name}.")
        values = [given] if isinstance(given, Scalar) else list(given)
        if not values:
            raise ConfigError(f"{kernel.name}: {name} is an empty list", "give it a value")
        if name == "freq":
            axes[FREQUENCY] = [frequency_mhz(value) for value in values]
        elif name in parameters or name == FREQUENCY:
            example = parameters.get(name, [0])[0]
            axes[name] = [like(example, value, name) for value in values]
        elif name in TOOLS:
            # On the command line a comma parts values, and here there is only one.
            tools[name] = ("," if key in settings else " ").join(map(str, values))
        else:
            remedy = suggest(name, [*parameters, *TOOLS, "freq"])
            raise ConfigError(f"{kernel.name} has no parameter {name!r}", remedy)
    if tools["generator"] != BUILT_IN:
        if not (found := shutil.which(tools["generator"])):
            raise ConfigError(
                f"the generator {tools['generator']!r} is not a program on this machine",
                f"give the path of CHiLL, or {BUILT_IN!r}",
            )
        tools["generator"] = found
    is_simulated = is_simulated_in(lab)
    if is_simulated and FREQUENCY in axes:
        raise ConfigError(
            "a simulated lab leaves this machine's frequency alone", "do not set freq"
        )
    try:
        flags = shlex.split(tools["flags"])
    except ValueError as error:
        raise ConfigError(f"flags = {tools['flags']!r} cannot be read: {error}") from None
    chosen = Tools(generator=tools["generator"], compiler=tools["compiler"], flags=flags)
    return KernelChoice(kernel.with_flags(flags), chosen, axes, is_simulated)


def is_simulated_in(lab: Lab) -> bool:
    """Return whether this machine plays a simulated lab's nodes."""
    return lab.emulate and any(n.host == "local" and n.sysroot == "/" for n in lab.workload_nodes)


def _numbers(values: Sequence[Scalar]) -> list[Number]:
    return msgspec.convert(values, list[Number])


def _faults(probes: Sequence[Probe], listed_mhz: Sequence[Number]) -> list[preflight.Finding]:
    whole = [round(mhz) for mhz in listed_mhz]
    return [fault for probe in probes for fault in preflight.frequency_faults(probe, whole, False)]


def _holds(probes: Sequence[Probe], mhz: Number) -> bool:
    """Try a frequency: the stated maximum may need boost, which pinning turns off."""
    for probe in probes:
        try:
            probe.set_frequency(round(mhz * 1000)).result()
        except LabError:
            return False
        finally:
            probe.set_frequency(None).result()
    return True


def _frequencies(
    probes: Sequence[Probe], listed_mhz: list[Number], is_simulated: bool
) -> tuple[list[Number], list[Note]]:
    if is_simulated:
        return [], [Note("frequency_axis_simulated")]
    if closed := _faults(probes, []):
        return [], [Note("frequency_axis_closed", {"node": closed[0].subject})]
    if not _faults(probes, listed_mhz) and _holds(probes, max(listed_mhz)):
        return listed_mhz, []
    cpufreq = probes[0].facts.cpufreq
    assert cpufreq  # or `_faults` would have said so
    hundreds = range(-(-cpufreq.min_khz // 100_000) * 100, cpufreq.max_khz // 1000 + 1, 100)
    steps_mhz = [round(khz / 1000) for khz in cpufreq.steps_khz] or hundreds
    offered = [mhz for mhz in steps_mhz if not _faults(probes, [mhz])]
    while offered and not _holds(probes, offered[-1]):
        offered.pop()
    if len(offered) < 2:
        return [], [Note("frequency_axis_disjoint")]
    gaps = max(len(listed_mhz) - 1, 1)
    spread: list[Number] = sorted(
        {offered[round(n * (len(offered) - 1) / gaps)] for n in range(gaps + 1)}
    )
    return spread, [Note("frequencies_replaced", {"frequencies_mhz": [*spread]})]


def draw(
    kernel: Kernel, space: VariantSpace, sample: int, repeat: int, seed: int
) -> list[PlannedRun]:
    """Return the runs of distinct variants, each repetition in an order of its own."""
    require_size(min(sample, space.size) * repeat)
    points, shuffler, runs = list(space.sample(sample, seed)), random.Random(seed), []
    for repetition in range(1, repeat + 1):
        runs += [variant_run(kernel.name, point, repetition) for point in points]
        shuffler.shuffle(points)
    return runs


def kernel_of(plan: Plan) -> tuple[Kernel, Tools]:
    """Return the kernel that a plan holds, and its tools."""
    where = "the plan in the journal"
    kernel, tools = convert(plan.kernel, Kernel, where), convert(plan.tools, Tools, where)
    return kernel.with_flags(tools.flags), tools
