"""Short texts for pictures: users' words with unprintable characters replaced, and probabilities of any size."""

import math
import re

from pcfgspn.parsing.decode.analysis import Analysis, Answer
from pcfgspn.parsing.input.reading import CONTINUATION
from pcfgspn.trees.tree import NO_PARSE, Tree

_UNSHOWABLE = re.compile(r"[\x00-\x1f\x7f-\x9f\ud800-\udfff\ufffe\uffff]")


def replace_unprintable(text: str) -> str:
    """The text with U+FFFD for the characters that XML forbids, and that TeX would interpret."""
    return _UNSHOWABLE.sub("\ufffd", text)


def format_probability(log_prob: float) -> str:
    """Four significant digits, also below the range of a float."""
    if log_prob == -math.inf or abs(log_prob) < 700:
        return f"{math.exp(log_prob):.4g}"
    whole, fraction = divmod(log_prob / math.log(10), 1)
    digits, carry = f"{10**fraction:.3e}".split("e")
    return f"{float(digits):g}e{int(whole) + int(carry):+}"


def format_percent(posterior: float) -> str:
    return f"{100 * posterior:.3g}%"


def format_tree_numbers(probability_text: str, log_prob: float, posterior: float, result: Analysis) -> str:
    """The posterior is described as a fraction of the sentence's probability only if it is one."""
    if result.log_prob is None or not math.isclose(
        posterior, math.exp(min(log_prob - result.log_prob, 0)), rel_tol=1e-3
    ):
        return f"{probability_text} (grammar), posterior {format_percent(posterior)} (parser)"
    is_prefix = isinstance(result, Answer) and CONTINUATION in result.tokens[-1:]
    return f"{probability_text}, {format_percent(posterior)} of the {'prefix' if is_prefix else 'sentence'}'s"


def caption_trees(result: Analysis) -> list[tuple[Tree, str]]:
    """The sentence's trees, each with its probability. A failure gives a flat tree, with the reason."""
    if not result.trees:
        return [(Tree(NO_PARSE, list(result.tokens)), f"{result.status}: {result.reason}")]
    trees = []
    for scored in result.trees:
        caption = "decoded from posteriors"
        if scored.log_prob is not None and scored.posterior is not None:
            caption = format_tree_numbers(
                f"p = {format_probability(scored.log_prob)}", scored.log_prob, scored.posterior, result
            )
        trees.append((scored.tree, caption))
    return trees
