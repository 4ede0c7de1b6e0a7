"""Results as one SVG picture."""

from collections.abc import Iterable
from itertools import islice

from pcfgspn.errors import InputError
from pcfgspn.parsing.decode.analysis import Analysis
from pcfgspn.parsing.page.captions import caption_trees
from pcfgspn.parsing.page.drawing import (
    BRANCH_INK,
    FONT_SIZE,
    LEVEL,
    MARGIN,
    Drawing,
    draw,
    estimate_text_width,
    format_text_element,
)

MAX_TREES = 1000


def format_svg(results: Iterable[Analysis]) -> str:
    """One SVG document. Trees have captions, unless there is only one successful parse."""
    panels = ((result, *panel) for result in results for panel in caption_trees(result))
    shown = list(islice(panels, MAX_TREES + 1))
    if len(shown) > MAX_TREES:
        raise InputError(f"one SVG picture holds at most {MAX_TREES:,} trees; write an .html page for more")
    if len(shown) == 1 and shown[0][0].trees:
        return draw(shown[0][1]).svg()
    elements, width, height = [], 1.0, 1.0
    for result, tree, caption in shown:
        drawing, caption = draw(tree), f"Sentence {result.id}: {caption}"
        elements += [
            f'<g fill="{BRANCH_INK}">{format_text_element(MARGIN, height + LEVEL * 0.7, caption)}</g>\n',
            f'<g transform="translate(0 {height + LEVEL:.0f})">\n{drawing.elements}</g>\n',
        ]
        width = max(width, drawing.width, estimate_text_width(caption) * FONT_SIZE + 2 * MARGIN)
        height += LEVEL + drawing.height
    return Drawing(width, height, "".join(elements)).svg()
