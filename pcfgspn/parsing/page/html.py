"""A web page of trees, the chart as a heat map, and surprisal with the trees of each prefix.

It needs no script and no other file.
"""

import math
from collections.abc import Iterable, Iterator, Sequence
from functools import cache
from itertools import chain, islice
from string import ascii_uppercase
from typing import NamedTuple

import jinja2
from markupsafe import Markup

from pcfgspn.parsing.decode.analysis import Analysis, Decoded
from pcfgspn.parsing.input.encoding import Lines
from pcfgspn.parsing.options import DecodeOptions
from pcfgspn.parsing.page.captions import caption_trees, format_percent, format_probability, replace_unprintable
from pcfgspn.parsing.page.drawing import draw, estimate_text_width
from pcfgspn.parsing.page.overview import Cell, Overview, Overviews
from pcfgspn.parsing.page.partial_tree_tracking import Step
from pcfgspn.parsing.scheduling import Scheduler

MIN_POSTERIOR = 0.001  # The default for the spans shown
NOTEBOOK_TREE_COUNT = 2
STREAM_BUFFER_SIZE = 4096
COLOURS = 7  # Of hypotheses, in the style sheet
FEW_SENTENCES = 5  # With more, all but the first are collapsed, and so form a table of contents.


class View(NamedTuple):
    """The template's variables for one sentence."""

    result: Analysis
    trees: list[tuple[Markup, float, str]]  # The picture, its width and its caption
    surprisal: Sequence[float]  # A value a token, and one for the end; or none
    cells: list[Cell]
    steps: list[Step]
    colours: dict[int, int]  # By a hypothesis's number


@cache
def _get_environment() -> jinja2.Environment:
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader("pcfgspn.parsing.page"),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
        finalize=lambda value: replace_unprintable(value) if type(value) is str else value,
    )
    environment.filters.update(probability=format_probability, percent=format_percent, letters=_format_letters)
    environment.filters.update(ems=estimate_text_width, drawn=draw)
    environment.tests.update(finite=math.isfinite, nan=math.isnan)
    return environment


def _format_letters(number: int) -> str:
    """A to Z, then A2 to Z2, and so on."""
    rounds, letter = divmod(number, len(ascii_uppercase))
    return ascii_uppercase[letter] + (str(rounds + 1) if rounds else "")


def _assign_colours(steps: Sequence[Step]) -> dict[int, int]:
    """A new hypothesis gets the least recently used colour."""
    colours: dict[int, int] = {}
    last_seen = [-1] * COLOURS
    for index, step in enumerate(steps):
        for hypothesis in step.hypotheses:
            if hypothesis.number not in colours:
                colours[hypothesis.number] = last_seen.index(min(last_seen))
            last_seen[colours[hypothesis.number]] = index
    return colours


def _build_view(overview: Overview) -> View:
    result = overview.result
    drawings = [(draw(tree), caption) for tree, caption in caption_trees(result)] if result.trees else []
    trees = [(Markup(drawing.svg()), drawing.width, caption) for drawing, caption in drawings]
    return View(result, trees, overview.surprisal, overview.cells, overview.steps, _assign_colours(overview.steps))


def render_page(
    scheduler: Scheduler, blocks: Iterable[tuple[Lines, Sequence[Analysis]]], exact: bool, min_posterior: float
) -> Iterator[str]:
    """A complete page, streamed as the `blocks` arrive. Their results have the spans from `min_posterior` up."""
    overviews = Overviews(scheduler, exact)
    views = (
        _build_view(overview) for lines, results in blocks for overview in overviews.iterate_overviews(lines, results)
    )
    first = list(islice(views, FEW_SENTENCES + 1))
    title = " ".join(first[0].result.tokens) if len(first) == 1 else ""
    template = _get_environment().get_template("page.html")
    pieces = template.stream(
        views=chain(first, views),
        unfolded=len(first) <= FEW_SENTENCES,
        title=title,
        min_posterior=min_posterior,
        has_grammar_posteriors=scheduler.model.has_grammar_posteriors,
    )
    pieces.enable_buffering(STREAM_BUFFER_SIZE)
    return iter(pieces)


def render_fragment(scheduler: Scheduler, line: Lines, exact: bool) -> str:
    """One sentence, for a notebook. Its styles do not affect the surrounding page."""
    options = DecodeOptions(kbest=NOTEBOOK_TREE_COUNT, spans=MIN_POSTERIOR, exact=exact)
    views = list(
        map(
            _build_view,
            Overviews(scheduler, exact).iterate_overviews(line, Decoded(scheduler, line, options).build_analyses()),
        )
    )
    return (
        _get_environment()
        .get_template("sentences.html")
        .render(
            views=views,
            unfolded=True,
            min_posterior=MIN_POSTERIOR,
            has_grammar_posteriors=scheduler.model.has_grammar_posteriors,
        )
    )
