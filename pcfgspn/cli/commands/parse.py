"""`pcfgspn parse`"""

from typing import Any

import click

from pcfgspn.cli import flags, options
from pcfgspn.report.output_formats import TABLE_FORMATS, get_extension_format
lazy from pcfgspn.cli.job import create_source, start_job
lazy from pcfgspn.cli.results import write_parses
lazy from pcfgspn.parsing.options import DecodeOptions
lazy from pcfgspn.report.failures import FailureReporter

FORMATS = ("tree", "pretty", "svg", "html", "latex", *TABLE_FORMATS)
FORMATS_WITH_SPANS = ("jsonl", "json", "pretty", "html")


@options.command("parse")
@options.grammar()
@options.sentences
@options.layout
@options.evidence
@click.option(
    "--decode",
    type=click.Choice(["best", "viterbi", "mbr"]),
    default="best",
    help="best is the most probable tree, and mbr has the most expected correct brackets. "
    "viterbi is the most probable derivation, which differs from best only in a latent grammar.",
)
@click.option("--exact", is_flag=True, help="Find a latent grammar's trees without pruning.")
@click.option("--penalty", type=options.Probability(), default=0.4, help="The cost of each bracket under --decode mbr.")
@click.option("--kbest", metavar="K", type=click.IntRange(1), default=1, help="The K most probable trees.")
@click.option("--samples", metavar="K", type=click.IntRange(0), default=0, help="K trees drawn from the posterior.")
@click.option("--spans", metavar="MIN", type=options.Probability(), help="Also the spans with at least this posterior.")
@options.gather("decode_options", "decode", "penalty", "kbest", "samples", "spans", "seed", "exact")
@click.option(
    "--format",
    "output_format",
    type=click.Choice(FORMATS),
    show_default="by the extension of -o, else tree, or jsonl with --spans",
    help="How results are written.",
)
@options.output
@options.encoding
@options.strict
@options.seed
@options.engine
@options.scorer
def command(
    grammar: dict[str, Any],
    sentences: dict[str, Any],
    layout: dict[str, Any],
    evidence: dict[str, Any],
    decode_options: dict[str, Any],
    output_format: str | None,
    output: str | None,
    encoding: str,
    strict: bool,
    engine: dict[str, Any],
    scorer: dict[str, Any],
) -> None:
    """Find each sentence's best tree, or its k best, samples and spans."""
    has_spans = decode_options["spans"] is not None
    output_format = output_format or get_extension_format(output, FORMATS) or ("jsonl" if has_spans else "tree")
    if has_spans and output_format not in FORMATS_WITH_SPANS:
        raise click.UsageError(f"--format {output_format} cannot show --spans; use jsonl, pretty or html")
    job = start_job(grammar, create_source(sentences, layout, encoding), engine | scorer, evidence)

    reporter = FailureReporter(flags.create_flag_translator())
    write_parses(job, DecodeOptions(**decode_options), output_format, output, reporter)
    reporter.finish(strict)
