import base64
import json
import socket
import ssl
import time
from contextlib import suppress

import pytest
from hypothesis import given
from hypothesis import strategies as st

from harness.core.errors import ConfigError, LabError, TransientError
from harness.core.journal import Gap
from harness.core.recording import read_recording
from harness.core.writer import Writer, new_header
from harness.meters import bmc, contract, redfishschema
from harness.recorder.recorder import Recorder
from tests.meters.devices import (
    PASSWORD,
    capture,
    damaged,
    free_port,
    http_device,
    launched,
    meter,
    self_signed,
)
from tests.support import program

ROOT = "/redfish/v1"
LOGIN = {"user": "lab", "password_env": "BMC_PASSWORD"}
BASIC = "Basic " + base64.b64encode(f"lab:{PASSWORD}".encode()).decode()


@pytest.fixture(autouse=True)
def secrets(monkeypatch):
    monkeypatch.setenv("BMC_PASSWORD", PASSWORD)
    monkeypatch.setenv("BMC_WRONG", "a-wrong-secret")


def link(path):
    return {"@odata.id": path}


def service(**chassis):
    """Documents by path. Each chassis is its resources by name, plus plain properties in `own`."""
    tree = {f"{ROOT}/Chassis": {"Members": [link(f"{ROOT}/Chassis/{name}") for name in chassis]}}
    for name, resources in chassis.items():
        path = f"{ROOT}/Chassis/{name}"
        below = {key: value for key, value in resources.items() if key != "own"}
        tree[path] = resources.get("own", {}) | {key: link(f"{path}/{key}") for key in below}
        tree |= {f"{path}/{key}": value for key, value in below.items()}
    return tree


def watts(value):
    return {"Power": {"PowerControl": [{"PowerConsumedWatts": value}]}}


def recorded(maker, thermal="thermal"):
    return {
        "Power": capture(f"redfish/{maker}_power"),
        "Thermal": capture(f"redfish/{maker}_{thermal}"),
    }


class Bmc:
    """Has eight session slots, like the iDRACs in check_redfish's reports."""

    def __init__(self, tree=None, sessions=f"{ROOT}/SessionService/Sessions"):
        self.tree, self.sessions = tree or service(one=watts(200)), sessions
        self.tokens, self.logins, self.peak, self.requests = set(), 0, 0, []
        self.down = False

    def __call__(self, request):
        self.requests.append((request.command, request.path))
        token = request.headers.get("X-Auth-Token")
        if self.down:
            return None
        if request.command == "POST":
            return self.login(request)
        if token not in self.tokens and request.headers.get("Authorization") != BASIC:
            request.wfile.write(b"HTTP/1.1 401 No\r\nTransfer-Encoding: chunked\r\n\r\nff\r\n{")
            return None
        if request.command == "DELETE":
            self.tokens.remove(request.path.removeprefix(f"{self.sessions}/"))
            return 200, {}, {}
        return self.tree.get(request.path, (404, {}, {}))

    def login(self, request):
        if request.path != self.sessions:
            return 405, {}, {}
        if json.loads(request.body) != {"UserName": "lab", "Password": PASSWORD}:
            return 401, {}, request.body
        if len(self.tokens) >= 8:
            return 503, {}, {"error": {"@Message.ExtendedInfo": [{"MessageId": "iDRAC.RAC0218"}]}}
        self.logins += 1
        self.tokens.add(token := f"token{self.logins}")
        self.peak = max(self.peak, len(self.tokens))
        # A full URL, and of another origin: only its path may be used.
        return (
            201,
            {
                "X-Auth-Token": token,
                "Location": f"http://127.0.0.1:{free_port()}{self.sessions}/{token}",
            },
            {},
        )


def plain(address, **keys):
    return meter("redfish", **{"tls": False, "period_s": 0.01} | LOGIN | address | keys)


def read(tree, **keys):
    with http_device(Bmc(tree)) as address:
        return contract.check(plain(address, **keys))


@pytest.fixture(scope="module")
def sushy(tmp_path_factory):
    folder, port = tmp_path_factory.mktemp("sushy"), free_port()
    tree = service(
        **{"System.Embedded.1": recorded("dell"), "1": recorded("hpe")},
        ilo4=recorded("hpe", "ilo4_thermal"),
    )
    for path, document in tree.items():
        (place := folder / path.removeprefix(f"{ROOT}/")).mkdir(parents=True, exist_ok=True)
        (place / "index.json").write_text(json.dumps(document))
    pin = self_signed(pem := folder / "bmc.pem")

    def listening():
        with socket.socket() as probe:
            return probe.connect_ex(("127.0.0.1", port)) == 0

    command = [program("sushy-static"), "-i", "127.0.0.1", "-p", str(port), "-m", folder]
    with launched([*command, "-c", pem, "-k", pem], folder / "log", listening):
        yield {"host": "127.0.0.1", "port": port, "fingerprint": pin, "period_s": 0.01}


