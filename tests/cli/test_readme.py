"""The README's own commands, as a reader would paste them."""

import os
import re
import subprocess
import sys
from pathlib import Path

import pytest

from tests.support import ROOT

pytestmark = pytest.mark.system

README = (ROOT / "README.md").read_text()
ENVIRONMENT = os.environ | {"PATH": f"{Path(sys.executable).parent}:{os.environ['PATH']}"}


def block(language, opening):
    blocks = re.findall(rf"```{language}\n(.*?)```", README, re.DOTALL)
    [found] = [text for text in blocks if text.startswith(opening)]
    return found


def run(argv, folder, **more):
    result = subprocess.run(
        argv, cwd=folder, env=ENVIRONMENT | more, capture_output=True, text=True
    )
    assert result.returncode == 0, result.stdout + result.stderr
    return result


@pytest.mark.aside
def test_the_demo(tmp_path):
    assert "harness campaign npb" in run(["make", "--dry-run", "demo"], ROOT).stdout
    result = run(["harness", "campaign", "npb"], tmp_path)
    assert (
        "SIMULATED" in result.stderr.splitlines()[0]
        and "SIMULATED" in result.stdout.splitlines()[-1]
    )
    screen = result.stdout.splitlines()
    assert sum(-(-len(line) // 100) or 1 for line in screen) <= 25
    shown = [line.split()[0] for line in block("text", "One solution").splitlines() if line]
    assert {word for word in shown if word.strip("-")} <= set(result.stdout.split())
    costs = re.findall(r"(?m)^npb_(\w+)_W_each +1 +(\S+) +(\S+)", result.stdout)
    joules = {kernel: float(energy_j) for kernel, _, energy_j in costs}
    assert len(joules) == 5 and joules["ep"] > 2 * joules["is"]
    assert all(60 < float(energy_j) / float(time_s) < 115 for _, time_s, energy_j in costs)
    assert "Mop/s" in result.stdout and "Blend" not in result.stdout
    [folder] = (tmp_path / "results").glob("npb-simulated-*")
    whole = run(["harness", "show", folder, "--verbose"], tmp_path).stdout
    assert len(re.findall(r"(?m)^npb_\w+ +1 +n\d .* ok$", whole)) == 20
    assert {"dataset", "model.json", "report.html"} <= {path.name for path in folder.iterdir()}


def test_from_real_watts_to_a_deposit(tmp_path):
    result = run(["sh", "-ec", block("sh", "harness import")], tmp_path)
    assert "Held-out error" in result.stdout
    check = "assert len(watts) == len(dataset.samples) and 100 < watts.mean() < 700"
    check += "\nassert not [name for name in model.features if 'power' in name or 'energy' in name]"
    run([sys.executable, "-c", block("python", "import harness") + check], tmp_path)


def test_on_a_lab(bed, tmp_path):
    (tmp_path / ".ssh").mkdir()
    config = (bed.folder / "ssh_config").read_text()
    (tmp_path / ".ssh/config").write_text(config.replace("Host n", "Host node"))
    (tmp_path / "my-program").write_text('#!/bin/sh\ntest "$*" = "--size 3"\n')
    (tmp_path / "my-program").chmod(0o755)
    # The full campaign takes an hour, and its workloads have tests of their own.
    script = block("sh", "harness init").replace("--repeat 3", "--repeat 3 --dry-run")
    result = run([*bed.inside(), "sh", "-ec", script], tmp_path, HOME=str(tmp_path))
    assert re.search(r"(?m)^command_my-program\S* +3 ", result.stdout)


def test_every_link_in_the_manual_leads_somewhere():
    for page in [ROOT / "README.md", *ROOT.glob("docs/*.md")]:
        for file, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text()):
            target = page.parent / file if file else page
            assert target.is_file(), f"{page.name} links to {file}"
            headings = re.findall(r"(?m)^#+ (.*)", target.read_text()) if anchor else [""]
            slugs = [re.sub(r"[^\w -]", "", h.lower()).replace(" ", "-") for h in headings]
            assert anchor in slugs, f"{page.name} links to {file}#{anchor}"
