"""Choose the steps of a generic run from the machine and the time allowed."""

import itertools
import random
from collections import namedtuple

Machine = namedtuple("Machine", "cpus buffers link_mbit disk")
"""`buffers` maps a memory level to its size for each count of threads. `link_mbit` is 0 without
a peer."""

Load = namedtuple("Load", "kind duty size")
Step = namedtuple("Step", "label loads network disk")
"""One load for each of the first CPUs; (direction, Mbit/s or 0 for no limit); a disk operation."""

KINDS = ("int", "float", "vector")
DUTIES = (100, 50, 25, 75)
RATES_MBIT = (400, 5000, 200, 1000, 25000, 700, 2500, 100, 10000, 50)
SHARES = {"cpu": 0.36, "memory": 0.24, "network": 0.14, "disk": 0.04, "mix": 0.22}


def step(label, loads=(), network=None, disk=None):
    return Step(label, list(loads), network, disk)


def core_counts(cores):
    """Up to eight counts, ordered so that the first few already span the range."""
    fractions = (1, 0, 1 / 2, 1 / 4, 3 / 4, 1 / 8, 3 / 8, 5 / 8)
    counts = [max(1, round(cores * fraction)) for fraction in fractions]
    return sorted(set(counts), key=counts.index)


def spread(*axes):
    """Every combination, in an order that uses each value and pair of values as early as it can."""
    left, chosen, uses = list(itertools.product(*axes)), [], {}

    def parts(point):
        values = list(enumerate(point))
        return values + list(itertools.combinations(values, 2))

    while left:
        point = min(left, key=lambda p: sum(uses.get(part, 0) for part in parts(p)))
        left.remove(point)
        chosen.append(point)
        for part in parts(point):
            uses[part] = uses.get(part, 0) + 1
    return chosen


def cpu_steps(machine):
    return [
        step(f"{kind}_{count}c_{duty}", [Load(kind, duty, 0)] * count)
        for kind, count, duty in spread(KINDS[::-1], core_counts(len(machine.cpus)), DUTIES)
    ]


def memory_steps(machine):
    levels = sorted(machine.buffers)
    return [
        step(f"{kind}_{level}_{count}c", [Load(kind, 100, machine.buffers[level][count])] * count)
        for level, kind, count in spread(levels, ("read", "write"), core_counts(len(machine.cpus)))
    ]


def rates_mbit(machine):
    return [0] + [rate for rate in RATES_MBIT if rate <= 0.8 * machine.link_mbit]


def network_steps(machine):
    return [
        step(f"{direction}_{rate}mbit" if rate else f"{direction}_max", network=(direction, rate))
        for rate in rates_mbit(machine)
        for direction in ("send", "receive")
        if machine.link_mbit
    ]


def mixture(machine, number):
    draw = random.Random(number).choice
    # The first is everything at once, which bounds the range that a model is trained on.
    count = len(machine.cpus) if number == 1 else draw(range(len(machine.cpus))) + 1
    loads = []
    for _ in range(count):
        kind = draw((*KINDS, "read", "write"))
        size = 0 if kind in KINDS else machine.buffers[draw(sorted(machine.buffers))][count]
        loads.append(Load(kind, 100 if number == 1 else draw((100, *DUTIES)), size))
    network = (draw(("send", "receive")), 0 if number == 1 else draw(rates_mbit(machine)))
    disk = "read" if number == 1 else draw(("read", "write", None, None, None, None))
    return step(
        f"mix_{number}",
        loads,
        network if machine.link_mbit and number % 3 else None,
        disk if machine.disk else None,
    )


def plan(machine, duration_s):
    """Return the steps, which share the time equally: 5 s each in two minutes, 15 s in an hour."""
    count = round(duration_s / (5 * max(1, duration_s / 120) ** 0.323)) - 2
    families = {
        "cpu": cpu_steps(machine),
        "memory": memory_steps(machine),
        "network": network_steps(machine),
        "disk": [step(f"disk_{op}", disk=op) for op in ("write", "read") if machine.disk],
    }
    least = {"cpu": 4, "memory": len(machine.buffers), "network": 4, "disk": 2}
    total = sum(SHARES[name] for name in SHARES if families.get(name, True))
    steps = [step("idle_deep"), step("idle_shallow", [Load("nap", 100, 0)] * len(machine.cpus))]
    for name in ("cpu", "memory", "network", "disk"):
        steps += families[name][: max(least[name], round(count * SHARES[name] / total))]
    # A small machine runs out of plain steps. Mixtures take up some of that time, not all.
    mixtures = max(
        1, min(count + 2 - len(steps), max(len(steps) // 2, round(count * SHARES["mix"])))
    )
    return steps + [mixture(machine, number + 1) for number in range(mixtures)]
