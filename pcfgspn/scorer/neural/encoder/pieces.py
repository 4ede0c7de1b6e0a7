"""From words to an encoder's pieces, in windows within its maximum input length."""

from collections.abc import Sequence
from itertools import chain
from typing import Any, NamedTuple

import numpy as np
import torch

from pcfgspn.scorer.features import normalize_word
from pcfgspn.scorer.interface import Words

MAX_WORD_PIECES = 8  # A longer word keeps its first pieces and its last piece.
MAX_WINDOW = 512

SplitWords = list[list[int]]
"""The ids of the pieces of each word of a sentence. Every word has at least one."""


class Pieces(NamedTuple):
    """W windows of up to T pieces, for B sentences of up to n words."""

    ids: torch.Tensor  # (W, T)
    mask: torch.Tensor  # (W, T): 0 for padding
    last_pieces: torch.Tensor  # (B, n): where each word ends among the W * T pieces


class PieceSplitter:
    def __init__(self, tokenizer: Any, position_count: int) -> None:
        self._tokenizer = tokenizer
        self._padding = tokenizer.pad_token_id or 0
        self._unknown = [self._padding if tokenizer.unk_token_id is None else tokenizer.unk_token_id]
        self._gap = self._unknown if tokenizer.mask_token_id is None else [tokenizer.mask_token_id]

        with_special_ids = tokenizer("a")["input_ids"]
        word_ids = tokenizer("a", add_special_tokens=False)["input_ids"]
        prefix_length = with_special_ids.index(word_ids[0])
        self._prefix_ids = with_special_ids[:prefix_length]
        self._suffix_ids = with_special_ids[prefix_length + len(word_ids) :]
        # RoBERTa's positions start at 2.
        max_length = min(position_count - 2, tokenizer.model_max_length, MAX_WINDOW)
        self.window = max_length - len(self._prefix_ids) - len(self._suffix_ids)

    def split_words(self, sentences: Sequence[Words]) -> list[SplitWords]:
        words = list({word for sentence in sentences for word in sentence if word is not None})
        word_pieces: dict[str | None, list[int]] = {None: self._gap}
        if words:
            texts = [" " + normalize_word(word) for word in words]
            encodings = self._tokenizer(texts, add_special_tokens=False, split_special_tokens=True, verbose=False)
            for word, ids in zip(words, encodings["input_ids"], strict=True):
                word_pieces[word] = ids[:-1][: MAX_WORD_PIECES - 1] + ids[-1:] or self._unknown
        return [[word_pieces[word] for word in sentence] for sentence in sentences]

    def build_batch(self, sentences: Sequence[SplitWords], min_width: int = 0) -> Pieces:
        """A sentence that is too long gets windows that overlap by half."""
        windows: list[list[int]] = []
        locations = np.zeros((2, len(sentences), max(map(len, sentences))), np.int64)  # Window index, and offset in it
        for index, words in enumerate(sentences):
            ids = list(chain.from_iterable(words))
            last_start = max(len(ids) - self.window, 0)
            starts = np.append(np.arange(0, last_start, self.window // 2), last_start)
            last_offsets = np.cumsum([len(word) for word in words]) - 1
            # A word is read in the window where it has the most context on both sides.
            window_indices = np.abs(last_offsets[:, None] - starts - (self.window - 1) / 2).argmin(axis=1)
            locations[:, index, : len(words)] = (
                len(windows) + window_indices,
                len(self._prefix_ids) + last_offsets - starts[window_indices],
            )
            windows += [self._prefix_ids + ids[start : start + self.window] + self._suffix_ids for start in starts]

        width = max(min(min_width, self.window) + len(self._prefix_ids) + len(self._suffix_ids), *map(len, windows))
        padded = torch.tensor([window + [self._padding] * (width - len(window)) for window in windows])
        mask = torch.arange(width) < torch.tensor([len(window) for window in windows])[:, None]
        return Pieces(padded, mask.long(), torch.from_numpy(locations[0] * width + locations[1]))
