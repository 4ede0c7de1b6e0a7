"""A latent grammar's trees on MASC dev. Usage: latent_trees.py [JOB ...]. Needs PCFGSPN_DATA.

calibration   how often phrases, tags and default trees are right, by their posteriors
evidence      F1 and speed of the default tree, of minimum risk, and with gold tags or brackets
answers       the time of k-best lists, spans and the exact probability
lengths       seconds for one long sentence
"""

import time
from functools import partial

import numpy as np
from common import format_number, get_data_directory, print_table, select_jobs, time_call

from pcfgspn import Grammar, Parser
from pcfgspn.corpus.scoring import evaluate
from pcfgspn.corpus.treebank import read_treebank

MAX_LENGTH = 40
MIN_POSTERIOR = 0.01
BIN_COUNT = 5


def get_constituents(tree):
    return {(node.label, start, end) for node, start, end in tree.constituents()}


def measure_calibration(parser, gold):
    sentences = [tree.leaves() for tree in gold]
    tags = {tag for tree in gold for _, tag in tree.tagged()}
    outcomes = {"Phrases": [], "Tags": [], "Default trees": []}
    uncertain_count = 0
    for gold_tree, result in zip(gold, parser.analyse(sentences, spans=MIN_POSTERIOR), strict=True):
        gold_spans = get_constituents(gold_tree)
        best = result.trees[0]
        outcomes["Default trees"].append((best.posterior, get_constituents(best.tree) == gold_spans))
        for span in result.spans:
            if span.label != gold_tree.label:
                is_tag = span.label in tags and span.end - span.start == 1
                outcomes["Tags" if is_tag else "Phrases"].append((span.posterior, span[:3] in gold_spans))
        uncertain_count += not get_constituents(best.tree) <= {
            span[:3] for span in result.spans if span.posterior >= 0.1
        }

    def format_cell(pairs, bin_index):
        posteriors, is_right = np.array(pairs).T
        inside = np.minimum((posteriors * BIN_COUNT).astype(int), BIN_COUNT - 1) == bin_index
        return f"{posteriors[inside].mean():.2f} / {is_right[inside].mean():.2f} ({inside.sum():,})"

    rows = (
        [
            f"{bin_index / BIN_COUNT:.1f} to {(bin_index + 1) / BIN_COUNT:.1f}",
            *(format_cell(pairs, bin_index) for pairs in outcomes.values()),
        ]
        for bin_index in range(BIN_COUNT)
    )
    print_table(["Posterior", *outcomes], rows)
    print(f"{uncertain_count} of {len(gold):,} default trees have a bracket with a posterior under 0.1.\n")


def measure_evidence(parser, gold):
    sentences = [tree.leaves() for tree in gold]
    tagged = [[(word, tag) if tag in parser.labels else word for word, tag in tree.tagged()] for tree in gold]
    brackets = [[(start, end) for _, start, end in get_constituents(tree)] for tree in gold]
    jobs = {
        "The default tree": partial(parser.best, sentences),
        '`decode="mbr"`': partial(parser.best, sentences, decode="mbr"),
        "With gold tags": partial(parser.best, tagged),
        "With gold brackets, unlabelled": partial(parser.best, sentences, brackets=brackets),
    }
    parser.best(tagged[:1], brackets=brackets[:1])
    parser.best(sentences[::50], decode="mbr")  # Keeps compilation out of the timings

    def measure_row(name):
        start_time = time.process_time()
        trees = jobs[name]()
        rate = len(gold) / (time.process_time() - start_time)
        return [name, f"{evaluate(gold, trees)['f1']:.1f}", format_number(rate)]

    print_table(["Trees", "F1", "Sentences a second"], map(measure_row, jobs))


def measure_answers(parser, gold):
    sentences = [tree.leaves() for tree in gold[::10]]
    jobs = {
        "`best`": parser.best,
        "`span_posteriors`": parser.span_posteriors,
        "`score`": parser.score,
        "`surprisal`": parser.surprisal,
        "`analyse`": parser.analyse,
        "`analyse` with `log_prob=False`": partial(parser.analyse, log_prob=False),
        "`analyse` with `kbest=50`": partial(parser.analyse, kbest=50),
        "`analyse` with `samples=50`": partial(parser.analyse, samples=50),
    }
    rows = (
        [name, format_number(1000 * min(time_call(job, sentences) for _ in range(2)) / len(sentences))]
        for name, job in jobs.items()
    )
    print_table(["Call", "Milliseconds a sentence"], rows)


def measure_lengths(parser, gold):
    """The words of many sentences, without their full stops."""
    words = [word for tree in gold for word, tag in tree.tagged() if tag != "."]
    rows = ([str(length), format_number(time_call(parser.best, [words[:length]]))] for length in (100, 200))
    print_table(["Words", "Seconds"], rows)


if __name__ == "__main__":
    jobs = select_jobs(measure_calibration, measure_evidence, measure_answers, measure_lengths)
    trees = read_treebank(get_data_directory() / "data/treebanks/masc/dev")
    short_trees = [tree for tree in trees if len(tree.leaves()) <= MAX_LENGTH]
    shared_parser = Parser(Grammar.load("english"), threads=1)
    shared_parser.best([short_trees[0].leaves()])
    for job in jobs:
        job(shared_parser, short_trees)
