"""Training options, with their defaults and validation."""

import math
from dataclasses import dataclass, fields
from numbers import Integral, Real
from typing import Any

from pcfgspn.corpus.examples import MAX_WEIGHT
from pcfgspn.errors import InputError

METHOD_NAMES = ("em", "vb", "stepwise", "viterbi", "neural")
BRANCHINGS = ("auto", "right", "left", "none")
_CHOICES = {"method": METHOD_NAMES, "branching": BRANCHINGS}

# Defaults of docs/induction.md. A short text gets smaller batches, and a long one fewer iterations.
INDUCTION_PRIOR = 0.001
INDUCTION_TOLERANCE = 1e-3
MIN_BATCH_COUNT = 8
UPDATE_BUDGET = 1000
MIN_ITERATIONS = 3
NEURAL_DEFAULTS = {"batch_size": 16, "learning_rate": 0.001, "iterations": 5}

_ONLY_FOR_INDUCTION = ("nonterminals", "preterminals", "min_count", "vocabulary", "branching")
_COUNTING_METHODS = ("em", "vb", "stepwise", "viterbi")
MINI_BATCH_METHODS = ("stepwise", "neural")
_ONLY_FOR_METHODS = {
    "batch_size": MINI_BATCH_METHODS,
    "step_decay": ("stepwise",),
    "learning_rate": ("neural",),
    "prior": _COUNTING_METHODS,
    "jitter": _COUNTING_METHODS,
}
_MINIMUMS = {
    **dict.fromkeys(["iterations", "tolerance", "seed", "jitter", "prune", "learning_rate"], 0),
    "prior": -MAX_WEIGHT,
    "step_decay": 0.5,
}
_MAXIMUMS = {"prior": MAX_WEIGHT, "jitter": 100, "step_decay": 1, "learning_rate": 1}


@dataclass(frozen=True)
class TrainingSettings:
    """Each field is a keyword of `train` and a command-line option. See docs/learning.md and docs/induction.md."""

    method: str = "em"
    iterations: int = 100
    tolerance: float = 1e-6
    patience: int = 3
    prior: float | None = None
    restarts: int = 1
    seed: int = 0
    jitter: float | None = None
    prune: float | None = None
    batch_size: int = 128
    step_decay: float = 0.6
    learning_rate: float | None = None
    nonterminals: int = 30
    preterminals: int = 60
    min_count: int = 2
    vocabulary: int = 10_000
    branching: str = "none"

    @classmethod
    def from_options(
        cls, options: dict[str, Any], stored: dict[str, Any], induction: bool, sentence_count: int
    ) -> TrainingSettings:
        """The `options` that are not None override a checkpoint's `stored` ones, which override the defaults.

        Rejects `options` that would have no effect.
        """
        given = {name: value for name, value in options.items() if value is not None}
        method = (stored | given).get("method", "stepwise" if induction else "em")
        defaults = _get_defaults(method, induction, sentence_count)
        if "iterations" in given:  # An explicit number of iterations is not cut short by induction's loose tolerance.
            defaults.pop("tolerance", None)
        settings = cls(**defaults | stored | given)
        if method == "neural" and not induction:
            raise InputError('`method="neural"` induces a new grammar; omit either it or `grammar`')
        for name in given:
            if name in _ONLY_FOR_INDUCTION and not induction:
                raise InputError(f"`{name}={given[name]}` applies only to induction; omit either it or `grammar`")
            if method not in (methods := _ONLY_FOR_METHODS.get(name, METHOD_NAMES)):
                raise InputError(f"`{name}` needs " + " or ".join(f'`method="{other}"`' for other in methods))
        return settings

    @classmethod
    def create_for_guided_updates(cls, sentence_count: int) -> TrainingSettings:
        """The stepwise EM settings that initialise an induced grammar, for any training method."""
        return cls(**_get_defaults("stepwise", True, min(sentence_count, 50 * cls.batch_size)))

    def __post_init__(self) -> None:
        for field in fields(self):
            value = getattr(self, field.name)
            if field.name in _CHOICES:
                _validate_choice(field.name, value)
            elif value is not None:
                object.__setattr__(self, field.name, _validate_number(field.name, value, is_integer=field.type is int))


def _get_defaults(method: str, induction: bool, sentence_count: int) -> dict[str, Any]:
    # An M-step costs as much as tens of sentences, whatever the batch size.
    batch_size = min(max(sentence_count // 50, TrainingSettings.batch_size), 1024)
    defaults = {"method": method, "batch_size": batch_size, "branching": "auto" if induction else "none"}
    if method == "neural":
        return defaults | NEURAL_DEFAULTS
    if method != "stepwise" or not induction:
        return defaults
    batch_size = min(batch_size, sentence_count // MIN_BATCH_COUNT + 1)
    batch_count = max(math.ceil(sentence_count / batch_size), 1)
    iterations = min(max(math.ceil(UPDATE_BUDGET / batch_count), MIN_ITERATIONS), TrainingSettings.iterations)
    stopping = {"iterations": iterations, "tolerance": INDUCTION_TOLERANCE}
    return defaults | stopping | {"batch_size": batch_size, "prior": INDUCTION_PRIOR}


def _validate_choice(name: str, value: str) -> None:
    if value not in _CHOICES[name]:
        raise InputError(f"`{name}` is one of {', '.join(_CHOICES[name])}, not {value!r}")


def _validate_number(name: str, value: Any, is_integer: bool) -> int | float:
    if not isinstance(value, Integral if is_integer else Real):
        raise InputError(f"`{name}` must be a{'n integer' if is_integer else ' number'}, not {value!r}")
    number = int(value) if is_integer and isinstance(value, Integral) else float(value)
    minimum = _MINIMUMS.get(name, 1)
    maximum = _MAXIMUMS.get(name, math.inf)
    if not (minimum <= number <= maximum and math.isfinite(number)):
        limits = f"{minimum} or more" if maximum == math.inf else f"from {minimum} to {maximum}"
        raise InputError(f"`{name}` must be {limits}, not {value}")
    return number
