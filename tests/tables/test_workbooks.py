"""Workbooks, and the totals that people put below their rows."""

import zipfile

import pytest

from harness.core.errors import DataError
from harness.tables.reading import read_table

ROWS = [["Rack 4"], [], ["workload", "power_w"], ["a", 41.125], ["b", 1200], ["Total", 1241.125]]
SCHEMAS = "http://schemas.openxmlformats.org"


def write_workbook(path, *sheets):
    def cell(value):
        if isinstance(value, str):
            return f'<c t="inlineStr"><is><t>{value}</t></is></c>'
        return f"<c><v>{value}</v></c>"

    places = range(len(sheets))
    listed = "".join(f'<sheet name="s{n}" sheetId="{n + 1}" r:id="r{n}"/>' for n in places)
    kind = f"{SCHEMAS}/officeDocument/2006/relationships"
    links = "".join(
        f'<Relationship Id="r{n}" Type="{kind}/worksheet" Target="worksheets/s{n}.xml"/>'
        for n in places
    )
    with zipfile.ZipFile(path, "w") as book:
        root = f'<Relationship Id="r" Type="{kind}/officeDocument" Target="xl/workbook.xml"/>'
        book.writestr("_rels/.rels", f"<Relationships>{root}</Relationships>")
        book.writestr(
            "xl/workbook.xml", f'<workbook xmlns:r="{kind}"><sheets>{listed}</sheets></workbook>'
        )
        book.writestr("xl/_rels/workbook.xml.rels", f"<Relationships>{links}</Relationships>")
        for number, rows in enumerate(sheets):
            data = "".join(f"<row>{''.join(map(cell, row))}</row>" for row in rows)
            sheet = f"<worksheet><sheetData>{data}</sheetData></worksheet>"
            book.writestr(f"xl/worksheets/s{number}.xml", sheet)
    return path


def test_the_sheet_with_numbers_is_read(tmp_path):
    table = read_table(write_workbook(tmp_path / "book", [["Measured on Monday"]], ROWS))
    assert table.to_dict("list") == {"workload": ["a", "b"], "power_w": [41.125, 1200]}


def test_a_sheet_is_not_chosen_among_several(tmp_path):
    with pytest.raises(DataError, match="several sheets of numbers: s0, s1"):
        read_table(write_workbook(tmp_path / "book.xlsx", ROWS, ROWS))


def test_a_damaged_workbook_is_refused(tmp_path):
    (path := tmp_path / "book.xls").write_bytes(b"\xd0\xcf\x11\xe0" + bytes(600))
    with pytest.raises(DataError, match="not a readable workbook"):
        read_table(path)


@pytest.mark.parametrize(
    ("first", "last", "rows"),
    [("a", "Sum,70", 3), ("a", "TOTAL:,70", 3), ("a", "sum,15", 4), ("total", "total,70", 4)],
)
def test_a_workload_may_be_called_sum(tmp_path, first, last, rows):
    (path := tmp_path / "t.csv").write_text(f"workload,power_w\n{first},10\nb,20\nc,40\n{last}\n")
    assert len(read_table(path)) == rows
