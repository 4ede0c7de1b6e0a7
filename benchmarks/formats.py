"""Loading, saving, sampling and drawing, in CPU seconds on one core. Needs PCFGSPN_DATA."""

import logging
import os
import tempfile
import time
from functools import partial
from pathlib import Path

import nltk
import numpy as np
from common import get_data_directory

from pcfgspn import Grammar
from pcfgspn.cli.job import Job
from pcfgspn.cli.results import write_parses
from pcfgspn.corpus.sentences import Source
from pcfgspn.errors import logger
from pcfgspn.experiments.stimuli import Stimuli
from pcfgspn.parsing.core import CoreParser
from pcfgspn.parsing.decode.generation import generate_samples
from pcfgspn.parsing.options import DecodeOptions
from pcfgspn.report.failures import FailureReporter


def time_job(name, job):
    start_time = time.process_time()
    result = job()
    print(f"{time.process_time() - start_time:7.2f} s  {name}", flush=True)
    return result


def measure_files(directory, nonterminals, preterminals, suffixes):
    random, size = np.random.default_rng(0), nonterminals + preterminals
    tables = [random.random(shape) for shape in (nonterminals, (nonterminals, size**2), (preterminals, 5000))]
    root, rules, emissions = (table / table.sum(-1, keepdims=True) for table in tables)
    grammar = time_job("from_arrays", partial(Grammar.from_arrays, root, rules.reshape(-1, size, size), emissions))
    for suffix in suffixes:
        time_job(f"save {len(grammar):,} rules as {suffix}", partial(grammar.save, directory / f"g{suffix}"))
        time_job(f"load {len(grammar):,} rules as {suffix}", partial(Grammar.load, directory / f"g{suffix}"))


def generate_sentences(parser, count, length):
    return [block.format_sentences() for block in generate_samples(parser.scheduler, count, length, seed=0)]


def write_trees(parser, sentences, output_format):
    job = Job(parser, Source(), Stimuli(iter([[" ".join(tokens) for tokens in sentences]])))
    write_parses(job, DecodeOptions(), output_format, os.devnull, FailureReporter())


def main():
    logger.setLevel(logging.ERROR)
    shared = get_data_directory()
    path = shared / "data/grammars/nltk/commandtalk.cfg"
    time_job("load CommandTalk", partial(Grammar.load, path, encoding="latin-1"))
    time_job("load CommandTalk with NLTK", partial(nltk.CFG.fromstring, path.read_text("latin-1")))
    with tempfile.TemporaryDirectory() as directory:
        measure_files(Path(directory), 40, 80, [".pcfg", ".lt", ".rules", ".npz"])
        measure_files(Path(directory), 120, 230, [".npz"])

    parser = CoreParser(Grammar.load(shared / "bench/treebank.rules"), threads=1)
    sentences = [line.split() for line in (shared / "bench/treebank.txt").read_text().splitlines()[:100]]
    for count, length in ((100_000, None), (1000, 20)):
        generate_sentences(parser, 1, length)
        time_job(
            f"{count:,} treebank samples of length {length or 'any'}",
            partial(generate_sentences, parser, count, length),
        )
    for output_format in ("svg", "latex", "html"):
        write_trees(parser, sentences[:1], output_format)
        time_job(
            f"parse 100 treebank sentences to {output_format}", partial(write_trees, parser, sentences, output_format)
        )


if __name__ == "__main__":
    main()
