"""The parser without NLTK's interface, which is slow to import. The command line uses this."""

import copy
from collections.abc import Iterable
from dataclasses import replace
from typing import Any, Self

import numpy as np

from pcfgspn.errors import InputError
from pcfgspn.execution import Executor
from pcfgspn.execution.memory import get_default_memory
from pcfgspn.files import PathLike
from pcfgspn.grammar.grammar import Grammar
from pcfgspn.parsing.chart import Chart
from pcfgspn.parsing.decode import generation
from pcfgspn.parsing.decode.analysis import Analysis, Answer, Decoded
from pcfgspn.parsing.decode.counting import count_trees
from pcfgspn.parsing.decode.failures import check_limits, find_limit_failures, warn_of_limit_failures
from pcfgspn.parsing.decode.likelihood import ExpectedCounts, compute_expected_counts, compute_log_probs
from pcfgspn.parsing.decode.masked_words import compute_masked_word_probs
from pcfgspn.parsing.decode.measures import MeasureOptions, Measures, compute_measures, compute_next_word_probs
from pcfgspn.parsing.input.encoding import Encoded, Lines, add_sentence_weights, encode, validate_vocabulary
from pcfgspn.parsing.input.reading import Brackets, Constituents, EvidenceArguments, Sentence, SpanWeights
from pcfgspn.parsing.model import Model
from pcfgspn.parsing.options import DEFAULT_PENALTY, DecodeOptions
from pcfgspn.parsing.scheduling import Scheduler, get_default_max_length
from pcfgspn.parsing.topology import Topology, get_chart_topology
from pcfgspn.scorer.source import create_scorer_source
from pcfgspn.trees.tree import Tree

Sentences = Iterable[Sentence] | Encoded


