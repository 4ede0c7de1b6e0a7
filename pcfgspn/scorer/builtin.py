"""The built-in scorer: the forward pass of `neural.network.SpanNetwork` over feature embeddings, in NumPy."""

import math
from collections.abc import Iterator, Sequence
from itertools import groupby, pairwise

import numpy as np

from pcfgspn.execution import Executor
from pcfgspn.scorer.features import FIRST_FEATURE_ROW, GAP_ROW, ZERO_ROW, find_rows, hash_features
from pcfgspn.scorer.interface import Scores, Words
from pcfgspn.scorer.stored import Arrays, StoredScorer

BATCH_WORDS = 1500
ARRAYS_PER_LAYER = 8  # Two weights and two biases in each direction
NORMALIZATION_EPSILON = 1e-5  # As in PyTorch's `layer_norm`


def _apply_linear(inputs: np.ndarray, network: Arrays, name: str) -> np.ndarray:
    outputs = inputs @ network[f"{name}.weight"].T
    outputs += network.get(f"{name}.bias", 0)
    return outputs


class _LstmLayer:
    """Both directions of one layer. The first axis of each array is the direction."""

    def __init__(self, network: Arrays, layer_index: int) -> None:
        def stack_directions(name: str) -> np.ndarray:
            return np.stack([network[f"context.{name}_l{layer_index}{suffix}"].T for suffix in ("", "_reverse")])

        self._state_size = stack_directions("bias_ih").shape[1] // 4
        # The gates are input, forget, cell and output. As sigmoid(x) = (tanh(x / 2) + 1) / 2, one tanh serves all.
        self._gate_scales = np.repeat(np.array([0.5, 0.5, 1, 0.5], np.float32), self._state_size)
        self._gate_offsets = 1 - self._gate_scales
        self._input_weights = stack_directions("weight_ih") * self._gate_scales
        self._state_weights = stack_directions("weight_hh") * self._gate_scales
        self._biases = (stack_directions("bias_ih") + stack_directions("bias_hh"))[:, None] * self._gate_scales

    def compute_states(self, inputs: np.ndarray, word_indices: np.ndarray, step_offsets: list[int]) -> np.ndarray:
        """(words, 2 * state size). `step_offsets` divide the columns of `word_indices` into time steps."""
        size = self._state_size
        all_gates = inputs[word_indices] @ self._input_weights
        states = np.empty((2, len(inputs), size), np.float32)
        cells = np.zeros((2, step_offsets[1], size), np.float32)
        previous_states = None
        for start, stop in pairwise(step_offsets):
            gates = all_gates[:, start:stop] + self._biases
            if previous_states is not None:
                gates += previous_states[:, : stop - start] @ self._state_weights
            np.tanh(gates, out=gates)
            gates *= self._gate_scales
            gates += self._gate_offsets
            cells = cells[:, : stop - start] * gates[..., size : 2 * size]
            cells += gates[..., :size] * gates[..., 2 * size : 3 * size]
            previous_states = np.multiply(np.tanh(cells), gates[..., 3 * size :], out=states[:, start:stop])
        outputs = np.empty((len(inputs), 2, size), np.float32)
        outputs[word_indices, np.arange(2)[:, None]] = states
        return outputs.reshape(len(inputs), -1)


def _schedule_steps(lengths: np.ndarray) -> tuple[np.ndarray, list[int]]:
    """`word_indices` and `step_offsets` for concatenated sentences of descending `lengths`, with no padding."""
    steps, sentence_indices = np.nonzero(np.arange(lengths[0])[:, None] < lengths)
    ends = np.cumsum(lengths)[sentence_indices]
    word_indices = np.stack([ends - lengths[sentence_indices] + steps, ends - 1 - steps])
    return word_indices, [0, *np.cumsum(np.bincount(steps)).tolist()]


