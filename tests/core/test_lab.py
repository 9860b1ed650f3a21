import pytest

from harness.core.config import seconds
from harness.core.errors import ConfigError
from harness.core.lab import load_lab

NODES = '[[node]]\nname = "a"\nhost = "x"\n[[node]]\nname = "b"\nhost = "y"\nmain = true\n'


def load(tmp_path, text):
    (tmp_path / "lab.toml").write_bytes(text if isinstance(text, bytes) else text.encode())
    return load_lab(tmp_path / "lab.toml")


def test_the_main_node_comes_first_and_watched_nodes_do_not_work(tmp_path):
    lab = load(tmp_path, NODES + '[[node]]\nname = "watched"\n')
    assert [node.name for node in lab.workload_nodes] == ["b", "a"]


def test_a_file_saved_on_windows(tmp_path):
    assert load(tmp_path, "\ufeff" + NODES.replace("\n", "\r\n")) == load(tmp_path, NODES)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (NODES.replace("main", "mian"), r"number 2, unknown key 'mian'; did you mean 'main'"),
        (NODES + "emulate = true", "move it to the top"),
        (NODES + "[[meter]]\nemulate = true", "move it to the top"),
        (NODES.replace('"b"', '"a"'), "2 nodes are named 'a'"),
        (NODES.replace('"b"', '"../b"'), r"number 2, `name`"),
        (NODES.replace('name = "a"\n', ""), "the key `name` is missing"),
        (NODES + "port = 'ssh'", r"`port` cannot be text; give a whole number"),
        ("[[node]\n", "not valid TOML.*line 1"),
        ("", r"has no \[\[node\]\]"),
        (NODES.encode("utf-16"), "save it as UTF-8"),
        ("a = " + "[" * 5000 + "]" * 5000, "limit of 32 levels"),
        ("a." * 200000 + "a = 1", "limit of 32 levels"),
        ("b = {" + "a." * 200000 + "a = 1}", "limit of 32 levels"),
        ("#" * 2**23, "limit of 4 MiB"),
    ],
    ids=lambda value: str(value)[:24],
)
def test_a_fault_is_named(tmp_path, text, message):
    with pytest.raises(ConfigError, match=message):
        load(tmp_path, text)


def test_durations():
    assert [seconds(text) for text in ("90", "1.5h", "10 min", "5d")] == [90, 5400, 600, 432000]
    with pytest.raises(ConfigError, match="like 45s"):
        seconds("soon")


def test_files_are_found_from_the_inventory_and_not_the_working_directory(tmp_path):
    tables = '[[meter]]\nca_file = "ca.pem"\n[[meter]]\nca_file = "/etc/ca.pem"\n'
    lab = load(tmp_path, f'{NODES}{tables}[ssh]\nconfig = "ssh"')
    assert [meter["ca_file"] for meter in lab.meters] == [f"{tmp_path}/ca.pem", "/etc/ca.pem"]
    assert lab.ssh.config == f"{tmp_path}/ssh"
