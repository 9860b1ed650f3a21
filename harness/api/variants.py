"""Writing out one variant of a kernel, with no lab."""

from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from harness.api.arguments import SettingValues, setting_lists
from harness.api.paths import PathName, as_path
from harness.core.config import Scalar
from harness.core.errors import ConfigError
from harness.core.files import NEW_FILE, claim_file, file_errors, replacing
from harness.core.lab import Lab
from harness.core.remedies import setting
from harness.core.suite import find, kind_of
from harness.core.summary import Block, Summarised


@dataclass(frozen=True, repr=False)
class KernelVariant(Summarised):
    """A variant's `parameters`, its C `code`, the `flags` to compile it with, and its `path`."""

    parameters: dict[str, Scalar]
    code: str
    flags: list[str]
    path: Path | None

    def __repr__(self) -> str:
        return f"<KernelVariant {self.parameters}>"

    def summary(self) -> Iterator[Block]:
        yield f"Wrote {self.path}. Its flags: {' '.join(self.flags)}" if self.path else self.code

    def document(self) -> "KernelVariant":
        return self


@file_errors()
def write_variant(
    kernel: PathName, *, settings: SettingValues | None = None, out: PathName | None = None
) -> KernelVariant:
    """Generate one variant of a kernel, and write it to `out` if that is given.

    A parameter that is not in `settings` has the value of the kernel's first start, or its first.
    """
    from harness.campaign.variant_plan import choose
    from harness.kernels.kernel import FREQUENCY, load_kernel

    if path := None if out is None else as_path(out, "out"):
        claim_file(path, NEW_FILE)
    name = kernel if isinstance(kernel, str) else str(as_path(kernel, "kernel"))
    if kind_of(folder := find(name)) != "kernel":
        raise ConfigError(f"{name} has no kernel.toml, so no variants", "try mm, stencil or lu")
    choice = choose(load_kernel(folder), Lab(), setting_lists(settings))
    point = {key: values[0] for key, values in choice.kernel.parameters.items()}
    point |= next(iter(choice.kernel.starts), {})
    for key, (value, *others) in choice.axes.items():
        if others:
            raise ConfigError(f"a variant has one {key}", f"give {setting(key, value)}")
        point[key] = value
    choice.kernel.space({key: [value] for key, value in point.items()})  # checks the constraints
    point.pop(FREQUENCY, None)
    code = choice.kernel.variant(point, choice.tools.generator)
    if path:
        with replacing(path) as scratch:
            scratch.write_text(code)
    return KernelVariant(point, code, choice.kernel.flags(point), path)
