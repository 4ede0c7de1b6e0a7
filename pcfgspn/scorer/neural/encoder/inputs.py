"""An encoder's word vectors during training: cached if it is frozen, and computed in each step if it is fine-tuned."""

import hashlib
from functools import partial
from itertools import islice

import torch

from pcfgspn.errors import logger
from pcfgspn.scorer.neural.checkpoint import ScorerCheckpoint, Tensors
from pcfgspn.scorer.neural.encoder.hub import locate_encoder
from pcfgspn.scorer.neural.encoder.model import Encoder
from pcfgspn.scorer.neural.encoder.pieces import Pieces
from pcfgspn.scorer.neural.encoder.pretrained import count_layers
from pcfgspn.scorer.neural.examples import TrainingExamples
from pcfgspn.scorer.neural.network import NetworkSizes, to_half_arrays
from pcfgspn.scorer.stored import StoredEncoder

BLOCK_BATCHES = 20  # The batches in one checkpoint file of word vectors
MIN_DEFAULT_LAYERS = 6


class EncoderInputs:
    """`TrainingInputs`."""

    dropout = 0.25
    learning_rate = 1e-3

    def __init__(self, examples: TrainingExamples, name: str, layer_count: int | None, fine_tune: bool) -> None:
        files = locate_encoder(name)
        # Syntax is clearest in an encoder's middle layers, so by default the last third is omitted.
        layer_count = layer_count or max(MIN_DEFAULT_LAYERS, 2 * count_layers(files) // 3)
        self._encoder = Encoder(files, layer_count, examples.device)
        self._examples = examples
        self._pieces: list[Pieces] = []
        self._vectors: list[torch.Tensor] = []  # float16
        self.sizes = NetworkSizes(self._encoder.width)
        self.parameters = self._encoder.add_updates() if fine_tune else {}

    def compute_digest(self, seed: int) -> str:
        identity = (self._encoder.fingerprint, seed, [str(tree) for tree in self._examples.trees])
        return hashlib.sha256(ascii(identity).encode()).hexdigest()

    def prepare(self, checkpoint: ScorerCheckpoint) -> None:
        encoder, batches = self._encoder, self._examples.batches
        if self.parameters:
            encoder.model.train()
            for batch in batches:
                pieces = encoder.splitter.build_batch(encoder.splitter.split_words(batch.sentences))
                self._pieces.append(Pieces(*(tensor.to(encoder.device) for tensor in pieces)))
            return
        encoder.reduce_precision()
        for start in range(0, len(batches), BLOCK_BATCHES):
            logger.info(f"Encoding the words: {start / len(batches):.0%}")
            tensors = checkpoint.load_or_compute(f"words-{start}", partial(self._encode_block, start))
            self._vectors += [tensors[str(index)] for index in range(len(tensors))]

    @torch.no_grad()
    def _encode_block(self, start: int) -> Tensors:
        block = self._examples.batches[start : start + BLOCK_BATCHES]
        vectors = iter(self._encoder.encode_sentences([words for batch in block for words in batch.sentences]))
        stacks = (torch.stack(list(islice(vectors, len(batch.sentences)))) for batch in block)
        return {str(index): stack.half().cpu() for index, stack in enumerate(stacks)}

    def compute_vectors(self, batch_index: int) -> torch.Tensor:
        device = self._encoder.device
        if self._vectors:
            return self._vectors[batch_index].to(device).float()
        with torch.autocast("cuda", torch.bfloat16, enabled=device.type == "cuda"):
            return self._encoder(self._pieces[batch_index]).float()

    def to_stored(self) -> StoredEncoder:
        encoder, updates = self._encoder, to_half_arrays(self.parameters)
        return StoredEncoder(encoder.files.name, encoder.files.revision, encoder.fingerprint, encoder.layers, updates)
