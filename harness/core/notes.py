"""Coded notes. Code tests a note's `code` and `fields`; only people read its text.

The wording is one table, kept in `templates/` as a file for each package that writes notes.
"""

import re
import string
import tomllib
from collections.abc import Callable, Iterable, Mapping
from functools import cache
from pathlib import Path
from typing import Any, Literal, TypeAlias

import msgspec

from harness.core.config import Record
from harness.core.formatting import listed, number, plural
from harness.core.remedies import for_storage, option

NoteLevel = Literal["info", "warning", "suspect"]
Field: TypeAlias = "bool | int | float | str | Note | list[int | float | str | Note] | None"

FREE_TEXT = "free_text"
# The fields that say what a note is about, the most telling first.
SUBJECTS = (
    *("node", "nodes", "meter", "stream", "file", "workload", "campaign"),
    *("channel", "channels", "column", "metric", "name"),
)
MIN_REPEATS = 3


class Template(Record, frozen=True, kw_only=True):
    """The wording of one code, with its fields in braces.

    A float shows four digits unless it has a format, as in `{share:.0%}`. `{count:plural:gap}`
    gives `1 gap` or `2 gaps`. A list is joined by commas, and a note within a note gives its text.
    `{--lag}` and `{--lag:VALUE}` name an option, as the caller would write it.
    """

    text: str
    remedy: str = ""


class Note(msgspec.Struct, frozen=True, omit_defaults=True, tag_field="type", tag="note"):
    """Something that a reader of the results should know.

    A deposit keeps the numbers among the fields, and the public forms of the names in `node`,
    `channel`, `meter`, `stream`, `workload` and their plurals. It drops any other text.
    """

    code: str
    fields: dict[str, Field] = {}
    level: NoteLevel = "warning"
    """`suspect` marks the node's readings at `t_ns`, and so the run that holds that moment."""
    t_ns: int | None = None
    node: str | None = None
    figures: dict[str, Any] = {}
    """Data that is kept with a recording, and is not shown."""

    @property
    def problem(self) -> str:
        """What was seen. Its node, `meter` and `file` go first, unless it names them itself."""
        if self.code not in templates():  # from a later release, or another package's driver
            return ", ".join([self.code, *(f"{k} {v}" for k, v in self.fields.items())])
        template = templates()[self.code].text
        text = self._render(template)
        for name, title in (("meter", "meter "), ("file", "")):
            if name in self.fields and f"{{{name}}}" not in template:
                text = f"{title}{self.fields[name]}: {text}"
        if not self.node or "{node}" in template or self._is_in_a_field(self.node):
            return text
        return f"{self.node}: {text}"

    @property
    def remedy(self) -> str:
        """What the user can do about it, if anything."""
        return self._render(templates()[self.code].remedy) if self.code in templates() else ""

    @property
    def text(self) -> str:
        """The problem and its remedy, as one sentence."""
        return f"{self.problem}; {self.remedy}" if self.remedy else self.problem

    @property
    def stored_text(self) -> str:
        """The text as a file keeps it, with options spelt for a shell."""
        with for_storage():
            return self.text

    def __str__(self) -> str:
        return self.text

    def cleaned(self, clean: Callable[[str, str], str]) -> "Note":
        """Return the note with `clean(name, text)` in place of its node and each text field."""

        def changed(name: str, value: Any) -> Any:
            if isinstance(value, list):
                return [changed(name, item) for item in value]
            if isinstance(value, Note):
                return value.cleaned(clean)
            return clean(name, value) if isinstance(value, str) else value

        fields = {name: changed(name, value) for name, value in self.fields.items()}
        return msgspec.structs.replace(self, fields=fields, node=changed("node", self.node))

    def _is_in_a_field(self, name: str) -> bool:
        whole = re.compile(rf"(?<![\w-]){re.escape(name)}(?![\w-])")
        return any(whole.search(_Formatter().format_field(v, "")) for v in self.fields.values())

    def _render(self, template: str) -> str:
        return _Formatter().vformat(template, (), {"node": self.node, **self.fields})


def free_text(text: str, **details: Any) -> Note:
    """Return a note that has no code: one stored by release 0.1.0, or a plug-in's own words."""
    return Note(FREE_TEXT, {"text": text}, **details)


def distinct(notes: Iterable[Note]) -> list[Note]:
    """Return the notes in order, without those that say again what an earlier one said."""
    first: dict[str, Note] = {}
    for note in notes:
        first.setdefault(note.text, note)
    return list(first.values())


def without_repeats(notes: Mapping[int, Note]) -> dict[int, Note]:
    """Return the notes by their keys, with those that differ only in subject and figures as one."""
    alike: dict[object, dict[int, Note]] = {}
    for key, note in notes.items():
        alike.setdefault((note.level == "info", kind_of(note)), {})[key] = note
    kept: dict[int, Note] = {}
    for group in alike.values():
        if len(group) < MIN_REPEATS:
            kept |= group
            continue
        (key, first), others = next(iter(group.items())), list(group.values())[1:]
        own = _subjects(first)
        names = (next((s for s in _subjects(note) if s not in own), "") for note in others)
        where = listed([name for name in dict.fromkeys(names) if name], 5)
        more = f"and {len(others):,} more like it" + (f": {where}" if where else "")
        kept[key] = free_text(f"{first.text} ({more})", level=first.level)
    return kept


def _subjects(note: Note) -> list[str]:
    values = [note.node, *(note.fields.get(name) for name in SUBJECTS)]
    return [_Formatter().format_field(value, "") for value in values if value]


def kind_of(value: object, subjects: Iterable[str] = ()) -> object:
    """Return what is left of a note or a field without its subjects and its numbers."""
    if isinstance(value, Note):
        subjects = [*subjects, *_subjects(value)]
        rest = (field for name, field in value.fields.items() if name not in SUBJECTS)
        return value.code, *(kind_of(field, subjects) for field in rest)
    if isinstance(value, list):
        return frozenset(kind_of(item, subjects) for item in value)
    if isinstance(value, str):
        for subject in subjects:
            value = re.sub(rf"(?<!\w){re.escape(subject)}(?!\w)", "", value)
        return re.sub(r"[\d.]+", "", value)
    return None


@cache
def templates() -> dict[str, Template]:
    """Return the wording of every code."""
    table: dict[str, Template] = {}
    for file in sorted(Path(__file__).with_name("templates").glob("*.toml")):
        table |= msgspec.convert(tomllib.loads(file.read_text("utf-8")), dict[str, Template])
    return table


class _Option(str):
    """The name of an option, in a template."""


class _Formatter(string.Formatter):
    def get_value(self, key: int | str, args: Any, kwargs: Any) -> Any:
        return _Option(str(key)[2:]) if str(key).startswith("--") else kwargs.get(key)

    def format_field(self, value: Any, format_spec: str) -> str:
        if isinstance(value, _Option):
            return option(value, format_spec or None)
        # A stored note comes from a file, so a field may be missing or of another type.
        if isinstance(value, list):
            return ", ".join(self.format_field(item, format_spec) for item in value)
        if not isinstance(value, int | float):
            return "?" if value is None else str(value)
        if format_spec.startswith("plural:"):
            return plural(round(value), format_spec.removeprefix("plural:"))
        if format_spec:
            return format(value, format_spec)
        return number(value) if isinstance(value, float) else str(value)
