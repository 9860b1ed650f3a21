import bz2
import gzip
import lzma
import zipfile
from datetime import datetime
from pathlib import Path

import pandas as pd
import pyarrow as pa
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from harness.core.errors import DataError
from harness.tables import text
from harness.tables.headers import quantity
from harness.tables.reading import read_table
from harness.tables.times import TimeParser, find_zone
from harness.tables.writing import write_csv

CLEAN = "time_s,workload,power_w\n1.5,idle,41.25\n2.5,fft,1234.5\n3.5,None,80.5\n"
EXPECTED = {
    "time_s": [1.5, 2.5, 3.5],
    "workload": ["idle", "fft", "None"],
    "power_w": [41.25, 1234.5, 80.5],
}
GERMAN = CLEAN.replace(",", ";").replace(".", ",")
SAVED_AGAIN = {
    "clean": CLEAN,
    "windows": "\ufeff" + CLEAN.replace("\n", "\r\n"),
    "old mac": CLEAN.replace("\n", "\r"),
    "no last line end": CLEAN.rstrip(),
    "tabs": CLEAN.replace(",", "\t"),
    "blanks": CLEAN.replace(",", "   "),
    "tabs above blanks": CLEAN.replace(",", "\t", 2).replace(",", " "),
    "decimal commas": GERMAN,
    "thousands points": GERMAN.replace("1234", "1.234"),
    "thousands spaces": GERMAN.replace("1234", "1\xa0234"),
    "thousands commas": CLEAN.replace("1234.5", '"1,234.5"'),
    "padded and quoted": CLEAN.replace(",", ", ").replace("fft", '"fft"'),
    "titles": "Rack 4,,\nExported,2027-01-02,\n\n" + CLEAN,
    "excel's hint": "sep=;\n" + GERMAN,
    "header in words": CLEAN.replace("time_s,workload,power_w", "Time (s), WORKLOAD ,Power [W]"),
    "units below": CLEAN.replace("time_s,workload,power_w", "time,workload,power\ns,,W"),
    "units beside": CLEAN.replace("41.25", "41.25 W").replace("1234.5", "1.2345 kW"),
    "empty rows and a margin": CLEAN.replace("\n", ",\n,,,\n  \n"),
    "header again": CLEAN.replace("3.5", "time_s,workload,power_w\n3.5"),
    "comments": CLEAN.replace("2.5", "# restarted, by hand, at noon\n2.5"),
    "footer": CLEAN + "Total,,1356.25\nEnd of report\n",
    "torn row": CLEAN + "4.5,ff",
    "torn number": CLEAN + "4.5,fft,4",
}


@pytest.fixture
def save(tmp_path):
    def write(content):
        path = tmp_path / "table.csv"
        path.write_bytes(content if isinstance(content, bytes) else content.encode())
        return path

    return write


@pytest.mark.parametrize("how", SAVED_AGAIN)
def test_a_table_reads_the_same_however_it_was_saved(save, how):
    assert read_table(save(SAVED_AGAIN[how])).to_dict("list") == EXPECTED


@pytest.mark.parametrize("pack", [gzip.compress, bz2.compress, lzma.compress])
def test_compression_is_told_by_content(save, pack):
    assert read_table(save(pack(CLEAN.encode()))).to_dict("list") == EXPECTED
    with pytest.raises(DataError, match="cut short"):
        read_table(save(pack(CLEAN.encode())[:-9]))


def test_zip_and_parquet(tmp_path):
    with zipfile.ZipFile(tmp_path / "a.zip", "w") as archive:
        archive.writestr("a.csv", CLEAN)
    pd.DataFrame(EXPECTED, index=[7, 3, 5]).to_parquet(tmp_path / "a.parquet")
    for name in ("a.zip", "a.parquet"):
        assert read_table(tmp_path / name).to_dict("list") == EXPECTED


def test_what_is_left_out_is_named(save):
    (note,) = read_table(save(CLEAN + "4.5,fft,4")).attrs["notes"]
    assert "'4.5,fft,4', is cut short" in note.text


