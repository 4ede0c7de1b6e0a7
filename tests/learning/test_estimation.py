import gzip
import re
from collections import Counter
from itertools import islice

import nltk
import numpy as np
import pytest
from treebanks import compute_tree_probability, estimate_toy_grammar, make_toy_trees

from pcfgspn import Grammar, InputError, Parser, estimate
from pcfgspn.corpus.scoring import evaluate
from pcfgspn.corpus.treebank import parse_entries, read_treebank
from pcfgspn.grammar.lexicon.classes import is_class
from pcfgspn.latent import observed, split_merge
from pcfgspn.latent.storage import Annotations, is_latent
from pcfgspn.learning.estimation import flattening


def normalize_trees(trees):
    return [entry.tree for entry in parse_entries([tree.pformat(10**6) for tree in trees], "toy")]


def compute_phrase_log_prob(grammar, tree):
    """The log probability of a tree's rules above the tags."""
    words = [
        np.log(
            grammar.weights[
                (np.array(grammar.labels)[grammar.parents] == tag)
                & (grammar.children[grammar.offsets[:-1]] == ~grammar.word_ids[word])
            ].item()
        )
        for word, tag in tree.tagged()
    ]
    return np.log(compute_tree_probability(grammar, tree)) - sum(words)


@pytest.mark.parametrize("vertical", [1, 2, 3])
def test_full_horizontal_context_gives_nltks_relative_frequencies(vertical):
    trees = normalize_trees(make_toy_trees())

    def iterate_productions(tree, above=()):
        def to_nonterminal(node, above):
            return nltk.Nonterminal(node.label if node.is_preterminal else "^".join((node.label, *above)))

        below = (tree.label, *above)[: vertical - 1]
        yield nltk.Production(to_nonterminal(tree, above), [to_nonterminal(child, below) for child in tree.children])
        for child in tree.children:
            if not child.is_preterminal:
                yield from iterate_productions(child, below)

    reference = nltk.induce_pcfg(
        nltk.Nonterminal("ROOT"), [rule for tree in trees for rule in iterate_productions(tree)]
    )
    log_probs = {(rule.lhs(), rule.rhs()): np.log(rule.prob()) for rule in reference.productions()}
    grammar = estimate(make_toy_trees(), horizontal=9, vertical=vertical)
    for tree in trees[:20]:
        expected = sum(log_probs[rule.lhs(), rule.rhs()] for rule in iterate_productions(tree))
        assert compute_phrase_log_prob(grammar, tree) == pytest.approx(expected, abs=1e-5)


def test_horizontal_markovisation_generalises_to_longer_rules():
    trees = [nltk.Tree.fromstring("(NP (D the) (A big) (A big) (A big) (N dog))")]
    words = ["the", *["big"] * 5, "dog"]
    flat = nltk.Tree.fromstring(f"(ROOT (NP (D the) {'(A big) ' * 5}(N dog)))")
    assert Parser(estimate(trees, horizontal=1)).best([words]) == [flat]
    long_context, short_context = (Parser(estimate(trees, horizontal=h)).score([words]) for h in (9, 1))
    assert long_context < short_context - 3


@pytest.mark.parametrize("build_grammar", [lambda: estimate(make_toy_trees()), estimate_toy_grammar])
def test_the_grammar_is_a_distribution_over_all_text(build_grammar):
    grammar = build_grammar()
    assert np.bincount(grammar.parents, grammar.weights) == pytest.approx(1, abs=1e-12)
    parser = Parser(grammar)
    assert parser.scheduler.weights.normal_form.log_totals[grammar.start] == pytest.approx(0, abs=1e-9)
    sentences = [["near"], ["near", "the", "the", "he"], ["Zyx", "3.5", "(", "語"]]
    assert np.isfinite(parser.score(sentences)).all()
    for tree, words in zip(parser.best(sentences), sentences, strict=True):
        assert (tree.label(), tree.leaves()) == ("ROOT", words)
        assert {node.label() for node in tree.subtrees()} <= set("ROOT S NP VP PP PRP DT NN VB IN".split())  # noqa: SIM905


def test_split_merge_learns_case_and_number():
    pairs = [["he", "likes", "them"], ["him", "likes", "they"]]
    plain, latent = (Parser(g).score(pairs) for g in (estimate(make_toy_trees(), vertical=1), estimate_toy_grammar()))
    assert abs(plain[0] - plain[1]) < 0.5
    assert latent[0] > latent[1] + 3
    held_out = normalize_trees(make_toy_trees(30, seed=1))
    before, after = (
        sum(np.log(compute_tree_probability(grammar, tree)) for tree in held_out)
        for grammar in (estimate(make_toy_trees(), horizontal=0, vertical=1), estimate_toy_grammar())
    )
    assert after > before + 30


