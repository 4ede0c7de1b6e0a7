"""Published figures and NLTK, on public grammars."""

import math

import nltk
import pytest

from pcfgspn import Grammar, Parser


@pytest.mark.parametrize(("name", "sentences"), [("atis", 98), ("commandtalk", 162)])
def test_published_parse_counts(shared, run, name, sentences):
    directory = shared / "data/grammars/nltk"
    lines = (directory / f"{name}_sentences.txt").read_text("latin-1").splitlines()
    published = [line.split(" : ") for line in lines if line[:1].isdigit()]
    assert len(published) == sentences
    text = "".join(f"{sentence}\n" for _, sentence in published)
    table = run("score", "-g", directory / f"{name}.cfg", "--encoding", "latin-1", "--count", stdin=text).stdout
    assert [row.split("\t")[4] for row in table.splitlines()[1:]] == [count for count, _ in published]


def test_reference_totals_of_the_treebank_workload(shared):
    parser = Parser(Grammar.load(shared / "bench/treebank.rules"))
    results = parser.analyse((shared / "bench/treebank.txt").read_text().splitlines())
    assert sum(result.log_prob for result in results) == pytest.approx(-28470.5714, abs=1e-4)
    assert sum(result.trees[0].log_prob for result in results) == pytest.approx(-29385.1341, abs=1e-4)


@pytest.mark.parametrize(
    ("grammar", "text"),
    [
        ("eisner/arith.gr", "eisner/arith.sen"),
        ("eisner/papa.gr", "eisner/papa.sen"),
        ("eisner/permissive.gr", "eisner/permissive.sen"),
        ("eisner/soldier.gr", "eisner/soldier.sen"),
        ("eisner/timeflies.gr", "eisner/timeflies.sen"),
        ("eisner/wallstreet.gr", "eisner/wallstreet.sen"),
        ("johnson/testengger.lt", "johnson/testger.yld"),
    ],
)
def test_best_trees_are_as_probable_as_nltks(shared, grammar, text):
    loaded = Grammar.load(shared / "data/grammars" / grammar)
    parser, peer = Parser(loaded), nltk.ViterbiParser(loaded.to_nltk())
    lines = (shared / "data/grammars" / text).read_text().splitlines()
    longest = 4 if len(loaded) > 1000 else 15  # NLTK is slow.
    sentences = [line.split() for line in lines if 0 < len(line.split()) <= longest]
    sentences = [tokens for tokens in sentences if set(tokens) <= set(loaded.words)][:5]
    assert sentences
    for tokens in sentences:
        ours, theirs = parser.parse_one(tokens), peer.parse_one(tokens)
        assert (ours is None) == (theirs is None)
        assert ours is None or math.isclose(ours.prob(), theirs.prob(), rel_tol=1e-9)
