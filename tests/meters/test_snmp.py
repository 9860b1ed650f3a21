import os
import socket
import threading
from contextlib import suppress

import pytest
from hypothesis import given
from hypothesis import strategies as st
from pyasn1.codec.ber import decoder, encoder
from pysnmp.proto.api import v2c

from harness.core.errors import ConfigError, LabError, TransientError
from harness.meters import contract
from tests.meters.devices import free_port, launched, meter
from tests.support import UNPACKED_ENV, program, shared

COMMUNITY, AUTH, PRIV = "c0mmunity-secret", "auth-pass-secret", "priv-pass-secret"
V2C = {"community_env": "PDU_COMMUNITY"}
V3 = {"user": "lab", "auth_env": "PDU_AUTH", "priv_env": "PDU_PRIV"}
OURS = "1.3.6.1.4.1.8072.9999"
ENTERPRISES = "1.3.6.1.4.1."


@pytest.fixture(autouse=True)
def secrets(monkeypatch):
    for name, value in {"COMMUNITY": COMMUNITY, "AUTH": AUTH, "PRIV": PRIV}.items():
        monkeypatch.setenv(f"PDU_{name}", value)
    monkeypatch.setenv("PDU_WRONG", "a-wrong-secret")


def replay(walk, folder):
    """net-snmp's agent, serving a recorded walk."""
    port = free_port(socket.SOCK_DGRAM)
    lines = [
        f"agentaddress udp:127.0.0.1:{port}",
        f"rocommunity {COMMUNITY} 127.0.0.1",
        f"createUser lab SHA {AUTH} AES {PRIV}",
        f"createUser strong SHA-256 {AUTH} AES {PRIV}",
        "rouser lab priv",
        "rouser strong priv",
        f'override .{OURS}.1.0 octet_str "12.5"',
    ]
    for record in shared(f"captures/snmp/{walk}.snmprec").read_text().split():
        oid, tag, value = record.split("|")
        if tag == "6":
            lines.append(f"sysObjectID .{value}")
        else:
            lines.append(f"override .{oid} {'integer' if tag == '2' else 'uinteger'} {value}")
    (folder / "snmpd.conf").write_text("\n".join(lines) + "\n")
    command = [program("snmpd"), "-f", "-Lo", "-C", "-c", folder / "snmpd.conf", "-I", "-smux"]
    env = os.environ | UNPACKED_ENV | {"MIBS": "", "SNMP_PERSISTENT_DIR": str(folder / "state")}
    log = folder / "log"
    with launched(command, log, lambda: "NET-SNMP version" in log.read_text(), env=env):
        yield {"host": "127.0.0.1", "port": port, "timeout_s": 20}


@pytest.fixture(scope="module")
def ap8641(tmp_path_factory):
    yield from replay("apc-8641", tmp_path_factory.mktemp("snmpd"))


@pytest.fixture(scope="module")
def ap7902(tmp_path_factory):
    yield from replay("apc-7902b", tmp_path_factory.mktemp("snmpd"))


def check(nodes=("n1",), **keys):
    return contract.check(meter("snmp", nodes, period_s=0.01, **keys))


@pytest.mark.system
@pytest.mark.parametrize("login", [V2C, V3, V3 | {"user": "strong", "auth_protocol": "sha256"}])
def test_reads_apc_outlets_and_adds_two_supplies(ap8641, login):
    got = check(("n1", "n2"), profile="apc", outlets={"n1": 1, "n2": [3, 4]}, **ap8641, **login)
    assert (got["n1/wall_w"], got["n1/wall_a"], got["n1/wall_j"]) == (163, 0.9, 304.6 * 3.6e6)
    assert (got["n2/wall_w"], got["n2/wall_a"]) == (81 + 125, 1.1)


@pytest.mark.system
def test_reads_a_full_pdu_in_several_requests(ap8641):
    outlets = {f"n{n}": n for n in range(1, 25)}
    got = check(outlets, profile="apc", outlets=outlets, **ap8641, **V2C)
    assert sum(got[f"{node}/wall_w"] for node in outlets) == 1117
    assert len(got) == 72


@pytest.mark.system
def test_device_power_is_in_tens_of_watts(ap8641):
    assert check(profile="apc-total", outlets={"n1": 1}, **ap8641, **V2C)["n1/wall_w"] == 1210


@pytest.mark.system
def test_current_becomes_watts_and_is_kept(ap7902):
    keys = {"profile": "apc-bank", "outlets": {"n1": 1}, "voltage_v": 230, "power_factor": 0.95}
    with meter("snmp", window_s=5, **keys, **ap7902, **V2C).open() as pdu:
        assert pdu.read()[0].values == [349.6, 1.6]
        assert [(c.name, c.kind, c.window_s, c.step) for c in pdu.channels] == [
            ("wall_w", "mean", 5, 21.85),
            ("wall_a", "mean", 5, 0.1),
        ]
        assert (pdu.info["voltage_v"], pdu.info["power_factor"]) == (230, 0.95)


@pytest.mark.system
def test_minus_one_is_not_a_power(ap7902):
    driver = meter("snmp", profile="apc-total", outlets={"n1": 1}, **ap7902, **V2C)
    assert "voltage_v" in str(contract.check_failure(driver))


@pytest.mark.system
def test_a_custom_oid_may_hold_text(ap8641):
    got = check(profile="custom", oid=f".{OURS}.1.0", scale=10, **ap8641, **V2C)
    assert got == {"n1/wall_w": 125}


