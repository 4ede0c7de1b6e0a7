"""A parse graph times extra factors, against a list of every tree of every sentence."""

from collections import defaultdict
from itertools import product

import numpy as np
import pytest

from pcfgspn import Grammar, InputError
from pcfgspn.expression import Indicator, Product, Table, Variable
from pcfgspn.grammar.grammar import Word
from pcfgspn.parsing.core import CoreParser
from pcfgspn.parsing.coupling import Coupling

GRAMMAR = Grammar.fromstring(
    "S -> S S [0.2] | A S [0.2] | A [0.1] | 'a' [0.3] | 'c' [0.2]\nA -> A 'b' S [0.3] | 'a' [0.2] | 'b' [0.5]"
)


def enumerate_trees(symbol, tokens, start, end):
    """Each tree's probability and constituents."""
    if isinstance(symbol, Word):
        yield from [(1, set())] * (tokens[start:end] == (symbol,))
        return
    for _, children, weight in (rule for rule in GRAMMAR.rules() if rule.parent == symbol):
        for cuts in product(range(start + 1, end), repeat=len(children) - 1):
            bounds = (start, *cuts, end)
            if all(np.diff(bounds) > 0):
                parts = [list(enumerate_trees(child, tokens, *bounds[i : i + 2])) for i, child in enumerate(children)]
                for subtrees in product(*parts):
                    spans = {(symbol, start, end)}.union(*(spans for _, spans in subtrees))
                    yield weight * np.prod([probability for probability, _ in subtrees]), spans


@pytest.mark.parametrize("seed", range(3))
def test_factors_over_words_spans_and_a_hidden_variable(seed):
    random, coupling = np.random.default_rng(seed), Coupling(CoreParser(GRAMMAR, threads=1), "<?> b <?> <?>")
    first, again = coupling.word(0, {"a": "a", "b": ["b"]}), coupling.word(0, {"vowel": ["a"]})
    second, last = coupling.word(1, {"a": ["a"]}), coupling.word(3, {"early": ["a", "b"], "late": ["c"]})
    wide, narrow, hidden = coupling.span("A", 0, 3), coupling.span("S", 1, 2), Variable("hidden")
    f, g = random.random((3, 2, 2)) * (random.random((3, 2, 2)) > 0.2), random.random((2, 2, 2, 2, 2))
    factors = Table([first, last, hidden], f) * (Table([hidden, wide, narrow, again, second], g) + 0.1)
    actual = coupling.solve(factors, {"hidden": [1, 3]})

    sums = defaultdict(float)
    for x, y, z, h in product("abc", "abc", "abc", (0, 1)):
        for probability, spans in enumerate_trees("S", (x, "b", y, z), 0, 4):
            states = h, int(("A", 0, 3) in spans), int(("S", 1, 2) in spans), int(x != "a"), 1
            weight = probability * f["abc".index(x), int(z == "c"), h] * (g[states] + 0.1) * (1, 3)[h]
            for key in ("total", ("hidden", h), (0, x), (2, y), (3, z), *spans):
                sums[key] += weight
    expected = {key: weight / sums["total"] for key, weight in sums.items() if weight}
    assert actual.log_prob == pytest.approx(np.log(sums["total"]))
    assert actual.marginals["hidden"]["1"] == pytest.approx(expected["hidden", 1])
    assert actual.marginals["A[0,3]"]["yes"] == pytest.approx(expected["A", 0, 3])
    posteriors = {span[:3]: span.posterior for span in actual.spans}
    posteriors |= {(position, word): p for position, words in actual.gaps.items() for word, p in words.items()}
    assert posteriors == pytest.approx({key: p for key, p in expected.items() if key[0] not in ("t", "hidden")})


def test_with_nothing_shared_it_is_the_sentences_probability():
    parser = CoreParser(GRAMMAR, threads=1)
    assert Coupling(parser, "a c").solve(Table((), 2)).log_prob == pytest.approx(parser.score(["a c"])[0] + np.log(2))


def test_invalid_variables_and_factors_are_rejected():
    coupling = Coupling(CoreParser(GRAMMAR, threads=1), ["<?>"] * 20)
    for call, message in [
        (lambda: coupling.word(20, {}), "`position` must be from 0 to 19, got 20"),
        (lambda: coupling.word(0, {"x": ["a"], "y": ["a"]}), "'a' is in two of the `classes`"),
        (lambda: coupling.word(0, {"x": ["d"]}), "does not have the word 'd'"),
        (lambda: coupling.solve(Indicator(coupling.span("B", 0, 1), "yes")), "B"),
        (lambda: coupling.solve(Indicator(coupling.span("S", 0, 20), "no")), "probability zero"),
        (lambda: coupling.solve(Product(Indicator(coupling.span("A", 0, j), 0) for j in range(1, 20))), "limit"),
    ]:
        with pytest.raises(InputError, match=message):
            call()
