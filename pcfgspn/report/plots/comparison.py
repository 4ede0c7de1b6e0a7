"""The plot of `pcfgspn compare`."""

from collections.abc import Sequence

lazy from matplotlib.figure import Figure
lazy from matplotlib.lines import Line2D
lazy from matplotlib.ticker import MaxNLocator

from pcfgspn.baseline.comparison import ComparisonRow
from pcfgspn.files import PathLike
from pcfgspn.report.plots.figures import save_figure

STYLES = {
    "spn": ("SPN", "#0072b2", "o"),
    "exact": ("Factor graph, exact", "#d55e00", "s"),
    "loopy": ("Loopy BP", "#cc79a7", "^"),
    "ckytree": ("BP with CKYTree", "#009e73", "D"),
}
PANELS = (
    ("size", "Size (links, products or table entries)", "log"),
    ("seconds", "CPU seconds", "log"),
    ("max_error", "Worst posterior error", "linear"),
)
MAX_PLOTTED_SIZE = 1e16  # Larger values are clipped, so that the others remain distinguishable.


def plot_comparison(rows: Sequence[ComparisonRow], path: PathLike) -> None:
    figure = Figure(figsize=(11, 3.9), layout="constrained")
    for axes, (field, title, scale) in zip(figure.subplots(1, len(PANELS)), PANELS, strict=True):
        plotted_rows = sorted((row for row in rows if getattr(row, field) is not None), key=lambda row: row.length)
        axes.set(title=title, xlabel="Words", yscale=scale if plotted_rows else "linear")
        for method, (_, colour, marker) in STYLES.items():
            method_rows = [row for row in plotted_rows if row.method == method]
            values = [float(min(getattr(row, field), 1e100)) for row in method_rows]
            points = [row.length for row in method_rows], values
            z_order = 3 if method == "exact" else 2  # It has few points, and they may lie on the SPN's.
            axes.plot(*points, color=colour, linewidth=1.2, zorder=1)
            fills = [colour if row.status == "ok" else "white" for row in method_rows]
            axes.scatter(*points, s=24, marker=marker, facecolors=fills, edgecolors=colour, zorder=z_order)
        if plotted_rows and axes.get_ylim()[1] > MAX_PLOTTED_SIZE:
            axes.set_ylim(min(getattr(row, field) for row in plotted_rows) / 3, MAX_PLOTTED_SIZE)
        axes.xaxis.set_major_locator(MaxNLocator(integer=True, min_n_ticks=1))
        axes.spines[["top", "right"]].set_visible(False)
        axes.grid(alpha=0.15)
    shown = [style for method, style in STYLES.items() if any(row.method == method for row in rows)]
    legend_handles = [Line2D([], [], label=label, color=colour, marker=marker) for label, colour, marker in shown]
    hollow = "Too large to try, or not converged"
    legend_handles.append(Line2D([], [], label=hollow, color="grey", marker="o", markerfacecolor="white", linestyle=""))
    figure.legend(handles=legend_handles, loc="outside lower center", ncols=len(legend_handles), frameon=False)
    save_figure(figure, path)
