import re

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import harness as api
from harness.core.errors import ConfigError
from harness.core.journal import NodeFacts, Stream
from harness.core.machine import Machine
from harness.core.notes import Note, free_text
from harness.core.recording import read_recording
from harness.publishing.aliases import assign_aliases, machines_of
from harness.publishing.privacy import Censor, private_words
from tests.dataset.recordings import T0, Load, channel, entries_of, ns, write
from tests.publishing import sites
from tests.publishing.sites import publish


def censor_of(recordings):
    words = [word for recording in recordings for word in private_words(recording, ())]
    return Censor(words, assign_aliases(machines_of(recordings), {}))


@pytest.fixture(scope="module")
def censor(campaigns):
    recordings = [read_recording(campaigns[0])]
    return censor_of(recordings)


def test_planted_text_appears_nowhere(deposit, campaigns):
    journal = (campaigns[0] / "journal.jsonl").read_text()
    assert all(word in journal for word in sites.PLANTED)
    assert sites.leaks(deposit) == set()


def test_what_a_reader_needs_is_still_there(deposit):
    dataset = api.load(deposit)
    failed = dataset.runs.query("status == 'failed'").iloc[0]
    assert failed["message"] == "node01: exit status 3: text not published"
    good = dataset.runs.iloc[0]
    assert (good["size"], good["version"], good["sum"]) == ("A", "3.4.2", "=1+1")
    kept = "campaign-1: node02: 'cpu_pct' only ever rises"
    assert any(warning.startswith(kept) for warning in dataset.metadata.warnings)
    recording = read_recording(deposit / "sources/campaign-1")
    facts = Machine(cpu="Xeon 6130", kernel="6.1.0", compiler="gcc 12.2.0")
    assert recording.of(NodeFacts)[0].facts == facts
    assert recording.of(Stream)[0].source == "snmp"


def test_a_machine_has_one_alias_in_all_campaigns(deposit):
    nodes = api.load(deposit).runs.groupby("source")["node"].unique().map(list).to_dict()
    assert nodes == {"campaign-1": ["node01", "node02"], "campaign-2": ["node02", "node03"]}


def test_aliases_can_be_fixed_and_are_never_real_names(tmp_path):
    a = read_recording(sites.record(tmp_path / "a", nodes={"node01": "x", "node02": "y"}))
    b = read_recording(sites.record(tmp_path / "b", nodes={"node01": "z"}))
    assert assign_aliases(machines_of([a, b]), {"node02": "machine01"}) == [
        {"node01": "machine02", "node02": "machine01"},
        {"node01": "machine03"},
    ]
    with pytest.raises(ConfigError, match="2 machines would be 'one'"):
        assign_aliases(machines_of([a, b]), {"node01": "one"})


def test_keep_and_redact(campaigns, tmp_path):
    published = publish(campaigns[:1], tmp_path / "out", keep=["phrase", "dir"], redact="alert")
    assert set(published.dataset.runs["phrase"]) == {"correct-horse"}
    assert published.withheld == ["db", "pin", "ran_on"]
    assert sites.leaks(tmp_path / "out", ["alert", "mlefevre", "/home/"]) == set()


@pytest.mark.parametrize("text", ["The apollo runs", "Log in with Tr0ub4dor&3"])
def test_a_secret_or_a_redacted_word_in_the_description_is_refused(
    campaigns, tmp_path, monkeypatch, text
):
    monkeypatch.setenv("BMC_PASS", "Tr0ub4dor&3")
    with pytest.raises(ConfigError, match="take it out"):
        publish(campaigns[:1], tmp_path / "out", description=text, redact="apollo")
    assert not any(tmp_path.iterdir())


def test_a_torn_or_damaged_raw_line_stays_behind(tmp_path):
    source = sites.record(tmp_path / "r")
    with (stream := source / "raw/probe-quokka-7.csv").open("a") as file:
        file.write("1,hunter2")
    publish([source], tmp_path / "torn")
    assert sites.leaks(tmp_path / "torn", ["hunter2"]) == set()
    stream.write_text(stream.read_text() + ",1,1\n")
    publish([source], tmp_path / "out")
    assert sites.leaks(tmp_path / "out", ["hunter2"]) == set()
    assert "node01-probe had 1 damaged line" in (tmp_path / "out/README.md").read_text()


