"""`train`, which learns a grammar's weights from text with a method of `learning` or `torch`."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import asdict, fields
from typing import Any

import numpy as np
from numpy.typing import DTypeLike

from pcfgspn.corpus.examples import Examples, Span, Token
from pcfgspn.errors import InputError
from pcfgspn.files import PathLike
from pcfgspn.grammar.grammar import Grammar
from pcfgspn.learning.checkpoint import Checkpoint, compute_grammar_digest
from pcfgspn.learning.methods import METHODS
from pcfgspn.learning.settings import TrainingSettings
from pcfgspn.learning.trainer import Trainer, Training, TrainingData, TrainingStatus
from pcfgspn.parsing.input.reading import Constituents, EvidenceArguments, SpanWeights
from pcfgspn.trees.tree import Tree
lazy from pcfgspn.torch.induction import NeuralMethod

Sentences = Iterable[Sequence[Token] | Tree] | Examples

_STORED_PARSER_OPTIONS = ("dtype", "max_length")  # The others do not affect the result.
_PARSER_OPTIONS = ("threads", "scheduler", "max_memory", *_STORED_PARSER_OPTIONS)


def train(
    sentences: Sentences,
    grammar: Grammar | None = None,
    *,
    weights: Iterable[float] | None = None,
    brackets: Iterable[Iterable[Span]] | None = None,
    given: Constituents = (),
    without: Constituents = (),
    span_weights: Iterable[SpanWeights | None] | None = None,
    held_out: Sentences | None = None,
    method: str | None = None,
    prior: float | None = None,
    batch_size: int | None = None,
    step_decay: float | None = None,
    learning_rate: float | None = None,
    iterations: int | None = None,
    tolerance: float | None = None,
    patience: int | None = None,
    restarts: int | None = None,
    jitter: float | None = None,
    seed: int | None = None,
    prune: float | None = None,
    nonterminals: int | None = None,
    preterminals: int | None = None,
    min_count: int | None = None,
    vocabulary: int | None = None,
    branching: str | None = None,
    checkpoint: PathLike | Checkpoint | None = None,
    resume: bool = False,
    on_progress: Callable[[TrainingStatus], None] = lambda status: None,
    threads: int | None = None,
    scheduler: str | None = None,
    dtype: DTypeLike | None = None,
    max_length: int | None = None,
    max_memory: int | None = None,
) -> Training:
    """Fits the weights of `grammar` to the sentences or, given no grammar, induces one.

    None selects a default for the job. docs/learning.md and docs/induction.md list the defaults.

    Args:
        sentences: Lists of tokens, strings, or `Tree`s, whose phrases are then known brackets.
            With a `grammar`, a token may be `(word, "TAG")` or `(word, {"TAG": weight})`.
        weights, brackets: An entry for each sentence. A bracket is (start, end).
        given, without, span_weights: Evidence on the labelled spans of `sentences`, as for `Parser`.
        held_out: Other sentences. The iteration that fits them best is selected.
        method: "em", "vb", "stepwise", "viterbi" or "neural".
        prior: Each rule's pseudocount. If None, a grammar from `estimate` is its own prior.
        batch_size, step_decay: The mini-batches of "stepwise" and "neural", and the former's step size decay.
        learning_rate: Adam's step size, for "neural".
        iterations, tolerance, patience: Stop after this many updates, at this relative change in the
            objective, or after this many updates with no improvement on `held_out`.
        restarts, jitter, seed: Select the best of this many starts, with this much noise on their log weights.
        prune: Remove from the result the rules whose expected count is at most this.
        nonterminals, preterminals, min_count, vocabulary: The shape of an induced grammar.
        branching: The direction of its initial trees: "right", "left", "none", or "auto" to estimate it.
        checkpoint, resume: A file to save after each iteration, and whether to continue from it.
            With `resume`, an option that is None has its stored value.
        on_progress: Called with a `TrainingStatus` after each update.
        threads, scheduler, dtype, max_length, max_memory: As for `Parser`.
    """
    arguments = locals()
    options = {field.name: arguments[field.name] for field in fields(TrainingSettings)}
    if isinstance(sentences, Grammar) or not isinstance(grammar, Grammar | None):
        raise InputError(
            f"train takes the sentences first, and then a Grammar; `grammar` is a {type(grammar).__name__}"
        )
    if resume and checkpoint is None:
        raise InputError("`resume` is set, but there is no checkpoint; name it with `checkpoint`")
    if not isinstance(checkpoint, Checkpoint | None):
        checkpoint = Checkpoint(checkpoint)
    stored = checkpoint.read_options([*options, *_STORED_PARSER_OPTIONS]) if checkpoint and resume else {}
    engine = {name: stored.pop(name) for name in _STORED_PARSER_OPTIONS if name in stored}
    engine |= {name: arguments[name] for name in _PARSER_OPTIONS if arguments[name] is not None}
    tokenize = None if grammar is None else grammar.lexicon.tokenize
    evidence = EvidenceArguments(
        None, _materialize_iterator(given), _materialize_iterator(without), _materialize_iterator(span_weights)
    )
    if isinstance(sentences, Examples):
        examples = sentences
    else:
        examples = Examples.from_sentences(sentences, weights, brackets, tokenize, merge=not evidence)
    held_out_examples = (
        held_out if isinstance(held_out, Examples | None) else Examples.from_sentences(held_out, tokenize=tokenize)
    )
    if grammar is None and (examples.tagged or (held_out_examples and held_out_examples.tagged)):
        raise InputError("tags name the symbols of a grammar; give `grammar`, or omit the tags")
    settings = TrainingSettings.from_options(options, stored, grammar is None, len(examples))
    method_class = NeuralMethod if settings.method == "neural" else METHODS[settings.method]
    data = TrainingData(examples, held_out_examples, evidence)
    trainer = Trainer(data, grammar, settings, method_class, engine, on_progress)
    if checkpoint is None:
        return trainer.train(None, resume=False)
    checkpoint.inputs = {
        "training text": examples.digest,
        "held-out text": None if held_out_examples is None else held_out_examples.digest,
        "grammar": None if grammar is None else compute_grammar_digest(grammar),
        "evidence on spans": trainer.text.compute_evidence_digest() if evidence else None,
    }
    dtype_name = np.dtype(engine.get("dtype", "float64")).name
    checkpoint.options = asdict(trainer.settings) | {"dtype": dtype_name, "max_length": engine.get("max_length")}
    return trainer.train(checkpoint, resume)


def _materialize_iterator(entries: Any) -> Any:
    """A resumed job may encode its evidence twice, which would exhaust an iterator."""
    return list(entries) if isinstance(entries, Iterator) else entries
