"""The package as users install it: outside the checkout, from a wheel or from git."""

import subprocess
import sys
import sysconfig
import zipfile

import pytest

from tests.support import ROOT, program

pytestmark = pytest.mark.system


def run(*argv, **options):
    result = subprocess.run(list(map(str, argv)), capture_output=True, text=True, **options)
    assert result.returncode == 0, result.stdout + result.stderr
    return result.stdout


@pytest.mark.parametrize("way", ["wheel", "git"])
def test_an_installed_copy_runs_a_campaign(tmp_path, way):
    source = f"git+file://{ROOT}"
    if way == "wheel":
        run(sys.executable, "-m", "pip", "wheel", "--no-deps", "-w", tmp_path, ROOT)
        [source] = tmp_path.glob("*.whl")
        names = zipfile.ZipFile(source).namelist()
        assert "harness/_bundled/inventory/demo.toml" in names
        strays = [name for name in names if name.endswith(("/lab.toml", ".pyc"))]
        assert strays == ["harness/core/templates/lab.toml"]  # the wording of notes, and no lab
    program("git")
    python = tmp_path / "env/bin/python"
    run(sys.executable, "-m", "venv", "--without-pip", tmp_path / "env")
    run(
        sys.executable,
        "-m",
        "pip",
        "--python",
        python,
        "install",
        "--no-deps",
        "--no-compile",
        source,
    )
    # The libraries are borrowed, without the .pth file that leads to the checkout.
    [site] = tmp_path.glob("env/lib/*/site-packages")
    (site / "libraries.pth").write_text(sysconfig.get_path("purelib"))
    (tmp_path / "lab.toml").write_text('[[node]]\nname = "a"\nhost = "local"\ncores = 1')
    where = run(python, "-c", "import harness; print(harness.__file__)", cwd=tmp_path)
    assert where.startswith(str(site))
    installed = tmp_path / "env/bin/harness"
    options = ["--set", "size=S", "--set", "kernel=cg", "--repeat", "1"]
    assert "npb_cg_S" in run(installed, "campaign", "npb", *options, cwd=tmp_path)
    assert "5 measured runs" in run(
        installed, "campaign", "npb", "--lab", "demo", "--dry-run", cwd=tmp_path
    )
    assert "power_avg_w" in run(installed, "import", "example:h100", cwd=tmp_path)