@pytest.mark.system
@pytest.mark.parametrize(
    ("chassis", "expected"),
    [
        (
            "System.Embedded.1",
            {
                "bmc_w": 429,
                "cpu_temp_c": 40,
                "system_board_fan1a_rpm": 17760,
                "system_board_fan1b_rpm": 15360,
            },
        ),
        ("1", {"bmc_w": 221, "inlet_temp_c": 19, "fan_1_pct": 23, "fan_2_pct": 23}),
        ("ilo4", {"bmc_w": 221, "inlet_temp_c": 19, "p_s_2_zone_temp_c": 34, "fan_1_pct": 17}),
    ],
)
def test_reads_dell_and_hpe_replies_from_sushy(sushy, chassis, expected):
    got = contract.check(meter("redfish", chassis=chassis, **sushy, **LOGIN))
    assert {name: got[f"n1/{name}"] for name in expected} == expected
    assert [key for key in got if key.endswith("_w")] == ["n1/bmc_w"]


def test_the_new_schema():
    temperatures = [
        {"DeviceName": "CPU0", "Reading": 51},
        {"DeviceName": "CPU1", "Reading": 55},
        {"DataSourceUri": f"{ROOT}/Chassis/u/Sensors/IntakeTemp", "Reading": 21.5},
    ]
    chassis = {
        "EnvironmentMetrics": capture("redfish/dmtf_mockup_environment_metrics"),
        "ThermalSubsystem": {"ThermalMetrics": link("/metrics")},
    }
    got = read(service(u=chassis) | {"/metrics": {"TemperatureReadingsCelsius": temperatures}})
    assert got == {
        "n1/bmc_w": 374,
        "n1/cpu_temp_c": 51,
        "n1/cpu2_temp_c": 55,
        "n1/inlet_temp_c": 21.5,
        "n1/chassis_fan_1_rpm": 1900,
        "n1/chassis_fan_2_rpm": 2100,
    }


def test_finds_the_total_sensor_on_a_later_page():
    sensors = {"Members": [link("/TotalEnergy")], "Members@odata.nextLink": "/more?$skip=1"}
    tree = service(u={"Sensors": sensors}) | {
        "/more?$skip=1": {
            "Members": [link("/TotalPower")],
            "Members@odata.nextLink": "/more?$skip=1",
        },
        "/TotalEnergy": capture("redfish/dmtf_mockup_sensor_total_energy"),
        "/TotalPower": capture("redfish/dmtf_mockup_sensor_total_power"),
    }
    assert read(tree) == {"n1/bmc_w": 374}


def test_adds_the_fitted_supplies_and_ignores_the_capacity():
    bays = f"{ROOT}/Chassis/1U/PowerSubsystem/PowerSupplies"
    tree = service(u={"PowerSubsystem": capture("redfish/dmtf_mockup_power_subsystem")}) | {
        bays: {"Members": [link("/1"), link("/2"), link("/3")]},
        "/1": {"Metrics": link("/1/m")},
        "/2": {"Metrics": link("/2/m")},
        "/3": {"Status": {"State": "Absent"}},
        "/1/m": capture("redfish/dmtf_mockup_power_supply_metrics"),
        "/2/m": {"InputPowerWatts": {"Reading": 10}},
    }
    assert read(tree) == {"n1/bmc_w": 947.4}


def test_an_enclosure_or_a_card_is_not_the_node():
    system = {"Links": {"ComputerSystems": [link("/s1")]}}
    shelf = {"own": {"ChassisType": "Enclosure"}} | watts(2000)
    tree = service(shelf=shelf, card=watts(70), blade={"own": system} | watts(250))
    assert read(tree) == {"n1/bmc_w": 250}
    for tree in (service(shelf=shelf), service(a=watts(1), b=watts(2))):
        with pytest.raises(ConfigError, match="set `chassis`"):
            read(tree)


def test_a_subsystem_is_not_the_node():
    controls = [{"PowerConsumedWatts": None}, {"PowerConsumedWatts": 80}]
    thermal = {"Temperatures": [{"Name": "CPU Temp", "ReadingCelsius": 44}]}
    tree = service(u={"Power": {"PowerControl": controls}, "Thermal": thermal})
    assert read(tree) == {"n1/bmc_w": None, "n1/cpu_temp_c": 44}


