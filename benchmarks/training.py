"""The speed and memory of training. Usage: training.py [iterations] [masc] [tenfold]

`iterations` times whole EM iterations, update and checkpoint included, against the expected counts
alone, on one core. `masc` runs `pcfgspn train` with 30 + 60 symbols on two cores: one unguided iteration, and
the likelihoods before and after it. `tenfold` shows how time and memory grow. Needs PCFGSPN_DATA.
"""

import random
import tempfile
import time
from pathlib import Path

import numpy as np
from common import PCFGSPN, get_data_directory, run_command, select_jobs

from pcfgspn import Grammar, Parser, train
from pcfgspn.corpus.treebank import read_treebank

ITERATIONS = 4


def iterate_workloads(data):
    rng = np.random.default_rng(0)
    root, rules, emissions = (np.exp(rng.normal(size=shape)) for shape in (30, (30, 90, 90), (60, 5000)))
    dense = Grammar.from_arrays(
        root / root.sum(), rules / rules.sum((1, 2), keepdims=True), emissions / emissions.sum(1, keepdims=True)
    )
    for dtype in ("float64", "float32"):
        yield (
            f"dense {dtype}",
            dense,
            np.random.default_rng(1).integers(5000, size=(256, 20)).astype(str).tolist(),
            dtype,
        )
    for name, file in (("treebank", "treebank.rules"), ("toy", "toy.pcfg")):
        lines = (data / f"bench/{name}.txt").read_text().splitlines()
        yield name, Grammar.load(data / "bench" / file), [line.split() for line in lines], "float64"


def time_counts(parser, sentences):
    corpus, times = parser.encode(sentences), []
    for _ in range(ITERATIONS):
        start_time = time.process_time()
        parser.expected_counts(corpus)
        times.append(time.process_time() - start_time)
    return min(times)


def time_iteration(grammar, sentences, dtype, directory):
    """The prior keeps every rule nonzero, so that each iteration has the same cost."""
    ticks = []
    options = {"iterations": ITERATIONS + 1, "tolerance": 0, "prior": 0.1, "threads": 1, "dtype": dtype}
    train(
        sentences,
        grammar,
        checkpoint=directory / "checkpoint",
        on_progress=lambda _: ticks.append(time.process_time()),
        **options,
    )
    return min(np.diff(ticks[:-1]))  # The last row needs no counts.


def measure_iterations(data, directory):
    print("Sentences a second of CPU time, with none merged")
    for name, grammar, sentences, dtype in iterate_workloads(data):
        parser, distinct = Parser(grammar, threads=1, dtype=dtype), list(set(map(tuple, sentences)))
        counts, whole = (time_counts(parser, sentences), time_iteration(grammar, sentences, dtype, directory))
        note = ""
        if len(distinct) < 0.9 * len(sentences):
            # Training merges repeats, so add back the time that this saved.
            note = f" ({len(sentences) / whole:,.0f} merged)"
            whole += counts - time_counts(parser, distinct)
        rates = len(sentences) / counts, len(sentences) / whole
        print(f"{name}: counts {rates[0]:,.0f}, whole iteration {rates[1]:,.0f}{note}, {counts / whole:.0%}")


def run_one_iteration(data, directory, copies, *options):
    """On the MASC text. Further copies have their words shuffled, so that few of them merge."""
    trees = read_treebank(data / "data/treebanks/masc/train")
    rng, sentences = random.Random(0), (words for tree in trees if len(words := tree.leaves()) <= 40)
    with (directory / "text").open("w", encoding="utf-8") as stream:
        for words in sentences:
            stream.writelines(" ".join(rng.sample(words, len(words)) if i else words) + "\n" for i in range(copies))
    command = [*PCFGSPN, "train", "-i", directory / "text", "-o", directory / "out.npz"]
    usage = run_command(*command, "--iterations", "1", "--branching", "none", "--threads", "2", *options)
    print(
        f"MASC x{copies}, the whole command with {' '.join(options)}: {usage.wall:.0f} s, "
        f"{usage.cpu:.0f} s of CPU, {usage.megabytes:.0f} MB"
    )


def measure_masc(data, directory):
    for method in ("em", "stepwise"):
        run_one_iteration(data, directory, 1, "--method", method)


def measure_tenfold(data, directory):
    for copies in (1, 10):
        run_one_iteration(data, directory, copies, "--method", "em", "--nonterminals", "8", "--preterminals", "16")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        for job in select_jobs(measure_iterations, measure_masc, measure_tenfold):
            job(get_data_directory(), Path(scratch))
