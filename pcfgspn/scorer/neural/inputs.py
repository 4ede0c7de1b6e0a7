"""The source of the network's word vectors during training, and the built-in one: sums of feature embeddings."""

import hashlib
from collections import Counter
from itertools import chain
from typing import Protocol

import numpy as np
import torch
from torch import nn

from pcfgspn.scorer.features import FIRST_FEATURE_ROW, GAP_ROW, NO_FEATURE, ZERO_ROW, find_rows, hash_features
from pcfgspn.scorer.neural.checkpoint import ScorerCheckpoint
from pcfgspn.scorer.neural.examples import TrainingExamples
from pcfgspn.scorer.neural.network import NetworkSizes
from pcfgspn.scorer.stored import StoredEmbeddings, StoredEncoder

BUILTIN_SIZES = NetworkSizes(input_size=128, word_size=160, state_size=160, layer_count=3)
MAX_FEATURE_COUNT = 60_000
MIN_FEATURE_FREQUENCY = 2
MAX_QUANTIZED_VALUE = 63  # 7 bits, which compress better than 8
INITIAL_DEVIATION = 0.02
GAP_PROBABILITY = 0.01
LARGE_CORPUS_WORDS = 2_000_000


class TrainingInputs(Protocol):
    sizes: NetworkSizes
    dropout: float
    learning_rate: float  # Of `parameters`
    parameters: dict[str, nn.Parameter]

    def compute_digest(self, seed: int) -> str:
        """A hash of all that a checkpoint depends on, except the number of epochs."""

    def prepare(self, checkpoint: ScorerCheckpoint) -> None:
        """Called before the first epoch that has to run."""

    def compute_vectors(self, batch_index: int) -> torch.Tensor:
        """(B, n, sizes.input_size)."""

    def to_stored(self) -> StoredEmbeddings | StoredEncoder: ...


class EmbeddingInputs:
    """`TrainingInputs` with an embedding for each frequent feature of the training words."""

    sizes = BUILTIN_SIZES
    learning_rate = 2e-3

    def __init__(self, examples: TrainingExamples) -> None:
        self._examples = examples
        self.dropout = 0.15 if examples.word_count > LARGE_CORPUS_WORDS else 0.3
        word_counts = Counter(chain.from_iterable(words for batch in examples.batches for words in batch.sentences))
        word_hashes = hash_features(word_counts)
        self._hashes = _select_frequent_hashes(word_hashes, np.array(list(word_counts.values())))
        self._word_rows = torch.from_numpy(find_rows(self._hashes, word_hashes)).to(examples.device)
        word_ids = {word: index for index, word in enumerate(word_counts)}
        self._batch_word_ids = [
            torch.tensor([[word_ids[word] for word in words] for words in batch.sentences], device=examples.device)
            for batch in examples.batches
        ]
        table = INITIAL_DEVIATION * torch.randn(FIRST_FEATURE_ROW + len(self._hashes), self.sizes.input_size)
        table[ZERO_ROW] = 0
        self._table = nn.Parameter(table.to(examples.device))
        self.parameters = {"embeddings": self._table}

    def compute_digest(self, seed: int) -> str:
        examples = self._examples
        digest = hashlib.sha256(ascii((seed, self.sizes, examples.phrase_ids, examples.tag_ids)).encode())
        digest.update(self._hashes)
        targets = (tensor for batch in examples.batches for tensor in (batch.tags, batch.spans))
        for tensor in (self._word_rows, *self._batch_word_ids, *targets):
            digest.update(tensor.cpu().numpy())
        return digest.hexdigest()

    def prepare(self, checkpoint: ScorerCheckpoint) -> None:
        """The embeddings change in every step, so no vectors are cached."""

    def compute_vectors(self, batch_index: int) -> torch.Tensor:
        """Drops some whole-word features and turns some words into gaps, so that the network learns both cases."""
        rows = self._word_rows[self._batch_word_ids[batch_index]]
        draws = torch.rand(rows.shape[:2], device=rows.device)
        is_gap = draws < GAP_PROBABILITY
        rows.masked_fill_(is_gap[..., None], ZERO_ROW)
        rows[..., 0].masked_fill_(draws < self.dropout / 2, ZERO_ROW).masked_fill_(is_gap, GAP_ROW)
        return embed_rows(self._table, rows)

    def to_stored(self) -> StoredEmbeddings:
        table = self._table.detach().cpu().numpy()
        scales = np.maximum(np.abs(table).max(axis=1), 1e-12) / MAX_QUANTIZED_VALUE
        return StoredEmbeddings(self._hashes, np.rint(table / scales[:, None]).astype(np.int8), scales)


def embed_rows(table: torch.Tensor, rows: torch.Tensor) -> torch.Tensor:
    """(..., width): the normalized sums of the embeddings at `rows`, which is (..., slots)."""
    sums = nn.functional.embedding(rows, table, padding_idx=ZERO_ROW).sum(dim=-2)
    return nn.functional.layer_norm(sums, sums.shape[-1:])


def _select_frequent_hashes(word_hashes: np.ndarray, word_counts: np.ndarray) -> np.ndarray:
    """In ascending order. The most frequent feature is always selected, so that the result is not empty."""
    is_feature = word_hashes != NO_FEATURE
    hashes, inverse = np.unique(word_hashes[is_feature], return_inverse=True)
    frequencies = np.bincount(inverse, np.broadcast_to(word_counts[:, None], word_hashes.shape)[is_feature])
    count = np.clip(np.count_nonzero(frequencies >= MIN_FEATURE_FREQUENCY), 1, MAX_FEATURE_COUNT)
    return np.sort(hashes[np.argsort(-frequencies, kind="stable")[:count]])
