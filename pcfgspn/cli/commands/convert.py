"""`pcfgspn convert`"""

from typing import Any

import click

from pcfgspn.cli import options
from pcfgspn.report.output_formats import get_extension_format
lazy from pcfgspn.grammar.cnf import to_cnf
lazy from pcfgspn.grammar.formats import validate_output_format


@options.command("convert")
@options.grammar()
@options.grammar_output
@click.option(
    "--format",
    "output_format",
    type=click.Choice(["nltk", "npz", "johnson", "bitpar"]),
    help="The format to write. Overrides the extension of -o.",
)
@click.option("--cnf", is_flag=True, help="Convert to Chomsky normal form. Sentences keep their probabilities.")
@options.encoding
def command(grammar: dict[str, Any], output: str | None, output_format: str | None, cnf: bool, encoding: str) -> None:
    """Write a grammar in another format, or in Chomsky normal form."""
    if output_format is None:
        get_extension_format(output, [])
    output_format = validate_output_format(output, output_format)
    converted = options.load_grammar(grammar, encoding)
    if cnf:
        converted = to_cnf(converted)
    converted.save(output, output_format)
