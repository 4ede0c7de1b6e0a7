"""`pcfgspn graph`."""

from typing import Any

import click

from pcfgspn.cli import options
from pcfgspn.report.output_formats import get_extension_format
lazy from pcfgspn.files import open_output
lazy from pcfgspn.grammar.cnf import to_cnf
lazy from pcfgspn.parsing.expansion import Expansion
lazy from pcfgspn.report.writers.networks import write_expansion


@options.command("graph")
@options.grammar()
@click.option("--length", type=click.IntRange(1, 500), required=True, help="The number of words.")
@click.option(
    "--format",
    "output_format",
    type=click.Choice(["summary", "json", "dot", "sigma", "expression"]),
    show_default="by the extension of -o, else summary",
    help="Its size as text or JSON, a drawing, Sigma conditionals, or a .json file for pcfgspn infer.",
)
@options.max_memory
@options.encoding
@options.output
def command(
    grammar: dict[str, Any],
    length: int,
    output_format: str | None,
    max_memory: int | None,
    encoding: str,
    output: str | None,
) -> None:
    """The sum-product network for sentences of one length."""
    if output_format is None:
        extension = get_extension_format(output, ["dot", "json"])
        output_format = {"dot": "dot", "json": "expression", None: "summary"}[extension]
    expansion = Expansion(to_cnf(options.load_grammar(grammar, encoding)), length, max_memory)
    with open_output(output) as stream:
        write_expansion(stream, expansion, output_format)
