import math
from collections import Counter
from itertools import product

import numpy as np
import oracle
import pytest
from hypothesis import given, settings

from pcfgspn import Grammar, InputError
from pcfgspn.parsing.core import CoreParser
from pcfgspn.parsing.decode import generation

DRAWS = 4000


def create_parser(text, **options):
    return CoreParser(Grammar.fromstring(text, weights="raw"), **options)


def sample_sentences(parser, length=None, count=DRAWS):
    blocks = generation.generate_samples(parser.scheduler, count, length, seed=1)
    lines = "".join(block.format_sentences() for block in blocks).splitlines()
    assert len(lines) == count
    return Counter(tuple(line.split()) for line in lines)


def assert_follows(seen, probabilities):
    total = seen.total()
    for outcome, p in probabilities.items():
        assert abs(seen[outcome] - total * p) <= 5 * math.sqrt(total * p * abs(1 - p)) + 2 * (p > 0)


@settings(max_examples=15)
@given(oracle.seeds)
def test_samples_follow_the_slow_solver(seed):
    rules = oracle.make_random_rules(seed)
    parser = CoreParser(Grammar.from_rules(rules), max_length=3)
    weights = {words: oracle.compute_total(rules, words) for n in range(4) for words in product("xy", repeat=n)}
    assert_follows(sample_sentences(parser), {words: w / sum(weights.values()) for words, w in weights.items()})
    for length in range(4):
        if mass := oracle.compute_total(rules, [None] * length):
            expected = {words: w / mass for words, w in weights.items() if len(words) == length}
            assert_follows(sample_sentences(parser, length), expected)
        else:
            with pytest.raises(InputError, match=f"no sentence of length {length}"):
                parser.generate(length=length)


@pytest.mark.parametrize("length", [None, 1])
def test_trees_follow_their_weights_round_a_cycle(length):
    trees = create_parser("S -> T [0.5] | 'p' [0.5]\nT -> S [0.5] | 'q' [0.5]").generate(DRAWS, length)
    assert_follows(Counter(map(str, trees)), {"(S p)": 0.5, "(S (T q))": 0.25, "(S (T (S p)))": 0.125})


def test_a_leaking_grammar_is_conditioned_on_ending():
    seen = sample_sentences(create_parser("S -> S S [0.9] | 'x' [0.1]"))
    assert_follows(seen, {("x",): 0.9, ("x", "x"): 0.081})


def test_a_critical_grammar_ends(run, tmp_path):
    (tmp_path / "g.cfg").write_text("S -> S S | 'a'")
    result = run("generate", "-g", tmp_path / "g.cfg", "-n", 2000)
    assert 500 < max(len(line.split()) for line in result.stdout.splitlines()) <= 2000
    assert "drawn again" in result.stderr


def test_samples_do_not_depend_on_how_draws_are_blocked(monkeypatch):
    parser = CoreParser(Grammar.load("arithmetic"))
    whole = parser.generate(50)
    monkeypatch.setattr(generation, "_DRAW_BLOCK_SIZE", 7)
    assert parser.generate(50) == whole


def test_a_length_that_rejection_would_never_reach():
    [tree] = create_parser("S -> 'z' S [1e-10] | 'y' [1]").generate(length=120)
    assert tree.leaves() == ["z"] * 119 + ["y"]


@pytest.mark.parametrize(
    ("text", "length", "message"),
    [
        ("S -> S 'x' [1]", None, "no finite sentence"),
        ("S -> S S [1] | 'x' [1]", None, "diverges"),
        ("S -> 'x' 'x' 'x' 'x' [1]", None, "consecutive samples exceeded"),
        ("S -> 'x' [1]", 4, "`max_length`"),
    ],
)
def test_invalid_requests_are_rejected(text, length, message):
    with pytest.raises(InputError, match=message):
        create_parser(text, max_length=3).generate(length=length)


@pytest.mark.parametrize("length", [[], ["--length", 5]])
def test_command_is_seeded(run, length):
    def generate_lines(*options):
        return run("generate", "-g", "astronomers", *length, *options).stdout.splitlines()

    assert generate_lines("-n", 2000)[:10] == generate_lines() != generate_lines("--seed", 1)
    trees = CoreParser(Grammar.load("astronomers")).generate(10, *length[1:])
    assert generate_lines("--trees") == list(map(str, trees))
    assert generate_lines() == [" ".join(tree.leaves()) for tree in trees]


@pytest.mark.parametrize("length", [None, 5])
def test_an_integer_seed_repeats_and_a_generator_advances(length):
    parser = CoreParser(Grammar.load("astronomers"))
    generator = np.random.default_rng(7)
    first, second = (parser.generate(20, length, seed=generator) for _ in range(2))
    assert first == parser.generate(20, length, seed=7) == parser.generate(20, length, seed=7) != second
