"""Options that several commands share."""

import functools
import re
from collections import Counter
from collections.abc import Callable
from typing import Any

import click

from pcfgspn.cli import paths
from pcfgspn.corpus.formats import INPUT_FORMATS
from pcfgspn.report.output_formats import TABLE_FORMATS
lazy from pcfgspn.grammar.grammar import Grammar

DEFAULT_GRAMMAR = "english"
GRAMMAR_FORMATS = ("nltk", "johnson", "eisner", "bitpar", "earleyx", "npz")

_TOKENIZATION_OPTIONS = ("pretokenized", "paragraphs", "lowercase", "characters")

type Command = Callable[..., Any]


class GuardedCommand(click.Command):
    """Rejects a repeated single-value option, and an output that would overwrite another file."""

    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        _, _, parameters = self.make_parser(ctx).parse_args(list(args))
        for option, count in Counter(parameters).items():
            if count > 1 and isinstance(option, click.Option) and not (option.multiple or option.is_flag):
                raise click.UsageError(f"{' / '.join(option.opts)} is given {count} times, but takes one value", ctx)
        return super().parse_args(ctx, args)

    def invoke(self, ctx: click.Context) -> Any:
        paths.validate_output_paths(ctx)
        return super().invoke(ctx)


def command(name: str) -> Callable[[Command], click.Command]:
    return click.command(name, cls=GuardedCommand)


class MemorySize(click.ParamType):
    """A number of bytes, written as `512M`, `4G` or `1.5GB`."""

    name = "size"

    def convert(self, value: Any, param: click.Parameter | None, ctx: click.Context | None) -> int:
        match = re.fullmatch(r"(\d+(?:\.\d*)?) ?([kmgt]?)(?:i?b)?", str(value).strip().lower())
        if not match or not float(match[1]):
            self.fail(f"{value!r} is not a size such as 512M or 4G", param, ctx)
        return int(float(match[1]) * 1024 ** " kmgt".index(match[2] or " "))


class Probability(click.FloatRange):
    def __init__(self) -> None:
        super().__init__(0, 1)

    def convert(self, value: Any, param: click.Parameter | None, ctx: click.Context | None) -> float:
        number = super().convert(value, param, ctx)
        return number if number == number else self.fail("nan is not a probability", param, ctx)


def stack(*decorators: Callable[[Command], Command]) -> Callable[[Command], Command]:
    """One decorator that adds these options in this order."""
    return lambda command: functools.reduce(lambda wrapped, add: add(wrapped), reversed(decorators), command)


def gather(name: str, *keys: str) -> Callable[[Command], Command]:
    """Passes the options `keys` to the command as one dictionary, `name`."""

    def decorate(command: Command) -> Command:
        @functools.wraps(command)
        def wrapper(**options: Any) -> Any:
            gathered = {key: options.pop(key) for key in keys}
            return command(**options, **{name: gathered})

        return wrapper

    return decorate


output = click.option(
    "-o", "--output", type=paths.OutputPath(), help="Write to this file, in the format that its extension names."
)
grammar_output = click.option(
    "-o", "--output", type=paths.GrammarOutputPath(), help="Write the grammar to this file, not standard output."
)
table_format = click.option(
    "--format",
    "output_format",
    type=click.Choice(TABLE_FORMATS),
    show_default="by the extension of -o, else tsv",
    help="How the table is written.",
)
encoding = click.option("--encoding", default="utf-8", help="The encoding of the text files that are read.")
seed = click.option("--seed", type=click.IntRange(0), default=0, help="Seed of the random numbers.")
threads = click.option("--threads", type=click.IntRange(1), show_default="all usable CPUs", help="Worker threads.")
max_memory = click.option(
    "--max-memory",
    type=MemorySize(),
    show_default="half the machine's",
    help="Memory for all threads together, such as 4G.",
)
strict = click.option("--strict", is_flag=True, help="Exit with code 1 if any sentence fails.")


