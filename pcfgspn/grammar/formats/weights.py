"""The syntax of weights, and when a symbol's weights are scaled to sum to 1."""

import math
import re
import unicodedata

import numpy as np

from pcfgspn.errors import InputError

POLICIES = ("auto", "normalize", "raw")
ROUNDING_TOLERANCE = 0.01  # Probabilities this close to a sum of 1 were rounded by their author.
FLOAT_TOLERANCE = 1e-12  # Weights this close are not rescaled, so that a saved grammar keeps its floats.
# Powers of two: above any total that real counts have in common, and below the overflow of a float32.
_MIN_SCALE_EXPONENT = 20
_MAX_SCALE_EXPONENT = 120

_DECIMAL_COMMA = re.compile(r"(?![1-9]\d{0,2},\d{3}$)\d+,\d+(?:[eE][-+]?\d+)?")  # 1,000 is ambiguous.
_DECIMAL = r"(?:\d+(?:[.,]\d+|\.)?|\.\d+)(?:[eE][-+−]?\d+)?"
_NUMBER = rf"[-−]?(?:0x[\da-fA-F.]+p[-+]?\d+|{_DECIMAL}(?: ?[/⁄] ?\d+| ?%)?|[¼½¾⅐-⅞])"
WEIGHT_NAME = r"(?i:prob(?:ability)?|weight|count|freq(?:uency)?)"
_NAMED = rf"(?:(?:{WEIGHT_NAME}|[pPw]|[pP]r) ?= ?|(?:{WEIGHT_NAME}|p): ?|(?i:prob(?:ability)?) )?{_NUMBER}"
# A weight with any markup: 0.25, 25%, p=1/4, and any of them in brackets of any kind.
WEIGHT = rf"(?:{_NAMED}|\[ *{_NAMED} *\]|\( *{_NAMED} *\)|\{{ *{_NAMED} *\}}|[<⟨] *{_NAMED} *[>⟩])"
_WEIGHT = re.compile(WEIGHT)
_MARKING = re.compile(r"^[\[({<⟨]?\s*(?:[A-Za-z]+(?: ?[=:]| ))?|[\])}>⟩]$")


def validate_policy(policy: str) -> None:
    if policy not in POLICIES:
        raise InputError(f"`weights` must be one of {', '.join(POLICIES)}, got {policy!r}")


def strip_weight_markup(weight: str) -> str:
    """The number in a text that matches `WEIGHT`."""
    return _MARKING.sub("", weight).strip()


def is_weight(text: str) -> bool:
    return _WEIGHT.fullmatch(text) is not None


def is_unambiguous_weight(text: str) -> bool:
    """True of `0.5`, `1/2` and `p=1`. But `1` or `3.50` may also be a word."""
    if not is_weight(text):
        return False
    digits = strip_weight_markup(text)
    return "=" in text or text[0] == "[" or (not digits.lstrip("-").isdecimal() and parse_number(digits) <= 1)


def parse_number(text: str) -> float:
    """The value of `0.25`, `2.5e-1`, `1/4`, `¼`, `25%`, `p=0.25`, `0,25` or `0x1p-2`. NaN for anything else."""
    try:
        return float(text)
    except ValueError:
        text = text.strip()
    if not text.startswith("0x") and is_weight(text):
        text = strip_weight_markup(text)
    text = unicodedata.normalize("NFKC", text).replace("\u2212", "-").replace("\u2044", "/")
    try:
        if text.endswith("%") and text.count("%") == 1:
            return parse_number(text[:-1]) / 100
        if "/" in text:
            numerator, denominator = text.split("/")
            return float(numerator) / float(denominator)
        if text.lower().startswith("0x"):
            return float.fromhex(text)
        return float(text.replace(",", ".") if _DECIMAL_COMMA.fullmatch(text) else text)
    except ValueError, ArithmeticError:
        return math.nan


def compute_parent_sums(parents: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """(R,) the total weight of each rule's left side."""
    return np.bincount(parents, weights)[parents]


def is_normalized(parents: np.ndarray, weights: np.ndarray) -> bool:
    return bool(np.all(np.abs(compute_parent_sums(parents, weights) - 1) <= FLOAT_TOLERANCE))


def normalize_weights(parents: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """Weights that sum to 1 for each left side, except where all of them are zero."""
    sums = compute_parent_sums(parents, weights)
    if np.isinf(sums).any():
        return normalize_weights(parents, np.where(np.isinf(sums), weights / 2.0**64, weights))
    return weights / np.where((sums == 0) | (np.abs(sums - 1) <= FLOAT_TOLERANCE), 1, sums)


def scale_to_counts(probabilities: np.ndarray) -> np.ndarray:
    """Probabilities times a power of two, which is exact, so that the smallest is 1 or more."""
    min_probability = probabilities[probabilities > 0].min()
    exponent = np.clip(math.ceil(-math.log2(min_probability)), _MIN_SCALE_EXPONENT, _MAX_SCALE_EXPONENT)
    return np.ldexp(probabilities, exponent)


def from_counts(parents: np.ndarray, counts: np.ndarray) -> np.ndarray:
    """Undoes `scale_to_counts`. Counts that it cannot have made are returned as they are."""
    total = counts[parents == parents[0]].sum()
    exponent = round(math.log2(total)) if 0 < total < math.inf else 0
    if exponent < _MIN_SCALE_EXPONENT:
        return counts
    probabilities = np.ldexp(counts, -exponent)
    return probabilities if is_normalized(parents, probabilities) else counts
