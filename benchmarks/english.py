"""Treebank grammars: accuracy and speed. Usage: english.py [JOB ...]. Needs PCFGSPN_DATA.

accuracy   F1 and sentences a second of `english`, on one core
reading    surprisal against Natural Stories' reading times, and garden-path effects, on two cores
recovery   the reduced relatives of the SAP benchmark whose default tree is correct
syntax     the score of each SyntaxGym suite
words      the surprisal of words against their frequencies. Needs the package wordfreq
start      one sentence, whole process, relative to importing numba
languages  held-out F1 of grammars from the Icelandic and Japanese treebanks
training   five split-merge cycles on MASC, on one core, with the F1 of that single grammar
"""

import csv
import re
import sys
import time
from collections import Counter, defaultdict
from itertools import pairwise

import numpy as np
from common import PCFGSPN, get_data_directory, run_command, select_jobs

from pcfgspn import Grammar, Parser, estimate
from pcfgspn.corpus.scoring import evaluate
from pcfgspn.corpus.treebank import read_treebank

MAX_LENGTH = 40


def report_accuracy(name, grammar, trees):
    gold = [tree for tree in trees if len(tree.leaves()) <= MAX_LENGTH]
    parser = Parser(grammar, threads=1)
    sentences = [tree.leaves() for tree in gold]
    parser.best(sentences[:1])
    start_time = time.process_time()
    predictions = parser.best(sentences)
    rate = len(gold) / (time.process_time() - start_time)
    scores = evaluate(gold, predictions)
    print(
        f"{name}: F1 {scores['f1']:.2f}, tags {scores['tag_accuracy']:.1f}%, {len(gold)} sentences, "
        f"{scores['failed']} failed, {rate:.0f} sentences/s",
        flush=True,
    )


def measure_accuracy(data, grammar="english"):
    grammar = Grammar.load(grammar) if isinstance(grammar, str) else grammar
    report_accuracy("MASC dev", grammar, read_treebank(data / "treebanks/masc/dev"))
    report_accuracy("Penn sample", grammar, read_treebank(sorted(data.glob("treebanks/ptb-sample/wsj_01[89]*"))))


def compute_word_surprisals(parser, sentences):
    """For sentences as lists of written words, the sum over each word's tokens."""
    sums = []
    tokens = parser.scheduler.weights.grammar.tokenize([" ".join(words) for words in sentences])
    for words, parts, bits in zip(sentences, tokens, parser.surprisal(tokens), strict=True):
        word_indices = np.searchsorted(np.cumsum(list(map(len, words))), np.cumsum(list(map(len, parts))))
        sums.append(np.bincount(word_indices, bits[:-1]))
    return sums


def read_rows(path, delimiter):
    with path.open(encoding="utf-8", newline="") as stream:
        return list(csv.DictReader(stream, delimiter=delimiter))


def measure_reading(data):
    parser = Parser(Grammar.load("english"), threads=2)
    text = read_rows(data / "reading/all_stories.tok", "\t")
    words = [row["word"] for row in text]
    ends = [
        i + 1
        for i, (word, following) in enumerate(pairwise([*words, "."]))
        if re.search(r"(?<!Mr)(?<!Dr)[.?!]'?$", word) and not following.islower()
    ]
    start_time, cpu = time.perf_counter(), time.process_time()
    bits = np.concatenate(compute_word_surprisals(parser, [words[a:b] for a, b in pairwise([0, *ends])]))
    print(
        f"Natural Stories: {len(ends)} sentences, {len(bits)} words in {time.perf_counter() - start_time:.0f} s "
        f"({time.process_time() - cpu:.0f} s of CPU)"
    )
    means = {(r["item"], r["zone"]): r["meanItemRT"] for r in read_rows(data / "reading/processed_wordinfo.tsv", "\t")}
    times = np.array([means[row["item"], row["zone"]] for row in text], float)
    word_counts = Counter(
        word.lower() for tree in read_treebank(data / "treebanks/masc/train") for word in tree.leaves()
    )
    controls = np.array([[1, len(word), np.log1p(word_counts[word.lower().strip("'.,;:?!")])] for word in words])
    rest = [values - controls @ np.linalg.lstsq(controls, values)[0] for values in (bits, times)]
    print(
        f"Pearson r with mean reading time: {np.corrcoef(bits, times)[0, 1]:.3f}; "
        f"with the next word's: {np.corrcoef(bits[:-1], times[1:])[0, 1]:.3f}; "
        f"with length and log frequency partialled out: {np.corrcoef(*rest)[0, 1]:.3f}"
    )

    stimuli, effects = read_rows(data / "reading/items_ClassicGP.pivot.csv", ","), defaultdict(Counter)
    for row, bits in zip(
        stimuli, compute_word_surprisals(parser, [r["Sentence"].split() for r in stimuli]), strict=True
    ):
        sign = 1 if row["ambiguity"] == "ambiguous" else -1
        effects[row["condition"].split("_")[0]][row["item"]] += sign * bits[int(row["disambPosition_0idx"])]
    for construction, by_item in effects.items():
        values = np.array(list(by_item.values()))
        error = values.std(ddof=1) / len(values) ** 0.5
        print(f"{construction}: {values.mean():.2f} bits (s.e. {error:.2f}), {sum(values > 0)}/{len(values)} above 0")