@pytest.mark.parametrize("cell", ["", "NaN", "n/a", "-", "#DIV/0!", "[N/A]", "inf"])
def test_a_missing_value_is_never_a_number(save, cell):
    watts = read_table(save(CLEAN.replace("1234.5", cell)))["power_w"]
    assert watts.isna().tolist() == [False, True, False]


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (CLEAN.replace("80.5", "about 80"), r"csv:4: 'about 80' in column 'power_w' is not a num"),
        (CLEAN.replace("80.5", "80.5 A"), r"csv:4: '80.5 A' .* is not in W"),
        (CLEAN.replace("1234.5", "1,234.5"), r"csv:3: .* has 4 fields"),
        ("time_s;power_w\n1;987\n2;1,234\n", r"csv:3: cannot tell the decimal mark of '1,234'"),
        ("power_w,x,power_w\n1,2,3\n", "two columns named 'power_w'"),
        ("1,41.5\n2,42.5\n3,40\n", "no header"),
        ("time_s,power_w\n", "no rows"),
        ("", "is empty"),
        (CLEAN.encode("utf-16"), "save it as CSV in UTF-8"),
        ("a," * 10_001 + "\n" + "1," * 10_001, "limit of 10000 columns"),
        (b"x" * (2**21), "limit of 1 MiB"),
    ],
    ids=range(11),
)
def test_doubtful_input_is_refused_with_its_place(save, content, message):
    with pytest.raises(DataError, match=message):
        read_table(save(content))


def test_batches_join_up(save, monkeypatch):
    monkeypatch.setattr(text.chunks, "__defaults__", (300,))
    rows = [f'{i},"a\nb",{i if i < 150 else i + 0.5}\n' for i in range(300)]
    frame = read_table(save("n,remark,power_w\n" + "".join(rows)))
    assert frame["n"].tolist() == list(range(300))
    assert set(frame["remark"]) == {"a\nb"}
    assert frame["power_w"].sum() == sum(range(300)) + 75


def test_expected_names_match_in_any_style(save):
    frame = read_table(save("CPU CYCLES,Other\n1,2\n"), expect=["cpu_cycles"])
    assert list(frame) == ["cpu_cycles", "Other"]


@settings(max_examples=60, derandomize=True, deadline=None)
@given(
    st.lists(st.floats(-1e12, 1e12), min_size=1, max_size=8),
    st.sampled_from([(",", "."), (";", ","), ("\t", ","), ("|", "."), (" ", ".")]),
    st.sampled_from(["\n", "\r\n"]),
)
def test_numbers_come_back_exactly(tmp_path_factory, values, marks, end):
    path = tmp_path_factory.getbasetemp() / "numbers.csv"
    frame = pd.DataFrame({"time_s": 0.5, "power_w": values})
    frame.to_csv(path, sep=marks[0], decimal=marks[1], index=False, lineterminator=end)
    assert read_table(path)["power_w"].tolist() == values


def test_text_stays_text_in_a_spreadsheet(tmp_path):
    frame = pd.DataFrame({"workload": ["=1+1", "@a", "-O2", "a,b"], "=x": [-1.5, 2, 3, 4]})
    write_csv(frame, tmp_path / "out.csv")
    written = pd.read_csv(tmp_path / "out.csv").to_dict("list")
    assert written == {"workload": ["'=1+1", "'@a", "'-O2", "a,b"], "'=x": [-1.5, 2, 3, 4]}
    pd.testing.assert_frame_equal(read_table(tmp_path / "out.csv"), frame)


@pytest.mark.parametrize(
    ("header", "unit", "scale", "outcome"),
    [
        ("power_w", "W", 1, True),
        ("Power [mW]", "W", 1e-3, True),
        ("POWER_MW", "W", 1e-3, True),
        ("power_mW_avg", "W", 1e-3, True),
        ("Power (µW)", "W", 1e-6, True),
        ("energy (kWh)", "J", 3.6e6, True),
        ("node_energy_joules_total", "J", 1, True),
        ("current_a", "A", 1, True),
        ("PSU1_CIN", "A", 1, True),
        ("PSU1_Total_Power", "W", 1, True),
        ("PkgWatt", "W", 1, True),
        ("gflops_per_w", "", 1, True),
        ("clocks.current.sm [MHz]", "MHz", 1, False),
        ("power_supply_temp", "C", 1, False),
        ("nvml_pwr_limit", "", 1, False),
        ("tile_j", "", 1, False),
        ("uj", "", 1, False),
    ],
)
def test_units_in_headers(header, unit, scale, outcome):
    found = quantity(header)
    assert (found.unit, found.scale, found.outcome) == (unit, scale, outcome)


