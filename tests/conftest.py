import os

import pytest
from hypothesis import HealthCheck, settings

from tests.support import IN_UNIT_TEST
from tests.testbed import running_bed

# Folders whose unit tests use no node.
NO_CAMPAIGNS = ("dataset", "importers", "models")

# Under `sudo pytest`, jobs would run as a user who cannot enter the tests' folders.
os.environ.pop("SUDO_UID", None)

settings.register_profile(
    "seeded",
    derandomize=True,
    deadline=None,
    max_examples=50,
    database=None,
    suppress_health_check=[HealthCheck.too_slow],
)
settings.load_profile("seeded")


@pytest.fixture(autouse=True)
def own_state(tmp_path_factory, monkeypatch):
    """Keep what `harness check` remembers out of the user's home."""
    monkeypatch.setenv("XDG_STATE_HOME", str(tmp_path_factory.getbasetemp() / "state"))


@pytest.fixture
def bed(tmp_path_factory):
    """Four real SSH nodes."""
    with running_bed(tmp_path_factory.mktemp("bed")) as running:
        yield running


@pytest.fixture
def bed_apart(tmp_path_factory):
    """Four real SSH nodes that share no files, with an ordinary user."""
    with running_bed(tmp_path_factory.mktemp("bed"), apart=True) as running:
        yield running


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    # Only one campaign at a time may use this machine as a node, so most tests share one worker.
    # The unit tests go first, on both, since they would take processor time from the campaigns.
    items.sort(key=lambda item: (_is_system(item), bool(item.get_closest_marker("last"))))
    for item in items:
        is_analysis = item.path.parent.name in NO_CAMPAIGNS and not _is_system(item)
        group = "aside" if is_analysis or item.get_closest_marker("aside") else "main"
        item.add_marker(pytest.mark.xdist_group(group))


@pytest.hookimpl(tryfirst=True)
def pytest_runtest_setup(item):
    # Not a fixture, since those of a wider scope run commands too, and are set up earlier.
    os.environ[IN_UNIT_TEST] = "" if _is_system(item) else "1"


def _is_system(item):
    return item.get_closest_marker("system") is not None


def pytest_sessionfinish(session):
    skipped = session.config.pluginmanager.get_plugin("terminalreporter").stats.get("skipped")
    if skipped and os.environ.get("CI"):
        print(f"\n{len(skipped)} tests were skipped, which fails CI")
        session.exitstatus = pytest.ExitCode.TESTS_FAILED