def measure_recovery(data):
    """Correct means that the disambiguating verb heads the sentence's VP, and that the subject contains a VP."""
    rows = read_rows(data / "reading/items_ClassicGP.pivot.csv", ",")
    rows = [row for row in rows if row["condition"] == "MVRR_AMB"]
    trees = Parser(Grammar.load("english"), threads=1).best([row["Sentence"] for row in rows])
    recovered_count = 0
    for row, tree in zip(rows, trees, strict=True):
        subject, predicate, *_ = (*tree[0], tree[0])
        recovered_count += (
            (subject.label(), predicate.label()) == ("NP", "VP")
            and subject.leaves() == row["Sentence"].split()[: int(row["disambPosition_0idx"])]
            and any(child.label() == "VP" for child in subject)
        )
    print(f"{recovered_count} of {len(rows)} reduced relatives recovered")


def measure_syntax(data):
    print(run_command(sys.executable, str(data.parent / "bench/syntaxgym.py")).output, end="")


def measure_words(data):
    """Each word's surprisal after "I saw the", minus -log2 of its frequency, for frequencies of 1e-6 to 1e-5."""
    import wordfreq

    grammar = Grammar.load("english")
    parser = Parser(grammar, threads=1)

    def compute_surprisals(words):
        return np.array([bits[3] for bits in parser.surprisal([["I", "saw", "the", word] for word in words])])

    examples = ["violin", "socks", "cabinet", "blick", "xqzvkt"]
    print(", ".join(f"{word} {bits:.1f}" for word, bits in zip(examples, compute_surprisals(examples), strict=True)))
    frequencies = wordfreq.get_frequency_dict("en")
    band = [word for word, frequency in frequencies.items() if 1e-6 < frequency < 1e-5 and word.isalpha()][::10]
    excess = compute_surprisals(band) + np.log2([frequencies[word] for word in band])
    seen = np.array([word in grammar.word_ids for word in band])
    for name, mask in (("seen", seen), ("unseen", ~seen)):
        print(f"{mask.sum()} {name} words: median {np.median(excess[mask]):+.1f} bits")


def measure_start(data):
    numba = min(run_command(sys.executable, "-c", "import numba").wall for _ in range(5))
    for command in (["parse"], ["parse", "--format", "jsonl"], ["surprisal"]):
        usages = [run_command(*PCFGSPN, *command, "The horse raced past the barn fell.") for _ in range(5)]
        wall, peak = min(usage.wall for usage in usages), max(usage.megabytes for usage in usages)
        print(f"{' '.join(command)}: {wall:.2f} s, {wall / numba:.1f}x importing numba; {peak:.0f} MB at most")


def measure_languages(data):
    """Every tenth tree is held out."""
    for name in ("icepahc", "keyaki"):
        trees = list(read_treebank(data / "treebanks" / name))
        seen = [tree for i, tree in enumerate(trees) if i % 10]
        print(f"{name}: {len(seen)} trees to train on")
        for options in ({}, {"split_merge": 4}, {"split_merge": 4, "product": 4}):
            report_accuracy(f"{name} {options}", estimate(seen, **options), trees[::10])


def measure_training(data):
    for options in ({}, {"split_merge": 5}):
        start_time = time.process_time()
        grammar = estimate(data / "treebanks/masc/train", threads=1, **options)
        print(f"{options}: {time.process_time() - start_time:.0f} s")
        measure_accuracy(data, grammar)


if __name__ == "__main__":
    for job in select_jobs(
        measure_start,
        measure_accuracy,
        measure_recovery,
        measure_syntax,
        measure_words,
        measure_reading,
        measure_languages,
        measure_training,
    ):
        job(get_data_directory() / "data")
