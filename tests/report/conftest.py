import pytest
from click.testing import CliRunner

from harness.cli.main import main
from harness.report.page import build_report
from tests.report import labs


def run(*arguments):
    """Run a command in this process, which has its libraries loaded already."""
    command = main.get_command(None, arguments[0])
    result = CliRunner().invoke(command, list(map(str, arguments[1:])), catch_exceptions=False)
    assert result.exit_code == 0, result.output


@pytest.fixture(scope="session")
def campaign(tmp_path_factory):
    path = labs.campaign(tmp_path_factory.mktemp("campaign") / "result")
    run("train", path, "--model", "linear", "--out", path / "model.json")
    run("ablate", path, "--model", "linear", "--steps", "ts")
    run("compare", path, "--models", "linear,xgboost", "--folds", 2)
    return path


@pytest.fixture(scope="session")
def h100(tmp_path_factory):
    path = tmp_path_factory.mktemp("h100") / "result"
    run("import", "example:h100", "--out", path)
    run("train", path, "--model", "linear", "--out", path / "model.json")
    run("report", path)
    return path


@pytest.fixture(scope="session")
def fleet(tmp_path_factory):
    path = labs.recording(tmp_path_factory.mktemp("fleet") / "result", nodes=6, length_s=150_000)
    build_report(path)
    return path


@pytest.fixture(scope="session")
def replay(tmp_path_factory):
    path = tmp_path_factory.mktemp("replay") / "result"
    run("tune", "--replay", labs.relaxations(path.with_name("sor.csv")), "--out", path)
    return path


@pytest.fixture(scope="session")
def servers(tmp_path_factory):
    path = labs.servers(tmp_path_factory.mktemp("servers") / "result")
    build_report(path)
    return path


@pytest.fixture(scope="session")
def variants(tmp_path_factory):
    path = labs.variants(tmp_path_factory.mktemp("variants") / "result")
    model = path / "model.json"
    run("train", path, "--model", "linear", "--target", "energy_j", "--curve", "--out", model)
    build_report(path)
    return path