def test_results_depend_on_the_seed_and_not_on_the_threads():
    first, second, other = (
        estimate(make_toy_trees(40), split_merge=1, product=2, threads=threads, seed=seed)
        for threads, seed in [(1, 0), (2, 0), (1, 1)]
    )
    assert np.array_equal(first.weights, second.weights)
    assert all(np.array_equal(values, second.extras[name]) for name, values in first.extras.items())
    assert not np.array_equal(first.weights, other.weights)


def test_probabilities_can_come_from_an_earlier_cycle():
    early = estimate(make_toy_trees(40), split_merge=1)
    both = estimate(make_toy_trees(40), split_merge=2, flat_cycles=1)
    sentences = [tree.leaves() for tree in make_toy_trees(5, seed=1)]
    assert Parser(both).score(sentences) == pytest.approx(Parser(early).score(sentences))
    flat, last = (expert.layout.sizes.sum() for expert in Annotations.from_grammar(both).experts)
    assert flat < last
    assert [tree.leaves() for tree in Parser(both).best(sentences)] == sentences


def test_minibatches_learn_as_much_as_full_passes(monkeypatch):
    trees = make_toy_trees(1200)
    sentences = [tree.leaves() for tree in make_toy_trees(100, seed=1)]

    def compute_log_likelihood(**options):
        return sum(Parser(estimate(trees, horizontal=0, vertical=1, threads=1, **options)).score(sentences))

    unsplit, full = compute_log_likelihood(), compute_log_likelihood(split_merge=2)
    monkeypatch.setattr(split_merge, "CHUNK_NODES", 1000)
    monkeypatch.setattr(observed, "REFERENCE_TOKEN_COUNT", sum(len(tree.leaves()) for tree in trees) / 4)
    assert compute_log_likelihood(split_merge=2) - unsplit > 0.8 * (full - unsplit) > 0


def test_pruning_retains_a_rule_that_ends_a_recursion(monkeypatch):
    trees = [nltk.Tree.fromstring("(S" + " (A" * 9 + " (V a) (V a))" + " (W b))" * 8 + ")")] * 30
    expert = Annotations.from_grammar(estimate(trees, split_merge=3)).experts[0]
    for name in ("MIN_RULE_COUNT", "MIN_RULE_PROB", "MIN_BLOCK_COUNT"):
        monkeypatch.setattr(flattening, name, np.inf)
    grammar = flattening.flatten(expert)
    is_productive = np.zeros(len(grammar.symbols), bool)
    for _ in grammar.symbols:
        is_ready = (grammar.children < 0) | is_productive[np.maximum(grammar.children, 0)]
        is_productive[grammar.parents[np.logical_and.reduceat(is_ready, grammar.offsets[:-1])]] = True
    assert is_productive.all()


def test_pruning_preserves_the_total_weight_of_each_block(monkeypatch):
    """P(rule of the backbone | subsymbol) does not depend on how many choices of children survive pruning."""
    expert = Annotations.from_grammar(estimate_toy_grammar()).experts[0]
    symbols = np.arange(len(expert.layout.sizes)).repeat(expert.layout.sizes)

    def compute_block_probs(threshold):
        monkeypatch.setattr(flattening, "MIN_RULE_COUNT", threshold)
        monkeypatch.setattr(flattening, "MIN_RULE_PROB", threshold)
        monkeypatch.setattr(flattening, "MIN_BLOCK_COUNT", 0)
        grammar = flattening.flatten(expert)
        probs = Counter()
        for parent, children, weight in zip(
            grammar.parents, np.split(grammar.children, grammar.offsets[1:-1]), grammar.weights, strict=True
        ):
            if children[0] >= 0:
                probs[parent, *symbols[children]] += weight
        return len(grammar), dict(probs)

    unpruned_size, unpruned = compute_block_probs(0)
    pruned_size, pruned = compute_block_probs(np.inf)
    assert pruned_size < unpruned_size
    assert pruned == pytest.approx(unpruned, rel=0.15)  # Weights are rounded to within 4.5%.


def test_private_words_are_not_listed():
    private = ["Zanzibel", "ann@mail.example", "www.site.example", "555-123-4567", "5551234567", "user_42"]
    counts = [3, 30, 30, 30, 30, 3]
    trees = [
        f"(S (NP (NNP {word})) (VP (VB sleeps)))" for word, n in zip(private, counts, strict=True) for _ in range(n)
    ]
    trees += ["(S (NP (NNP London)) (VP (VB glistens)))"] * 10
    grammar = estimate(map(nltk.Tree.fromstring, trees))
    assert {word for word in grammar.words if not is_class(word)} == {"London", "sleeps", "glistens"}