def grammar(default: str | None = DEFAULT_GRAMMAR) -> Callable[[Command], Command]:
    """Adds the parameter `grammar`, for `load_grammar`. The command also needs the `encoding` option."""
    return stack(
        click.option(
            "-g",
            "--grammar",
            "source",
            metavar="NAME|PATH",
            type=paths.GrammarInputPath(readable=False),
            multiple=True,
            default=[default] if default else [],
            help="A bundled grammar or a file. Several files make one grammar.",
        ),
        click.option("--grammar-format", "format", type=click.Choice(GRAMMAR_FORMATS), help="Overrides the extension."),
        click.option("--grammar-encoding", metavar="ENCODING", help="Overrides --encoding for the grammar."),
        click.option("--start", metavar="SYMBOL", help="Overrides the start symbol."),
        click.option(
            "--weights",
            type=click.Choice(["auto", "normalize", "raw"]),
            default="auto",
            help="Scale each symbol's weights to sum to 1, keep them as written, or decide from the file.",
        ),
        gather("grammar", "source", "format", "grammar_encoding", "start", "weights"),
    )


def load_grammar(options: dict[str, Any], encoding: str) -> Grammar:
    sources = options["source"]
    return Grammar.load(
        sources[0] if len(sources) == 1 else list(sources),
        format=options["format"],
        start=options["start"],
        weights=options["weights"],
        encoding=options["grammar_encoding"] or encoding,
    )


sentences = stack(
    click.argument("arguments", metavar="[SENTENCE]...", nargs=-1),
    click.option("-i", "--input", "path", type=paths.InputPath(), help="Lines of text, a table or a treebank."),
    click.option(
        "--input-format",
        type=click.Choice(["auto", *(input_format.name for input_format in INPUT_FORMATS if input_format.read)]),
        default="auto",
        help="Overrides the extension and the detection from the first lines.",
    ),
    click.option("--corpus", metavar="NAME", type=paths.CorpusName(readable=False), help="A bundled corpus."),
    click.option("--pretokenized", is_flag=True, help="Split on white space even if the grammar has a tokeniser."),
    click.option("--paragraphs", is_flag=True, help="Read running text, with a result for each sentence found."),
    click.option("--lowercase", is_flag=True, help="Put the sentences in lower case."),
    click.option("--characters", is_flag=True, help="Each character but white space is a token."),
    gather("sentences", "arguments", "path", "input_format", "corpus", *_TOKENIZATION_OPTIONS),
)
"""Adds the parameter `sentences`: keywords for `corpus.sentences.Source`."""

CONSTITUENT = "LABEL:START:END"
evidence = stack(
    click.option("--tagged", is_flag=True, help="Tokens may be word/TAG, which fixes the label above the word."),
    click.option("--brackets", is_flag=True, help="Parentheses in the text are brackets that no constituent crosses."),
    click.option(
        "--given", metavar=CONSTITUENT, multiple=True, help="A constituent that trees must have. May be repeated."
    ),
    click.option("--without", metavar=CONSTITUENT, multiple=True, help="One that they must not have. May be repeated."),
    gather("evidence", "tagged", "brackets", "given", "without"),
)
"""Adds the parameter `evidence`: keywords for `job.start_job`."""

layout = stack(
    click.option(
        "--column", metavar="NAME", multiple=True, help="A table's column of text. Repeat it for regions in columns."
    ),
    click.option(
        "--item", metavar="NAME", multiple=True, help="Join rows equal in this column (repeatable); 'row' joins none."
    ),
    click.option(
        "--order", metavar="NAME", help="The column that numbers an item's rows, or 'table' for the file's order."
    ),
    click.option("--whole-items", is_flag=True, help="Do not split an item into sentences."),
    click.option("--sheet", metavar="NAME", help="The sheet of a workbook."),
    gather("layout", "column", "item", "order", "sheet", "whole_items"),
)
"""Adds the parameter `layout`: keywords for `corpus.sentences.TableLayout`."""

device = click.option(
    "--device", default="auto", help="Where a scorer runs: cpu, cuda, or auto for a GPU if there is one."
)
scorer = stack(
    click.option("--encoder", metavar="DIRECTORY", help="A copy of the encoder of the grammar's scorer."),
    device,
    gather("scorer", "encoder", "device"),
)
"""Adds the parameter `scorer`: more keywords for `Parser`."""

engine = stack(
    threads,
    click.option("--scheduler", metavar="ADDRESS", help="Run on this Dask cluster."),
    click.option(
        "--max-length",
        type=click.IntRange(1),
        help="Longer sentences are too_long.  [default: 500; 2000 for a small grammar]",
    ),
    max_memory,
    click.option("--dtype", type=click.Choice(["float64", "float32"]), default="float64", help="Precision."),
    gather("engine", "threads", "scheduler", "max_length", "max_memory", "dtype"),
)
"""Adds the parameter `engine`: keywords for `Parser`."""
