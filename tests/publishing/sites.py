"""Recordings of an imaginary site, with private text planted wherever a journal can hold it."""

import string
import zipfile

import numpy as np
import pandas as pd
import pyarrow.parquet as pq

import harness as api
from harness.core.journal import Gap, NodeFacts, Phase, RunEnd, RunStart
from harness.core.lab import Lab, Node
from harness.core.notes import Note, free_text, templates
from harness.core.plan import Plan
from harness.core.writer import Writer, new_header
from harness.publishing import seal, structure
from tests.dataset.recordings import T0, Load, channel, feature, ns

ABOUT = {"title": "Power of a rack", "authors": ["Doe, Jane"], "license": "CC-BY-4.0"}
OPTIONS = ["--title", ABOUT["title"], "--author", "Doe, Jane", "--license", "CC-BY-4.0"]
NODES = ("quokka-7", "quokka-12")
# The second half is in no inventory, so only an allow-list or its shape can stop it.
PLANTED = (
    *("quokka", "wombat", "campus.example", "mlefevre", "203.0.113.77", "203_0_113_77"),
    *("bilbylab", "Tr0ub4dor", "bmcadmin", "/home/", "ttyUSB7"),
    *("numbat", "hunter2", "correct-horse", "jkowalski", "198.51.100.9", "2001:db8", "48151623"),
    *("dunnart", "02:42:ac:11", "0242ac11", "SN-99812"),
)
SPILL = (
    "ssh jkowalski@numbat failed for mlefevre on quokka-7.campus.example.org (198.51.100.9, "
    "2001:db8::7) in /home/mlefevre/x with hunter2 and correct-horse, pin 48151623"
)


def publish(directories, out, **options):
    return api.publish(directories, out=out, **{"no_model": True} | ABOUT | options)


def lab(nodes):
    return Lab(
        name="bilbylab",
        nodes=[
            Node(
                name=name,
                host=f"{host}.campus.example.org",
                user="mlefevre",
                address="203.0.113.77",
                workdir="/home/mlefevre/work",
            )
            for name, host in nodes.items()
        ],
        meters=[
            {"driver": "ipmi", "host": "wombat", "user": "bmcadmin", "password_env": "BMC_PASS"},
            {"driver": "wattsup", "port": "/dev/ttyUSB7"},
        ],
    )


def record(
    path, *, nodes=None, day=0, repeat=3, origin="measured", unit="%", workloads=None, one_job=False
):
    """Write a campaign, in which `nodes` maps names to hosts. Its second run fails."""
    nodes = nodes or {name: name for name in NODES}
    rng, load = np.random.default_rng(day), Load()
    workloads = workloads or ["=1+1", "<script>alert(1)</script>", "mine_db-numbat_mlefevre"]
    for run in range(1, repeat + 1):
        for place, workload in enumerate(workloads, 1):
            load.add(12, 20 * place + rng.uniform(0, 9), "on wombat", workload, run).add(4)
    plan = Plan(seed=3, cwd="/home/mlefevre", command=["./run", "--password", "hunter2"])
    header = new_header("campaign", "quokka-7 by jkowalski", lab(nodes), plan=plan)
    with Writer(path, header, utc_ns=lambda: ns(T0 + day)) as writer:
        for node in nodes:
            fields = {"node": node, "origin": origin}
            stamps_s, watts = load.meter(rng)
            info = {"model": "PDU at wombat", "serial": "SN-99812", "host": "203.0.113.77"}
            wall = writer.declare(f"wombat-{node}", "snmp", [channel(**fields)], info)
            writer.append(
                wall, [(ns(t), [w]) for t, w in zip(stamps_s, watts.tolist(), strict=True)]
            )
            time_s, found = load.counters(rng, period_s=0.5)
            header_text = 'rx{instance="dunnart.corp.example.com:9100"} enx0242ac110002'
            counters = [
                feature("cpu_pct", 0.5, unit, **fields),
                feature("rx_dunnart_corp_example_com", 0.5, meaning=header_text, **fields),
                feature("ping_203_0_113_77", 0.5, group="Tr0ub4dor&3", **fields),
            ]
            probe = writer.declare(f"probe-{node}", "probe", counters)
            rows = np.column_stack([*found.values(), rng.random((len(time_s), 2)).round(3)])
            writer.append(probe, list(zip(map(ns, time_s), rows.tolist(), strict=True)))
            facts = {"cpu": "Xeon 6130", "kernel": "6.1.0-jkowalski", "mac": "02:42:ac:11:00:02"}
            writer.log(NodeFacts(node=node, facts=facts | {"compiler": "gcc (hunter2) 12.2.0"}))
        for attempt, event in enumerate(load.events):
            _log_run(writer, attempt, event, list(nodes), one_job)
        writer.log(Gap(stream=wall.name, start_ns=ns(T0 - 3), end_ns=ns(T0 - 2), reason=SPILL))
        writer.log(free_text(SPILL, figures={"who": "jkowalski"}))
        writer.log(Note("taken_as_counter", {"column": "cpu_pct", "file": SPILL}, node=node))
        for note in planted_notes():
            writer.log(note)
    (path / "raw/output").mkdir()
    (path / "raw/output/numbat.out").write_text(SPILL)
    return path


