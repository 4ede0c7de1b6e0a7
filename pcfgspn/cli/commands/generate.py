"""`pcfgspn generate`"""

from typing import Any

import click

from pcfgspn.cli import options
from pcfgspn.report.output_formats import TABLE_FORMATS, get_extension_format
lazy from pcfgspn.files import open_output
lazy from pcfgspn.parsing.core import CoreParser
lazy from pcfgspn.parsing.decode.generation import generate_samples
lazy from pcfgspn.report.tables import write_table


@options.command("generate")
@options.grammar()
@click.option("-n", "--number", type=click.IntRange(0), default=10, help="How many samples.")
@click.option("--length", type=click.IntRange(0), help="Draw exactly, from the sentences of this many words.")
@click.option("--trees", is_flag=True, help="Write bracketed trees instead of sentences.")
@options.seed
@options.output
@options.encoding
@click.option(
    "--max-length", type=click.IntRange(1), help="The longest sample.  [default: 500; 2000 for a small grammar]"
)
@options.max_memory
def command(
    grammar: dict[str, Any],
    number: int,
    length: int | None,
    trees: bool,
    seed: int,
    output: str | None,
    encoding: str,
    max_length: int | None,
    max_memory: int | None,
) -> None:
    """Draw sentences or trees from a grammar, one a line."""
    output_format = get_extension_format(output, TABLE_FORMATS)
    loaded = options.load_grammar(grammar, encoding)
    parser = CoreParser(loaded, max_length=max_length, max_memory=max_memory)
    samples = generate_samples(parser.scheduler, number, length, seed)
    texts = (block.format_trees() if trees else block.format_sentences() for block in samples)
    if output_format:
        blocks = ([[line] for line in text.split("\n")[:-1]] for text in texts)
        write_table(output, output_format, ["tree" if trees else "sentence"], blocks)
        return
    with open_output(output) as stream:
        stream.writelines(texts)