def test_zero_null_and_reordered_sensors():
    cpus = [{"Name": f"CPU{n} Temp", "ReadingCelsius": 40 + n} for n in (1, 2)]
    absent = {"Name": "CPU3 Temp", "ReadingCelsius": 0, "Status": {"State": "Absent"}}
    device = Bmc(service(u=watts(200) | {"Thermal": {"Temperatures": [*cpus, absent]}}))
    with http_device(device) as address, plain(address).open() as chassis:
        for idle in (0, None):
            device.tree = service(u=watts(idle) | {"Thermal": {"Temperatures": cpus[::-1]}})
            [reading] = chassis.read()
            assert reading.values == [None, 41, 42]
            assert "not measuring" in reading.notes[0].text


def test_one_failing_resource_does_not_lose_the_other():
    thermal = {"Temperatures": [{"Name": "CPU Temp", "ReadingCelsius": 44}]}
    assert read(service(u={"Power": (403, {}, {}), "Thermal": thermal})) == {"n1/cpu_temp_c": 44}
    device = Bmc(service(u=watts(200) | {"Thermal": thermal}))
    with http_device(device) as address, plain(address).open() as chassis:
        device.tree[f"{ROOT}/Chassis/u/Thermal"] = (500, {}, {})
        [reading] = chassis.read()
    assert reading.values == [200, None] and "HTTP 500" in reading.notes[0].text


def test_sensor_names():
    labels = ["02-CPU 1", "03-CPU 2", "CPU1 VR Temp", "System Board Inlet Temp", "PSU Inlet"]
    sensors = [(label, "C") for label in labels] + [("FAN1", "rpm"), ("FAN1", "rpm")]
    assert [(c.name, c.site) for c in bmc.sensor_channels("n1", sensors, 1)] == [
        ("cpu_temp_c", "cpu"),
        ("cpu2_temp_c", "cpu"),
        ("cpu1_vr_temp_c", ""),
        ("inlet_temp_c", "inlet"),
        ("psu_inlet_temp_c", ""),
        ("fan1_rpm", "fan"),
        ("fan1_2_rpm", "fan"),
    ]


def test_twenty_failing_runs_hold_one_slot_and_leave_none():
    device = Bmc()
    with http_device(device) as address:
        for run in range(20):
            driver = plain(address, chassis="one" if run % 2 else "none")
            with suppress(ConfigError, KeyboardInterrupt), driver.open():
                raise KeyboardInterrupt
    assert (device.logins, device.peak, device.tokens) == (20, 1, set())


def test_a_session_that_could_not_be_ended_is_ended_before_the_next():
    device = Bmc()
    with http_device(device) as address:
        for _ in range(3):
            with pytest.raises(TransientError), plain(address).open() as chassis:
                device.down = True
                chassis.read()
            device.down = False
        contract.check(plain(address))
    assert (device.peak, device.tokens) == (1, set())


def test_a_full_bmc_has_its_own_message_and_basic_needs_no_slot():
    device = Bmc()
    device.tokens = set(range(8))
    with http_device(device) as address:
        assert "session slots are taken" in str(contract.check_failure(plain(address)))
        assert contract.check(plain(address, login="basic")) == {"n1/bmc_w": 200}


def test_a_forgotten_token_costs_one_gap_and_one_login():
    device = Bmc(sessions=f"{ROOT}/Sessions")
    with http_device(device) as address, plain(address).open() as chassis:
        assert [chassis.read()[0].values for _ in range(5)] == [[200]] * 5
        device.tokens.clear()
        with pytest.raises(TransientError, match="forgot"):
            chassis.read()
        assert chassis.read()[0].values == [200]
        device.tokens.clear()  # so the final DELETE gets 401 too
    assert device.logins == 2 and device.requests[-1][0] == "DELETE"


def test_a_recording_survives_a_forgotten_token_and_holds_no_secret(tmp_path):
    device = Bmc()

    def await_more_readings():
        wanted, deadline = recorder.feeds[0].readings + 5, time.monotonic() + 60
        while recorder.feeds[0].readings < wanted:
            assert time.monotonic() < deadline
            time.sleep(0.01)

    with (
        http_device(device) as address,
        Recorder([plain(address)]) as recorder,
        Writer(tmp_path, new_header("record", "test")) as writer,
        recorder.recording(writer),
    ):
        await_more_readings()
        device.tokens.clear()
        await_more_readings()
    gaps = [gap for gap in read_recording(tmp_path).of(Gap) if gap.end_ns]
    assert gaps and (device.logins, device.tokens) == (2, set())
    kept = "".join(path.read_text() for path in tmp_path.rglob("*.*"))
    assert ",200" in kept and PASSWORD not in kept and "token1" not in kept


