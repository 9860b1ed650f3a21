import os
import re
import struct
import subprocess

import pytest
from hypothesis import given
from hypothesis import strategies as st
from msgspec.structs import replace

from harness.core.errors import ConfigError, TransientError
from harness.core.notes import Note
from harness.meters import contract, ipmi_session
from harness.meters.driver import configure
from harness.meters.ipmi import Ipmi, IpmiConnection, decode_dcmi
from harness.meters.ipmi_sensors import Repository, declare, parse
from harness.sim.lab import SECRET_ENV
from tests.ipmi_sim import CELSIUS, PASSWORD, PASSWORD_ENV, RPM, WATTS, SimSensor, ipmi_sim
from tests.metering import (
    closed_gaps,
    emulated_meter,
    gain_readings,
    idle_lab,
    recording,
    rows,
    until,
)
from tests.support import program

DCMI = bytes.fromhex("dc a8 00 46 00 36 01 af 00 00 f1 53 65 e8 03 00 00 40")
INACTIVE = b"\xdc" + bytes(17)


def record(number, name, unit=1, m=1, *, entity=(7, 1), **fields):
    """Return a full sensor record; `fields` such as at15=0x80 set other bytes of its body."""
    body = bytearray(43)
    body[:5], body[8], body[16], body[19] = (0x20, 0, number, *entity), 1, unit, m
    body[42] = 0xC0 | len(name)
    for key, value in fields.items():
        body[int(key[2:])] = value
    return struct.pack("<HBBB", number, 0x51, 1, 43 + len(name)) + body + name.encode()


class Bmc:
    """Replies from a table: each sensor is its record and its raw reading."""

    def __init__(self, sensors, dcmi=(0xC1, b""), largest=255):
        self.sensors, self.dcmi, self.largest = sensors, dcmi, largest

    def ask(self, netfn, command, data, lun=0):
        if (netfn, command) == (0x2C, 2):
            return self.dcmi
        if (netfn, command) == (4, 0x2D):
            raw = next(raw for record, raw in self.sensors if record[7] == data[0])
            return (0xCB, b"") if raw is None else (0, bytes((raw, 0xC0)))
        if (netfn, command) == (0x0A, 0x22):
            return 0, b"\7\0"
        if (netfn, command) != (0x0A, 0x23) or not self.sensors:
            return 0xC1, b""
        reservation, index, offset, size = struct.unpack("<HHBB", data)
        if size > self.largest or (offset and reservation != 7):
            return 0xCA if size > self.largest else 0xC5, b""
        following = index + 1 if index + 1 < len(self.sensors) else 0xFFFF
        return 0, struct.pack("<H", following) + self.sensors[index][0][offset : offset + size]


def connect(bmc, **keys):
    config = Ipmi(name="m", driver="ipmi", node="n1", host="h", user="u", password_env="P", **keys)
    return IpmiConnection(config, bmc)


def values(meter):
    return dict(zip((c.name for c in meter.channels), meter.read()[0].values, strict=True))


TEMPERATURE = record(1, "CPU Temp"), 41
SUPPLIES = [(record(2, "PS1 Input Power", 6, 4), 30), (record(3, "PS2 Input Power", 6, 4), 0)]


def test_dcmi_gives_the_present_watts_and_not_the_average():
    assert values(connect(Bmc([], (0, DCMI)))) == {"bmc_w": 168}


def test_an_inactive_measurement_is_no_zero():
    (reading,) = connect(Bmc([TEMPERATURE], (0, INACTIVE))).read()
    assert reading.values == [None, 41] and reading.notes[0].text == "power measurement inactive"
    assert decode_dcmi(0, DCMI[:-1] + b"\0").code == "dcmi_inactive_with_watts"


def test_an_early_openbmc_is_believed_only_on_request():
    unflagged = b"\xdc" + struct.pack("<H", 319) + bytes(15)
    (reading,) = connect(Bmc([], (0, unflagged))).read()
    assert reading.values == [None] and 'power = "dcmi"' in reading.notes[0].text
    assert values(connect(Bmc([], (0, unflagged)), power="dcmi")) == {"bmc_w": 319}
    assert values(connect(Bmc([], (0, INACTIVE)), power="dcmi")) == {"bmc_w": None}


