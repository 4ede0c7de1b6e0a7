"""`pcfgspn infer`."""

from typing import Any

import click

from pcfgspn.cli import options, paths
from pcfgspn.report.output_formats import get_table_format
lazy from pcfgspn.expression import ExpressionGraph
lazy from pcfgspn.expression.formats.evidence_files import gather_evidence
lazy from pcfgspn.report.writers.inference import NetworkInference


def add_propagation_options(damping: float, tolerance: float) -> options.Command:
    """Adds the options of belief propagation, with these defaults, as the parameter `propagation`."""
    return options.stack(
        click.option(
            "--damping",
            type=click.FloatRange(0, 1, max_open=True),
            default=damping,
            help="The weight of a message's previous value in belief propagation.",
        ),
        click.option("--iterations", type=click.IntRange(1), default=1000, help="Maximum rounds of messages."),
        click.option("--tolerance", type=click.FloatRange(0), default=tolerance, help="The convergence threshold."),
        options.gather("propagation", "damping", "iterations", "tolerance"),
    )


@options.command("infer")
@click.argument("model", type=paths.InputPath(dir_okay=False))
@click.option("-e", "--evidence", "hard", metavar="X=STATE", multiple=True, help="An observed variable.")
@click.option("--likelihood", "soft", metavar="X=W,W,...", multiple=True, help="Soft evidence, state by state.")
@click.option(
    "--evidence-file",
    type=paths.InputPath(dir_okay=False),
    help="Lines of X=STATE, a JSON object, or a UAI .evid file.",
)
@click.option(
    "--task",
    type=click.Choice(["marginals", "mpe", "joint", "sample", "cost"]),
    default="marginals",
    help="mpe is the most probable assignment; cost estimates the size of marginals or joint.",
)
@click.option("--variable", "variables", metavar="X", multiple=True, help="Report on these variables only.")
@click.option("-n", "count", type=click.IntRange(1), default=1, help="The number of samples.")
@click.option(
    "--method",
    type=click.Choice(["exact", "loopy"]),
    default="exact",
    help="loopy is belief propagation, which gives approximate marginals.",
)
@add_propagation_options(damping=0.5, tolerance=1e-9)
@click.option("--json", "as_json", is_flag=True, help="Write one JSON object instead of a table.")
@options.seed
@options.max_memory
@options.encoding
@options.output
def command(
    model: str,
    hard: tuple[str, ...],
    soft: tuple[str, ...],
    evidence_file: str | None,
    task: str,
    variables: tuple[str, ...],
    count: int,
    method: str,
    propagation: dict[str, Any],
    as_json: bool,
    seed: int,
    max_memory: int | None,
    encoding: str,
    output: str | None,
) -> None:
    """Inference on a .bif, .uai or expression-graph .json file."""
    if method == "loopy" and task != "marginals":
        raise click.UsageError(f"--method loopy gives marginals only, not --task {task}")
    if task == "joint" and not variables:
        raise click.UsageError("--task joint needs a --variable for each of its variables")
    output_format = "json" if as_json else get_table_format(output)
    graph = ExpressionGraph.load(model, encoding, max_memory)
    evidence = gather_evidence(graph.structure, hard, soft, evidence_file, encoding)
    inference = NetworkInference(graph, evidence, variables)
    tasks = {
        "marginals": inference.compute_marginals,
        "loopy": lambda: inference.compute_beliefs(**propagation),
        "mpe": inference.find_most_probable,
        "joint": inference.compute_joint,
        "sample": lambda: inference.draw_samples(count, seed),
        "cost": inference.estimate_cost,
    }
    tasks["loopy" if method == "loopy" else task]().write(output, output_format)
