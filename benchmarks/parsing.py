"""Parsing: speed against other parsers, two threads, memory and start-up. README.md gives the method.

Usage: parsing.py [treebank] [dense] [toy] [threads] [memory] [start]
"""

import sys
import tempfile
import time
from collections import Counter
from functools import cache
from pathlib import Path
from typing import NamedTuple

import numpy as np
import peers
from common import PCFGSPN, format_number, get_data_directory, print_table, run_command, time_call

from pcfgspn import Grammar, Parser
from pcfgspn.corpus.treebank import read_treebank
from pcfgspn.grammar.grammar import Rule, Word

ROUNDS = 3
TOY_COPIES = 10  # One copy is too fast to separate from the start-up time.
SPEED_HEADER = ("Job", "Sentences", "pcfgspn, a second", "Peer", "Peer, a second", "Ratio", "Largest gap")
# For each job: its title, and the method that is timed.
JOBS = {
    "best": ("best tree", "best"),
    "inside": ("inside", "score"),
    "counts": ("expected counts", "expected_counts"),
    "surprisal": ("surprisal", "surprisal"),
}


class Workload(NamedTuple):
    name: str
    grammar: Grammar
    sentences: list
    dtype: str = "float64"
    arrays: tuple = ()  # The arrays of a dense grammar


def get_workload_paths(name):
    """A workload's grammar and text."""
    directory = get_data_directory() / "bench"
    return directory / {"treebank": "treebank.rules", "toy": "toy.pcfg"}[name], directory / f"{name}.txt"


@cache
def load_workload(name):
    grammar, text = get_workload_paths(name)
    return Workload(name, Grammar.load(grammar), [line.split() for line in text.read_text().splitlines()])


