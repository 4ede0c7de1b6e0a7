"""`pcfgspn eval`"""

from itertools import chain

import click

from pcfgspn.cli import options, paths
from pcfgspn.errors import InputError
from pcfgspn.files import open_output
from pcfgspn.report.output_formats import TABLE_FORMATS, get_extension_format
lazy from pcfgspn.corpus.scoring import evaluate
lazy from pcfgspn.corpus.treebank import read_entries, read_treebank, remove_punctuation
lazy from pcfgspn.report.tables import write_table
lazy from pcfgspn.report.writers.brackets import write_bracket_scores


@options.command("eval")
@click.argument("gold", type=paths.InputPath(allow_dash=True))
@click.argument("guess", type=paths.InputPath(allow_dash=True), required=False)
@click.option(
    "--convention",
    type=click.Choice(["evalb", "unlabeled"]),
    default="evalb",
    help="Labelled brackets as in EVALB, or the unlabelled ones of grammar induction.",
)
@click.option("--max-length", type=click.IntRange(1), help="Score only sentences of up to this many words.")
@click.option("--json", "as_json", is_flag=True, help="Print the scores as JSON.")
@click.option(
    "--sentences",
    is_flag=True,
    help="Print the sentences of GOLD to parse; with the unlabeled convention, without punctuation.",
)
@options.encoding
@options.output
def command(
    gold: str,
    guess: str | None,
    convention: str,
    max_length: int | None,
    as_json: bool,
    sentences: bool,
    encoding: str,
    output: str | None,
) -> None:
    """Score the trees in GUESS against those in GOLD.

    Each is a file, a directory of treebank files, or - for standard input.
    """
    if sentences == (guess is not None):
        raise click.UsageError("give either GUESS or --sentences")
    output_format = "json" if as_json and guess else get_extension_format(output, TABLE_FORMATS)
    if guess is not None:
        scores = evaluate(read_entries(gold, encoding), read_entries(guess, encoding), convention, max_length)
        write_bracket_scores(output, output_format, scores)
        return
    trees = read_treebank(gold, encoding)
    if (first_tree := next(trees, None)) is None:
        raise InputError("found no well-formed tree with words", gold)
    trees = chain([first_tree], trees)
    if convention != "evalb":
        trees = map(remove_punctuation, trees)
    lines = (" ".join(tree.leaves()) for tree in trees if tree.children)
    if output_format:
        write_table(output, output_format, ["sentence"], [([line] for line in lines)])
        return
    with open_output(output) as stream:
        stream.writelines(f"{line}\n" for line in lines)
