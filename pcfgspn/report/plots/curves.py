"""The learning curve."""

from itertools import groupby

lazy from matplotlib.figure import Figure
lazy from matplotlib.ticker import LogFormatter, MaxNLocator

from pcfgspn.files import PathLike
from pcfgspn.learning.trainer import Training
from pcfgspn.report.plots.figures import save_figure


def plot_learning_curves(training: Training, path: PathLike) -> None:
    """Perplexity by iteration, with a line for each restart and a dot on the selected iteration."""
    figure = Figure(figsize=(7, 4.2), layout="constrained")
    axes = figure.subplots()
    selected, several = training.best.selected, len(training.runs) > 1
    for restart, group in groupby(training.trace, lambda row: row.restart):
        rows, best = list(group), restart == selected.restart
        for name, field, dashes, colour in (
            ("training", "perplexity", "-", "C0"),
            ("held-out", "held_out_perplexity", "--", "C1"),
        ):
            if getattr(selected, field) is not None:
                label = f"{name} text" + f", restart {restart}" * several if best else None
                values = [getattr(row, field) for row in rows]
                iterations = [row.iteration for row in rows]
                axes.plot(iterations, values, dashes, color=colour, alpha=1 if best else 0.25, label=label)
    if several:
        axes.plot([], [], color="C0", alpha=0.25, label="other restarts")
    perplexity = selected.held_out_perplexity or selected.perplexity
    axes.plot(selected.iteration, perplexity, "ko", label=f"kept: iteration {selected.iteration}")
    axes.set(xlabel="Iteration", ylabel="Perplexity per token", yscale="log")
    axes.xaxis.set_major_locator(MaxNLocator(integer=True, min_n_ticks=1))
    axes.yaxis.set_major_formatter(LogFormatter())
    axes.yaxis.set_minor_formatter(LogFormatter(minor_thresholds=(2, 1)))
    axes.spines[["top", "right"]].set_visible(False)
    axes.grid(which="both", alpha=0.15)
    axes.legend(frameon=False)
    save_figure(figure, path)
