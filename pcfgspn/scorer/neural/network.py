"""The network that scores labelled spans and tags from word vectors (after Stern et al. 2017)."""

from collections.abc import Mapping
from typing import NamedTuple

import numpy as np
import torch
from torch import nn
from torch.nn.utils.rnn import pack_padded_sequence, pad_packed_sequence

SPAN_SIZE = 256
WIDTH_COUNT = 16  # Wider spans share the last width embedding.


class NetworkSizes(NamedTuple):
    input_size: int
    word_size: int = 320
    state_size: int = 200  # In each direction
    layer_count: int = 2


class Logits(NamedTuple):
    spans: torch.Tensor  # (B, n + 1, n + 1, phrases): the log odds that the tree has each labelled span
    tags: torch.Tensor  # (B, n, tags)


class SpanNetwork(nn.Module):
    """Its parameter names are keys of stored files. `scorer.builtin` has the same forward pass in NumPy."""

    def __init__(self, sizes: NetworkSizes, phrase_count: int, tag_count: int, dropout: float = 0.0) -> None:
        super().__init__()
        input_size, word_size, state_size, layer_count = sizes
        self.words = nn.Linear(input_size, word_size)
        self.context = nn.LSTM(
            word_size, state_size, layer_count, batch_first=True, bidirectional=True, dropout=dropout
        )
        self.dropout = nn.Dropout(dropout)
        self.starts = nn.Linear(4 * state_size, SPAN_SIZE)
        self.ends = nn.Linear(4 * state_size, SPAN_SIZE, bias=False)
        self.widths = nn.Parameter(torch.zeros(WIDTH_COUNT, SPAN_SIZE))
        self.phrases = nn.Linear(SPAN_SIZE, phrase_count)
        self.tags = nn.Linear(word_size + 2 * state_size, tag_count)
        nn.init.constant_(self.phrases.bias, -6.0)  # Each label's prior probability is low.

    def forward(self, vectors: torch.Tensor, lengths: list[int]) -> Logits:
        """From (B, n, input_size). Padding has no effect on a sentence's logits."""
        words = self.dropout(self.words(vectors))
        states = self.dropout(self._compute_states(words, lengths))

        # A boundary is described by the states of the words before and after it.
        before = nn.functional.pad(states, (0, 0, 1, 0))
        after = nn.functional.pad(states, (0, 0, 0, 1))
        boundaries = torch.cat([before, after], dim=2)
        indices = torch.arange(boundaries.shape[1], device=vectors.device)
        widths = nn.functional.embedding((indices - indices[:, None]).clamp(0, WIDTH_COUNT - 1), self.widths)
        spans = self.starts(boundaries)[:, :, None] + self.ends(boundaries)[:, None]
        return Logits(self.phrases(spans.add_(widths).relu_()), self.tags(torch.cat([words, states], dim=2)))

    def _compute_states(self, words: torch.Tensor, lengths: list[int]) -> torch.Tensor:
        if min(lengths) == words.shape[1]:
            return self.context(words)[0]
        packed = pack_padded_sequence(words, lengths, batch_first=True, enforce_sorted=False)
        return pad_packed_sequence(self.context(packed)[0], batch_first=True)[0]


def to_half_arrays(parameters: Mapping[str, torch.Tensor]) -> dict[str, np.ndarray]:
    return {name: values.detach().half().cpu().numpy() for name, values in parameters.items()}


def to_tensors(arrays: Mapping[str, np.ndarray]) -> dict[str, torch.Tensor]:
    return {name: torch.from_numpy(values.astype(np.float32)) for name, values in arrays.items()}
