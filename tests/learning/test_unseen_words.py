"""The lexicon of an estimated grammar as a distribution over strings."""

import math
from collections import Counter
from dataclasses import replace
from itertools import product
from string import ascii_uppercase

import numpy as np
import pytest
from nltk import Tree

from pcfgspn import Grammar, InputError, Parser, estimate
from pcfgspn.grammar.lexicon.characters import CharacterModel
from pcfgspn.grammar.lexicon.classes import is_class, is_sentence_start
from pcfgspn.learning.estimation.frequency_list import read_relative_frequencies
from pcfgspn.learning.estimation.tag_prediction import guess_tags


def list_strings(letters, max_length):
    return ["".join(word) for length in range(1, max_length + 1) for word in product(letters, repeat=length)]


def build_emission_table(grammar):
    """(words, symbols)"""
    table = np.zeros((len(grammar.words), len(grammar.symbols)))
    first_children = grammar.children[grammar.offsets[:-1]]
    table[~first_children[first_children < 0], grammar.parents[first_children < 0]] = grammar.weights[
        first_children < 0
    ]
    return table


def compute_string_probs(grammar, tokens, before=("so",)):
    """(tokens, symbols): P(token | symbol)."""
    table = build_emission_table(grammar)
    readings = [grammar.lexicon.read([*before, token], len(before)) for token in tokens]
    return np.array([table[reading.word] * math.exp(reading.log_weight) for reading in readings])


@pytest.fixture(scope="module")
def two_letters():
    """A language whose words are so short and so few that nearly all strings can be listed."""
    words = list_strings("ab", 4)
    trees = [f"(S (D a) (N {word}) (M {word.title()}) (V {word[::-1]}))" for word in words[::2]]
    trees += ["(S (D a) (N 1))", "(S (M Ab) (N A1))", "(S (N ab-b) (N BAAAB))"]
    frequencies = {word: 1 / rank for rank, word in enumerate(list_strings("ab", 5)[::3], 1)}
    return estimate(map(Tree.fromstring, trees), word_frequencies=frequencies)


@pytest.mark.parametrize("before", [(), ("a",)])
def test_no_tag_gives_all_strings_more_than_one(two_letters, before):
    totals = compute_string_probs(two_letters, list_strings("abAB1-", 5), before).sum(0)
    totals = totals[totals > 0]
    assert len(totals) == 4
    assert totals.max() <= 1 + 1e-9
    assert totals.mean() > 0.5


def test_no_class_gives_its_members_more_than_one(two_letters):
    totals = Counter()
    for token in list_strings("abAB1-", 5):
        reading = two_letters.lexicon.read(["a", token], 1)
        if is_class(two_letters.words[reading.word]):
            totals[reading.word] += math.exp(reading.log_weight)
    assert 0.5 < max(totals.values()) <= 1 + 1e-9


def test_the_character_model_sums_to_one_over_a_small_alphabet():
    model = CharacterModel.from_words(list_strings("ab", 3) * 2)
    for ending in (0, 1):
        words = [word for word in list_strings("ab", 12) if word.endswith("b" * ending)]
        assert 0.8 < sum(math.exp(model.compute_log_prob(word, ending)) for word in words) <= 1


def test_unseen_words_of_a_class_share_it_by_their_frequencies():
    seen = [f"{letter}ot" for letter in "bcdfghjklm"]
    frequencies = {"so": 10**6, **dict.fromkeys(seen, 200), "pot": 400, "rot": 100}
    grammar = estimate([Tree.fromstring(f"(S (W so) (N {word}))") for word in seen], word_frequencies=frequencies)
    common, rare, made_up = compute_string_probs(grammar, ["pot", "rot", "zxot"]).max(1)
    assert common / rare == pytest.approx(4, rel=0.05)
    assert made_up < rare / 1000


@pytest.mark.parametrize("pattern", ["{}s", "ex-{}", "un{}"])
def test_derived_words_share_their_class_by_the_frequency_of_their_stems(pattern):
    stems = [f"{letter}ork" for letter in "bcdfgh"]
    words = [*stems, *map(pattern.format, stems), *["pear"] * 16, *["plum"] * 4]
    grammar = estimate([Tree.fromstring(f"(S (W so) (N {word}))") for word in words])
    frequent, rare, unknown = compute_string_probs(grammar, map(pattern.format, ["pear", "plum", "pemr"])).max(1)
    assert frequent / rare == pytest.approx(2, rel=1e-5)  # The square root of 16 / 4
    assert unknown < rare / 100


def test_the_acronyms_of_a_class_sum_to_their_length_probabilities():
    grammar = estimate([Tree.fromstring(f"(S (W so) (N {letter}Qs))") for letter in "ABCDEF"])
    readings = [grammar.lexicon.read([f"{word}s"], 0) for word in list_strings(ascii_uppercase, 3)[26:]]
    assert len({reading.word for reading in readings}) == 1
    assert sum(math.exp(reading.log_weight) for reading in readings) == pytest.approx(0.15 + 0.5)