@pytest.mark.parametrize("login", ["session", "basic"])
def test_a_wrong_password_is_tried_once(login):
    device = Bmc()
    with http_device(device) as address:
        error = contract.check_failure(plain(address, password_env="BMC_WRONG", login=login))
    assert isinstance(error, ConfigError) and len(device.requests) == 1


def test_tls_trusts_a_ca_file_or_a_pin_and_sends_nothing_otherwise(tmp_path):
    pin, other_pin = self_signed(tmp_path / "bmc.pem"), self_signed(tmp_path / "other.pem")
    device, digits = Bmc(), pin.replace(":", "").lower()
    with http_device(device, tmp_path / "bmc.pem") as address:
        for trust in ({}, {"fingerprint": other_pin}, {"ca_file": str(tmp_path / "other.pem")}):
            error = contract.check_failure(plain(address, tls=True, **trust))
            assert type(error) is LabError and digits in str(error)
        assert device.requests == []
        for trust in ({"fingerprint": pin}, {"ca_file": str(tmp_path / "bmc.pem")}):
            assert contract.check(plain(address, tls=True, **trust)) == {"n1/bmc_w": 200}
        absent = plain(address, tls=True, ca_file=str(tmp_path / "absent.pem"))
        assert "cannot use ca_file" in str(contract.check_failure(absent))


@given(st.data())
def test_a_damaged_document_does_not_crash_the_decoder(data):
    name = data.draw(st.sampled_from(["dell_power", "hpe_thermal", "hpe_ilo4_thermal"]))
    document = {k: v for k, v in capture(f"redfish/{name}").items() if isinstance(v, list)}
    sensors = redfishschema.decode(data.draw(damaged(document))).values()
    assert all(sensor.value is None or abs(sensor.value) < 1e30 for sensor in sensors)
    labels = [(sensor.label, sensor.unit) for sensor in sensors if sensor.unit != "W"]
    assert len(bmc.sensor_channels("n1", labels, 1)) == len(labels)


def test_hpes_package_temperature_is_the_processors():
    labels = ["02-CPU 1", "03-CPU 2", "96-CPU 1 PkgTmp", "97-CPU 2 PkgTmp"]
    channels = bmc.sensor_channels("n1", [(label, "C") for label in labels], 1)
    assert {c.name: c.meaning for c in channels if c.site == "cpu"} == {
        "cpu_temp_c": "96-CPU 1 PkgTmp",
        "cpu2_temp_c": "97-CPU 2 PkgTmp",
    }


def test_a_total_with_no_unit_on_pages_that_overlap():
    sensors = f"{ROOT}/Chassis/DGX/Sensors"
    listed = [link(f"{sensors}/{name}") for name in [*range(300), "PWR_SYSTEM"]]
    first = {"Members": listed[:-1], "Members@odata.nextLink": f"{sensors}?$skip=1"}
    tree = service(DGX={"Sensors": first})
    tree |= {
        f"{sensors}?$skip=1": {"Members": listed[1:]},
        f"{sensors}/PWR_SYSTEM": {"Reading": 1950},
    }
    with http_device(Bmc(tree)) as address:
        for keys in ({}, {"power": f"{sensors}/PWR_SYSTEM"}):
            assert contract.check(plain(address, **keys), readings=1) == {"n1/bmc_w": 1950}


def test_a_key_names_any_field():
    power = {"PowerControl": [{"Oem": {"ts_fujitsu": {"Watts": 212}}}]}
    own = link(f"{ROOT}/Chassis/0")
    with http_device(Bmc(service(**{"0": {"Power": power, "own": own}}))) as address:
        driver = plain(address, power="Power#/PowerControl/0/Oem/ts_fujitsu/Watts")
        assert contract.check(driver, readings=1) == {"n1/bmc_w": 212}
        assert "no number at #/Oem" in str(
            contract.check_failure(plain(address, power="Power#/Oem"))
        )


def test_a_bmc_with_only_rsa_key_exchange_needs_the_key_that_the_error_names(tmp_path):
    keys = {"fingerprint": self_signed(tmp_path / "bmc.pem", old=True), "period_s": 0.01, **LOGIN}
    with http_device(Bmc(), tmp_path / "bmc.pem", ciphers="AES128-SHA") as address:
        driver = meter("redfish", **address, **keys)
        # Debian builds Python with OpenSSL's default ciphers, which include this one.
        if "AES128-SHA" in [c["name"] for c in ssl.create_default_context().get_ciphers()]:
            assert contract.check(driver, readings=1) == {"n1/bmc_w": 200}
        else:
            assert "old_ciphers = true" in str(contract.check_failure(driver))
        driver = meter("redfish", old_ciphers=True, **address, **keys)
        assert contract.check(driver, readings=1) == {"n1/bmc_w": 200}