class BuiltinScorer:
    """A `SpanScorer`."""

    def __init__(self, stored: StoredScorer, threads: int) -> None:
        assert stored.embeddings is not None
        self.phrases = stored.phrases
        self.tags = stored.tags
        self.weight = stored.weight
        self._executor = Executor(threads)
        self._embeddings = stored.embeddings
        network = {name: values.astype(np.float32) for name, values in stored.network.items()}
        layer_count = math.ceil(sum(name.startswith("context.") for name in network) / ARRAYS_PER_LAYER)
        self._layers = [_LstmLayer(network, index) for index in range(layer_count)]
        self._network = {name: values for name, values in network.items() if not name.startswith("context.")}
        self._validate_shapes()

    def _validate_shapes(self) -> None:
        """Scores one sentence, so that a misshapen array raises an error when the scorer is loaded."""
        hashes, values, scales = self._embeddings
        if not len(values) == len(scales) == FIRST_FEATURE_ROW + len(hashes):
            raise ValueError(f"it has {len(values)} embeddings and {len(scales)} scales for {len(hashes)} features")
        [(spans, tags)] = self._score_batch([["a", None]])
        if (spans.shape[2], tags.shape[1]) != (len(self.phrases), len(self.tags)):
            raise ValueError(f"its outputs do not match its {len(self.phrases)} phrases and {len(self.tags)} tags")

    def compute_scores(self, sentences: Sequence[Words]) -> list[Scores]:
        lengths = np.array([len(words) for words in sentences], int)
        order = np.argsort(-lengths, kind="stable")
        batch_starts = np.flatnonzero(np.diff(np.cumsum(lengths[order]) // BATCH_WORDS)) + 1
        batches = ([sentences[index] for index in indices] for indices in np.split(order, batch_starts) if len(indices))
        scores = [item for batch in self._executor.map(BuiltinScorer._score_batch, self, batches) for item in batch]
        return [scores[rank] for rank in np.argsort(order)]

    def _score_batch(self, sentences: Sequence[Words]) -> list[Scores]:
        """For `sentences` in descending order of length."""
        lengths = [len(words) for words in sentences]
        word_vectors = states = self._embed_words([word for words in sentences for word in words])
        schedule = _schedule_steps(np.array(lengths))
        for layer in self._layers:
            states = layer.compute_states(states, *schedule)
        tags = _apply_linear(np.hstack([word_vectors, states]), self._network, "tags")
        tags -= tags.max(axis=1, keepdims=True)

        # A boundary is described by the states of the words before and after it, which are zero past the sentence.
        word_indices = np.arange(len(states))
        left_boundaries = word_indices + np.repeat(np.arange(len(lengths)), lengths)
        boundaries = np.zeros((len(states) + len(lengths), 2, states.shape[1]), np.float32)
        boundaries[left_boundaries + 1, 0] = boundaries[left_boundaries, 1] = states
        spans = self._score_spans(boundaries.reshape(len(boundaries), -1), lengths)
        return list(map(Scores, spans, np.split(tags, np.cumsum(lengths[:-1], dtype=int)), strict=True))

    def _embed_words(self, words: Words) -> np.ndarray:
        """(words, word size). Each distinct word is computed once."""
        hashes, values, scales = self._embeddings
        word_ids = {word: index for index, word in enumerate(dict.fromkeys(words))}
        rows = find_rows(hashes, hash_features(word or "" for word in word_ids))
        if None in word_ids:
            rows[word_ids[None]] = ZERO_ROW
            rows[word_ids[None], 0] = GAP_ROW
        sums = (scales[rows][:, None] @ values[rows].astype(np.float32))[:, 0]
        sums -= sums.mean(axis=1, keepdims=True)
        sums /= np.sqrt(np.square(sums).mean(axis=1, keepdims=True) + NORMALIZATION_EPSILON)
        return _apply_linear(sums, self._network, "words")[[word_ids[word] for word in words]]

    def _score_spans(self, boundaries: np.ndarray, lengths: list[int]) -> Iterator[np.ndarray]:
        """(n + 1, n + 1, phrases) for each sentence. The hidden layer exists for one span width at a time."""
        all_starts, all_ends = (_apply_linear(boundaries, self._network, name) for name in ("starts", "ends"))
        width_vectors = self._network["widths"]
        offset = 0
        for length, group in groupby(lengths):
            sentence_count = len(list(group))
            rows = slice(offset, offset := offset + sentence_count * (length + 1))
            starts, ends = (values[rows].reshape(sentence_count, length + 1, -1) for values in (all_starts, all_ends))
            spans = np.zeros((sentence_count, (length + 1) ** 2, len(self._network["phrases.bias"])), np.float32)
            for width in range(1, length + 1):
                hidden = starts[:, :-width] + ends[:, width:]
                hidden += width_vectors[min(width, len(width_vectors) - 1)]
                np.maximum(hidden, 0, out=hidden)
                logits = _apply_linear(hidden.reshape(-1, hidden.shape[2]), self._network, "phrases")
                diagonal = spans[:, width :: length + 2][:, : length + 1 - width]
                diagonal[:] = logits.reshape(diagonal.shape)
            yield from spans.reshape(sentence_count, length + 1, length + 1, -1)