def test_a_failed_read_does_not_cost_the_channel():
    meter = connect(bmc := Bmc([], (0xFF, b"")))
    assert values(meter) == {"bmc_w": None}
    bmc.dcmi = 0, DCMI
    assert values(meter) == {"bmc_w": 168}


def test_without_dcmi_temperatures_are_kept_and_the_watt_sensors_are_listed():
    meter = connect(Bmc([TEMPERATURE, *SUPPLIES]))
    assert values(meter) == {"cpu_temp_c": 41}
    assert re.search("unsupported.*'PS1 Input Power', 'PS2 In", meter.read()[0].notes[0].text)
    with pytest.raises(ConfigError, match=r"unsupported.*PS1 Input Power"):
        connect(Bmc([TEMPERATURE, *SUPPLIES]), power="dcmi")


def test_supplies_are_added_only_on_request_and_only_when_all_answer():
    assert values(connect(Bmc(SUPPLIES), power=["PS? Input Power"])) == {"bmc_w": 120}
    with pytest.raises(ConfigError, match="for their sum"):
        connect(Bmc(SUPPLIES), power="PS? Input Power")
    for raw in (None, 0xFF):
        bmc = Bmc([SUPPLIES[0], (SUPPLIES[1][0], raw)])
        assert values(connect(bmc, power=["PS*"])) == {"bmc_w": None}


@pytest.mark.parametrize("largest", [255, 16])
def test_a_dell_has_twin_names_and_coarse_steps(largest):
    sensors = [
        (record(0x0F, "Temp", entity=(3, 2)), 55),
        (record(0x0E, "Temp", entity=(3, 1)), 44),
        (record(4, "Inlet Temp", at15=0x80), 0xFE),
        (record(0x30, "Fan1", 18, 120), 42),
        (record(0x77, "Pwr Consumption", 6, 14), 12),
        (record(0x0E, "Other Owner", at0=0x2C), 1),
    ]
    meter = connect(Bmc(sensors, (0, INACTIVE), largest), sensors=["*"])
    assert values(meter) == {
        "bmc_w": 168,
        "cpu_temp_c": 44,
        "cpu2_temp_c": 55,
        "inlet_temp_c": -2,
        "fan1_rpm": 5040,
        "bmc_pwr_consumption_w": 168,
    }
    assert [(c.name, c.step) for c in meter.channels if c.site == "bmc"] == [("bmc_w", 14)]
    assert {c.unit for c in meter.channels if c.role == "feature"} == {"C", "rpm"}


def test_a_misspelt_sensor_names_the_nearest():
    with pytest.raises(ConfigError, match="did you mean 'CPU Temp'"):
        connect(Bmc([TEMPERATURE]), sensors=["CPU Tmp"])


def test_the_formula_and_the_flags():
    # (59 x raw - 20 x 10^1) x 10^-3
    sensor = parse(record(1, "12V", 4, 59, at21=0xEC, at22=0xC0, at24=0xD1))
    assert sensor.decode(b"\xcf\xc0") == 12.013
    assert [sensor.decode(reply) for reply in (b"\xcf\xe0", b"\xcf\x80", b"\xcf")] == [None] * 3


@given(st.lists(st.tuples(st.integers(0, 55), st.integers(0, 255)), max_size=8), st.binary())
def test_damaged_records_and_replies_crash_nothing(changes, reply):
    data = bytearray(record(1, "CPU Temp"))
    for at, byte in changes:
        data[at] = byte
    if sensor := parse(bytes(data)):
        assert len(declare([sensor, sensor], "n1", 1)) == 2
        assert isinstance(sensor.decode(reply), float | None)
    found = decode_dcmi(0, reply)
    assert found.text if isinstance(found, Note) else 0 < found < 0xFFFF


