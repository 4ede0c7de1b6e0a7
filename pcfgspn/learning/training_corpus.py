"""An encoded training corpus: its likelihood, its expected counts and its unparsable sentences."""

import copy
import hashlib
import math
from collections.abc import Mapping
from dataclasses import replace
from itertools import compress
from typing import NamedTuple

import numpy as np

from pcfgspn.corpus.examples import Examples
from pcfgspn.errors import InputError, logger
from pcfgspn.parsing.core import CoreParser
from pcfgspn.parsing.decode.failures import explain_failure
from pcfgspn.parsing.decode.likelihood import ExpectedCounts
from pcfgspn.parsing.input.encoding import add_sentence_weights, encode
from pcfgspn.parsing.input.reading import EvidenceArguments

MAX_LOGGED_FAILURES = 10


class TrainingFailure(NamedTuple):
    """A sentence with no parse. `location` is that of the first of its `copies`."""

    location: str
    copies: int
    reason: str
    tokens: list[str]

    def __str__(self) -> str:
        words = " ".join(self.tokens[:12]) + " ..." * (len(self.tokens) > 12)
        others = f" (and {self.copies - 1:,} more like it)" * (self.copies > 1)
        return f"{self.location}{others}: {self.reason}" + f": {words}" * bool(words)


class TrainingCorpus:
    def __init__(
        self, examples: Examples, parser: CoreParser, name: str, evidence: EvidenceArguments | None = None
    ) -> None:
        """`examples` holds the tags and brackets, and `evidence` the constraints and span weights."""
        if not any(examples.weights):
            raise InputError(f"the {name} text has no sentences")
        self._examples = examples
        self._name = name
        self._weights = np.asarray(examples.weights)
        self._copies = np.asarray(examples.copies)
        self._reported = np.zeros(len(examples), bool)
        self.failures: list[TrainingFailure] = []
        brackets = examples.iterate_brackets() if examples.bracketed else None
        # Sentence weights are scaled to at most 1, to stay within the range of float32.
        self._unit = 2.0 ** math.ceil(math.log2(self._weights.max()))
        evidence = (evidence or EvidenceArguments())._replace(brackets=brackets)
        lines = encode(parser.scheduler.weights, examples.iterate_tagged_sentences(), evidence, keep_words=False)
        self.corpus = add_sentence_weights(lines.corpus, self._weights / self._unit)
        self._label_count = len(parser.labels)
        # A sentence that fits in memory for scoring but not for counting is excluded from every sum.
        self.within_limits = ~parser.scheduler.exceeds_limits(self.corpus.lengths, downward=True)

    @property
    def longest(self) -> int:
        """The length of the longest sentence that is within the parser's limits."""
        return int(self.corpus.lengths[self.within_limits].max(initial=0))

    def compute_evidence_digest(self) -> str:
        """A digest of the evidence on labelled spans, which `Examples.digest` does not cover."""
        digest = hashlib.sha256()
        for evidence in self.corpus.evidence or ():
            digest.update(repr((sorted(evidence.required), sorted(evidence.span_weights.items()))).encode())
            digest.update(b"" if evidence.span_array is None else evidence.span_array.tobytes())
        return digest.hexdigest()

    def add_guide(self, log_weights: Mapping[int, np.ndarray]) -> TrainingCorpus:
        """A sub-corpus of the indices in `log_weights`, each with additional (n + 1, n + 1) span log weights."""
        guided_evidence = []
        for sentence_index, span_log_weights in log_weights.items():
            known = self.corpus.get_evidence(sentence_index)
            by_label = np.broadcast_to(span_log_weights[..., None], (*span_log_weights.shape, self._label_count))
            guided_evidence.append(
                replace(known, span_array=by_label if known.span_array is None else by_label + known.span_array)
            )
        sentence_indices = list(log_weights)
        guided = copy.copy(self)
        guided.corpus = replace(self.corpus.take(sentence_indices), evidence=guided_evidence)
        guided.within_limits = self.within_limits[sentence_indices]
        guided._weights = self._weights[sentence_indices]
        return guided

    def compute_expected_counts(
        self, parser: CoreParser, batch: np.ndarray | None = None, viterbi: bool = False
    ) -> ExpectedCounts:
        """The counts of the whole text, or of the sentences in `batch`."""
        expected = parser.expected_counts(self.corpus if batch is None else self.corpus.take(batch), viterbi)
        return expected if self._unit == 1 else replace(expected, counts=expected.counts * self._unit)

    def compute_parsed_mask(self, log_probs: np.ndarray) -> np.ndarray:
        return np.isfinite(log_probs) & self.within_limits

    def compute_log_likelihood(self, log_probs: np.ndarray) -> float:
        """The log likelihood of the sentences that parse."""
        parsed = self.compute_parsed_mask(log_probs)
        return float((self._weights[parsed] * log_probs[parsed]).sum())

    def count_tokens(self, log_probs: np.ndarray) -> float:
        """The weighted token count of the parsed sentences, or 1 if they are all empty."""
        return float((self._weights * self.corpus.lengths)[self.compute_parsed_mask(log_probs)].sum()) or 1.0

    def evaluate_scores(self, log_probs: np.ndarray, parser: CoreParser, when: str = "") -> tuple[float, float, int]:
        """Log likelihood, perplexity and failure count. Logs the failures that are new."""
        failed = ~self.compute_parsed_mask(log_probs)
        if (new := failed & ~self._reported).any():
            self._report_failures(new, parser, when)
        if failed.all():
            raise InputError(f"no sentence of the {self._name} text has a parse{when}; {self.failures[-1]}")
        total = self.compute_log_likelihood(log_probs)
        per_token = -total / self.count_tokens(log_probs)
        return total, math.exp(per_token) if per_token < 700 else math.inf, int(self._copies[failed].sum())

    def _report_failures(self, new: np.ndarray, parser: CoreParser, when: str) -> None:
        self._reported |= new
        sentences = compress(self._examples.iterate_sentences(), new)
        failures = [
            TrainingFailure(
                self._examples.get_location(number),
                int(self._copies[number]),
                explain_failure(parser.scheduler, self.corpus, number, tokens, downward=True).reason,
                tokens,
            )
            for number, tokens in zip(np.flatnonzero(new).tolist(), sentences, strict=True)
        ]
        self.failures += failures
        lines = [
            f"{self._copies[new].sum():,} of {self._copies.sum():,} {self._name} sentences "
            f"have no parse{when}, and are left out:",
            *map(str, failures[:MAX_LOGGED_FAILURES]),
        ]
        if len(failures) > MAX_LOGGED_FAILURES:
            lines.append(f"and {len(failures) - MAX_LOGGED_FAILURES:,} more; `failures` lists them all")
        logger.warning("\n  ".join(lines))