@pytest.mark.system
@pytest.mark.parametrize(
    ("keys", "kind", "words"),
    [
        (V2C | {"outlets": {"n1": 25}}, ConfigError, "7.25, for node n1"),
        ({"community_env": "PDU_WRONG", "timeout_s": 0.2}, TransientError, "community"),
        (V3 | {"auth_env": "PDU_WRONG"}, ConfigError, "refuses the SNMPv3 login"),
        (V3 | {"user": "nobody"}, ConfigError, "refuses the SNMPv3 login"),
        (V3 | {"priv_env": "PDU_WRONG", "timeout_s": 0.2}, (LabError, ConfigError), "passphrase"),
        ({"community_env": "PDU_UNSET"}, ConfigError, "PDU_UNSET is not set"),
    ],
)
def test_faults_name_their_remedy_and_no_secret(ap8641, keys, kind, words):
    driver = meter("snmp", **{"profile": "apc", "outlets": {"n1": 1}} | ap8641 | keys)
    error = contract.check_failure(driver)
    assert isinstance(error, kind) and words in str(error)


@pytest.fixture
def small_agent():
    """Takes at most five OIDs a request, and sends junk before each reply."""

    def serve():
        with suppress(OSError):
            while (received := link.recvfrom(65535))[0]:
                request = decoder.decode(received[0], asn1Spec=v2c.Message())[0]
                asked = v2c.apiPDU.get_varbinds(v2c.apiMessage.get_pdu(request))
                response = v2c.apiMessage.get_response(request)
                pdu = v2c.apiMessage.get_pdu(response)
                if len(asked) > 5:
                    v2c.apiPDU.set_error_status(pdu, 1)
                else:
                    v2c.apiPDU.set_varbinds(pdu, [(o, v2c.Integer(o[-1])) for o, _ in asked])
                reply = encoder.encode(response)
                for datagram in (reply[:-1], b"\x30\x03\x02\x01\x01", b"\xff" * 40, reply):
                    link.sendto(datagram, received[1])

    with socket.socket(type=socket.SOCK_DGRAM) as link:
        link.bind(("127.0.0.1", 0))
        thread = threading.Thread(target=serve, daemon=True)
        thread.start()
        yield {"host": "127.0.0.1", "port": link.getsockname()[1], "timeout_s": 20}
        link.sendto(b"", link.getsockname())
        thread.join()


def test_copes_with_too_big_and_with_damaged_datagrams(small_agent, caplog):
    got = check(profile="apc", outlets={"n1": [1, 2, 3, 4]}, **small_agent, **V2C)
    assert got["n1/wall_w"] == 10
    assert COMMUNITY not in caplog.text


def surveyed(profile, outlets, table):
    driver = meter("snmp", host="pdu", profile=profile, outlets={"n1": outlets}, **V2C)
    return driver.survey(
        lambda oids: {o: table[key] for o in oids if (key := o.removeprefix(ENTERPRISES)) in table}
    )


RARITAN = {
    "13742.6.5.4.3.1.4.1.3.5": 1234,
    "13742.6.3.5.4.1.7.1.3.5": 1,
    "13742.6.5.4.3.1.2.1.3.5": 1,
    "13742.6.5.4.3.1.4.1.3.6": 9999,  # apparent power
    "13742.6.5.4.3.1.4.1.3.1": 567,
    "13742.6.3.5.4.1.7.1.3.1": 3,
    "13742.6.5.4.3.1.2.1.3.1": 1,
}


@pytest.mark.parametrize(
    ("profile", "outlet", "table", "expected"),
    [
        ("raritan", 3, RARITAN, [123.4, 0.567]),
        ("eaton", 3, {"534.6.6.7.6.5.1.3.0.3": 120, "534.6.6.7.6.4.1.3.0.3": 550}, [120, 0.55]),
        ("sentry3", 3, {"1718.3.2.3.1.14.1.1.3": 90, "1718.3.2.3.1.13.1.1.3": 2081}, [90, 208.1]),
        (
            "sentry4",
            "2.1.3",
            {"1718.4.1.8.3.1.7.2.1.3": 90, "1718.4.1.8.3.1.14.2.1.3": 2},
            [90, 7200],
        ),
    ],
)
def test_profiles_follow_the_mibs(profile, outlet, table, expected):
    assert surveyed(profile, outlet, table).read()[0].values == expected


def test_an_unavailable_raritan_sensor_is_missing():
    table = dict(RARITAN)
    pdu = surveyed("raritan", 3, table)
    table["13742.6.5.4.3.1.2.1.3.5"] = 2
    assert pdu.read()[0].values == [None, 0.567]


@given(st.integers(max_value=-1) | st.sampled_from(["", "n/a", "nan", "1e999", "12 kW"]))
def test_half_a_node_is_never_its_power(bad):
    table = {"318.1.1.26.9.4.3.1.7.1": 100, "318.1.1.26.9.4.3.1.7.2": 90}
    pdu = surveyed("apc", [1, 2], table)
    table["318.1.1.26.9.4.3.1.7.2"] = bad
    [reading] = pdu.read()
    assert reading.values == [None] and reading.notes[0].node == "n1"


@pytest.mark.parametrize(
    ("keys", "words"),
    [
        ({"profile": "raritn"}, "did you mean 'raritan'"),
        ({"outlets": {"n1": 1, "n2": [2, 1]}}, "outlet 1 is in `outlets` 2 times"),
        ({"outlets": {"n3": 1}}, "unknown node 'n3'"),
        ({"outlets": {}}, "add the key `outlets`"),
        ({"profile": "apc-bank"}, "gives only current"),
        ({"voltage_v": 230}, "both `voltage_v` and `power_factor`"),
        ({"community": "public"}, "did you mean 'community_env'"),
        ({"scale": 10}, "custom"),
    ],
)
def test_inventory_mistakes(keys, words):
    table = {"host": "pdu", "profile": "apc", "outlets": {"n1": 1}} | V2C | keys
    with pytest.raises(ConfigError, match=words):
        meter("snmp", ("n1", "n2"), **table)
