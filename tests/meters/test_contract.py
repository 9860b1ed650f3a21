import subprocess
import sys
import threading
from contextlib import contextmanager
from types import SimpleNamespace

import pytest

from harness.core.channel import Channel
from harness.core.errors import TransientError
from harness.meters import contract
from harness.meters.driver import Driver, Reading


def channel(**fields):
    usual = {"name": "wall_w", "unit": "W", "node": "n1", "site": "wall", "period_s": 1}
    return Channel(**usual | fields)


def acme(**changes):
    usual = {"channels": [channel()], "info": {}, "read": lambda: [Reading([41.25])]}

    class Acme(Driver, frozen=True, kw_only=True):
        password_env: str = "ACME_PASSWORD"

        @contextmanager
        def open(self):
            yield SimpleNamespace(**usual | changes)

    return Acme(name="m", driver="acme", node="n1")


def test_a_sound_driver_passes():
    assert contract.check(acme()) == {"n1/wall_w": 41.25}


@pytest.mark.parametrize(
    ("changes", "words"),
    [
        ({"channels": [channel(name="wall")]}, "must end in _w"),
        ({"channels": [channel(role="feature")]}, "leak power"),
        ({"channels": [channel(node="n2")]}, "nodes"),
        ({"channels": [channel(), channel(name="psu_w")]}, "several wall"),
        ({"info": {"login": "hunter2"}}, "secret of `password_env`"),
        ({"info": {"port": object()}}, "JSON"),
        ({"read": lambda: [Reading([1, 2])]}, "one value a channel"),
        ({"read": lambda: [Reading([float("nan")])]}, "missing value is None"),
        ({"read": lambda: [Reading([None])]}, "every value was missing"),
        ({"read": lambda: [Reading([1], 2 * 10**18)]}, "monotonic_ns"),
    ],
)
def test_each_broken_promise_is_named(monkeypatch, changes, words):
    monkeypatch.setenv("ACME_PASSWORD", "hunter2")
    with pytest.raises(AssertionError, match=words):
        contract.check(acme(**changes))


def test_a_hung_driver_fails():
    release = threading.Event()
    with pytest.raises(AssertionError, match="bound every wait"):
        contract.check(acme(read=release.wait), deadline_s=0.05)
    release.set()


def test_a_failure_must_happen_and_keep_the_secret(monkeypatch):
    def read():
        raise TransientError("refused hunter2")

    monkeypatch.setenv("ACME_PASSWORD", "hunter2")
    with pytest.raises(AssertionError, match="holds the secret"):
        contract.check_failure(acme(read=read))
    with pytest.raises(AssertionError, match="expected to fail"):
        contract.check_failure(acme())


def test_needs_no_test_runner():
    code = "import sys, harness.meters.contract; sys.exit('pytest' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", code]).returncode == 0