def build_unbinarised_workload():
    """The Penn sample's unbinarised rules, by relative frequency, and its sentences, evenly spaced by length."""
    trees = list(read_treebank(get_data_directory() / "data/treebanks/ptb-sample"))
    rule_counts = Counter(
        (node.label, tuple(Word(child) if isinstance(child, str) else child.label for child in node.children))
        for tree in trees
        for node, _, _ in tree.constituents()
    )
    totals = Counter(parent for parent, _ in rule_counts.elements())
    rules = (Rule(parent, children, count / totals[parent]) for (parent, children), count in rule_counts.items())
    by_length = sorted((tree.leaves() for tree in trees), key=len)
    step = len(by_length) // 5
    return Workload("unbinarised treebank", Grammar.from_rules(rules, trees[0].label), by_length[step // 2 :: step])


@cache
def build_dense_workload(dtype, nonterminals=30, preterminals=60, words=5000):
    """Every rule, with weights drawn from a flat Dirichlet, and 256 sentences of 20 random words."""
    random, symbols = np.random.default_rng(0), nonterminals + preterminals
    arrays = (
        random.dirichlet(np.ones(nonterminals)),
        random.dirichlet(np.ones(symbols**2), nonterminals).reshape(-1, symbols, symbols),
        random.dirichlet(np.ones(words), preterminals),
    )
    sentences = [[str(word) for word in random.choice(words, 20)] for _ in range(256)]
    return Workload(f"dense {dtype}", Grammar.from_arrays(*arrays), sentences, dtype, arrays)


def compute_results(parser, sentences, job):
    """The results that a peer must reproduce."""
    if job == "best":
        return np.array([result.trees[0].log_prob for result in parser.analyse(sentences)])
    if job == "surprisal":
        return np.concatenate([bits[:-1] for bits in parser.surprisal(sentences)])
    return np.asarray(getattr(parser, JOBS[job][1])(sentences))


def build_parse_command(name, text):
    return *PCFGSPN, "parse", "-g", get_workload_paths(name)[0], "-i", text


def time_command(workload, sentences):
    """`pcfgspn parse` on all the sentences, and on one."""
    with tempfile.TemporaryDirectory() as directory:
        texts = (
            peers.write_lines(Path(directory, "text"), map(" ".join, subset)) for subset in (sentences, sentences[:1])
        )
        return [run_command(*build_parse_command(workload.name, text), "--threads", "1").cpu for text in texts]


def compare_speed(workload, job, peer=None, sentences=None, command=False, rounds=ROUNDS):
    """A row of a speed table. The two parsers alternate, so that machine load affects both."""
    peer = peer if peer and peers.is_given(peer) else None
    sentences = sentences if peer and sentences else workload.sentences
    parser, (title, method) = Parser(workload.grammar, threads=1, dtype=workload.dtype), JOBS[job]
    expected, ours, theirs = compute_results(parser, sentences, job), [], []
    for _ in range(rounds):
        if command:
            ours.append(time_command(workload, sentences))
        else:
            ours.append((time_call(getattr(parser, method), sentences), 0))
        if peer:
            theirs.append(peers.time_peer(peer, workload, sentences, job))

    def compute_rate(timings):
        whole, loading = np.min([timing[:2] for timing in timings], axis=0)
        return len(sentences) / (whole - loading)

    row = [
        f"{workload.name}, {title}{', text to text' if command else ''}",
        f"{len(sentences):,}",
        format_number(compute_rate(ours)),
    ]
    if not peer:
        return [*row, "", "", "", ""]
    actual = theirs[0].numbers
    reported = ~np.isnan(actual)
    # BitPar prints counts to two decimals.
    np.testing.assert_allclose(actual[reported], expected[reported], rtol=1e-4, atol=0.01, err_msg=f"{peer} disagrees")
    max_difference = np.abs(actual - expected)[reported].max()
    return [
        *row,
        peer,
        format_number(compute_rate(theirs)),
        f"{format_number(compute_rate(ours) / compute_rate(theirs))}x",
        f"{max_difference:.0e}",
    ]


def measure_treebank():
    workload = load_workload("treebank")
    third = workload.sentences[::3]
    yield compare_speed(workload, "best", "llncky")
    if peers.is_given("BitPar"):
        yield compare_speed(workload, "best", "BitPar", third)
    yield compare_speed(workload, "inside", "BitPar", third)
    yield compare_speed(workload, "counts", "BitPar", third)
    yield compare_speed(workload, "surprisal")
    # EarleyX's left-corner closure is cubic in the number of symbols, so it cannot load the binarised grammar in time.
    yield compare_speed(build_unbinarised_workload(), "surprisal", "EarleyX", rounds=2)


def measure_dense():
    for job in ("inside", "counts"):
        for dtype in ("float64", "float32"):
            workload = build_dense_workload(dtype)
            yield compare_speed(workload, job, "TN-PCFG", workload.sentences[:128])


def measure_toy():
    workload = load_workload("toy")
    workload = workload._replace(sentences=workload.sentences * TOY_COPIES)
    yield compare_speed(workload, "best", "BitPar", command=True)
    yield compare_speed(workload, "best", "NLTK", workload.sentences[:500])
    yield compare_speed(workload, "counts", "BitPar")


def measure_threads():
    for workload, job in [(load_workload("treebank"), job) for job in JOBS] + [
        (build_dense_workload("float64"), "counts")
    ]:
        (title, method), sentences = JOBS[job], workload.sentences
        calls = [getattr(Parser(workload.grammar, threads=count), method) for count in (1, 2)]
        for call in calls:
            call(sentences[:8])
        times = [[time_call(call, sentences, clock=time.perf_counter) for call in calls] for _ in range(ROUNDS)]
        one, two = len(sentences) / np.min(times, axis=0)
        yield f"{workload.name}, {title}", format_number(one), format_number(two), f"{two / one:.2f}x"


def measure_memory():
    lines = list(map(" ".join, load_workload("treebank").sentences))
    with tempfile.TemporaryDirectory() as directory:
        run_command(
            *build_parse_command("treebank", peers.write_lines(Path(directory, "text"), lines[:1]))
        )  # The compiler is not measured.
        for copies in (1, 10):
            command = build_parse_command("treebank", peers.write_lines(Path(directory, "text"), lines * copies))
            peaks = (run_command(*command, "--threads", count).megabytes for count in "12")
            yield f"{len(lines) * copies:,}", *map(format_number, peaks)


def measure_start():
    parse = (*PCFGSPN, "parse", "-g", "astronomers", "astronomers saw stars with ears")
    commands = {
        '`python -c "import numba"`': (sys.executable, "-c", "import numba"),
        "`pcfgspn --help`": (*PCFGSPN, "--help"),
        "One sentence, `astronomers`": parse,
        "One sentence, `english`": (*PCFGSPN, "parse", "-g", "english", "The astronomers saw stars with telescopes."),
    }
    times = np.min([[run_command(*command).wall for command in commands.values()] for _ in range(2 * ROUNDS)], axis=0)
    for title, wall in zip(commands, times, strict=True):
        yield title, f"{wall:.2f}", f"{wall / times[0]:.1f}x"
    for title, command in list(commands.items())[2:]:
        with tempfile.TemporaryDirectory() as empty:
            yield f"{title}, empty kernel cache", f"{run_command(*command, NUMBA_CACHE_DIR=empty).wall:.1f}", ""


TABLES = {
    "treebank": (SPEED_HEADER, measure_treebank),
    "dense": (SPEED_HEADER, measure_dense),
    "toy": (SPEED_HEADER, measure_toy),
    "threads": (("Job", "One thread, a second", "Two threads, a second", "Speed-up"), measure_threads),
    "memory": (("Treebank sentences parsed", "Peak MB, one thread", "Peak MB, two threads"), measure_memory),
    "start": (("Whole process", "Seconds", "Relative to importing numba"), measure_start),
}

if __name__ == "__main__":
    if set(sys.argv[1:]) - set(TABLES):
        sys.exit(__doc__)
    for name in sys.argv[1:] or TABLES:
        header, rows = TABLES[name]
        print_table(header, rows())
