"""Trees as batches of targets for the network."""

import math
from collections import defaultdict
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import torch
from torch.nn import functional

from pcfgspn.errors import InputError
from pcfgspn.scorer.neural.network import Logits
from pcfgspn.trees.tree import Tree

BATCH_WORDS = 1000  # Smaller if an epoch would have too few steps, and larger if the whole run would have too many
MIN_EPOCH_STEPS = 100
MAX_TOTAL_STEPS = 5000
MIN_BATCH_WORDS = 50
MAX_BATCH_WORDS = 8000
MAX_LENGTH = 200  # Words. Memory is quadratic in the length, so longer trees are skipped.


class ExampleBatch(NamedTuple):
    """B trees of n words each, so that the network needs no padding."""

    sentences: list[list[str]]
    tags: torch.Tensor  # (B, n)
    spans: torch.Tensor  # (constituents,): distinct indices into the flattened `Logits.spans`

    def compute_loss(self, logits: Logits) -> torch.Tensor:
        """The cross-entropy of the tags, plus the binary cross-entropy of each labelled span."""
        log_normalizer = functional.softplus(logits.spans).sum(dim=(0, 3)).triu(1).sum()
        span_loss = log_normalizer - logits.spans.flatten().index_select(0, self.spans).sum()
        return span_loss + functional.cross_entropy(logits.tags.flatten(0, 1), self.tags.flatten(), reduction="sum")


class TrainingExamples:
    def __init__(self, trees: Sequence[Tree], epoch_count: int, seed: int, device: torch.device) -> None:
        """`epoch_count` only determines the batch size. With 0, that is at most `BATCH_WORDS`."""
        self.trees: list[Tree] = []
        self._sentences: list[list[str]] = []
        self._tag_sequences: list[list[str]] = []
        for tree in trees:
            if len(pairs := tree.tagged()) <= MAX_LENGTH:
                self.trees.append(tree)
                self._sentences.append([word for word, _ in pairs])
                self._tag_sequences.append([tag for _, tag in pairs])
        if not self.trees:
            raise InputError(f"a scorer needs trees of at most {MAX_LENGTH} words, and `treebank` has none")
        phrases = {node.label for tree in self.trees for node in tree.subtrees() if not node.is_preterminal}
        self.phrase_ids = {label: index for index, label in enumerate(sorted(phrases))}
        self.tag_ids = {label: index for index, label in enumerate(sorted(set().union(*self._tag_sequences)))}
        self.word_count = sum(map(len, self._sentences))
        self.device = device

        batch_words = max(BATCH_WORDS, epoch_count * self.word_count / MAX_TOTAL_STEPS)
        batch_words = min(batch_words, self.word_count / MIN_EPOCH_STEPS, MAX_BATCH_WORDS)
        self.batch_words = max(batch_words, MIN_BATCH_WORDS)
        indices_by_length = defaultdict(list)
        for index in np.random.default_rng(seed).permutation(len(self.trees)).tolist():
            indices_by_length[len(self._sentences[index])].append(index)
        self.batches = [
            self._build_batch(batch_indices.tolist(), length)
            for length, indices in sorted(indices_by_length.items())
            for batch_indices in split_into_batches(indices, length, self.batch_words)
        ]

    def _build_batch(self, tree_indices: list[int], length: int) -> ExampleBatch:
        tags = [[self.tag_ids[tag] for tag in self._tag_sequences[index]] for index in tree_indices]
        spans = {
            ((row * (length + 1) + start) * (length + 1) + end) * len(self.phrase_ids) + self.phrase_ids[node.label]
            for row, index in enumerate(tree_indices)
            for node, start, end in self.trees[index].constituents()
            if node.label in self.phrase_ids
        }
        targets = (torch.from_numpy(np.array(values, np.int64)).to(self.device) for values in (tags, sorted(spans)))
        return ExampleBatch([self._sentences[index] for index in tree_indices], *targets)


def split_into_batches(indices: list[int], length: int, batch_size: float) -> list[np.ndarray]:
    """Splits the `indices` of sentences of `length` tokens into batches of about `batch_size` tokens at most."""
    return np.array_split(indices, min(math.ceil(length * len(indices) / batch_size), len(indices)))
