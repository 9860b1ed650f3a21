import pytest

from harness.cli import tune_lab
from harness.core.errors import DataError


@pytest.mark.system
def test_a_refused_closing_alignment_does_not_cost_the_winner(tmp_path, monkeypatch, capsys):
    def refuse(path):
        raise DataError("cannot align the meter")

    monkeypatch.setattr(tune_lab, "build_dataset", refuse)
    (tmp_path / "lab.toml").write_text(
        f'[[node]]\nname = "a"\nhost = "local"\nworkdir = "{tmp_path}/work"\ncores = 1\n'
    )
    lab, out = str(tmp_path / "lab.toml"), tmp_path / "out"
    with tune_lab.live(
        "mm", lab_name=lab, out=out, assignments=["size=50"], seed=0, needs_power=False
    ):
        pass
    assert f"harness dataset {out}" in capsys.readouterr().err
