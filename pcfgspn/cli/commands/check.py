"""`pcfgspn check`"""

from typing import Any

import click

from pcfgspn.cli import options
from pcfgspn.report.output_formats import get_extension_format
lazy from pcfgspn.files import open_output
lazy from pcfgspn.grammar.analysis import diagnose_grammar
lazy from pcfgspn.grammar.profiles import BRANCHING, profiles
lazy from pcfgspn.report.writers.grammars import write_diagnosis


@options.command("check")
@options.grammar()
@click.option("--top", type=click.IntRange(1), metavar="K", help="Show each symbol's K most probable rules and words.")
@click.option("--json", "as_json", is_flag=True, help="Write one JSON object.")
@options.output
@options.encoding
@click.option("--strict", is_flag=True, help="Exit with code 1 if there is any problem.")
def command(
    grammar: dict[str, Any], top: int | None, as_json: bool, output: str | None, encoding: str, strict: bool
) -> None:
    """Report a grammar's problems, mass, mean length and entropy."""
    as_json = as_json or bool(get_extension_format(output, ["json", "jsonl"]))
    loaded = options.load_grammar(grammar, encoding)
    analysis = diagnose_grammar(loaded)
    branching = str(loaded.extras[BRANCHING]) if BRANCHING in loaded.extras else None
    symbols = profiles(loaded, top) if top else None
    with open_output(output) as stream:
        write_diagnosis(stream, analysis, branching, symbols, as_json)
    if strict and analysis.problems:
        raise SystemExit(1)