@given(st.sampled_from([0, 0xC0, 0xC5, 0xCA]), st.binary(max_size=40))
def test_a_bmc_that_repeats_itself_cannot_hold_the_reader(code, reply):
    try:
        assert len(list(Repository(lambda *_: (code, reply)).records())) <= 2
    except TransientError as error:
        assert "cannot list its sensors" in str(error)


def test_the_contract_against_the_emulator(monkeypatch):
    with emulated_meter(driver="ipmi", period_s=0.05) as (_, driver):
        last = contract.check(driver)
        monkeypatch.setattr(ipmi_session, "IDLE_LIMIT_S", 0)  # a new login for every request
        assert contract.check(driver, readings=1).keys() == last.keys()
    assert 55 < last["n1/bmc_w"] < 66 and 35 < last["n1/cpu_temp_c"] < 45


def test_a_bmc_that_hangs_in_the_login_is_given_up_and_then_tried_afresh():
    with emulated_meter(driver="ipmi") as (simulator, driver):
        simulator.fault("m", "login_hang")
        error = contract.check_failure(replace(driver, timeout_s=1))
        assert isinstance(error, TransientError) and "did not answer" in str(error)
        simulator.fault("m", None)
        with driver.open() as meter:
            assert meter.read()[0].values[0] > 0


@pytest.mark.parametrize("stage", [None, "EXPECTINGRAKP2", "ESTABLISHED"])
def test_a_lost_packet_is_made_up_for(monkeypatch, stage):
    sent, transmit = [], ipmi_session._Session._xmit_packet

    def lossy(session, *arguments, **options):
        sent.append(session.sessioncontext)
        if sent[-1] != stage or sent.count(stage) > 1:
            transmit(session, *arguments, **options)

    monkeypatch.setattr(ipmi_session._Session, "_xmit_packet", lossy)
    with emulated_meter(driver="ipmi") as (_, driver), driver.open() as meter:
        assert meter.read()[0].values[0] > 0 and stage in sent


@pytest.mark.parametrize("reply", [None, b"\xc1"])
def test_suite_3_follows_a_bad_answer_to_suite_17(monkeypatch, reply):
    asked, transmit = [], ipmi_session._Session._xmit_packet

    def to_an_old_bmc(session, *arguments, **options):
        packet = session.netpacket
        if packet[4:6] == b"\x06\x10":  # Open Session: its privilege, and its authentication
            asked.append((packet[17], packet[28]))
            if packet[28] == 3:
                return reply and session._got_rmcp_response(bytearray(reply))
        return transmit(session, *arguments, **options)

    monkeypatch.setattr(ipmi_session._Session, "_xmit_packet", to_an_old_bmc)
    with emulated_meter(driver="ipmi", timeout_s=1) as (_, driver), driver.open() as meter:
        assert meter.read()[0].values[0] > 0
    assert asked == [(2, 3), (2, 1)]


def test_a_bmc_key_in_hexadecimal():
    assert ipmi_session.bmc_key("0x" + "00ff" * 10) == b"\0\xff" * 10
    assert ipmi_session.bmc_key("plain") == b"plain"
    with pytest.raises(ConfigError, match="put 0x"):
        ipmi_session.bmc_key("00ff" * 10)


def test_sensors_are_listed_again_only_when_the_list_has_changed():
    class Versioned(Bmc):
        version, listings = b"one", 0

        def ask(self, netfn, command, data, lun=0):
            self.listings += (netfn, command) == (0x0A, 0x23)
            if (netfn, command) == (0x0A, 0x20):
                return 0, self.version
            return super().ask(netfn, command, data)

    bmc = Versioned([TEMPERATURE])
    assert values(connect(bmc)) == values(connect(bmc)) and bmc.listings == 1
    bmc.version, bmc.sensors = b"two", [(record(1, "Inlet Temp"), 20)]
    assert values(connect(bmc)) == {"inlet_temp_c": 20}


