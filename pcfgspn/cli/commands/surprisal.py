"""`pcfgspn surprisal`"""

import re
from typing import Any

import click

from pcfgspn.cli import flags, options, paths
from pcfgspn.report.output_formats import get_table_format
lazy from pcfgspn.cli.job import create_source, start_job
lazy from pcfgspn.experiments.rows import SurprisalRows
lazy from pcfgspn.experiments.sentence_measures import Predictors
lazy from pcfgspn.report.failures import FailureReporter
lazy from pcfgspn.report.plots.surprisal import PlotOptions, SurprisalPlot
lazy from pcfgspn.report.tables import DELIMITERS, write_table
lazy from pcfgspn.report.writers.surprisal import iterate_table_rows


class FigureSize(click.ParamType):
    """Inches, written as `6.5x4`."""

    name = "WxH"

    def convert(self, value: Any, param: click.Parameter | None, ctx: click.Context | None) -> tuple[float, float]:
        match = re.fullmatch(r"(\d+(?:\.\d*)?) *[x×,] *(\d+(?:\.\d*)?)", str(value).strip().lower())
        if not match or not all(2 <= float(inches) <= 30 for inches in match.groups()):
            self.fail(f"{value!r} is not a width and a height from 2 to 30 inches, such as 6.5x4", param, ctx)
        return float(match[1]), float(match[2])


@options.command("surprisal")
@options.grammar()
@options.sentences
@options.layout
@click.option(
    "--unit",
    type=click.Choice(["token", "word", "region"]),
    show_default="token",
    help="A row for each of the grammar's tokens, each word between spaces, or each row of the table.",
)
@click.option("--entropy", is_flag=True, help="Also Hale's entropy, its reduction, and the next word's entropy.")
@click.option(
    "--next", "next_words", metavar="K", type=click.IntRange(0), default=0, help="Also the K most probable next words."
)
@click.option("--structure", is_flag=True, help="Also tags, node counts, depths and the expected open nodes.")
@options.gather("predictors", "entropy", "next_words", "structure")
@click.option("--plot", type=paths.OutputPath(), help="Draw means by position to a .png, .svg or .pdf file.")
@click.option(
    "--plot-column",
    "columns",
    metavar="NAME",
    multiple=True,
    show_default="surprisal",
    help="What the plot shows. May be repeated.",
)
@click.option(
    "--condition", metavar="NAME", show_default="condition", help="The plot has a line for each value of this column."
)
@click.option("--panel", metavar="NAME", help="The plot has a panel for each value of this column.")
@click.option(
    "--align",
    metavar="NAME",
    help="The plot counts from the position in this column: of a word, unless --unit is given.",
)
@click.option("--plot-size", "size", type=FigureSize(), help="The plot's width and height in inches, such as 6.5x4.")
@options.gather("plotting", "columns", "condition", "panel", "align", "size")
@options.table_format
@options.output
@options.encoding
@options.strict
@options.engine
@options.scorer
def command(
    grammar: dict[str, Any],
    sentences: dict[str, Any],
    layout: dict[str, Any],
    unit: str | None,
    predictors: dict[str, Any],
    plot: str | None,
    plotting: dict[str, Any],
    output_format: str | None,
    output: str | None,
    encoding: str,
    strict: bool,
    engine: dict[str, Any],
    scorer: dict[str, Any],
) -> None:
    """Give each word's exact surprisal, in bits.

    The input is sentences, or a stimulus table, whose other columns are passed through.
    """
    if any(plotting.values()) and not plot:
        raise click.UsageError("--plot-column, --condition, --panel, --align and --plot-size need --plot")
    output_format = output_format or get_table_format(output)
    job = start_job(grammar, create_source(sentences, layout, encoding), engine | scorer)

    table = SurprisalRows(
        job.parser,
        job.source,
        job.stimuli,
        unit or "token",
        Predictors(**predictors),
        as_text=output_format in DELIMITERS,
        also_by_word=bool(plotting["align"]) and unit is None,  # By token, a comma would shift one condition.
    )
    reporter = FailureReporter(flags.create_flag_translator())
    figure = SurprisalPlot(plot, table, PlotOptions(**plotting)) if plot else None
    blocks = figure.collect_values(table.iterate_blocks()) if figure else table.iterate_blocks()
    write_table(
        output, output_format, table.header, iterate_table_rows(blocks, reporter), table.copied, title="surprisal"
    )
    if figure:
        figure.save()
    reporter.finish(strict)
