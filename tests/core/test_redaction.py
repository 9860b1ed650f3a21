import shlex

import pytest

from harness.core.redaction import SecretMasker, conceal, is_secret


@pytest.mark.parametrize(
    "name",
    ["apikey", "API_KEY", "apiKey", "hf-token", "db_password2", "secret", "aws_secret_access_key"],
)
def test_names_of_secrets(name):
    assert is_secret(name, "abc") and not is_secret(name, "") and not is_secret(name, True)


@pytest.mark.parametrize(
    ("name", "value", "secret"),
    [
        ("password", 123456, True),
        ("key", "9f8e7d6c5b4a", True),
        ("dsn", "postgres://me:pw@db/x", True),
        ("key", "timestamp", False),
        ("max_tokens", "512", False),
        ("ms_per_token", 3.5, False),
        ("tokenizer", "gpt2", False),
        ("passes", "3", False),
        ("password_file", "/etc/pw", False),
        ("url", "http://db:5432/x", False),
    ],
)
def test_what_a_value_says(name, value, secret):
    assert is_secret(name, value) == secret


@pytest.mark.parametrize(
    ("line", "value"),
    [
        ("p --token {} in.dat", "abc"),
        ("p --password='{}' -v", "a b&c"),
        ("p --password '{}' -v", "a b&c"),
        ("env API_KEY={} p", "abc"),
        ("sh -c 'TOKEN={} p; q'", "abc"),
        ("sh -c 'p --secret \"{}\" && q'", "a b"),
        ("curl -H 'Authorization: Bearer {}' x", "abc.def"),
        ("curl 'https://h/x?api_key={}&n=1'", "abc"),
        ("p --db=postgres://me:{}@db/x", "abc"),
        ("""p --json '{{"password": "{}"}}'""", "abc"),
    ],
)
def test_a_command_line_loses_its_secret_and_nothing_else(line, value):
    public, secrets = conceal(shlex.split(line.format(value)))
    assert (public, secrets) == (shlex.split(line.format("secret")), [value])


@pytest.mark.parametrize(
    "line",
    ["", "p --max-tokens 5 --token 7 --key name", "sh -c 'p --token $TOKEN'", "p --no-password -v"],
)
def test_a_command_line_without_secrets_stays(line):
    assert conceal(shlex.split(line)) == (shlex.split(line), [])


def test_a_mask_keeps_lengths_and_other_numbers(tmp_path):
    mask = SecretMasker()
    mask.add(["pässword", "123456", "x", "mysql://me:hunter22@db"])
    (file := tmp_path / "out").write_text("-ppässword 123456 1234567 0.123456 x hunter22")
    mask.file(file)
    assert file.read_text() == "-p********* ****** 1234567 0.123456 x ********"