@pytest.mark.system
@pytest.mark.parametrize("cipher", ["3", "17"])
def test_ipmitool_reads_our_emulator(cipher):
    with emulated_meter(driver="ipmi", emulator={"gain": 2}) as (_, driver):
        login = ["-I", "lanplus", "-C", cipher, "-H", driver.host, "-p", str(driver.port)]
        command = [program("ipmitool"), *login, "-U", driver.user, "-E"]
        env = os.environ | {"IPMI_PASSWORD": os.environ[SECRET_ENV]}
        power, sensors = (
            subprocess.run([*command, *words], env=env, text=True, capture_output=True).stdout
            for words in (["dcmi", "power", "reading"], ["sdr"])
        )
    assert 110 < int(re.search(r"Instantaneous power reading: +(\d+)", power)[1]) < 132
    assert re.search(r"CPU Temp +\| [34]\d degrees C +\| ok", sensors)
    assert re.search(r"Pwr Consumption +\| 1[123]\d Watts", sensors)


@pytest.fixture
def openipmi(tmp_path, monkeypatch):
    monkeypatch.setenv(PASSWORD_ENV, PASSWORD)
    sensors = [
        SimSensor("Temp", CELSIUS, 52, entity=(3, 2)),
        SimSensor("Temp", CELSIUS, 41, entity=(3, 1)),
        SimSensor("Fan 1", RPM, 4200, step=100),
        SimSensor("Sys Power", WATTS, 180, step=2),
    ]
    with ipmi_sim(tmp_path / "bmc", sensors=sensors) as sim:
        yield sim, configure(idle_lab(sim.table(name="m", period_s=0.1)))[0]


@pytest.mark.system
def test_openipmi_is_read_and_no_login_is_left_behind(openipmi):
    _, driver = openipmi
    expected = {"n1/bmc_w": 180, "n1/cpu_temp_c": 41, "n1/cpu2_temp_c": 52, "n1/fan_1_rpm": 4200}
    until(lambda: contract.check(driver, readings=1) == expected)
    for _ in range(80):  # more than it has session slots
        with driver.open() as meter:
            assert meter.read()[0].values[0] == 180


@pytest.mark.system
def test_a_wrong_password_or_user_is_a_mistake_and_not_an_outage(openipmi, monkeypatch):
    _, driver = openipmi
    errors = [contract.check_failure(replace(driver, user="nobody"))]
    monkeypatch.setenv(PASSWORD_ENV, "not-the-password")
    errors.append(contract.check_failure(driver))
    assert all(isinstance(e, ConfigError) and "password_env" in str(e) for e in errors), errors


@pytest.mark.system
def test_a_restart_of_the_bmc_is_a_gap(openipmi, tmp_path):
    sim, driver = openipmi
    with recording(path := tmp_path / "out", [replace(driver, timeout_s=2)]) as recorder:
        gain_readings(recorder.feeds[0], 2)
        sim.stop()
        sim.set("Sys Power", 200)
        sim.start()
        until(lambda: rows(path, "m")[-1][1] == 200)
    gap = closed_gaps(path, "m")[-1]
    assert {watts for t_ns, watts, *_ in rows(path, "m") if t_ns > gap.start_ns} <= {200, None}
    assert sim.host not in gap.reason
    for file in filter(os.path.isfile, path.rglob("*")):
        assert PASSWORD not in file.read_text()


@pytest.mark.system
def test_openipmi_takes_a_key_in_hexadecimal(tmp_path, monkeypatch):
    key = "80ff" * 8  # it holds only 16 bytes
    monkeypatch.setenv(PASSWORD_ENV, PASSWORD)
    monkeypatch.setenv("BMC_KEY", f"0x{key}")
    with ipmi_sim(tmp_path, more_lan=[f"bmc_key {key}"]) as sim:
        driver = configure(idle_lab(sim.table(kg_env="BMC_KEY")))[0]
        with driver.open() as meter:
            assert "bmc_w" in values(meter)
        assert "Kg" in str(contract.check_failure(replace(driver, kg_env=None)))