@pytest.mark.parametrize("length", [None, 2])
def test_samples_hold_words_in_proportion_to_their_probabilities(length):
    nouns = [*["dog"] * 9, *["cat"] * 3, *(f"{letter}ork" for letter in "bcdfgh")]
    grammar = estimate([Tree.fromstring(f"(S (W so) (N {noun}))") for noun in nouns])
    counts = Counter(tree.leaves()[1] for tree in Parser(grammar).generate(2000, length))
    assert not any(map(is_class, counts))
    probs = build_emission_table(grammar)[:, grammar.symbols.index("N")] * [
        not is_class(word) for word in grammar.words
    ]
    assert counts["dog"] / 2000 == pytest.approx(probs[grammar.word_ids["dog"]] / probs.sum(), abs=0.04)


def test_syntactic_surprisal_weights_tags_by_their_posterior():
    trees = ["(S (A bark) (C so))"] * 3 + ["(S (A meow) (C so))"] * 12
    trees += ["(S (B bark) (C so))"] * 2 + ["(S (B purr) (C so))"] * 3
    grammar = estimate(map(Tree.fromstring, trees))
    priors = np.array([0.75, 0.25])
    joint = (
        priors * build_emission_table(grammar)[grammar.word_ids["bark"], [grammar.symbols.index(tag) for tag in "AB"]]
    )
    actual = Parser(grammar).measures(["bark so"]).syntactic_surprisal[0]
    assert actual == pytest.approx(-math.log2(priors @ joint / joint.sum()), abs=1e-4)


def test_tags_are_guessed_from_relatives():
    stems = [a + b + c for a in "bdfgklmp" for b in "aeiou" for c in "nt"]
    verbs, nouns = stems[::2] + stems[1:20:2], stems[21::2]
    frequencies = {stem + ending: 1.0 for stem in verbs for ending in ("", "s", "ed")}
    frequencies |= {stem + ending: 1.0 for stem in nouns for ending in ("", "s")}
    tags = {f"{stem}s": Counter([tag]) for tag, group in (("V", verbs), ("N", nouns)) for stem in group[:-1]}
    guesses = dict(zip(frequencies, guess_tags(frequencies, tags), strict=True))
    assert [guesses[f"{group[-1]}s"].split()[0] for group in (verbs, nouns)] == ["V", "N"]


@pytest.mark.parametrize(
    ("text", "expected"),
    [("X", True), ("“ ( X", True), ('he said " X', True), ('" Hi , " X', False), ("in ( X", False), ("a X", False)],
)
def test_where_a_sentence_starts(text, expected):
    assert is_sentence_start(text.split(), len(text.split()) - 1) == expected


@pytest.mark.parametrize("suffix", [".npz", ".pcfg"])
def test_readings_survive_a_file(two_letters, tmp_path, suffix):
    two_letters.save(tmp_path / f"g{suffix}")
    tokens = list_strings("abA", 4)
    assert compute_string_probs(Grammar.load(tmp_path / f"g{suffix}"), tokens) == pytest.approx(
        compute_string_probs(two_letters, tokens), rel=1e-9, abs=0
    )


def test_without_a_model_of_members_a_token_has_its_whole_class(two_letters):
    bare = replace(two_letters, extras={"usual_tags": two_letters.extras["usual_tags"]})
    assert bare.lexicon.read(["A"], 0).log_weight == bare.lexicon.read(["zzz"], 0).log_weight == 0


def test_a_corrupt_unknown_word_model_is_rejected(two_letters):
    damaged = replace(two_letters, extras={**two_letters.extras, "members/amounts": np.ones(1)})
    with pytest.raises(InputError, match="damaged"):
        damaged.lexicon.read(["zzz"], 0)


@pytest.mark.parametrize(
    "text",
    [
        "the\t5\nThe\t1\n,\t2\ndog\t2\n",
        "the 5\nThe  1\n, 2\n\ndog 2",
        '\ufeffMy list\r\nWord,Count\r\n"the","5"\r\nThe,1,\r\n",",2\r\n,\r\ndog,2\r\n',
        "word;count\nthe;5.0\nThe;1\n,;2\ndog;2e0\n",
    ],
)
def test_frequency_lists_as_people_save_them(tmp_path, text):
    (tmp_path / "list.txt").write_bytes(text.encode())
    assert read_relative_frequencies(tmp_path / "list.txt") == {"the": 0.6, "dog": 0.2}


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("the\t5\ndog\t1,204\n", "line 2"),
        ("the,5\ndog,1,204\n", "line 2"),
        ("the 5\ndog -1\n", "line 2"),
        ("the\ndog\n", "no line"),
        ("1\tthe\t5\n", "no line"),
        ("the 0\n", "no words"),
    ],
)
def test_bad_frequency_lists(tmp_path, text, message):
    (tmp_path / "list.txt").write_text(text)
    with pytest.raises(InputError, match=message):
        read_relative_frequencies(tmp_path / "list.txt")
