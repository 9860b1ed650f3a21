"""A newcomer's slips."""

import json

import pytest

import harness as package
from harness.core.errors import DataError
from tests.support import harness


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        ("campain npb --json", "did you mean 'campaign'"),
        ("campaign generic --duration 2m --json", "--set duration=VALUE"),
        ("campaign command ls -l --json", "follows `--`"),
        ("resume --json", "Missing argument"),
        ("--json resume nowhere", "nowhere"),
        ("import log.csv --dates ymd --json", "'dmy'"),
    ],
)
def test_bad_usage_names_the_remedy_and_is_one_json_document(arguments, words):
    result = harness(*arguments.split(), status=2)
    assert words in result.stderr and words in json.loads(result.stdout)["error"]


def test_a_programs_own_json_option_is_not_ours():
    assert not harness("campaign", "--nonsense", "--", "ls", "--json", status=2).stdout


@pytest.mark.parametrize(
    ("name", "remedy"),
    [("absent", "does not exist"), ("log.csv", r"harness\.import_logs"), ("d.zip", "unpack")],
)
def test_load_gives_a_remedy_that_works(tmp_path, name, remedy):
    for file in ("log.csv", "d.zip"):
        (tmp_path / file).touch()
    with pytest.raises(DataError, match=remedy):
        package.load(tmp_path / name)
