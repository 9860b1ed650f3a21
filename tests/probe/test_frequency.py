import pytest

from harness.probe.discovery import Discovery
from harness.probe.knobs import Knobs
from tests.sysfs import CPUS, cpufreq, snapshot

DRIVERS = ["acpi-cpufreq", "intel_cpufreq", "intel_pstate"]


def knobs_of(root, folder):
    return Knobs(Discovery(str(root)), str(folder), print)


def setting(root, name):
    return (root / CPUS / name).read_text().strip()


@pytest.mark.parametrize("driver", DRIVERS)
def test_pins_reads_back_and_restores(tmp_path, driver):
    root = cpufreq(tmp_path / "root", driver)
    original = snapshot(root)
    knobs = knobs_of(root, tmp_path)
    assert knobs.set(1200000, None) == 1200000
    if driver == "intel_pstate":
        assert setting(root, "cpufreq/policy1/scaling_max_freq") == "1200000"
    else:
        assert setting(root, "cpufreq/policy1/scaling_governor") == "userspace"
    assert knobs.frequency.describe()["boost"] is False
    assert knobs.set(2300000, True) == 2300000
    assert knobs.frequency.describe()["boost"] is True
    knobs.ledger.restore()
    assert snapshot(root) == original


def test_a_rounded_request_takes_the_nearest_step(tmp_path):
    knobs = knobs_of(cpufreq(tmp_path / "root"), tmp_path)
    assert knobs.set(1730000, None) == 1733000


def test_a_frequency_that_did_not_take_is_an_error(tmp_path):
    knobs = knobs_of(cpufreq(tmp_path / "root"), tmp_path)
    with pytest.raises(OSError, match=r"asked for 1500000 kHz, but .* reads 1733000"):
        knobs.set(1500000, None)


def test_a_later_probe_restores_what_an_earlier_one_wrote_down(tmp_path):
    root = cpufreq(tmp_path / "root")
    original = snapshot(root)
    knobs_of(root, tmp_path).set(1200000, False)
    assert snapshot(root) != original
    knobs_of(root, tmp_path).ledger.restore()
    assert snapshot(root) == original


def test_the_userspace_governor_gets_a_ceiling_too(tmp_path):
    root = cpufreq(tmp_path / "root", "intel_cpufreq")
    knobs_of(root, tmp_path).set(1200000, None)
    assert setting(root, "cpufreq/policy1/scaling_max_freq") == "1200000"


@pytest.mark.parametrize("driver", ["intel_cpufreq", "intel_pstate"])
def test_intel_holds_only_whole_steps_of_100_mhz(tmp_path, driver):
    root = cpufreq(tmp_path / "root", driver)
    knobs = knobs_of(root, tmp_path)
    assert knobs.set(2190000, None) == 2200000
    assert setting(root, "cpufreq/policy0/scaling_max_freq") == "2200000"
    with pytest.raises(OSError, match="asked for 1860000 kHz"):
        knobs.set(1860000, None)
