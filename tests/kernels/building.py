"""Compile and check variants on this machine, as a node does."""

import json
import subprocess

from harness.kernels.kernel import driver_files, load_kernel
from tests.support import ROOT, program


def bundled_kernel(name):
    return load_kernel(ROOT / "workloads" / name)


class Bench:
    def __init__(self, folder, kernel, flags=None):
        self.folder, self.kernel, self.references = folder, kernel, {}
        self.flags = flags or kernel.manifest.flags
        for name, text in driver_files().items():
            (folder / name).write_text(text)
        subprocess.run([program("cc"), "-O2", "-c", "driver.c"], cwd=folder, check=True)

    def execute(self, code, point, *arguments):
        (self.folder / "variant.c").write_text(self.kernel.program(code, point))
        build = ["cc", *self.flags, "variant.c", "driver.o", "-lm", "-o", "variant"]
        subprocess.run(build, cwd=self.folder, check=True)
        command = ["./variant", *map(str, arguments)]
        return subprocess.run(command, cwd=self.folder, capture_output=True, text=True)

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