@given(st.from_regex(r"[A-Za-z]{2,6}[0-9!#][A-Za-z0-9]{2,8}", fullmatch=True))
def test_an_unknown_word_passes_no_allow_list(censor, secret):
    assert censor.value("mode", secret).startswith("withheld")


@given(
    st.lists(st.sampled_from(["quokka-7", "QUOKKA_7", "node01", "wombat", "-", "x"]), min_size=1)
)
def test_names_stay_distinct_and_lose_their_private_words(censor, pieces):
    public = censor.name("workload", " ".join(pieces))
    assert "quokka" not in public.lower() and "wombat" not in public
    assert list(censor.published("workload").values()).count(public) == 1


@pytest.mark.parametrize(
    "name", ["power.draw.instant", "clocks.sm", "dram_copy@0.15", "npb_cg_A_dist", "gpu_util_pct"]
)
def test_ordinary_names_are_left_alone(tmp_path, name):
    source = sites.record(tmp_path, nodes={"gpu": "gpu", "a": "a"}, workloads=[name], repeat=1)
    recordings = [read_recording(source)]
    assert censor_of(recordings).name("workload", name) == name


@pytest.mark.parametrize(
    "path",
    [
        "/lustre/projects/x/q3.h5",
        "/q3.h5",
        "/gpfs",
        "../projects/q3",
        "projects/q3.h5",
        "lustre/projects/q3",
        "$SCRATCH/q3",
        "D:\\projects\\q3.h5",
        "\\\\filer\\projects",
    ],
)
@pytest.mark.parametrize("name", ["read {}", "in={}", "read {} twice", "load({})"])
def test_a_path_in_a_name_is_hidden_wherever_its_root_is(censor, name, path):
    public = censor.name("phase", name.format(path))
    assert public.startswith(name[:2]) and "private" in public
    assert not re.search("lustre|gpfs|projects|q3|filer", public)


@pytest.mark.parametrize("name", ["read/write", "I/O", "400 MB/s", "1/2 load", "GB/s/core"])
def test_a_slash_alone_is_no_path(censor, name):
    assert censor.name("phase", name) == name


def test_a_path_in_a_phase_is_nowhere_in_the_deposit(tmp_path):
    load = Load().add(3).add(20, 50, "read /lustre/projects/x/q3.h5", "w").add(3)
    time_s, watts = load.meter(np.random.default_rng(0))
    streams = {"meter": (time_s, {channel(): watts})}
    path = write(tmp_path / "r", streams, entries_of(load.events))
    published = publish([path], tmp_path / "d", csv=True)
    assert published.dataset.phases["phase"].str.fullmatch(r"read private\d+").all()
    files = [file for file in (tmp_path / "d").rglob("*") if file.is_file()]
    assert not [file for file in files if b"lustre" in file.read_bytes()]


def test_a_note_keeps_its_numbers_and_public_names_and_a_suspect_run_stays_suspect(tmp_path):
    load = Load().add(3).add(20, 50, "run", "w").add(3)
    time_s, watts = load.meter(np.random.default_rng(0))
    notes = [
        Note("stream_had_gaps", {"stream": "meter", "count": 2, "why": "numbat is down"}),
        free_text("numbat overflowed", level="suspect", t_ns=ns(T0 + 10)),
    ]
    streams = {"meter": (time_s, {channel(): watts})}
    path = write(tmp_path / "r", streams, [*entries_of(load.events), *notes])
    dataset = publish(path, tmp_path / "d").dataset
    (stream,) = read_recording(next((tmp_path / "d/sources").iterdir())).of(Stream)
    assert f"{stream.name} had 2 gaps (the last: cause not published)" in dataset.metadata.warnings
    assert dataset.runs["suspect"].all()
    assert sites.leaks(tmp_path / "d", ["numbat"]) == set()
