"""Times the parser's calls on grammars and sentences that nothing was tuned to. Usage: wide.py [CASE ...]

One core, CPU time, kernels already compiled. Each row gives milliseconds a sentence.
"""

import logging
import sys
import tempfile
import time
from dataclasses import replace
from pathlib import Path

import numpy as np
from common import format_number, get_data_directory, print_table, time_call

from pcfgspn import Grammar, Parser

DATA = get_data_directory()
CALLS = {
    "score": lambda parser, text: parser.score(text),
    "best": lambda parser, text: parser.best(text),
    "counts": lambda parser, text: parser.expected_counts(text),
    "surprisal": lambda parser, text: parser.surprisal(text),
    "spans": lambda parser, text: parser.analyse(text, spans=0.01, kbest=0),
    "mbr": lambda parser, text: parser.analyse(text, decode="mbr"),
    "1,000 best": lambda parser, text: parser.analyse(text, kbest=1000),
    "100 samples": lambda parser, text: parser.analyse(text, samples=100),
    "parses": lambda parser, text: parser.count(text),
}


def read_sentences(name):
    return [line.split() for line in (DATA / name).read_text("latin-1").splitlines()]


def load_treebank_case(words=None, mirrored=False):
    grammar, text = Grammar.load(DATA / "bench/treebank.rules"), read_sentences("bench/treebank.txt")[:20]
    if mirrored:  # Reversing every rule turns a right-binarised grammar into a left-binarised one.
        ends = np.repeat(grammar.offsets[:-1] + grammar.offsets[1:] - 1, np.diff(grammar.offsets))
        return replace(grammar, children=grammar.children[ends - np.arange(len(ends))]), [s[::-1] for s in text]
    joined = [token for sentence in text for token in [*sentence[:-1], ",", "and"]]
    return grammar, text if words is None else [[*joined[: words - 1], "."]]


def load_nltk_case(name):
    grammar = Grammar.load(DATA / f"data/grammars/nltk/{name}.cfg", encoding="latin-1")
    return grammar, [
        line[2:] for line in read_sentences(f"data/grammars/nltk/{name}_sentences.txt") if line[1:2] == [":"]
    ]


def build_dense_case(nonterminals, preterminals, sentences):
    rng, both = np.random.default_rng(0), nonterminals + preterminals
    root, rules, emissions = (rng.random(s) for s in (nonterminals, (nonterminals, both, both), (preterminals, 1000)))
    arrays = root / root.sum(), rules / rules.sum((1, 2), keepdims=True), emissions / emissions.sum(1, keepdims=True)
    return Grammar.from_arrays(*arrays), rng.integers(1000, size=(sentences, 15)).astype(str).tolist()


def build_million_rule_case():
    """Random rules over 2,000 symbols, half of them lexical, read from a text file."""
    rng = np.random.default_rng(0)
    binary = np.unique(rng.integers([1000, 2000, 2000], size=(500_000, 3)), axis=0)
    lexical = np.unique(rng.integers([1000, 0], [2000, 50_000], size=(500_000, 2)), axis=0)
    with tempfile.TemporaryDirectory() as directory:
        rules = [f"S{a} -> S{b} S{c}" for a, b, c in binary.tolist()] + [f"S{a} -> '{w}'" for a, w in lexical.tolist()]
        (Path(directory) / "g.cfg").write_text("\n".join(rules))
        return Grammar.load(Path(directory) / "g.cfg"), rng.integers(50_000, size=(2, 12)).astype(str).tolist()


CASES = {
    "toy": lambda: (Grammar.load(DATA / "bench/toy.pcfg"), read_sentences("bench/toy.txt")[:2000]),
    "toy-499": lambda: (Grammar.load(DATA / "bench/toy.pcfg"), [["stars", "saw", "stars", *["with", "stars"] * 248]]),
    "treebank": load_treebank_case,
    "treebank-left": lambda: load_treebank_case(mirrored=True),
    "treebank-120": lambda: load_treebank_case(words=120),
    "wallstreet": lambda: (
        Grammar.load(DATA / "data/grammars/eisner/wallstreet.gr"),
        read_sentences("data/grammars/eisner/wallstreet.sen"),
    ),
    "atis": lambda: load_nltk_case("atis"),
    "commandtalk": lambda: load_nltk_case("commandtalk"),
    "dense-10": lambda: build_dense_case(4, 6, 200),
    "dense-90": lambda: build_dense_case(30, 60, 12),
    "dense-250": lambda: build_dense_case(83, 167, 2),
    "million": build_million_rule_case,
}


def measure_row(name):
    start_time = time.process_time()
    grammar, text = CASES[name]()
    parser = Parser(grammar, threads=1)
    parser.score([text[0][:3]])
    cells = [
        name,
        f"{len(grammar):,}",
        f"{np.mean(list(map(len, text))):.0f}",
        f"{time.process_time() - start_time:.2f}",
    ]
    for title, call in CALLS.items():
        call(parser, [min(text, key=len)[:3]])
        subset = text[:4] if title in ("1,000 best", "100 samples") else text
        cells.append(format_number(1000 * time_call(call, parser, subset) / len(subset)))
    return cells


if __name__ == "__main__":
    logging.getLogger("pcfgspn").setLevel(logging.ERROR)
    for grammar, text in (CASES["toy"](), build_dense_case(4, 6, 1)):  # Loading the kernels is not timed.
        for call in CALLS.values():
            call(Parser(grammar), text[:1])
    print_table(["Case", "Rules", "Words", "Set-up, s", *CALLS], map(measure_row, sys.argv[1:] or CASES))