def readings():
    """Return a plain table with no times, and private text in its names and cells."""
    rng = np.random.default_rng(0)
    cpu_pct = rng.uniform(0, 100, 80).round(1)
    names = [*(f"app{n}" for n in range(7)), "solve on quokka-7"]
    columns = {"host": np.resize(NODES, 80), "application": np.repeat(names, 10)}
    columns |= {"cpu_pct": cpu_pct, "power_w": (90 + cpu_pct + rng.normal(0, 3, 80)).round(1)}
    private = {"remark": SPILL, "user": "jkowalski", "pin": 48151623, "rx 203.0.113.77": 1}
    private |= {"origin": "dunnart", "source": "numbat", "status": "done on quokka-7"}
    return pd.DataFrame(columns | private)


def planted_notes():
    """Yield a note of every code, with private text in each field, and one of a plug-in's code."""
    inner = Note("numbat_failed", {"jkowalski": 1}, node="dunnart", figures={"who": "numbat"})
    for code, template in templates().items():
        parts = string.Formatter().parse(template.text + template.remedy)
        names = [*(name for _, name, _, _ in parts if name), "meter", "file", "hunter2"]
        for value in (SPILL, ["numbat", "/home/mlefevre/x", inner, free_text(SPILL)]):
            yield Note(code, dict.fromkeys(names, value), level="info")
    yield inner


def _log_run(writer, attempt, event, nodes, one_job):
    start_s, end_s, workload, run, phase = event
    parameters = {"size": "A", "db": "numbat", "pin": 48151623, "sum": "=1+1", "source": 2}
    parameters |= {"phrase": "correct-horse", "dir": "/home/mlefevre/npb"}
    who = {"workload": workload, "run": run, "nodes": nodes, "parameters": parameters}
    writer.log(RunStart(attempt=attempt, index=attempt, t_ns=ns(start_s), **who))
    for node in nodes:
        span = {"start_ns": ns(start_s), "end_ns": ns(end_s)}
        writer.log(Phase(node=node, phase=phase, attempt=attempt, **span))
    metrics = {"mops": 10.0 + attempt, "version": "3.4.2-jkowalski", "ran_on": "dunnart"}
    ending = Note("ended_saying", {"ending": Note("exit_status", {"status": 3}), "output": SPILL})
    fault = Note("fault_on_node", {"node": nodes[0], "fault": ending})
    failure = {"status": "failed", "notes": [fault], "message": SPILL}
    writer.log(
        RunEnd(
            attempt=attempt,
            t_ns=ns(end_s),
            metrics=dict.fromkeys(nodes, metrics),
            units={"mops": "Mop/s"},
            partial=["mops"],
            one_job=one_job,
            outputs=["raw/output/numbat.out"],
            **(failure if attempt == 1 else {"status": "ok"}),
        )
    )


def contents(folder):
    return {name: (folder / name).read_bytes() for name in seal.files_in(folder)}


def leaks(folder, planted=PLANTED):
    """Return the planted texts that a deposit holds, in any name, byte, cell or metadata."""
    texts = contents(folder)
    with zipfile.ZipFile(f"{folder}.zip") as archive:
        texts |= {name: archive.read(name) for name in archive.namelist()}
    for file in folder.rglob("*.parquet"):
        table = pq.read_table(file)
        cells = [
            pq.read_metadata(file).to_dict(),
            *(column.unique().to_pylist() for column in table),
        ]
        texts[f"{file.name} unpacked"] = repr(cells).encode()
    return {
        (word, name)
        for name, content in texts.items()
        for word in planted
        if word.lower().encode() in name.lower().encode() + content.lower()
    }


def reseal(folder):
    """Make the sums fit again, as someone who had doctored a deposit would."""
    old = seal.read_sums(folder)
    package = (folder / structure.DATAPACKAGE).read_text()
    for name, digest in seal.digests(folder, old).items():
        package = package.replace(old[name], digest)
    (folder / structure.DATAPACKAGE).write_text(package)
    seal.write_sums(folder, seal.digests(folder, old))
