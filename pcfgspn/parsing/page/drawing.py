"""Trees as SVG. The words are aligned on one line, so that the sentence can be read."""

import unicodedata
from dataclasses import dataclass, field
from functools import lru_cache
from html import escape
from typing import NamedTuple

from pcfgspn.parsing.page.captions import replace_unprintable
from pcfgspn.trees.tree import Tree

FONT_SIZE, LEVEL, GAP, MARGIN = 15, 40, 7, 8  # In pixels.
INK, LABEL_INK, BRANCH_INK = "#1c2430", "#1a5a96", "#66717f"


class Drawing(NamedTuple):
    width: float
    height: float
    elements: str

    def svg(self) -> str:
        return (
            f'<svg xmlns="http://www.w3.org/2000/svg" width="{self.width:.0f}" height="{self.height:.0f}" '
            f'viewBox="0 0 {self.width:.0f} {self.height:.0f}" font-size="{FONT_SIZE}" fill="{INK}" '
            f"font-family=\"Helvetica, Arial, 'Liberation Sans', sans-serif\">\n"
            f'<rect width="100%" height="100%" fill="#fff"/>\n{self.elements}</svg>\n'
        )


@lru_cache(4096)
def estimate_text_width(text: str) -> float:
    """An overestimate, in ems. The viewer chooses the font, so it cannot be measured."""

    def estimate_character_width(character: str) -> float:
        if unicodedata.combining(character):
            return 0
        if unicodedata.east_asian_width(character) in "WF" or character in "MW@%—…":
            return 1.05
        if character in " .,:;!'`|()[]fijlrtI-":
            return 0.36
        return 0.86 if character in "mw" else 0.76 if character.isupper() else 0.6

    return sum(map(estimate_character_width, text))


@dataclass
class _Box:
    """A node and the strip that its subtree fills. Strips do not overlap, so nothing collides."""

    text: str
    depth: int
    is_word: bool
    children: list[_Box] = field(default_factory=list)
    width: float = 0
    left: float = MARGIN
    x: float = 0

    @property
    def text_box_width(self) -> float:
        return estimate_text_width(self.text) * FONT_SIZE + GAP


def _lay_out_boxes(tree: Tree) -> list[_Box]:
    """The boxes, parents first and from left to right."""
    boxes: list[_Box] = []
    pending: list[tuple[Tree | str, list[_Box], int]] = [(tree, [], 0)]
    while pending:
        node, siblings, depth = pending.pop()
        box = _Box(node, depth, True) if isinstance(node, str) else _Box(node.label, depth, False)
        boxes.append(box)
        siblings.append(box)
        if not isinstance(node, str):
            pending += [(child, box.children, depth + 1) for child in reversed(node.children or ["ε"])]
    for box in reversed(boxes):
        box.width = max(box.text_box_width, sum(child.width for child in box.children))
    for box in boxes:
        left = box.left + (box.width - sum(child.width for child in box.children)) / 2
        for child in box.children:
            child.left, left = left, left + child.width
    for box in reversed(boxes):
        middle = (box.children[0].x + box.children[-1].x) / 2 if box.children else box.left
        box.x = min(max(middle, box.left + box.text_box_width / 2), box.left + box.width - box.text_box_width / 2)
    return boxes


def format_text_element(x: float, y: float, text: str) -> str:
    return f'<text x="{x:.1f}" y="{y:.0f}">{escape(replace_unprintable(text), quote=False)}</text>'


def draw(tree: Tree) -> Drawing:
    boxes = _lay_out_boxes(tree)
    top = MARGIN + FONT_SIZE
    bottom = top + LEVEL * max(box.depth for box in boxes)
    branches, leaders = [], []
    for box in boxes:
        for child in box.children:
            y = top + LEVEL * child.depth - FONT_SIZE
            branches.append(f"M{box.x:.1f} {top + LEVEL * box.depth + 5}L{child.x:.1f} {y}")
            if child.is_word and y < bottom - FONT_SIZE:
                leaders.append(f"M{child.x:.1f} {y}V{bottom - FONT_SIZE}")
    labels = "".join(format_text_element(box.x, top + LEVEL * box.depth, box.text) for box in boxes if not box.is_word)
    words = "".join(format_text_element(box.x, bottom, box.text) for box in boxes if box.is_word)
    elements = (
        f'<g fill="none" stroke="{BRANCH_INK}"><path d="{"".join(branches)}"/>'
        f'<path stroke-dasharray="1 3" d="{"".join(leaders)}"/></g>\n'
        f'<g class="labels" text-anchor="middle" fill="{LABEL_INK}" font-weight="bold">{labels}</g>\n'
        f'<g class="leaves" text-anchor="middle">{words}</g>\n'
    )
    return Drawing(boxes[0].width + 2 * MARGIN, bottom + MARGIN + 4, elements)
