"""Parse results as text: bracketed trees, drawn trees and JSON."""

from collections.abc import Iterator
from typing import Any

from pcfgspn.parsing.decode.analysis import Analysis, ScoredTree
from pcfgspn.parsing.page.captions import format_tree_numbers
from pcfgspn.report.tables import to_json_number
from pcfgspn.trees.tree import NO_PARSE, Tree


def format_bracketed(result: Analysis) -> str:
    """The sentence's trees, a line each."""
    trees = [scored.tree for scored in result.trees] or [Tree(NO_PARSE, list(result.tokens))]
    return "".join(f"{tree}\n" for tree in trees)


def build_record(result: Analysis) -> dict[str, Any]:
    return {
        **vars(result),
        "log_prob": to_json_number(result.log_prob),
        "trees": [
            {"tree": str(scored.tree), "log_prob": to_json_number(scored.log_prob), "posterior": scored.posterior}
            for scored in result.trees
        ],
        "spans": result.spans and [span._asdict() for span in result.spans],
    }


TABLE_COLUMNS = ("sentence_id", "status", "log_prob", "tree", "tree_log_prob", "tree_posterior")


def build_table_rows(result: Analysis) -> list[tuple[Any, ...]]:
    """A row for each of the sentence's trees."""
    trees = result.trees or [ScoredTree(Tree(NO_PARSE, list(result.tokens)), None)]
    return [
        (result.id, result.status, result.log_prob, str(scored.tree), scored.log_prob, scored.posterior)
        for scored in trees
    ]


def _iterate_outline_lines(tree: Tree) -> Iterator[str]:
    pending: list[tuple[Tree | str, str, str]] = [(tree, "", "")]
    while pending:
        node, branch, indent = pending.pop()
        if isinstance(node, str):
            yield branch + node
        elif node.is_preterminal:
            yield f"{branch}{node.label}  {node.children[0]}"
        else:
            yield branch + node.label
            for rank, child in enumerate(reversed(node.children)):
                pending.append((child, indent + ("├─ " if rank else "└─ "), indent + ("│  " if rank else "   ")))


def format_pretty(result: Analysis) -> str:
    """Human-readable output: the sentence, its trees as outlines, and its spans."""
    lines = [f"{result.id}. {' '.join(result.tokens)}"]
    if result.status != "ok":
        lines.append(f"{result.status}: {result.reason}")
    elif result.log_prob is not None:
        lines.append(f"log probability {result.log_prob:.6g}")
    for rank, scored in enumerate(result.trees, 1):
        lines.append("")
        if scored.log_prob is not None and scored.posterior is not None:
            text = f"tree {rank}: log probability {scored.log_prob:.6g}"
            lines.append(format_tree_numbers(text, scored.log_prob, scored.posterior, result))
        lines += _iterate_outline_lines(scored.tree)
    if result.spans:
        width = max(len(span.label) for span in result.spans)
        lines.append("")
        lines += [
            f"{posterior:.4f}  {label:<{width}} {start:>3} {end or '…':>3}  {' '.join(result.tokens[start:end])}"
            for label, start, end, posterior in result.spans
        ]
    return "\n".join(lines) + "\n\n"
