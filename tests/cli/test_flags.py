"""Messages name options as Python does, and the command line shows its flags."""

import pytest

from pcfgspn.cli.flags import translate_to_flags


@pytest.mark.parametrize(
    ("command", "message", "expected"),
    [
        ("parse", "raise `max_length`", "raise --max-length"),
        ("parse", 'give `weights="normalize"` or `lowercase=True`', "give --weights normalize or --lowercase"),
        ("parse", "`format` names another", "--grammar-format names another"),
        ("surprisal", "`next_words=3`", "--next 3"),
        ("eval", "parse with `pretokenized`", "parse with --pretokenized"),
        ("parse", "a rule is `count VP V NP`, not `nonsense`", "a rule is `count VP V NP`, not `nonsense`"),
        ("parse", "no word '`start`'", "no word '`start`'"),
    ],
)
def test_names_become_flags(command, message, expected):
    assert translate_to_flags(command, message) == expected


@pytest.mark.parametrize("command", [["parse", "--format", "jsonl"], ["surprisal"], ["query"]])
def test_reasons_name_flags(run, command):
    result = run(*command, "-g", "astronomers", "--max-length", 2, "stars saw ears")
    assert "--max-length" in result.stdout
    assert "--max-length" in result.stderr
