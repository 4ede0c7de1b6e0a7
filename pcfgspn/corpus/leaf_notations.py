"""The notations for a tree's leaves. A sample of a file selects one, which is rewritten as `(TAG word)`."""

import re
from collections.abc import Callable
from functools import partial
from typing import NamedTuple

_CHILDLESS_NODE = re.compile(r"\(\s*+([^\s()]++)\s*+\)")
_LEAF = re.compile(r"\(([^()]*+)\)")
_ONLY_CHILD = re.compile(r"\(([^\s()]++)\s*+\(([^()]++)\)\s*+\)")
_CHILDLESS_NULL = re.compile(r"\(\s*+(\*[^\s()]*+|0(?=\)\s*\())\s*+\)")
_ANNOTATED_LEAF = re.compile(r"(\([^\s()]++\s++[^\s()]++)(?:\s++[^\s()]++)++\s*+\)")
_FEATURES = re.compile(r"\w[=|]\w|^_$")  # Such as Number=Plur or nom|pl; `_` is an empty field.
_SAMPLE_CHARACTERS = 20_000


class LeafNotation(NamedTuple):
    rewrite: Callable[[str], str]  # Applies to the text of a tree.
    warning: str = ""


def detect_leaf_notation(sample: str) -> LeafNotation:
    """The notation of the majority of the leaves in `sample`."""
    sample = sample[:_SAMPLE_CHARACTERS]
    leaves = [fields for leaf in _LEAF.findall(sample) if (fields := leaf.split()) and fields[:2][-1][0] != "*"]
    wrapped_count = sum(len(word.split()) == 1 and word[0] != "*" for _, word in _ONLY_CHILD.findall(sample))
    if wrapped_count >= max(1, sum(len(fields) > 1 for fields in leaves)):
        return LeafNotation(_unwrap_words)
    annotated = [fields[1] for fields in leaves if len(fields) > 2 and _is_annotation(fields[1], fields[2:])]
    if 2 * len(annotated) > len(leaves) and any(len(word) > 2 for word in annotated):
        warning = "reading leaves as (TAG word lemma ...), without lemmas or other fields after the word"
        return LeafNotation(partial(_ANNOTATED_LEAF.sub, r"\1)"), warning)
    if 2 * sum(len(fields) > 3 for fields in leaves) > len(leaves):
        cause = "most leaves have 3 or more fields after the tag, and each field is read as a word"
        return LeafNotation(str, f"{cause}; if they are lemmas or features, write the leaves as (TAG word)")
    return LeafNotation(str)


def _is_annotation(word: str, fields: list[str]) -> bool:
    """Whether `fields` include features, or a lemma that starts like `word`: `(N owls owl)`, but not `(NP the owl)`."""
    return any(field[:2].casefold() == word[:2].casefold() or _FEATURES.search(field) for field in fields)


def _unwrap_words(text: str) -> str:
    """`(NN (field mice))` as `(NN field_mice)`, and `(*T*-1)` or `(0)` before a clause as a null element."""

    def unwrap_word(match: re.Match[str]) -> str:
        return match[0] if _CHILDLESS_NULL.fullmatch(f"({match[2]})") else f"({match[1]} {'_'.join(match[2].split())})"

    text = _CHILDLESS_NULL.sub(r"(-NONE- \1)", _ONLY_CHILD.sub(unwrap_word, text))
    return _CHILDLESS_NODE.sub(r" \1 ", text)
