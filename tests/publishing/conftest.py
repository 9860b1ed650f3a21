import os
import shutil

import pytest

from tests.publishing import sites
from tests.support import harness


@pytest.fixture(autouse=True)
def no_real_zenodo(monkeypatch):
    monkeypatch.delenv("ZENODO_TOKEN", raising=False)
    monkeypatch.delenv("ZENODO_URL", raising=False)


@pytest.fixture(scope="session")
def campaigns(tmp_path_factory):
    """Two campaigns that overlap in time. The second calls one of the machines otherwise."""
    folder = tmp_path_factory.mktemp("mlefevre")
    renamed = {"wombat-twin": "quokka-12", "quokka-30": "quokka-30"}
    return sites.record(folder / "quokka"), sites.record(folder / "b", nodes=renamed, day=1)


@pytest.fixture(scope="session")
def publish_both(campaigns):
    def run(out, order=1, **variables):
        arguments = [*campaigns[::order], "--out", out, *sites.OPTIONS, "--csv"]
        env = os.environ | {"BMC_PASS": "Tr0ub4dor&3"} | variables
        return harness("publish", *arguments, "--model", "linear", env=env)

    return run


@pytest.fixture(scope="session")
def deposit(tmp_path_factory, publish_both):
    publish_both(out := tmp_path_factory.mktemp("published") / "deposit")
    return out


@pytest.fixture
def copy(deposit, tmp_path):
    return shutil.copytree(deposit, tmp_path / "copy")
