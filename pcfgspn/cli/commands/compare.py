"""`pcfgspn compare`."""

import re
from itertools import tee
from typing import Any

import click

from pcfgspn.cli import options, paths
from pcfgspn.cli.commands.infer import add_propagation_options
from pcfgspn.report.output_formats import get_table_format
lazy from pcfgspn.baseline.comparison import Comparison, ComparisonRow
lazy from pcfgspn.report.plots.comparison import plot_comparison
lazy from pcfgspn.report.plots.figures import get_figure_format
lazy from pcfgspn.report.tables import write_table

METHODS = ("spn", "exact", "loopy", "ckytree")
MAX_LENGTH = 50  # The factor graph has a factor for each pair of crossing spans: a quarter of a million here.


def _parse_lengths(context: click.Context, parameter: click.Parameter, text: str) -> list[int]:
    lengths: list[int] = []
    for part in text.split(","):
        match = re.fullmatch(r"\s*(\d{1,9})(?:\s*[-–]\s*(\d{1,9}))?\s*", part)
        if not match or not 1 <= int(match[1]) <= int(match[2] or match[1]) <= MAX_LENGTH:
            raise click.BadParameter(f"expected lengths from 1 to {MAX_LENGTH}, such as 3-15 or 3,5,9, not {text!r}")
        lengths += range(int(match[1]), int(match[2] or match[1]) + 1)
    return sorted(set(lengths))


@options.command("compare")
@options.grammar(default="garden-path")  # With english, the factors of three words fill gigabytes.
@click.option("--lengths", default="3-15", callback=_parse_lengths, help="Numbers of words, as ranges or a list.")
@click.option("--method", "methods", type=click.Choice(METHODS), multiple=True, default=METHODS, help="Run only these.")
@click.option("--plot", type=paths.OutputPath(), help="Also draw the table, as .png, .svg or .pdf.")
@add_propagation_options(damping=0.8, tolerance=1e-4)
@options.seed
@options.max_memory
@options.encoding
@options.output
def command(
    grammar: dict[str, Any],
    lengths: list[int],
    methods: tuple[str, ...],
    plot: str | None,
    propagation: dict[str, Any],
    seed: int,
    max_memory: int | None,
    encoding: str,
    output: str | None,
) -> None:
    """The SPN against the factor graph, on a sampled sentence of each length."""
    if plot:
        get_figure_format(plot)
    output_format = get_table_format(output)
    comparison = Comparison(options.load_grammar(grammar, encoding), max_memory, **propagation)
    written, plotted = tee(comparison.iterate_rows(lengths, seed, methods))
    write_table(output, output_format, ComparisonRow._fields, ([row] for row in written))
    if plot:
        plot_comparison(list(plotted), plot)
