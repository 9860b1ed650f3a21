"""Notes, errors and summaries: what every package says to a user."""

import ast
import html.parser
import pickle
import string
import tomllib

import msgspec
import pytest

from harness.core.errors import ConfigError
from harness.core.formatting import duration, number
from harness.core.notes import Note, Template, distinct, free_text, templates
from harness.core.remedies import command, on_command_line, option, setting
from harness.core.summary import Summarised, Table
from tests.support import ROOT

SOURCES = {file: ast.parse(file.read_text()) for file in (ROOT / "harness").rglob("*.py")}


def fields_of(template):
    parts = string.Formatter().parse(template.text + template.remedy)
    return {name for _, name, _, _ in parts if name and not name.startswith("--")}


def written_notes():
    for file, tree in SOURCES.items():
        for call in ast.walk(tree):
            is_note = isinstance(call, ast.Call) and getattr(call.func, "id", "") == "Note"
            if is_note and call.args and isinstance(call.args[0], ast.Constant):
                yield f"{file.name}:{call.lineno}", call


def test_every_note_has_a_template_and_gives_it_its_fields():
    for where, call in written_notes():
        assert call.args[0].value in templates(), where
        fields = call.args[1] if call.args[1:] else ast.Dict([], [])
        if isinstance(fields, ast.Dict) and all(isinstance(k, ast.Constant) for k in fields.keys):
            given = {key.value for key in fields.keys} | {"node"}
            assert fields_of(templates()[call.args[0].value]) <= given, where


def test_every_template_is_used_and_has_one_home():
    files = (ROOT / "harness/core/templates").glob("*.toml")
    codes = [code for file in files for code in tomllib.loads(file.read_text())]
    assert len(codes) == len(set(codes))
    nodes = (node for tree in SOURCES.values() for node in ast.walk(tree))
    assert set(codes) <= {node.value for node in nodes if isinstance(node, ast.Constant)}


@pytest.fixture
def gaps(monkeypatch):
    wording = Template(text="{count:plural:gap} of {length_s} s in {channels}", remedy="{why}")
    monkeypatch.setitem(templates(), "gaps", wording)
    fields = {"count": 2, "length_s": 1 / 3, "channels": ["a", "{b}"], "why": free_text("mend it")}
    return Note("gaps", fields | {"meter": "pdu"}, node="n1")


def test_a_note_is_rendered_and_survives_storage(gaps):
    assert gaps.text == "n1: meter pdu: 2 gaps of 0.3333 s in a, {b}; mend it"
    assert msgspec.json.decode(msgspec.json.encode(gaps), type=Note) == gaps
    assert distinct([gaps, free_text("x"), gaps]) == [gaps, free_text("x")]


def test_cleaning_reaches_the_text_of_every_field(gaps):
    cleaned = gaps.cleaned(lambda name, text: f"<{name}>")
    expected = "<node>: meter <meter>: 2 gaps of 0.3333 s in <channels>, <channels>; <text>"
    assert cleaned.text == expected


def test_a_stored_note_with_other_fields_or_an_unknown_code_is_still_shown(gaps):
    assert Note("gaps", {"count": "many"}).problem == "many of ? s in ?"
    assert Note("from_the_future", {"watts": 3}).text == "from_the_future, watts 3"


def test_an_error_keeps_its_remedy_across_processes():
    error = pickle.loads(pickle.dumps(ConfigError("no node", "add one").within("lab.toml")))
    assert (type(error), error.problem, error.remedy) == (
        ConfigError,
        "lab.toml: no node",
        "add one",
    )
    assert str(error) == "lab.toml: no node; add one"


def test_a_remedy_is_spelt_for_its_caller():
    def spelt():
        switches = option("dry-run", True), option("warmup", False)
        return option("lab", "demo"), *switches, setting("n", 2), command("dataset", "my run")

    with on_command_line():
        typed = "--lab demo", "--dry-run", "--no-warmup", "--set n=2", "`harness dataset 'my run'`"
        assert spelt() == typed
    keywords = "lab='demo'", "dry_run=True", "warmup=False", "settings={'n': 2}"
    assert spelt() == (*keywords, "`harness.build_dataset('my run')`")


def test_a_note_spells_its_options_for_its_reader_and_is_stored_one_way():
    remedy = Note("give_the_lag", {"channel": "n/w"})
    note = Note("meter_unaligned", {"channel": "n/w", "why": "is odd", "remedy": remedy})
    assert "`lag='n/w=SECONDS'`" in note.text and "`--lag n/w=SECONDS`" in note.stored_text
    with on_command_line():
        assert note.text == note.stored_text
    bare = [code for code, t in templates().items() if " --" in t.text + t.remedy]
    assert all("Open MPI" in str(templates()[code]) for code in bare)


def test_numbers_lose_no_digit_before_the_point():
    assert [number(x) for x in (12345.6, 9999.7, 0.123456, -0.0)] == [
        "12346",
        "10000",
        "0.1235",
        "0",
    ]
    assert [duration(s) for s in (4.2, 185, 42000, 432000)] == [
        "4.2 s",
        "3 min 05 s",
        "11 h 40 min",
        "5 days",
    ]


def test_a_users_text_stays_text_in_a_notebook():
    class Result(Summarised):
        def summary(self):
            return ["<script>x</script>", Table("<b>", ["<i>"], [["<img src=x>"], [1.5], [2]], 1)]

    class Page(html.parser.HTMLParser):
        tags, text = set(), ""

        def handle_starttag(self, tag, _):
            self.tags.add(tag)

        def handle_data(self, data):
            self.text += data

    page = Page()
    page.feed(Result()._repr_html_())
    assert page.tags == {"p", "table", "caption", "thead", "tbody", "tr", "th", "td"}
    assert page.text.startswith("<script>x</script>\n<b><i><img src=x>... and 2 more rows")


def test_a_node_is_named_although_its_name_is_a_word_of_the_template(gaps):
    assert msgspec.structs.replace(gaps, node="in").text.startswith("in: meter pdu: 2 gaps")
    assert msgspec.structs.replace(gaps, node="a").text.startswith("meter pdu: 2 gaps")
