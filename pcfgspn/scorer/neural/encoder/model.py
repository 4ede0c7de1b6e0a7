"""The first layers of a pretrained encoder, as a source of one vector for each word."""

import math
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager

import torch
from torch import nn
from torch.nn.utils import parametrize

from pcfgspn.errors import InputError
from pcfgspn.scorer.interface import Words
from pcfgspn.scorer.neural.encoder import pretrained
from pcfgspn.scorer.neural.encoder.hub import EncoderFiles, summarize_error
from pcfgspn.scorer.neural.encoder.pieces import MAX_WINDOW, Pieces, PieceSplitter
from pcfgspn.scorer.neural.encoder.precision import replace_linear_layers, select_dtype
from pcfgspn.scorer.neural.examples import split_into_batches

RANK = 32
BATCH_PIECES = 512
WIDTH_STEP = 3  # A sentence is padded to a multiple of this many pieces, so its padding is independent of its batch.
# Calibrates the magnitudes of the encoder's channels, which hardly depend on the text or its language.
_SAMPLE = (
    "When the old man ( a doctor from Reykjavik ) came home in 1990 , she asked : \" Why did n't you tell us "
    'that it was too late ? " Prices of these well - known products have risen by 5 % , and nobody can say more .'
)


class LowRankUpdate(nn.Module):
    """Adds the product of two low-rank matrices to a frozen one (Hu et al. 2022)."""

    def __init__(self, output_size: int, input_size: int) -> None:
        super().__init__()
        self.up = nn.Parameter(torch.zeros(output_size, RANK))
        self.down = nn.Parameter(torch.randn(RANK, input_size) / input_size**0.5)

    def forward(self, weight: torch.Tensor) -> torch.Tensor:
        return torch.addmm(weight, self.up, self.down)


class Encoder:
    def __init__(self, files: EncoderFiles, layers: int, device: torch.device) -> None:
        self.files = files
        tokenizer, model = pretrained.load_pretrained(files, layers)
        self.fingerprint = pretrained.compute_fingerprint(tokenizer, model)
        self.device = device
        self.model = model.to(device)
        with self._reject_unsupported_family():
            position_count = getattr(model.config, "max_position_embeddings", MAX_WINDOW)
            self.splitter = PieceSplitter(tokenizer, position_count)
            if self.splitter.window < 2:
                raise ValueError(f"its maximum input length is {min(position_count, tokenizer.model_max_length)}")
            self.layers = model.config.num_hidden_layers
            self.width = 2 * model.config.hidden_size
            self._run_probe()

    @contextmanager
    def _reject_unsupported_family(self) -> Iterator[None]:
        try:
            yield
        except Exception as error:  # Each architecture fails with a different exception.
            raise InputError(
                f"an `encoder` of type {self.model.config.model_type} is not supported ({summarize_error(error)}); "
                "choose a BERT or RoBERTa model, such as FacebookAI/xlm-roberta-base",
                self.files.name,
            ) from None

    @torch.no_grad()
    def _run_probe(self) -> None:
        """Encodes a padded batch, so that an unsupported architecture fails before any real work."""
        vectors = self(self.splitter.build_batch(self.splitter.split_words([["a", "man"], ["a"]])))
        if vectors.shape != (2, 2, self.width):
            raise ValueError(f"its word vectors have shape {tuple(vectors.shape)}, expected {(2, 2, self.width)}")

    def _get_linear_layers(self) -> dict[str, nn.Linear]:
        return {name: module for name, module in self.model.named_modules() if isinstance(module, nn.Linear)}

    def add_updates(self) -> dict[str, nn.Parameter]:
        """Makes the encoder trainable, through the parameters that this returns."""
        parameters: dict[str, nn.Parameter] = {}
        for name, linear in self._get_linear_layers().items():
            update = LowRankUpdate(linear.out_features, linear.in_features).to(self.device)
            parametrize.register_parametrization(linear, "weight", update)
            parameters.update(update.named_parameters(name))
        return parameters

    def merge_updates(self, parameters: Mapping[str, torch.Tensor]) -> None:
        """Adds trained updates to the weights, after which they cost no time."""
        for name, linear in self._get_linear_layers().items() if parameters else ():
            up, down = (parameters[f"{name}.{part}"].to(linear.weight) for part in ("up", "down"))
            linear.weight.data = torch.addmm(linear.weight, up, down)

    def reduce_precision(self, dtype: torch.dtype | None = None) -> None:
        """Makes inference faster. The encoder cannot be trained afterwards."""
        sample = self.splitter.build_batch(self.splitter.split_words([_SAMPLE.split()]))
        with self._reject_unsupported_family():
            replace_linear_layers(self.model, dtype or select_dtype(self.device), lambda: self(sample))
            self._run_probe()

    def encode_sentences(self, sentences: Sequence[Words]) -> list[torch.Tensor]:
        """(n, width) for each sentence. Sentences with similar piece counts share a batch."""
        piece_ids = self.splitter.split_words(sentences)
        indices_by_width = defaultdict(list)
        for index, words in enumerate(piece_ids):
            indices_by_width[math.ceil(sum(map(len, words)) / WIDTH_STEP) * WIDTH_STEP].append(index)
        vectors: dict[int, torch.Tensor] = {}
        for width, indices in indices_by_width.items():
            for batch in split_into_batches(indices, width, BATCH_PIECES):
                padded_vectors = self(self.splitter.build_batch([piece_ids[index] for index in batch], width))
                vectors.update(zip(batch.tolist(), padded_vectors, strict=True))
        return [vectors[index][: len(words)] for index, words in enumerate(sentences)]

    def __call__(self, pieces: Pieces) -> torch.Tensor:
        """(B, n, width): the middle and the last layer at each word's last piece."""
        ids, mask, last_pieces = (tensor.to(self.device) for tensor in pieces)
        states = self.model(input_ids=ids, attention_mask=mask, output_hidden_states=True).hidden_states
        selected_layers = (states[(self.layers + 1) // 2], states[-1])
        if any(layer.shape[:2] != ids.shape for layer in selected_layers):
            raise ValueError(f"its layers do not have one vector for each of {ids.shape[1]} tokens")
        vectors = torch.stack([layer.flatten(0, 1)[last_pieces] for layer in selected_layers], dim=2).float()
        return nn.functional.layer_norm(vectors, vectors.shape[-1:]).flatten(2)
