import pytest

from harness.api import live_tuning
from harness.core.errors import DataError


@pytest.mark.system
def test_a_refused_closing_alignment_does_not_cost_the_winner(tmp_path, monkeypatch):
    def refuse(path):
        raise DataError("cannot align the meter")

    monkeypatch.setattr(live_tuning, "build_dataset", refuse)
    (tmp_path / "lab.toml").write_text(
        f'[[node]]\nname = "a"\nhost = "local"\nworkdir = "{tmp_path}/work"\ncores = 1\n'
    )
    lab, out, events = tmp_path / "lab.toml", tmp_path / "out", []
    with live_tuning.live_tuning(
        "mm",
        lab=lab,
        out=out,
        settings={"size": [50]},
        seed=0,
        needs_power=False,
        progress=events.append,
    ):
        pass
    assert f"harness.build_dataset('{out}')" in events[-1].note.text
