"""`pcfgspn score`"""

from typing import Any

import click

from pcfgspn.cli import flags, options
from pcfgspn.report.output_formats import get_table_format
lazy from pcfgspn.cli.job import create_source, start_job
lazy from pcfgspn.cli.results import compute_score_rows
lazy from pcfgspn.report.failures import FailureReporter
lazy from pcfgspn.report.writers.results import write_scores


@options.command("score")
@options.grammar()
@options.sentences
@options.layout
@options.evidence
@click.option("--count", is_flag=True, help="Also give the exact number of trees.")
@options.table_format
@options.output
@options.encoding
@options.strict
@options.engine
def command(
    grammar: dict[str, Any],
    sentences: dict[str, Any],
    layout: dict[str, Any],
    evidence: dict[str, Any],
    count: bool,
    output_format: str | None,
    output: str | None,
    encoding: str,
    strict: bool,
    engine: dict[str, Any],
) -> None:
    """Give each sentence's log probability.

    The perplexity goes to standard error.
    """
    output_format = output_format or get_table_format(output)
    job = start_job(grammar, create_source(sentences, layout, encoding), engine, evidence)

    reporter = FailureReporter(flags.create_flag_translator())
    write_scores(output, output_format, compute_score_rows(job, count, reporter), job.stimuli)
    reporter.finish(strict)
