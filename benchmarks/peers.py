"""Other parsers, run on the same grammar and sentences as pcfgspn. README.md says how each is set.

A peer is a function of (workload, sentences, job, scratch directory). It returns a `Timing`, whose numbers are
those that pcfgspn gives for the job: a log probability a sentence, a count a rule, or a surprisal a word.
Symbols and words reach the programs as `n12` and `w34`, since each has characters or cases that it treats specially.
"""

import math
import os
import re
import sys
import tempfile
import time
from collections import defaultdict
from pathlib import Path
from typing import NamedTuple

import numpy as np
from common import run_command
lazy from nltk import ViterbiParser

from pcfgspn.grammar.grammar import Word

# BitPar gives an inside probability only with the whole forest, which for long sentences is gigabytes of text.
MAX_FOREST_LENGTH = 12


class Timing(NamedTuple):
    seconds: float  # Of CPU, loading included
    loading: float
    numbers: np.ndarray  # NaN where the peer does not report one


def list_numbered_rules(grammar):
    """(parent, children, weight) in the grammar's order. Words start with `w`, and symbols with `n`."""
    symbols = {symbol: f"n{index}" for index, symbol in enumerate(grammar.symbols)}
    return [
        (
            symbols[parent],
            tuple(f"w{grammar.word_ids[child]}" if isinstance(child, Word) else symbols[child] for child in children),
            weight,
        )
        for parent, children, weight in grammar.rules()
    ]


def write_lines(path, lines):
    path.write_text("".join(line + "\n" for line in lines))
    return path


def write_numbered_text(path, grammar, sentences, after_word=" "):
    return write_lines(
        path, ("".join(f"w{grammar.word_ids[word]}{after_word}" for word in words) for words in sentences)
    )


def run_llncky(workload, sentences, job, directory):
    grammar, start = workload.grammar, f"n{workload.grammar.start}"
    # It takes the first rule's parent as the start symbol, and needs underscores around words.
    rules = write_lines(
        directory / "grammar",
        (
            f"{weight} {parent} --> " + " ".join(f"_{child}_" if child[0] == "w" else child for child in children)
            for parent, children, weight in sorted(list_numbered_rules(grammar), key=lambda rule: rule[0] != start)
        ),
    )
    loading, whole = (
        run_command(os.environ["LLNCKY"], write_numbered_text(directory / "text", grammar, subset), rules)
        for subset in ([], sentences)
    )
    return Timing(whole.cpu, loading.cpu, np.array([line.split()[0] for line in whole.output.splitlines()], float))


def run_bitpar(workload, sentences, job, directory):
    grammar, rules = workload.grammar, list_numbered_rules(workload.grammar)
    # It smooths words with a count under 0.5 or an open-class tag, so the input avoids both.
    scale, phrases, lexicon = 1 / grammar.weights.min(), [], defaultdict(list)
    for parent, children, weight in rules:
        if children[0][0] == "w":
            lexicon[children[0]].append(f"{parent} {weight * scale}")
        else:
            phrases.append(f"{weight * scale} {parent} {' '.join(children)}")
    files = (
        write_lines(directory / "grammar", phrases),
        write_lines(directory / "lexicon", ("\t".join([word, *tags]) for word, tags in lexicon.items())),
    )

    def call(subset, *options):
        text = write_numbered_text(directory / "text", grammar, subset, "\n")
        settings = ("-q", "-u", os.devnull, "-S", "0", "-mlp", "0", "-s", f"n{grammar.start}")
        return run_command(os.environ["BITPAR"], *options, *settings, *files, text)

    options = {"best": ["-v", "-vp"], "inside": [], "counts": ["-em", directory / "counts"]}[job]
    loading, whole = call([], *options), call(sentences, *options)
    if job == "best":
        numbers = np.array(re.findall(r"logvitprob=(\S+)", whole.output), float) * math.log(10)
    elif job == "inside":
        numbers = np.full(len(sentences), np.nan)
        short = [index for index, words in enumerate(sentences) if len(words) <= MAX_FOREST_LENGTH]
        forests = call([sentences[index] for index in short], "-ip").output.splitlines()
        # Each rule of the start symbol heads a subforest, with a separate probability.
        parts = (re.findall(rf"\(n{grammar.start}=#i\[P=([^]]+)", forest) for forest in forests if forest)
        numbers[short] = [math.log(sum(map(float, part))) for part in parts]
    else:
        rows = map(str.split, (directory / "counts.gram").read_text().splitlines())
        counts = {(parent, tuple(children)): float(count) for count, parent, *children in rows}
        numbers = np.array([counts.get(rule[:2], np.nan) for rule in rules])
    return Timing(whole.cpu, loading.cpu, numbers)


def run_earleyx(workload, sentences, job, directory):
    grammar = workload.grammar
    rules = write_lines(
        directory / "grammar",
        (
            f"{parent}->[{' '.join(f'_{child}' if child[0] == 'w' else child for child in children)}] : {weight}"
            for parent, children, weight in list_numbered_rules(grammar)
        ),
    )
    java = ("java", "-XX:+UseSerialGC", "-cp", os.environ["EARLEYX"], "parser.Main")
    settings = ("-grammar", rules, "-root", f"n{grammar.start}", "-obj", "surprisal", "-normalprob", "-scale")
    loading, whole = (
        run_command(
            *java, *settings, "-in", write_numbered_text(directory / "text", grammar, subset), "-out", directory / "out"
        )
        for subset in ([], sentences)
    )
    nats = re.findall(r"^w\d+ (\S+)", (directory / "out.surprisal").read_text(), re.MULTILINE)
    return Timing(whole.cpu, loading.cpu, np.array(nats, float) / math.log(2))


def run_tn_pcfg(workload, sentences, job, directory):
    arrays = (array.astype(workload.dtype) for array in workload.arrays)
    np.savez(directory / "in.npz", *arrays, np.array(sentences).astype(int))
    script = Path(__file__).with_name("peers_torch.py")
    elapsed = run_command(
        os.getenv("TORCH_PYTHON", sys.executable), script, os.environ["TN_PCFG"], job, directory
    ).output
    return Timing(float(elapsed), 0, np.load(directory / "out.npy"))


def run_nltk(workload, sentences, job, directory):
    parser = ViterbiParser(workload.grammar.to_nltk())
    start_time = time.process_time()
    bits = [next(parser.parse(words)).logprob() for words in sentences]
    return Timing(time.process_time() - start_time, 0, np.array(bits) * math.log(2))


# Each peer's function, and the variable that gives its path. NLTK comes with pcfgspn.
PEERS = {
    "llncky": (run_llncky, "LLNCKY"),
    "BitPar": (run_bitpar, "BITPAR"),
    "EarleyX": (run_earleyx, "EARLEYX"),
    "TN-PCFG": (run_tn_pcfg, "TN_PCFG"),
    "NLTK": (run_nltk, None),
}


def is_given(name):
    variable = PEERS[name][1]
    return variable is None or bool(os.getenv(variable))


def time_peer(name, workload, sentences, job):
    with tempfile.TemporaryDirectory() as directory:
        return PEERS[name][0](workload, sentences, job, Path(directory))
