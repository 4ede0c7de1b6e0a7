"""`pcfgspn query`"""

from typing import Any

import click

from pcfgspn.cli import flags, options
from pcfgspn.errors import InputError
from pcfgspn.report.output_formats import get_extension_format
lazy from pcfgspn.cli.job import create_source, start_job
lazy from pcfgspn.cli.results import decode_blocks
lazy from pcfgspn.experiments.stimuli import Stimuli
lazy from pcfgspn.files import open_output
lazy from pcfgspn.parsing.input.reading import GAP
lazy from pcfgspn.parsing.options import DecodeOptions
lazy from pcfgspn.report.failures import FailureReporter
lazy from pcfgspn.report.writers.results import write_answers

FORMATS = ("jsonl", "json", "pretty")


@options.command("query")
@options.grammar()
@options.sentences
@options.layout
@click.option(
    "--length",
    "lengths",
    metavar="N",
    type=click.IntRange(0),
    multiple=True,
    help="In place of a pattern: the probability of N words. May be repeated.",
)
@options.evidence
@click.option("--kbest", metavar="K", type=click.IntRange(0), default=1, help="The K most probable trees.")
@click.option("--spans", metavar="MIN", type=options.Probability(), help="Also the spans with at least this posterior.")
@click.option(
    "--words",
    "gap_words",
    metavar="K",
    type=click.IntRange(0),
    show_default="all, or none with --length",
    help="List only the K most probable words of each gap.",
)
@click.option("--exact", is_flag=True, help="Find a latent grammar's trees without pruning.")
@options.gather("decode_options", "kbest", "spans", "gap_words", "exact")
@click.option(
    "--format",
    "output_format",
    type=click.Choice(FORMATS),
    show_default="by the extension of -o, else jsonl",
    help="How results are written.",
)
@options.output
@options.encoding
@options.strict
@options.engine
@options.scorer
def command(
    grammar: dict[str, Any],
    sentences: dict[str, Any],
    layout: dict[str, Any],
    lengths: tuple[int, ...],
    evidence: dict[str, Any],
    decode_options: dict[str, Any],
    output_format: str | None,
    output: str | None,
    encoding: str,
    strict: bool,
    engine: dict[str, Any],
    scorer: dict[str, Any],
) -> None:
    """Answer questions about patterns with gaps.

    In a pattern, <?> is any one word and a final <*> is any continuation. Spans count from 0 and leave
    out their end, so NP:0:2 is a noun phrase over the first two words.
    """
    output_format = output_format or get_extension_format(output, FORMATS) or "jsonl"
    source = create_source(sentences, layout, encoding)
    patterns = None
    if lengths:
        if source.arguments or source.file:
            raise InputError("`length` replaces a pattern; give one or the other")
        decode_options["gap_words"] = decode_options["gap_words"] or 0
        patterns = Stimuli([GAP * length] for length in lengths)
    job = start_job(grammar, source, engine | scorer, evidence, patterns)
    if max(lengths, default=0) > (limit := job.parser.scheduler.max_length):
        raise InputError(f"`length` is {max(lengths)}, more than the limit of {limit}; raise `max_length`")
    blocks = decode_blocks(job, DecodeOptions(**decode_options), patterns=True)
    reporter = FailureReporter(flags.create_flag_translator())
    answers = (reporter.record_results(block.build_answers()) for block in blocks)
    with open_output(output) as stream:
        write_answers(stream, output_format, answers, job.stimuli)
    reporter.finish(strict)