def test_unseen_words_take_the_tag_of_their_suffix_or_shape():
    stems = [a + b for a in ("bl", "gr", "sn", "tw") for b in ("ab", "ek", "ip")]
    words = [(tag, form.format(stem)) for stem in stems for tag, form in [("V", "{}ot"), ("N", "{}ut"), ("M", "X{}ot")]]
    parser = Parser(estimate([nltk.Tree("S", [nltk.Tree("W", ["so"]), nltk.Tree(t, [w])]) for t, w in words]))
    trees = parser.best([["so", word] for word in ("zorot", "zorut", "Zorot")])
    assert [tree.pos()[1][1] for tree in trees] == ["V", "N", "M"]


@pytest.mark.parametrize("cycles", [0, 1])
def test_deep_trees_and_reserved_labels(cycles):
    deep = "(X " * 400 + "(X x)" + ")" * 400
    texts = [deep, "(S (@S (S^S a) b) (S (S' c)) d)", "(ROOT (A a) (glue (B b)) (ROOT (A a)))", "(ROOT e)"]
    grammar = estimate([entry.tree for entry in parse_entries(texts + texts[1:2] * 20, "odd")], split_merge=cycles)
    [tree] = Parser(grammar).best([list("abcd")])
    assert tree == nltk.Tree.fromstring(f"(ROOT {texts[1]})")


@pytest.mark.parametrize("suffix", [".npz", ".pcfg"])
def test_the_command_writes_a_grammar_that_parses_raw_text(run, tmp_path, suffix):
    treebank, grammar = tmp_path / "toy.mrg.gz", tmp_path / f"toy{suffix}"
    treebank.write_bytes(gzip.compress("\r\n".join(map(str, make_toy_trees())).encode("utf-8-sig")))
    run("estimate", treebank, "-o", grammar, "--split-merge", 1, "--tokenizer", "english")
    assert run("parse", "-g", grammar, "He likes the wug").stdout == (
        "(ROOT (S (NP (PRP He)) (VP (VB likes) (NP (DT the) (NN wug)))))\n"
    )
    assert Grammar.load(grammar).tokenize(["he's"]) == [["he", "'s"]]


@pytest.mark.parametrize(
    ("text", "options", "message"),
    [
        ("Just words.", [], "found no trees"),
        ("(S (A a))", ["--product", 2], "--split-merge"),
        ("(S (A a))", ["--split-merge", 1, "--flat-cycles", 2], "--flat-cycles"),
        ("(S (A a))", ["--relative-frequency", "--horizontal", 0], "--horizontal, got 0"),
        ("(S (A a))", ["--split-merge", 30], "from 0 to"),
    ],
)
def test_invalid_arguments_are_rejected(run, tmp_path, text, options, message):
    (tmp_path / "t.mrg").write_text(text)
    assert message in run("estimate", tmp_path / "t.mrg", "-o", tmp_path / "g.npz", *options, code=1).stderr


def test_a_format_without_labels_is_rejected(run, tmp_path):
    (tmp_path / "t.mrg").write_text("(S (A a))")
    assert "npz" in run("estimate", tmp_path / "t.mrg", "-o", tmp_path / "g.lt", code=1).stderr


def test_an_unknown_tokenizer_is_rejected():
    with pytest.raises(InputError, match="english"):
        estimate(make_toy_trees(1), tokenizer="klingon")


def test_latent_annotation_helps_on_japanese(shared):
    trees = list(read_treebank(shared / "data/treebanks/keyaki"))
    held_out = list(islice((tree for tree in trees[::10] if len(tree.leaves()) <= 25), 60))
    scores = []
    for cycles in (0, 2):
        grammar = estimate([t for i, t in enumerate(trees) if i % 10], split_merge=cycles, vertical=1, horizontal=0)
        predictions = Parser(grammar, threads=1).best([tree.leaves() for tree in held_out])
        scores.append(evaluate(held_out, predictions)["f1"])
        assert not any(re.search("[@^]", label) for label in grammar.labels)
    assert scores[1] > scores[0] + 3


def test_annotations_require_the_original_weights(tmp_path):
    grammar = estimate_toy_grammar()
    grammar.save(tmp_path / "toy.pcfg")
    assert is_latent(grammar)
    assert is_latent(Grammar.load(tmp_path / "toy.pcfg"))
    for seed in range(20):
        first, second = np.random.default_rng(seed).choice(np.flatnonzero(grammar.weights > 0.01), 2, replace=False)
        weights = grammar.weights.copy()
        weights[[first, second]] = weights[[second, first]]
        assert is_latent(grammar.with_weights(weights)) == (weights[first] == weights[second])


def test_every_tag_emits_the_root_word_class():
    grammar = estimate_toy_grammar()
    first_children = grammar.children[grammar.offsets[:-1]]
    assert set(grammar.parents[first_children == ~grammar.word_ids["<unk>"]]) == set(
        grammar.parents[first_children < 0]
    )
