"""The user's own command lines: their `{name}` placeholders, and how they are started."""

import re
import shlex
from collections.abc import Iterable, Mapping, Sequence

from msgspec.structs import replace

from harness.core.config import Scalar
from harness.core.plan import Invocation, PlannedRun
from harness.core.workload import Step, Workload, spell

SHELL = ("sh", "-c")
# With on=mpi these shape the job, whether or not the command line names them.
MPI_SETTINGS = ("ranks", "threads")
_PLACEHOLDER = re.compile(r"(?<!\$)\{([A-Za-z_]\w*)\}")


def takes_command(workload: Workload) -> bool:
    """Return whether a workload runs the user's program."""
    return any("{command}" in step.run for step in workload.phases)


def programs_of(command: Sequence[str], invocation: Invocation) -> list[list[str]]:
    """Return the words of each program. A shell line is one word."""
    return [[line] for line in command] if invocation.shell else [list(command)]


def names_in(texts: Iterable[str]) -> set[str]:
    """Return the names that these texts have in braces."""
    return {name for text in texts for name in _PLACEHOLDER.findall(text)}


def sweepable(words: Sequence[str], invocation: Invocation) -> set[str]:
    """Return the names that a setting can fill in, for one program."""
    return names_in([*words, invocation.prepare, *invocation.env.values(), *invocation.fetch])


def filled(text: str, values: Mapping[str, Scalar]) -> str:
    """Fill in the names that have a value. Other braces are the program's own, as awk's are."""
    return _PLACEHOLDER.sub(lambda found: spell(values.get(found[1], found[0])), text)


def swept_values(workload: Workload, values: Mapping[str, Scalar]) -> dict[str, Scalar]:
    """Return those of a run's values that are for the command line, and not the workload's."""
    return {name: value for name, value in values.items() if name not in workload.parameters}


def argv_of(
    workload: Workload, run: PlannedRun, command: Sequence[str], invocation: Invocation
) -> list[str]:
    """Return what a run's `{command}` stands for."""
    values = swept_values(workload, run.parameters | run.secrets)
    words = [filled(word, values) for word in programs_of(command, invocation)[run.program]]
    return [*SHELL, *words] if invocation.shell else words


def as_typed(argv: Sequence[str], invocation: Invocation) -> str:
    """Return a run's command as one line of a shell."""
    return argv[-1] if invocation.shell else shlex.join(argv)


def invoked(workload: Workload, run: PlannedRun, invocation: Invocation) -> Workload:
    """Return the workload with the user's loop, limit, environment and prepare step."""
    values = swept_values(workload, run.parameters | run.secrets)

    def literal(text: str) -> str:
        return filled(text, values).replace("{", "{{").replace("}", "}}")

    env = {name: literal(value) for name, value in invocation.env.items()}
    phases, setups = [], list(workload.setups)
    for step in workload.phases:
        if "{command}" in step.run:
            step = replace(
                step,
                env=step.env | env,
                repeat=step.repeat or invocation.loop,
                timeout_s=invocation.timeout_s or step.timeout_s,
            )
            if invocation.prepare:
                where = "main" if step.on == "mpi" else step.on
                argv = [*SHELL, literal(invocation.prepare)]
                setups.append(Step(run=argv, on=where, when=step.when, env=step.env, cwd=step.cwd))
        phases.append(step)
    return replace(workload, phases=phases, setups=setups)
