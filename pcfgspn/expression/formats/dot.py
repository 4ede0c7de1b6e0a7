"""An expression graph as a drawing in Graphviz's DOT language."""

from collections.abc import Iterator

from pcfgspn.expression.nodes import Sum
from pcfgspn.expression.structure import Structure

# Graphviz interprets HTML entities in plain labels too.
_ESCAPES = str.maketrans({"\\": "\\\\", '"': '\\"', "&": "&amp;", "\n": "\\n", "\r": "\\n", "\0": ""})


def format_dot(structure: Structure) -> Iterator[str]:
    yield "digraph {\n  ordering=out;\n  edge [arrowhead=none, fontname=Helvetica, fontsize=10];\n"
    yield "  node [fontname=Helvetica, fontsize=11, style=filled, margin=0.05, width=0.3, height=0.3];\n"
    numbers = {node: number for number, node in enumerate(structure.nodes)}
    for node, number in numbers.items():
        if node.children:
            sign, colour = ("+", "#cfe2f3") if isinstance(node, Sum) else ("×", "#fce5cd")
            label, shape = (sign, "circle") if node.name is None else (f"{sign} {node.name}", "ellipse")
        else:
            label, shape, colour = node.format_formula(), "box", "#f3f3f3"
        yield f'  n{number} [label="{label.translate(_ESCAPES)}", shape={shape}, fillcolor="{colour}"];\n'
        weights = node.weights if isinstance(node, Sum) else None
        for index, child in enumerate(node.children):
            weight = "" if weights is None else f' [label=" {weights[index]:.4g}"]'
            yield f"  n{number} -> n{numbers[child]}{weight};\n"
    yield "}\n"
