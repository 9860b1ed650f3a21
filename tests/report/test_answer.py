"""What a report leads with: workloads as `show` has them, nodes, variants, or a plain table."""

import re
import shutil

import numpy as np
import pandas as pd
import pytest
from pytest import approx

import harness as api
from harness.core.journal import Gap, SessionEnd
from harness.report import parts
from harness.report.page import build_report
from harness.report.parts import mean_cell
from tests.dataset.jobs import Campaign, Loop
from tests.dataset.recordings import T0, channel, feature, ns
from tests.report import labs
from tests.report.labs import dots, figures, lines, table, verdict
from tests.support import H100, harness, harness_json


def squeeze(path, watts=200):
    """Two levels and codecs. A solution takes `level` tenths of a second, and packs 50 files."""
    campaign = Campaign(nodes=("a",))
    for run, scale in enumerate((0.98, 1.0, 1.02), 1):
        for level, codec in ((1, "lz"), (9, "lz"), (1, "bwt"), (9, "bwt")):
            draw_w = scale * watts * (1.5 if codec == "bwt" else 1)
            loop = Loop(level / 10, 18 // level, draw_w, metrics={"packed": (50, "file")})
            campaign.run(f"z_level-{level}_codec-{codec}", loop, run=run, level=level, codec=codec)
    campaign.build(path)
    return path


@pytest.fixture(scope="module")
def sweeps(tmp_path_factory):
    folder = tmp_path_factory.mktemp("sweeps")
    return squeeze(folder / "old"), squeeze(folder / "new", 160)


def within_rounding(text, value):
    return float(text.replace(",", "")) == approx(
        value, abs=0.5001 * 10 ** -len(text.partition(".")[2])
    )


@pytest.mark.parametrize("count, baseline", [(1, "z_level-9_codec-lz"), (2, None)])
def test_the_report_and_show_and_its_json_agree(sweeps, tmp_path, count, baseline):
    report = api.write_report(sweeps[:count], out=tmp_path / "r.html", baseline=baseline).path
    options = [*sweeps[:count], *(["--baseline", baseline] if baseline else [])]
    rows, documented = table(report, "One solution"), harness_json("show", *options)["workloads"]
    said = harness("show", *options, "--verbose").stdout
    shown = [line.split() for line in said.partition("One solution, with")[2].splitlines()]
    shown = [cells for cells in shown if any(cell.startswith("z_level") for cell in cells[:2])]
    assert len(rows) == 4 * count
    for row, document, cells in zip(rows, documented, shown[: len(rows)], strict=True):
        assert row["Workload"].text == document["workload"] and document["workload"] in cells
        for header, key, interval in (
            ("Energy (J)", "energy_j", "energy_ci_j"),
            ("Time (s)", "runtime_s", "runtime_ci_s"),
            ("Mean power (W)", "mean_power_w", "mean_power_ci_w"),
            ("Ratio to baseline", "ratio", None),
        ):
            assert row[header].value == document[key]
            assert f"{document[key]:.4g}" in cells
            if interval and key != "runtime_s":
                texts = row[header].text.split(" ± ")
                assert all(map(within_rounding, texts, (document[key], document[interval])))
        if (text := row["Ratio to baseline"].text) != "baseline":
            low, high = text.removesuffix(")").partition("(")[2].split(" to ")
            assert all(
                map(within_rounding, (low, high), (document["ratio_low"], document["ratio_high"]))
            )


def test_the_table_has_the_true_costs_and_the_energy_for_a_unit_of_work(sweeps):
    rows = {row["Workload"].text: row for row in table(build_report(sweeps[0]), "One solution")}
    row = rows["z_level-9_codec-lz"]
    assert row["Energy (J)"].value == approx(180, rel=0.005)
    work = row["Energy for a unit of work (J/file)"]
    assert work.value == approx(180 / 50, rel=0.005) and work.text.endswith("± 0.18")


def test_each_swept_parameter_has_its_curves(sweeps):
    drawn = figures(build_report(sweeps[0]))
    assert list(drawn)[:2] == ["One solution by level", "One solution by codec"]
    by_level, by_codec = (drawn[title]["views"][0] for title in list(drawn)[:2])
    assert {s["name"]: (s["x"], s["y"]) for s in by_level["series"]} == {
        "z_codec-bwt": ([1, 9], approx([30, 270], rel=0.005)),
        "z_codec-lz": ([1, 9], approx([20, 180], rel=0.005)),
    }
    assert by_codec["x"]["names"] == ["bwt", "lz"]
    assert [series["name"] for series in by_codec["series"]] == ["z_level-1", "z_level-9"]


def test_campaigns_are_compared_in_a_file_of_their_own(sweeps, tmp_path):
    written = harness_json("report", *sweeps, cwd=tmp_path)["report"]
    assert written == "comparison.html"
    rows = table(report := tmp_path / written, "One solution")
    assert [row["Campaign"].text for row in rows] == ["old"] * 4 + ["new"] * 4
    assert [row["Ratio to baseline"].value for row in rows[4:]] == approx([0.8] * 4, rel=0.005)
    assert "new takes less energy than old in 4 of 4 workloads" in verdict(report)
    assert str(sweeps[0].parent) not in report.read_text()
    view = figures(report)["Energy by workload"]["views"][0]
    assert dots(view, 1)["z_level-9_codec-lz"] == approx(144, rel=0.005)


def test_a_comparison_keeps_each_campaigns_warnings_and_marks(sweeps, campaign, tmp_path):
    report = api.write_report([sweeps[0], campaign], out=tmp_path / "r.html").path
    said = verdict(report)
    assert "result: broken, run 1, on n1: failed" in said and "result gets no ratio to old" in said
    assert "energies cannot be compared" in said
    assert {figure["origin"] for figure in figures(report).values()} == {"simulated"}


def test_what_cannot_be_compared_is_refused(sweeps, replay, tmp_path):
    for given, baseline, why in (
        ([sweeps[0], sweeps[0]], None, "named twice"),
        ([sweeps[0], replay], None, "only workloads and nodes"),
        ([], None, "no result directory"),
        (sweeps[0], "z", "no workload 'z'"),
    ):
        with pytest.raises(api.HarnessError, match=why):
            api.write_report(given, out=tmp_path / "r.html", baseline=baseline)
    assert not list(tmp_path.iterdir())


def test_a_job_on_a_node_with_no_meter_says_why_it_has_no_energy(tmp_path):
    campaign = Campaign()
    campaign.run("mpi", Loop(1, 2))
    campaign.nodes, time_s = ("a",), T0 + np.arange(9.0)
    campaign.build(tmp_path, streams={"b": (time_s, {feature(node="b"): time_s % 7})})
    [row] = table(build_report(tmp_path), "One solution")
    assert row["Note"].text == "no power meter on b" and "Energy (J)" not in row


def test_the_first_line_covers_the_workloads_that_the_table_leaves_out(
    sweeps, tmp_path, monkeypatch
):
    monkeypatch.setattr(parts, "MAX_TABLE_ROWS", 1)
    said = verdict(build_report(sweeps[0], tmp_path / "r.html"))
    assert re.search(r"from 20\.\S+ ± \S+ J \(z_level-1_codec-lz\) to 270 ± 13 J", said)
    assert "the first 1 of 4 rows" in said


def test_regions_are_those_of_show(h100):
    rows, shown = table(h100 / "report.html", "Each region"), api.summarise(h100).regions
    assert {row["Region"].text: row["Energy (J)"].value for row in rows} == dict(
        zip(shown.region, shown.energy_j, strict=True)
    )
    assert (h100 / "report.html").stat().st_size < 2e6


@pytest.mark.parametrize(
    "value, half, text",
    [
        (695.94, 27.13, "696 ± 27"),
        (155117.2, 1234.5, "155,117 ± 1,234"),
        (0.000412345, 0.0000213, "0.000412 ± 0.000021"),
        (9.0, 1e-15, "9.00000 ± 0.00001"),
        (2828.4, np.nan, "2,828"),
        (np.nan, np.nan, ""),
    ],
)
def test_a_mean_is_rounded_as_its_interval_is(value, half, text):
    assert mean_cell(value, half).text == text


def test_each_node_has_its_true_mean_peak_energy_and_missing_time(servers):
    rows = {row["Node"].text: row for row in table(servers / "report.html", "Each node")}
    headers = "Mean (W)", "Peak (W)", "Energy (Wh)", "Missing"
    for node, truth in (
        (labs.STEADY, (300, 300, 600, 0)),
        (labs.BURSTY, (213, 780, 426, 0)),
        (labs.GAPPED, (120, 120, 120 * 6600 / 3600, 600)),
        (labs.FAULTY, (130, 130, 130 * 6300 / 3600, 901)),
    ):
        for header, true in zip(headers, truth, strict=True):
            assert rows[node][header].value == approx(true, rel=0.02 if "Peak" in header else 0.001)
        assert rows[node]["Energy (Wh)"].text.startswith("≥") == bool(truth[-1])


def test_condemned_readings_are_drawn_apart_from_the_sound_ones(servers):
    views = figures(servers / "report.html")["Power over time"]["views"]
    view = next(view for view in views if view["name"] == labs.FAULTY)
    (_, sound_w), (time_s, left_out_w) = lines(view).values()
    assert 125 < np.nanmin(sound_w) < np.nanmax(sound_w) < 135
    assert list(left_out_w) == [0] * 900 + [65535]
    assert time_s[[0, -1]] - T0 == approx([3600, 6000], abs=0.01)
    assert [band["text"][:12] for band in view["trace"]["outages"]] == [
        "read 0 W on ",
        "gave an erro",
    ]


def test_a_node_with_two_supplies_peaks_as_their_sum(tmp_path):
    time_s, noise = np.arange(600.0), np.random.default_rng(0).normal(0, 0.1, (2, 600))
    first_w = np.where(time_s % 100 < 50, 200, 100) + noise[0]
    both = {channel("psu1_w"): first_w, channel("psu2_w"): 300 - first_w + noise[1]}
    path = labs.record(tmp_path, {"pdu": (T0 + time_s, both)})
    api.build_dataset(path, power=["psu1_w", "psu2_w"])
    [row] = table(build_report(path), "Each node")
    assert (row["Mean (W)"].value, row["Peak (W)"].value) == approx((300, 300), rel=0.002)


@pytest.mark.parametrize("end_ns", [None, ns(T0 + 400)])
def test_an_only_meter_is_missing_from_its_death_to_the_end_of_the_recording(tmp_path, end_ns):
    watts = np.random.default_rng(0).normal(100, 1, 101)
    entries = [Gap(stream="wall", start_ns=ns(T0 + 100), end_ns=end_ns, reason="gone")]
    entries.append(SessionEnd(t_ns=ns(T0 + 400), status="done"))
    path = labs.record(tmp_path, {"wall": (T0 + np.arange(101.0), {channel(): watts})}, entries)
    assert table(build_report(path), "Each node")[0]["Missing"].value == approx(300)


def test_a_meter_with_no_sound_reading_is_still_drawn(tmp_path):
    path = labs.record(
        tmp_path, {"wall": (T0 + np.arange(99.0), {channel(): np.full(99, 65535.0)})}
    )
    report = build_report(path)
    assert "No node has a sound reading" in verdict(report)
    [(_, watts)] = lines(figures(report)["Power over time: node"]["views"][0]).values()
    assert set(watts) == {65535}


def test_a_meter_that_is_wired_backwards_gives_no_total(tmp_path):
    path = labs.record(tmp_path, {"wall": (T0 + np.arange(99.0), {channel(): np.full(99, -50.0)})})
    assert "! 99 samples" in (said := verdict(build_report(path))) and "-50" not in said


def test_a_table_with_no_times_is_reported_on_alone_and_in_a_deposit(tmp_path):
    rows = ["fft,10,100,ok", "fft,20,120,ok", "lu,80,300,ok", "lu,90,999,failed"]
    (tmp_path / "t.csv").write_text("\n".join(["application,cpu_util_pct,power_w,status", *rows]))
    harness("report", "t.csv", cwd=tmp_path)
    about = {"title": "T", "authors": ["Doe, Jo"], "license": "CC0-1.0"}
    api.publish([tmp_path / "t.csv"], out=tmp_path / "deposit", **about)
    for report in (tmp_path / "t.html", api.write_report(tmp_path / "deposit").path):
        assert "The mean of power_w goes from 110 W (fft) to 300 W (lu)" in verdict(report)
        assert "! 4 rows" in verdict(report) and "no reading was checked" in verdict(report)
        assert "Rows left out: 1 in failed runs" in report.read_text()
        assert figures(report)["power_w against each input"]["views"][0]["series"][0]["x"] == [
            10,
            20,
            80,
        ]


def test_a_table_of_variants_gives_the_best_of_its_largest_size(tmp_path):
    file = shutil.copy(H100 / "variants.csv", tmp_path)
    frame = pd.read_csv(file).query("msize == msize.max()")
    report = api.write_report(file, out=tmp_path / "r.html").path
    assert f"at msize {frame.msize.max()} is {frame.energy_j.min():.3g} J" in verdict(report)


def test_a_table_with_nothing_measured_is_refused(tmp_path):
    (tmp_path / "t.csv").write_text("tile,unroll\n1,2\n3,4\n")
    with pytest.raises(api.HarnessError, match="no sound row with a power"):
        api.write_report(tmp_path / "t.csv", out=tmp_path / "r.html")