class CoreParser:
    """A sentence is a list of tokens, or a string to be split as on the command line.

    A token may come with its tag, as `(word, "TAG")` or `(word, {"TAG": weight})`. Most methods also take
    evidence on spans, which are 0-based and half-open:

    - `brackets`: for each sentence, pairs `(start, end)` that no constituent may cross.
    - `given`, `without`: constituents `(label, start, end)` that trees must have, or must lack. One list
      applies to every sentence, and a list of lists has one for each.
    - `span_weights`: for each sentence, `{(label, start, end): log weight}` or an array (n + 1, n + 1, labels).

    `threads` defaults to all usable CPUs and `max_memory`, in bytes, to half the machine's. `max_length` is 500
    tokens, or 2,000 for a small grammar. `scheduler` is the address of a Dask cluster.
    `dtype="float32"` is faster on dense grammars, and good to about six digits.
    `exact` finds a latent grammar's trees without pruning. A grammar with a scorer runs it on `device`, and reads
    its `encoder` from that directory, if one is given.

    A sentence past `max_length` or `max_memory` is skipped. Methods whose results have no `status` log a warning.
    """

    def __init__(
        self,
        grammar: Grammar,
        threads: int | None = None,
        dtype: Any = "float64",
        scheduler: str | None = None,
        max_length: int | None = None,
        max_memory: int | None = None,
        exact: bool = False,
        *,
        encoder: PathLike | None = None,
        device: str = "auto",
    ) -> None:
        if not isinstance(grammar, Grammar):
            raise InputError(
                f"`grammar` must be a Grammar, got {type(grammar).__name__}; use Grammar.load or Grammar.from_nltk"
            )
        precision = dtype if isinstance(dtype, str) else np.dtype(dtype).name
        if precision not in ("float32", "float64"):
            raise InputError(f"`dtype` must be float32 or float64, got {precision}")
        memory = get_default_memory() if max_memory is None else int(max_memory)
        length_limit = get_default_max_length(grammar) if max_length is None else max_length
        executor = Executor(threads, scheduler)
        scorer = create_scorer_source(grammar, encoder, device, executor.threads)
        self.scheduler = Scheduler(Model.from_grammar(grammar, precision, scorer), executor, length_limit, memory)
        self.exact = exact

    @property
    def source_grammar(self) -> Grammar:
        """The parser's `Grammar`. The name `grammar` belongs to NLTK's method, which returns an `nltk.PCFG`."""
        return self.scheduler.weights.grammar

    @property
    def labels(self) -> tuple[str, ...]:
        """The labels that trees can have, in the order of the last axis of span arrays."""
        return self.scheduler.weights.labels.names

    def with_weights(self, weights: np.ndarray) -> Self:
        """A parser for the same rules with other weights. Encoded sentences and graphs serve both."""
        other = copy.copy(self)
        model = Model(self.scheduler.weights.replace_weights(weights), self.scheduler.model.scorer)
        other.scheduler = replace(self.scheduler, model=model)
        return other

    def graph(self, length: int) -> Topology:
        """The cached graph for sentences of this length."""
        if not 0 <= length <= self.scheduler.max_length:
            raise InputError(f"`length` must be from 0 to `max_length` ({self.scheduler.max_length}), got {length}")
        return get_chart_topology(length)

    def encode(
        self,
        sentences: Sentences,
        weights: Iterable[float] | None = None,
        brackets: Iterable[Brackets] | None = None,
        *,
        given: Constituents = (),
        without: Constituents = (),
        span_weights: Iterable[SpanWeights | None] | None = None,
    ) -> Encoded:
        """Sentences and their evidence as ids, to be used many times. `weights` are the sentences' weights."""
        evidence = EvidenceArguments(brackets, given, without, span_weights)
        corpus = self._encode_corpus(sentences, evidence, keep_words=self.scheduler.model.reads_tokens)
        return corpus if weights is None else add_sentence_weights(corpus, weights)

    def _encode_corpus(
        self,
        sentences: Sentences,
        evidence: EvidenceArguments | None = None,
        downward: bool = False,
        keep_words: bool = False,
    ) -> Encoded:
        """Warns of the sentences past the limits, unless `encode` already has."""
        if isinstance(sentences, Encoded):
            if evidence:
                raise InputError("`sentences` are already encoded; give their evidence to `encode`")
            return validate_vocabulary(self.scheduler.weights, sentences)
        words, corpus = encode(self.scheduler.weights, sentences, evidence, keep_words=keep_words)
        warn_of_limit_failures(find_limit_failures(self.scheduler, corpus, downward))
        return replace(corpus, line_words=words) if keep_words else corpus

    def _encode_lines(
        self, sentences: Iterable[Sentence], evidence: EvidenceArguments, patterns: bool = False
    ) -> Lines:
        if isinstance(sentences, Encoded):
            raise InputError("trees need tokens, so `sentences` cannot be the result of `encode`")
        return encode(self.scheduler.weights, sentences, evidence, patterns=patterns)

    def score(
        self,
        sentences: Sentences,
        *,
        brackets: Iterable[Brackets] | None = None,
        given: Constituents = (),
        without: Constituents = (),
        span_weights: Iterable[SpanWeights | None] | None = None,
    ) -> np.ndarray:
        """Each sentence's natural log probability: minus infinity if it has no tree, NaN if it is too long."""
        corpus = self._encode_corpus(sentences, EvidenceArguments(brackets, given, without, span_weights))
        return compute_log_probs(self.scheduler, corpus)

    def count(
        self,
        sentences: Sentences,
        *,
        brackets: Iterable[Brackets] | None = None,
        given: Constituents = (),
        without: Constituents = (),
        span_weights: Iterable[SpanWeights | None] | None = None,
    ) -> list[int | float | None]:
        """Each sentence's exact number of trees, which may be `math.inf`. None if it is too long."""
        corpus = self._encode_corpus(sentences, EvidenceArguments(brackets, given, without, span_weights))
        return count_trees(self.scheduler, corpus)

    def expected_counts(
        self,
        sentences: Sentences,
        viterbi: bool = False,
        *,
        brackets: Iterable[Brackets] | None = None,
        given: Constituents = (),
        without: Constituents = (),
        span_weights: Iterable[SpanWeights | None] | None = None,
    ) -> ExpectedCounts:
        """How often each rule is used, summed over the sentences. With `viterbi`, in their best trees alone."""
        corpus = self._encode_corpus(sentences, EvidenceArguments(brackets, given, without, span_weights), not viterbi)
        return compute_expected_counts(self.scheduler, corpus, viterbi)

    def analyse(
        self,
        sentences: Iterable[Sentence],
        *,
        decode: str = "best",
        kbest: int = 1,
        samples: int = 0,
        penalty: float = DEFAULT_PENALTY,
        spans: float | None = None,
        seed: int = 0,
        log_prob: bool = True,
        brackets: Iterable[Brackets] | None = None,
        given: Constituents = (),
        without: Constituents = (),
        span_weights: Iterable[SpanWeights | None] | None = None,
    ) -> list[Analysis]:
        """Each sentence's status, probability and trees, and its spans with a posterior of at least `spans`.

        The trees are the `kbest` best, or `samples` draws by `seed`, or the one of `decode="mbr"`, in which
        each bracket costs `penalty`. `decode="viterbi"` gives a latent grammar's best derivations.
        Without `log_prob`, a probability that needs an extra pass is None. That can save half the time.
        """
        options = DecodeOptions(
            decode=decode, kbest=kbest, samples=samples, penalty=penalty, spans=spans, seed=seed, exact=self.exact
        )
        if options.tree_count or spans is not None:  # Otherwise only that pass determines the status.
            options = replace(options, log_prob=log_prob)
        lines = self._encode_lines(sentences, EvidenceArguments(brackets, given, without, span_weights))
        return Decoded(self.scheduler, lines, options).build_analyses()

    def query(
        self,
        patterns: Iterable[Sentence],
        *,
        kbest: int = 1,
        spans: float | None = None,
        words: int | None = None,
        brackets: Iterable[Brackets] | None = None,
        given: Constituents = (),
        without: Constituents = (),
        span_weights: Iterable[SpanWeights | None] | None = None,
    ) -> list[Answer]:
        """As `analyse`, where `<?>` is any word and a last `<*>` any continuation (Pynadath and Wellman 1998).

        A position may also hold a set of words, or words with their weights. `words` limits each gap's list.
        """
        options = DecodeOptions(kbest=kbest, spans=spans, gap_words=words, exact=self.exact)
        lines = self._encode_lines(patterns, EvidenceArguments(brackets, given, without, span_weights), patterns=True)
        return Decoded(self.scheduler, lines, options).build_answers()

    def span_posteriors(
        self,
        sentences: Sentences,
        *,
        brackets: Iterable[Brackets] | None = None,
        given: Constituents = (),
        without: Constituents = (),
        span_weights: Iterable[SpanWeights | None] | None = None,
    ) -> list[np.ndarray]:
        """For each sentence of n tokens, (n + 1, n + 1, labels): by start, end and index in `labels`.

        The array is all zero if the sentence has no tree, and all NaN if it is too long.
        """
        evidence = EvidenceArguments(brackets, given, without, span_weights)
        lines = (
            Lines(sentences.line_words, self._encode_corpus(sentences, evidence))
            if isinstance(sentences, Encoded)
            else self._encode_lines(sentences, evidence)
        )
        options = DecodeOptions(kbest=0, spans=0.0, log_prob=False, exact=self.exact)
        decoded = Decoded(self.scheduler, lines, options)
        warn_of_limit_failures(decoded.limit_failures)
        return decoded.build_span_arrays()

    def chart(
        self,
        tokens: Sentence,
        *,
        brackets: Brackets | None = None,
        given: Constituents = (),
        without: Constituents = (),
        span_weights: SpanWeights | None = None,
    ) -> Chart:
        """One sentence's inside and outside values, posteriors and trees."""
        evidence = EvidenceArguments(None if brackets is None else [brackets], given, without, [span_weights])
        line = self._encode_lines([tokens], evidence)
        if failure := check_limits(self.scheduler, int(line.corpus.sentences.lengths.max()), downward=True):
            raise InputError(failure.reason)
        return Chart(self.scheduler, line, self.exact)

    def measures(self, sentences: Sentences, entropy: bool = False, next_words: int = 0) -> Measures:
        """Surprisal and its two parts for each token; also entropies, and the most probable next words."""
        return compute_measures(
            self.scheduler, self._encode_corpus(sentences, downward=entropy), MeasureOptions(entropy, next_words)
        )

    def surprisal(self, sentences: Sentences) -> list[np.ndarray]:
        """In bits, for each token and then the end. An impossible token has infinity, and later ones NaN."""
        measures = self.measures(sentences)
        return measures.by_sentence(measures.surprisal)

    def next_word_probs(self, sentences: Sentences) -> list[np.ndarray]:
        """For each sentence, (n + 1, V + 1). Row i is token i given those before it.

        Columns follow `grammar.words`, and the last is the end. Rows after an impossible token are NaN.
        """
        return compute_next_word_probs(self.scheduler, self._encode_corpus(sentences))

    def masked_word_probs(
        self,
        sentences: Sentences,
        *,
        brackets: Iterable[Brackets] | None = None,
        given: Constituents = (),
        without: Constituents = (),
        span_weights: Iterable[SpanWeights | None] | None = None,
    ) -> list[np.ndarray]:
        """For each sentence, (n, V). Row i is token i given all the others, or NaN if no word would give a tree."""
        corpus = self._encode_corpus(
            sentences, EvidenceArguments(brackets, given, without, span_weights), downward=True
        )
        return compute_masked_word_probs(self.scheduler, corpus)

    def generate(self, count: int = 1, length: int | None = None, seed: int | np.random.Generator = 0) -> list[Tree]:
        """Trees sampled from the grammar, or from its trees of `length` words.

        Calls with the same integer `seed` return the same trees. A `Generator` advances, and so gives new ones.
        """
        blocks = generation.generate_samples(self.scheduler, count, length, seed)
        return [tree for samples in blocks for tree in samples.build_trees()]
