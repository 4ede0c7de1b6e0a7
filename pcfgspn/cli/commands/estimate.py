"""`pcfgspn estimate`."""

from typing import Any

import click

from pcfgspn.cli import options, paths
from pcfgspn.errors import InputError
from pcfgspn.report.output_formats import get_extension_format
lazy from pcfgspn.grammar.formats import validate_output_format
lazy from pcfgspn.learning.estimation import estimate
lazy from pcfgspn.scorer.neural.checkpoint import remove_checkpoint


@options.command("estimate")
@click.argument("treebank", metavar="FILES...", nargs=-1, type=paths.InputPath(allow_dash=True))
@click.option(
    "-o",
    "--output",
    required=True,
    type=paths.GrammarOutputPath(),
    help="The grammar to write: .npz, or .pcfg for text.",
)
@click.option(
    "--horizontal",
    type=click.IntRange(0),
    show_default="1, or 0 with --split-merge",
    help="The number of siblings that a rule is conditioned on.",
)
@click.option(
    "--vertical",
    type=click.IntRange(1),
    show_default="2, or 1 with --split-merge",
    help="1 for plain labels, 2 to add the parent's, and so on.",
)
@click.option("--split-merge", metavar="CYCLES", type=click.IntRange(0), default=0, help="Learn latent annotations.")
@click.option(
    "--product",
    metavar="N",
    type=click.IntRange(1),
    default=1,
    help="Train N latent grammars, which choose trees together.",
)
@click.option(
    "--flat-cycles",
    metavar="CYCLES",
    type=click.IntRange(1),
    show_default="all",
    help="Take probabilities from the grammar after this many cycles, which is smaller and faster.",
)
@click.option(
    "--relative-frequency", is_flag=True, help="The treebank's rules, with no markovization, smoothing or word classes."
)
@click.option(
    "--tokenizer",
    type=click.Choice(["treebank", "english", "whitespace"]),
    show_default="treebank",
    help="How the grammar splits raw text: as the treebank is split, by English rules, or only at white space.",
)
@click.option("--features", type=click.Choice(["english"]), help="Model agreement, verb forms and gaps.")
@click.option("--function-tags", is_flag=True, help="Keep labels such as NP-SBJ.")
@click.option(
    "--word-frequencies",
    metavar="FILE",
    type=paths.InputPath(),
    help="A word and its count on each line, for the words that the treebank lacks.",
)
@click.option("--scorer", is_flag=True, help="Also train the built-in span scorer. Parsing with it needs no PyTorch.")
@click.option("--encoder", metavar="NAME", help="Also train a span scorer over this Hugging Face model or directory.")
@click.option(
    "--layers", type=click.IntRange(1), show_default="two thirds, but at least 6", help="How many of its layers to use."
)
@click.option("--fine-tune", is_flag=True, help="Train the encoder too. This is slow without a GPU.")
@click.option(
    "--epochs", type=click.IntRange(1), show_default="7 to 30, by the treebank's size", help="The scorer's epochs."
)
@click.option(
    "--scorer-trees",
    metavar="FILE",
    multiple=True,
    type=paths.InputPath(),
    help="Further trees for the scorer alone, such as model-labelled ones. May be repeated.",
)
@click.option(
    "--scorer-weight",
    type=float,
    show_default="chosen on held-out trees, or 1 with --grammar",
    help="The exponent of the scorer's odds.",
)
@click.option("--scorer-from", metavar="GRAMMAR", type=paths.GrammarInputPath(), help="Copy this grammar's scorer.")
@click.option(
    "-g", "--grammar", type=paths.GrammarInputPath(), help="Give the scorer to this grammar, and estimate no rules."
)
@options.device
@options.seed
@options.threads
@options.encoding
def command(treebank: tuple[str, ...], output: str, **settings: Any) -> None:
    """Learn a grammar from treebank files or directories."""
    if not treebank and None in (settings["grammar"], settings["scorer_from"]):
        raise click.UsageError("Missing argument 'FILES...'.")
    # Training can take minutes, so the output format is validated first.
    get_extension_format(output, [])
    if validate_output_format(output) not in ("npz", "nltk") and not settings["relative_frequency"]:
        raise InputError("this format cannot hold labels and word classes; use .npz or .pcfg", output)
    trains_scorer = settings["scorer"] or settings["encoder"] is not None
    if (trains_scorer or settings["scorer_from"]) and validate_output_format(output) != "npz":
        raise InputError("a grammar with a scorer needs the npz format; end the name in .npz", output)
    checkpoint_directory = f"{output}.scorer"
    estimate(treebank, **settings, checkpoint=checkpoint_directory).save(output)
    if trains_scorer:
        remove_checkpoint(checkpoint_directory)
