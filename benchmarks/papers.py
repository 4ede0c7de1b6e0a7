"""The experiments of docs/spn-and-factor-graphs.md, on a random grammar with four symbols and every rule.

    python benchmarks/papers.py [OUTPUT_DIRECTORY]

Prints Sigma's messages against the SPN's links, then the comparison with the factor graph.
Given a directory, it also draws the page's two pictures there.
"""

import sys
from itertools import product
from pathlib import Path

import numpy as np
from matplotlib.figure import Figure

from pcfgspn.baseline.comparison import Comparison, ComparisonRow
from pcfgspn.expression.sigma import SigmaModel
from pcfgspn.grammar.grammar import Grammar, Rule, Word
from pcfgspn.parsing.expansion import Expansion
from pcfgspn.report.plots.comparison import plot_comparison
from pcfgspn.report.plots.figures import save_figure
from pcfgspn.report.tables import write_tsv

LENGTHS = range(3, 16)
SYMBOLS, WORDS = "SABC", "abc"


def make_random_grammar():
    generator = np.random.default_rng(0)
    sides = [*product(SYMBOLS, repeat=2), *((Word(word),) for word in WORDS)]
    return Grammar.from_rules(
        Rule(parent, side, weight)
        for parent in SYMBOLS
        for side, weight in zip(sides, generator.dirichlet(np.ones(len(sides))), strict=True)
    )


def fit_polynomial(x, y, degree):
    """The least-squares polynomial, and its R squared."""
    polynomial = np.polynomial.Polynomial.fit(x, y, degree).convert()
    return polynomial, 1 - np.var(y - polynomial(np.array(x))) / np.var(y)


def count_messages(grammar, directory):
    spns = [Expansion(grammar, length).spn for length in LENGTHS]
    links, messages = [spn.links for spn in spns], [SigmaModel(spn).run().messages for spn in spns]
    write_tsv(sys.stdout, [("length", "links", "messages"), *zip(LENGTHS, links, messages, strict=True)])
    panels = (
        (links, messages, 1, "Links in the SPN", "Sigma messages", "Linear"),
        (list(LENGTHS), links, 3, "Words", "Links in the SPN", "Cubic"),
    )
    figure = Figure(figsize=(9, 3.6), layout="constrained")
    for axes, (x, y, degree, x_label, y_label, kind) in zip(figure.subplots(1, 2), panels, strict=True):
        polynomial, r_squared = fit_polynomial(x, y, degree)
        print(f"{y_label} by {x_label.lower()}: coefficients {polynomial.coef.round(2)}, R squared {r_squared:.7f}")
        smooth = np.linspace(x[0], x[-1])
        axes.plot(smooth, polynomial(smooth), color="grey", linewidth=1, label=f"{kind} fit")
        axes.plot(x, y, "o", color="#0072b2", markersize=5, label="Counted, 3 to 15 words")
        axes.set(xlabel=x_label, ylabel=y_label)
        axes.spines[["top", "right"]].set_visible(False)
        axes.legend(frameon=False)
    if directory:
        save_figure(figure, directory / "sigma-messages.png")


def main():
    grammar, directory = make_random_grammar(), Path(sys.argv[1]) if sys.argv[1:] else None
    count_messages(grammar, directory)
    rows = list(Comparison(grammar).iterate_rows(LENGTHS))
    write_tsv(sys.stdout, [ComparisonRow._fields, *rows])
    if directory:
        plot_comparison(rows, directory / "compare.png")


if __name__ == "__main__":
    main()
