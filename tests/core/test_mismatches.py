"""Wrong files as people write them, and what they are told."""

import re
import tomllib

import pytest

from harness.core.config import convert, read_toml
from harness.core.errors import ConfigError
from harness.core.lab import Lab
from harness.core.suite import Suite
from harness.core.workload import Workload
from harness.kernels.kernel import KernelFile
from harness.meters.driver import configure
from harness.publishing.about import About

NODE = '[[node]]\nname = "a"\n'
METER = NODE + "[[meter]]\n"
PHASE = '[[phase]]\nrun = ["true"]\n'
JARGON = re.compile(r"Expected|`(int|str|float|array|object|bool)|\$\.|\\Z|regex|enum|\[\.\.\.\]")


def refusal(kind, text):
    with pytest.raises(ConfigError) as caught:
        record = convert(tomllib.loads(text), kind, "f.toml")
        configure(record)
    assert not JARGON.search(str(caught.value)) and caught.value.remedy
    return str(caught.value)


@pytest.mark.parametrize(
    ("kind", "text", "words"),
    [
        (Lab, 2 * NODE + "port = '22'", "[[node]] number 2, `port` cannot be text; give a whole"),
        (Lab, NODE + "env = {A = 'x', B = 2, C = 'y'}", "`env.B` cannot be a number"),
        (Lab, NODE + "repeat = 3", "it belongs under [campaign]"),
        (Lab, "[node]\nname = 'a'", "write [[node]], with double brackets"),
        (Lab, "[[node]]\nname = 'my node'", "letters, digits"),
        (Lab, "[campaign]\nsample_hz = 1000", "cannot be 1000; give a number from 0.1 to 100"),
        (Lab, "[campaign]\nsync = 'no'", 'give one of "auto", "each"'),
        (Lab, "[workloads.a]\nx = 1\n[workloads.b]\nx = 1\ny = {}", "in [workloads.b], `y`"),
        (Lab, METER + "driver = 'modbus'\nhost = 'http://x/'", "a host name or an IP address"),
        (Lab, METER + "driver = 'command'\nrun = 'cat x'", 'such as ["a", "b"]'),
        (Workload, "", "add a [[phase]] table"),
        (Workload, "[[phase]]\nrun = ['x', 3]", "item 2 of `run` cannot be a number"),
        (Workload, PHASE + "metrics.a = '(x)'", "a table such as { pattern = ... }"),
        (Workload, PHASE + "metrics.a.pattern = 'x'\nmetrics.b.patern = 'x'", "`metrics.b`"),
        (Suite, "[[member]]\nset = {}", "[[member]] number 1, the key `name` is missing"),
        (Suite, "member = ['npb']", "item 1 of `member` cannot be text"),
        (KernelFile, "[parameters]\n'a-b' = [1]", "a name as in C"),
        (KernelFile, "[parameters]\nti = []", "`ti` cannot be []; give a list of 1 or more"),
        (About, "date = 'soon'", "a date such as"),
    ],
)
def test_a_wrong_value_gets_its_place_and_a_remedy(kind, text, words):
    assert words in refusal(kind, text)


def test_an_unknown_key_names_only_the_keys_of_its_own_table():
    assert refusal(Lab, "[ssh]\nzzz = 1").endswith("choose from: command, config, timeout_s")
    assert "'port'" not in refusal(Lab, "[campaign]\nprot = 1")


def test_wrong_text_is_not_repeated_since_it_may_be_a_secret():
    text = METER + "driver = 'prometheus'\nurl = 'https://me:hunter2@host'"
    assert "`url`" in (said := refusal(Lab, text)) and "hunter2" not in said


@pytest.mark.parametrize(
    ("line", "words"),
    [("a = local", "in quotes"), ('a = "\\d"', "single quotes"), ("a = 1\na = 2", "once")],
)
def test_a_slip_in_toml_gets_a_remedy(tmp_path, line, words):
    (tmp_path / "f.toml").write_text(line + "\n")
    with pytest.raises(ConfigError, match=f"line [12].*{words}"):
        read_toml(tmp_path / "f.toml")
