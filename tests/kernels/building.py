"""Compile and check variants on this machine, as a node does."""

import functools
import json
import os
import random
import subprocess
import tempfile
from dataclasses import replace
from pathlib import Path

from harness.core.errors import ConfigError
from harness.kernels.kernel import LINK, SANITISERS, driver_files, load_kernel
from tests.kernels.nests import NESTS, random_recipe
from tests.support import ROOT, program

SANITISED = ["-O0", "-ffp-contract=off", "-fopenmp", *SANITISERS[0]]
ENVIRONMENT = {"ASAN_OPTIONS": "detect_leaks=0", "OMP_NUM_THREADS": "3"}


def bundled_kernel(name):
    return load_kernel(ROOT / "workloads" / name)


@functools.cache
def _driver():
    with tempfile.TemporaryDirectory() as scratch:
        source = ROOT / "harness/kernels/driver.c"
        subprocess.run([program("cc"), "-std=c99", "-O2", "-c", source], cwd=scratch, check=True)
        return Path(scratch, "driver.o").read_bytes()


class Bench:
    def __init__(self, folder, kernel, flags=None):
        self.folder, self.kernel, self.references = folder, kernel, {}
        self.flags = flags
        for name, text in driver_files().items():
            (folder / name).write_text(text)
        (folder / "driver.o").write_bytes(_driver())

    def execute(self, code, point, *arguments):
        (self.folder / "variant.c").write_text(self.kernel.program(code, point))
        for name, data in self.kernel.input_files(point).items():
            (self.folder / name).write_bytes(data)
        flags = self.flags or self.kernel.flags(point)
        build = ["cc", *flags, "variant.c", "driver.o", *LINK, "-o", "variant"]
        subprocess.run(build, cwd=self.folder, check=True)
        command = ["./variant", *map(str, arguments)]
        return subprocess.run(
            command, cwd=self.folder, env=os.environ | ENVIRONMENT, capture_output=True, text=True
        )

    def check(self, code, point, least_s=0):
        problem = self.kernel.problem(point)
        if problem not in self.references:
            self.references[problem] = name = f"reference{len(self.references)}"
            result = self.execute(self.kernel.plain(point), point, "reference", name)
            assert result.returncode == 0, result.stderr
        roundings = self.kernel.manifest.roundings
        return self.execute(code, point, "measure", self.references[problem], least_s, roundings)

    def measure(self, point, least_s=0, code=None):
        result = self.check(code or self.kernel.variant(point), point, least_s)
        assert result.returncode == 0, (point, result.stderr)
        return json.loads(result.stdout)


def own_kernel(folder, source, recipe, manifest=None):
    """Write a user's kernel into a folder, and load it."""
    folder.mkdir(parents=True, exist_ok=True)
    (folder / "k.c").write_text(source)
    (folder / "k.chill").write_text(recipe)
    manifest = manifest or '[constants]\nN = "size"\n[parameters]\nsize = [23]\n'
    (folder / "kernel.toml").write_text(f'source = "k.c"\nrecipe = "k.chill"\n{manifest}')
    return load_kernel(folder)


def random_trials(folder, name, seed, count):
    """Yield each random recipe that is accepted, and why its result differs in any bit, if so."""
    draw = random.Random(f"{name} {seed}")
    manifest = 'roundings = 0\n[constants]\nN = "size"\n[parameters]\nsize = [23]'
    kernel = own_kernel(folder, NESTS[name], "", manifest)
    bench, point = Bench(folder, kernel, SANITISED), {"size": draw.choice([11, 17, 23])}
    while count:
        recipe = random_recipe(draw, kernel.nest(point))
        try:
            code = replace(kernel, script=recipe).variant(point)
        except ConfigError:
            continue
        result, count = bench.check(code, point), count - 1
        yield recipe, f"{point}: {result.stderr}" if result.returncode else ""
