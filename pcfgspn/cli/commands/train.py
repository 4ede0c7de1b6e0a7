"""`pcfgspn train`"""

from dataclasses import replace
from typing import Any

import click

from pcfgspn.cli import flags, options, paths
from pcfgspn.cli.resumption import STORED_ARGUMENTS, ResumableCommand
from pcfgspn.report.output_formats import get_extension_format, get_table_format
lazy from pcfgspn.cli.job import create_source, read_examples
lazy from pcfgspn.grammar.formats import validate_output_format
lazy from pcfgspn.learning.checkpoint import Checkpoint
lazy from pcfgspn.report.plots.curves import plot_learning_curves
lazy from pcfgspn.report.plots.figures import get_figure_format
lazy from pcfgspn.report.writers.training import watch_training, write_failures
lazy from pcfgspn.training import train


def declare_setting(name: str, type: Any, default: str, help: str) -> Any:
    """An option that is passed to `train` unchanged. The library holds the defaults; `default` describes them."""
    return click.option(name, type=type, show_default=default, help=help)


@click.command("train", cls=ResumableCommand)
@options.grammar(default=None)
@options.sentences
@options.layout
@options.evidence
@click.option("--weighted", is_flag=True, help="Each line starts with its sentence's weight.")
@options.encoding
@options.grammar_output
@declare_setting(
    "--method",
    click.Choice(["em", "vb", "stepwise", "viterbi", "neural"]),
    "em; stepwise with no -g",
    "Batch EM, variational Bayes, mini-batch EM, Viterbi EM, or a neural PCFG.",
)
@declare_setting(
    "--iterations",
    int,
    "100; with no -g, at most enough for 1000 updates; 5 for neural",
    "The most passes over the text.",
)
@declare_setting(
    "--tolerance",
    float,
    "1e-6; 0.001 with no -g or --iterations",
    "Stop when the objective's relative change is below this.",
)
@declare_setting(
    "--prior",
    float,
    "0; 1 for vb; 0.001 for stepwise induction",
    "The pseudocount of each rule that has none in the grammar file.",
)
@declare_setting(
    "--batch-size", int, "a 50th of the text, from 128 to 1024; 16 for neural", "Sentences between updates."
)
@declare_setting("--step-decay", float, "0.6", "Stepwise: update k has the weight (k + 2) to the minus this.")
@declare_setting("--learning-rate", float, "0.001", "Neural: Adam's step size.")
@declare_setting("--nonterminals", int, "30", "With no -g: symbols over phrases.")
@declare_setting("--preterminals", int, "60", "With no -g: symbols over words.")
@declare_setting("--min-count", int, "2", "With no -g: rarer words are <unk>.")
@declare_setting("--vocabulary", int, "10000", "With no -g: keep at most this many words.")
@declare_setting(
    "--branching",
    click.Choice(["auto", "right", "left", "none"]),
    "auto",
    "With no -g: the direction of the initial trees. Auto estimates it from the text.",
)
@declare_setting("--restarts", int, "1", "Train from this many starts, and keep the best.")
@declare_setting(
    "--jitter", float, "0; 1 for later restarts of -g", "Standard deviation of noise on the initial log weights."
)
@options.seed
@click.option("--held-out", type=paths.InputPath(), help="Text like the input. Keep the iteration that fits it best.")
@declare_setting("--patience", int, "3", "Stop after this many iterations with no improvement on the held-out text.")
@click.option("--prune", type=float, metavar="COUNT", help="Remove rules whose expected count is at most this.")
@click.option(
    "--checkpoint", type=paths.CheckpointPath(), show_default="OUTPUT.checkpoint", help="Saved after each iteration."
)
@click.option("--resume", is_flag=True, help="Continue from the checkpoint, with its values for omitted options.")
@click.option("--trace", type=paths.OutputPath(), help="Write a TSV row for each iteration.")
@click.option("--plot", type=paths.OutputPath(), help="Draw the learning curve: .png, .svg or .pdf.")
@click.option("--failures", type=paths.OutputPath(), help="List the sentences with no parse, as TSV.")
@options.strict
@options.engine
def command(
    grammar: dict[str, Any],
    sentences: dict[str, Any],
    layout: dict[str, Any],
    engine: dict[str, Any],
    evidence: dict[str, Any],
    weighted: bool,
    encoding: str,
    output: str | None,
    held_out: str | None,
    checkpoint: str | None,
    trace: str | None,
    plot: str | None,
    failures: str | None,
    strict: bool,
    **settings: Any,
) -> None:
    """Learn a grammar from text.

    With -g, fits that grammar's weights. Without, induces a grammar from nothing.
    """
    if not grammar["source"] and (grammar["start"] or grammar["format"] or grammar["weights"] != "auto"):
        raise click.UsageError("--start, --weights and --grammar-format describe a grammar; name it with -g")
    tagged = evidence.pop("tagged")
    brackets = evidence.pop("brackets")
    if tagged and not grammar["source"]:
        raise click.UsageError("the tags of --tagged are the labels of a grammar; name it with -g")
    if sentences["paragraphs"] and weighted:
        raise click.UsageError("--weighted needs one sentence per line; omit --paragraphs")
    get_extension_format(output, [])
    validate_output_format(output)
    get_table_format(failures)
    get_extension_format(trace, ["tsv"])
    if plot:
        get_figure_format(plot)
    context = click.get_current_context()
    checkpoint_path = paths.get_checkpoint_path(checkpoint, output)
    start = options.load_grammar(grammar, encoding) if grammar["source"] else None
    source = create_source(sentences, layout, encoding, weighted)
    examples = read_examples(source, start, brackets, tagged)
    held_out_source = replace(source, arguments=(), corpus=None, path=held_out)
    held_out_examples = read_examples(held_out_source, start, brackets, tagged) if held_out else None
    keywords = {  # The command's defaults must not override a checkpoint's values.
        name: value
        for name, value in (evidence | engine | settings).items()
        if context.get_parameter_source(name) is not click.ParameterSource.DEFAULT
    }
    if checkpoint_path:
        keywords["checkpoint"] = Checkpoint(checkpoint_path, context.meta[STORED_ARGUMENTS])
    with watch_training(trace) as on_progress:
        training = train(examples, start, held_out=held_out_examples, on_progress=on_progress, **keywords)
    training.grammar.save(output)
    if failures:
        write_failures(training.failures, failures, flags.create_flag_translator())
    if plot:
        plot_learning_curves(training, plot)
    if strict and training.failures:
        raise click.exceptions.Exit(1)
