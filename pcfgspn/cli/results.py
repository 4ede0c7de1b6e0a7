"""Runs `parse`, `score` and `query` block by block, so that memory does not grow with the input."""

import math
import sys
from collections.abc import Iterable, Iterator
from dataclasses import replace
from itertools import chain
from typing import Any

import numpy as np

from pcfgspn.cli.job import Job
from pcfgspn.errors import logger
from pcfgspn.files import PathLike, open_output
from pcfgspn.parsing.decode.analysis import Analysis, Decoded
from pcfgspn.parsing.decode.failures import explain_failure
from pcfgspn.parsing.options import DecodeOptions
from pcfgspn.report import latex, parses, svg
from pcfgspn.report.failures import FailureReporter
from pcfgspn.report.output_formats import TABLE_FORMATS
from pcfgspn.report.writers.results import write_parse_table
from pcfgspn.trees.tree import NO_PARSE, Tree
lazy from pcfgspn.parsing.page.html import MIN_POSTERIOR, render_page

TREES_PER_BLOCK = 4096
SPAN_MEMORY_IN_TREES = 64  # A sentence's spans use about as much memory as this many trees.


def decode_blocks(job: Job, options: DecodeOptions, patterns: bool = False) -> Iterator[Decoded]:
    is_large = options.spans is not None or options.gap_words != 0
    tree_count = max(options.tree_count, SPAN_MEMORY_IN_TREES if is_large else 1)
    block_size = max(TREES_PER_BLOCK // tree_count, 16 if tree_count <= TREES_PER_BLOCK else 1)
    for lines in job.encode_blocks(block_size, patterns):
        yield Decoded(job.parser.scheduler, lines, options)
        options = replace(options, first_id=options.first_id + len(lines.words))


def _format_best_trees(blocks: Iterable[Decoded], reporter: FailureReporter) -> Iterator[str]:
    """The fast path for one bracketed tree per line, which creates no object per sentence."""
    for block in blocks:
        first_id = reporter.record_block(block.lines)
        trees = block.build_best_trees(None)
        for index, (status, reason) in block.explain_failures().items():
            reporter.record_failure(first_id + index, status, reason)
            trees[index] = str(Tree(NO_PARSE, list(block.lines.words[index])))
        yield "\n".join([*trees, ""])


def write_parses(
    job: Job, options: DecodeOptions, output_format: str, path: PathLike | None, reporter: FailureReporter
) -> None:
    def analyse_blocks(options: DecodeOptions, as_text: bool = False) -> Iterator[list[Analysis]]:
        return (reporter.record_results(block.build_analyses(as_text)) for block in decode_blocks(job, options))

    if output_format in TABLE_FORMATS:
        write_parse_table(path, output_format, analyse_blocks(options, as_text=True), job.stimuli)
        return
    texts: Iterable[str]
    if output_format == "tree" and options.tree_count == 1:
        texts = _format_best_trees(decode_blocks(job, replace(options, log_prob=False)), reporter)
    elif output_format == "tree":
        blocks = analyse_blocks(replace(options, log_prob=False), as_text=True)
        texts = ("".join(parses.format_bracketed(result) + "\n" for result in block) for block in blocks)
    elif output_format == "svg":
        texts = [svg.format_svg(chain.from_iterable(analyse_blocks(options)))]
    elif output_format == "html":
        texts = _render_page(job, options, reporter)
    else:
        format_result = latex.format_forests if output_format == "latex" else parses.format_pretty
        texts = ("".join(map(format_result, block)) for block in analyse_blocks(options))
    with open_output(path) as stream:
        for text in texts:
            stream.write(text)
            stream.flush()


def _render_page(job: Job, options: DecodeOptions, reporter: FailureReporter) -> Iterator[str]:
    min_posterior = MIN_POSTERIOR if options.spans is None else options.spans
    blocks = decode_blocks(job, replace(options, spans=min_posterior))
    results = ((block.lines, reporter.record_results(block.build_analyses())) for block in blocks)
    return render_page(job.parser.scheduler, results, options.exact, min_posterior)


def compute_score_rows(job: Job, count: bool, reporter: FailureReporter) -> Iterator[list[tuple[Any, ...]]]:
    """Each block's rows of `SCORE_COLUMNS`. At the end, a notice gives the perplexity of those with a tree."""
    sys.set_int_max_str_digits(0)
    total_log_prob = 0.0
    token_count = 0
    for lines in job.encode_blocks():
        words, corpus = lines
        first_id = reporter.record_block(lines)
        tree_counts = job.parser.count(corpus) if count else [None] * len(corpus)
        log_probs = job.parser.score(corpus)
        statuses = ["ok"] * len(corpus)
        parsed = log_probs > -np.inf
        for index in np.flatnonzero(~parsed).tolist():
            statuses[index], reason = explain_failure(job.parser.scheduler, corpus, index, words[index])
            reporter.record_failure(first_id + index, statuses[index], reason)
        ids = range(first_id, first_id + len(corpus))
        cells = [None if math.isnan(value) else value for value in log_probs.tolist()]
        yield list(zip(ids, statuses, corpus.lengths.tolist(), cells, tree_counts, strict=True))
        total_log_prob += log_probs[parsed].sum()
        token_count += corpus.lengths[parsed].sum()
    if token_count:
        perplexity = math.exp(loss) if (loss := -total_log_prob / token_count) < 700 else math.inf
        scored_count = reporter.sentence_count - reporter.failures.total()
        totals = f"sentences: {scored_count:,}, tokens: {token_count:,}, log_prob: {total_log_prob:.4f}"
        logger.info(f"Perplexity {perplexity:.6g} a token ({totals}).")