def seconds(save, cells, header="time", zone=None):
    clock = TimeParser(save("\n".join(map(str, cells))), header, zone and find_zone(zone))
    return [stamp / 1e9 for stamp in clock.stamps_ns(pa.array(cells)).to_pylist()]


@pytest.mark.parametrize(
    "cell",
    [
        "2027-01-31 14:05:09",
        "2027-01-31T15:05:09+01:00",
        "2027-01-31 14:05:09,000",
        "2027/01/31 14:05:09.000",
        "31.01.2027 14:05:09",
        "31/01/27 14:05:09",
        "1/31/2027 2:05:09 PM",
        "31 Jan 2027 14:05:09 UTC",
        "January 31, 2027 09:05:09 -0500",
        "Sun Jan 31 14:05:09 UTC 2027",
        "20270131_140509",
        1801404309,
        1801404309000,
        1801404309 * 10**9,
        46418.5869097222,
    ],
)
def test_spellings_of_one_moment(save, cell):
    assert seconds(save, [cell], "timestamp") == [1801404309]


def test_day_or_month_first_is_never_guessed(save):
    with pytest.raises(DataError, match=r"csv:1: '01/02/2027 10:00:00'.*dates='dmy'"):
        seconds(save, ["01/02/2027 10:00:00"])
    # Only one reading makes midnight lead to the next day.
    first, second = seconds(save, ["01/02/2027 23:59:59", "02/02/2027 00:00:00"])
    assert (second, second - first) == (datetime.fromisoformat("2027-02-02T00Z").timestamp(), 1)


def test_daylight_saving(save):
    autumn = [f"2026-10-25 {t}" for t in ("01:30", "02:00", "02:30", "02:00", "02:30", "03:00")]
    spring = [f"2026-03-29 {t}" for t in ("01:00", "01:30", "03:00", "03:30")]
    for cells in (autumn, spring):
        assert set(pd.Series(seconds(save, cells, zone="Europe/Paris")).diff()[1:]) == {1800}
    with pytest.raises(DataError, match=r"daylight saving ends.*timezone='Europe/Paris'"):
        seconds(save, autumn)
    with pytest.raises(DataError, match="never happened in Europe/Paris"):
        seconds(save, ["2026-03-29 02:30:00"], zone="Europe/Paris")


def test_times_of_day_pass_midnight():
    stamps = (
        TimeParser(Path("log"), "time").stamps_ns(pa.array(["23:59:59", "00:00:01"])).to_pylist()
    )
    assert stamps[1] - stamps[0] == 2 * 10**9


def test_unix_milliseconds_under_time_s_become_seconds(tmp_path):
    (tmp_path / "log.csv").write_text("time_s,power_w\n1798873892710,1\n1798873893710,2\n")
    assert read_table(tmp_path / "log.csv")["time_s"].tolist() == [1798873892.71, 1798873893.71]


def test_a_rate_is_not_a_time():
    for header in ("ops_per_ms", "net_tx_bytes_per_s", "rate (MB/s)", "reads per second"):
        assert (quantity(header).unit, quantity(header).scale) == ("", 1)
    assert (quantity("Time/ms").unit, quantity("Time/ms").scale) == ("s", 0.001)


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (b"PAR1" + bytes(99), "the Parquet file .* is damaged or cut short; copy"),
        (gzip.compress(CLEAN.encode())[:-20], "the compressed file .* is damaged or cut short; c"),
        (CLEAN.encode() + b'4,"a,1\n' + b"5,a,1\n" * 30_000, r"t\.csv:5: a quote is not closed"),
        (b'[{"time": 1, "power": 3},\n{"time": 2, "power": 3}]', "is JSON, and not a table"),
    ],
    ids=["parquet", "gzip", "quote", "json"],
)
def test_a_file_that_cannot_be_read_is_refused_in_plain_words(tmp_path, content, message):
    (tmp_path / "t.csv").write_bytes(content)
    with pytest.raises(DataError, match=message):
        read_table(tmp_path / "t.csv")
