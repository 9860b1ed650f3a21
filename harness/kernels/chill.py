"""A site's own CHiLL as the generator. This follows its manual; we have not run CHiLL itself."""

import subprocess
import tempfile
from collections.abc import Sequence
from pathlib import Path

from harness.core.errors import ConfigError
from harness.kernels.recipe import RecipeCommand, reference_numbers

TIMEOUT_S = 600


def run_chill(program: str, source: str, function: str, commands: Sequence[RecipeCommand]) -> str:
    """CHiLL executes its script, so it gets one written from the parsed commands."""
    header = ["from chill import *", "source('kernel.c')", "destination('variant.c')"]
    script = [*header, f"procedure({function!r})"]
    if not commands or commands[0].name != "loop":
        script.append("loop(0)")
    script += [*map(_call, commands), ""]
    with tempfile.TemporaryDirectory(prefix="harness-chill-") as folder:
        Path(folder, "kernel.c").write_text(source)
        Path(folder, "recipe.py").write_text("\n".join(script))
        try:
            result = subprocess.run(
                [program, "recipe.py"],
                cwd=folder,
                stdin=subprocess.DEVNULL,
                capture_output=True,
                errors="replace",
                timeout=TIMEOUT_S,
            )
        except subprocess.TimeoutExpired:
            raise ConfigError(f"{program} gave no variant within {TIMEOUT_S} s") from None
        variant = Path(folder, "variant.c")
        if result.returncode or not variant.is_file():
            said = (result.stderr or result.stdout).strip()[-500:]
            raise ConfigError(f"{program} made no variant (exit {result.returncode}): {said}")
        return variant.read_text(errors="replace")


def _call(command: RecipeCommand) -> str:
    first, *rest = command.arguments or [None]
    if command.name == "datacopy" and isinstance(first, list):
        arguments = [list(map(reference_numbers, first)), *rest]
        return f"datacopy({', '.join(map(repr, arguments))})"
    return str(command)
