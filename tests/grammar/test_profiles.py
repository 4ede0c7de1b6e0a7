import json

import oracle
import pytest
from hypothesis import given

from pcfgspn import Grammar, InputError
from pcfgspn.grammar.profiles import profiles

RULES = """
S -> NP 'ran' [0.7] | Loop [0.2] | [0.1]
NP -> '<unk>' [0.5] | 'the' N [0.3] | 'she' [0.15] | NP NP [0.05]
N -> 'dog' [0.6] | 'cat' [0.4]
Loop -> Loop Loop [1]
"""


def test_the_command(run, tmp_path):
    (tmp_path / "g.pcfg").write_text(RULES)
    text = run("check", "-g", tmp_path / "g.pcfg", "--top", 2).stdout
    assert text.split("\n\n")[1:3] == [
        "S: the dog ran\n  0.7      -> NP 'ran'  the dog ran\n  0.2      -> Loop      (derives nothing)",
        "NP: the dog\n  0.3      -> 'the' N  the dog\n  0.05     -> NP NP    the dog the dog\n"
        "  0.5      <unk>\n  0.15     she",
    ]
    top = json.loads(run("check", "-g", tmp_path / "g.pcfg", "--top", 1, "--json").stdout)["top"]
    by_symbol = {entry["symbol"]: entry for entry in top}
    assert by_symbol["N"] == {"symbol": "N", "example": ["dog"], "rules": [], "words": [{"word": "dog", "weight": 0.6}]}
    assert by_symbol["Loop"]["rules"] == [{"children": ["Loop", "Loop"], "weight": 1, "example": None}]


@given(oracle.seeds)
def test_the_grammar_derives_its_examples(seed):
    rules = oracle.make_random_rules(seed)
    start = profiles(Grammar.from_rules(rules), len(rules))[0]
    assert start.example is not None
    for phrase in [start.example, *start.rule_examples]:
        assert phrase is None or len(phrase) > 5 or oracle.compute_total(rules, list(phrase)) > 0


def test_an_example_follows_the_most_probable_rules():
    grammar = Grammar.fromstring("S -> X X [1]\nX -> 'oh' [0.4] | Y Y [0.6]\nY -> 'a' [0.6] | 'b' [0.4]")
    start = profiles(grammar, 1)[0]
    assert (start.example, start.rule_examples) == (("a",) * 4, [("a",) * 4])


def test_a_long_example_is_truncated():
    doubling = "".join(f"A{i} -> A{i + 1} A{i + 1}\n" for i in range(100))
    assert profiles(Grammar.fromstring(doubling + "A100 -> 'a'"), 1)[0].example == (*["a"] * 20, "...")


def test_top_must_be_positive():
    with pytest.raises(InputError, match="`top` must be at least 1, got 0"):
        profiles(Grammar.load("astronomers"), 0)
