"""Publishing and verifying, beside the work that they cannot avoid, and what they promise."""

import json
import os
import shutil
import subprocess
import tempfile
from collections.abc import Iterator
from functools import partial
from pathlib import Path

import numpy as np

from benchmarks.figures import Figure, timed
from harness import verify
from harness.core.writer import Writer, new_header
from harness.dataset.build import build_dataset
from harness.publishing import seal
from tests.dataset.recordings import T0, channel, feature, ns
from tests.publishing import sites
from tests.publishing.sites import publish
from tests.support import harness, harness_json, validator


def _recording(path: Path, hours: float) -> Path:
    """Four nodes, each with a meter at 1 Hz and 16 counters at 2 Hz."""
    rng = np.random.default_rng(0)
    with Writer(path, new_header("record", "rack")) as writer:
        for node in ("s1", "s2", "s3", "s4"):
            counters = [feature(f"c{n}_pct", 0.5, node=node) for n in range(16)]
            for name, channels in (("wall", [channel(node=node)]), ("counters", counters)):
                stream = writer.declare(f"{node}-{name}", name, channels)
                time_s = T0 + np.arange(0, hours * 3600, channels[0].period_s)
                for part in np.array_split(time_s, max(1, len(time_s) // 20_000)):
                    values = rng.uniform(0, 100, (len(part), len(channels))).round(1).tolist()
                    writer.append(stream, list(zip(map(ns, part.tolist()), values, strict=True)))
    return path


def _speed(folder: Path, hours: float) -> Iterator[Figure]:
    source, out = _recording(folder / "recording", hours), folder / "deposit"
    raw_mb = sum(file.stat().st_size for file in source.glob("raw/*")) / 1e6
    what = f"{hours:g} h of four nodes ({raw_mb:.0f} MB raw)"
    build_s = timed(partial(build_dataset, source))
    publish_s = timed(partial(publish, [source], out))
    packing_s = timed(partial(shutil.make_archive, str(folder / "plain"), "zip", source))
    floor = "building the dataset, then shutil.make_archive"
    yield Figure(f"publish {what}, no model", publish_s, "s", floor, build_s + packing_s)
    yield Figure(f"verify {what}", timed(partial(verify, out)), "s", "building it", build_s)


def _caught(folder: Path) -> Iterator[Figure]:
    rng, caught, count = np.random.default_rng(0), 0, 0
    for file in [*(folder / name for name in seal.files_in(folder)), Path(f"{folder}.zip")]:
        content = file.read_bytes()
        for place in rng.integers(len(content), size=10):
            changed = bytearray(content)
            changed[place] ^= int(rng.integers(1, 256))
            file.write_bytes(changed)
            caught += bool(verify(file if file.suffix == ".zip" else folder).problems)
            count += 1
        file.write_bytes(content)
    what = f"single changed bytes that verify catches, of {count} in all files"
    yield Figure(what, 100 * caught / count, "%", goal="100", met=caught == count)


def _h100(folder: Path, quick: bool) -> Iterator[Figure]:
    harness("import", "example:h100", "--out", source := folder / "h100")
    first, second = folder / "first", folder / "second"
    model = ["--model", "linear"] * quick
    command = partial(harness, "publish", source, *sites.OPTIONS, *model, "--out")
    publish_s = timed(partial(command, first))
    command(second)
    again: dict[str, list[dict[str, float]]] = {}
    train_s = timed(lambda: again.update(harness_json("train", second, *model)))
    yield Figure("`harness publish` of h100", publish_s, "s", "`harness train` alone", train_s)
    same = seal.digest(Path(f"{first}.zip")) == seal.digest(Path(f"{second}.zip"))
    same = same and sites.contents(first) == sites.contents(second)
    yield Figure("publishing h100 twice gives identical bytes", same, "", goal="1", met=same)
    stated = json.loads((first / "deposit.json").read_text())["baseline"]["scores"][0]["mae"]
    mae = again["scores"][0]["mae"]
    what = "MAE of `harness train` on the h100 deposit's test set"
    yield Figure(what, mae, "W", "as published", stated, "the same", mae == stated)
    verify_s = timed(partial(harness, "verify", first))
    peer = [validator("frictionless"), "validate", "datapackage.json"]
    peer_s = timed(partial(subprocess.run, peer, cwd=first, capture_output=True, check=True))
    yield Figure("`harness verify` of h100", verify_s, "s", "frictionless validate", peer_s)
    yield from _caught(first)


def measure(quick: bool) -> Iterator[Figure]:
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        yield from _h100(folder, quick)
        site = sites.record(folder / "site")
        command = ["publish", site, "--out", folder / "planted", *sites.OPTIONS, "--csv"]
        harness(*command, "--model", "linear", env=os.environ | {"BMC_PASS": "Tr0ub4dor&3"})
        found = len({word for word, _ in sites.leaks(folder / "planted")})
        what = f"planted texts found in a deposit, of {len(sites.PLANTED)}"
        yield Figure(what, found, "", goal="0", met=not found)
        for hours in (2.4,) if quick else (2.4, 24):
            yield from _speed(folder / str(hours), hours)
