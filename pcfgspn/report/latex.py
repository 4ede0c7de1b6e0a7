"""Trees for LaTeX's `forest` package."""

import re

from pcfgspn.parsing.decode.analysis import Analysis
from pcfgspn.parsing.page.captions import caption_trees, replace_unprintable
from pcfgspn.trees.tree import Tree

_MAX_INDENT_DEPTH = 30
_ESCAPES = str.maketrans(
    {
        **{character: "\\" + character for character in "#$%&_{}"},
        "\\": r"\textbackslash{}",
        "^": r"\textasciicircum{}",
        "~": r"\textasciitilde{}",
        "`": r"\textasciigrave{}",
        "<": r"\textless{}",
        ">": r"\textgreater{}",
        "|": r"\textbar{}",
        '"': r"\texttt{\char34}",  # The default text font has no straight double quote.
        "\ufffd": "?",
    }
)
_LIGATURE = re.compile(r"([-',])(?=\1)")


def _escape_content(text: str) -> str:
    """Braces stop forest from interpreting brackets, commas and equals signs."""
    return "{" + _LIGATURE.sub(r"\1{}", replace_unprintable(text).translate(_ESCAPES)) + "}"


def forest(tree: Tree) -> str:
    parts = ["\\begin{forest}"]
    pending: list[tuple[Tree | str | None, int]] = [(tree, 1)]
    while pending:
        node, depth = pending.pop()
        indent = "\n" + "  " * min(depth, _MAX_INDENT_DEPTH)
        if node is None:
            parts.append("]")
        elif isinstance(node, str):
            parts.append(f"{indent}[{_escape_content(node)}]")
        elif node.is_preterminal or not node.children:
            leaf = _escape_content(str(node.children[0])) if node.children else r"{$\varepsilon$}"
            parts.append(f"{indent}[{_escape_content(node.label)} [{leaf}]]")
        else:
            parts.append(f"{indent}[{_escape_content(node.label)}")
            pending += [(child, depth + 1) for child in (None, *reversed(node.children))]
    return "".join(parts) + "\n\\end{forest}\n"


def format_forests(result: Analysis) -> str:
    """The sentence's trees, a paragraph each, under comments that give their probabilities."""
    return "".join(
        f"% Sentence {result.id}: {replace_unprintable(caption)}\n{forest(tree)}\n"
        for tree, caption in caption_trees(result)
    )
