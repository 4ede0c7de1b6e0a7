"""Runs a stored scorer over its encoder."""

from collections.abc import Iterator, Sequence

import torch
from torch.nn.utils.rnn import pad_sequence

from pcfgspn.errors import InputError
from pcfgspn.scorer.interface import Scores, Words
from pcfgspn.scorer.neural.devices import find_device, limit_torch_threads
from pcfgspn.scorer.neural.encoder.hub import locate_encoder
from pcfgspn.scorer.neural.encoder.model import Encoder
from pcfgspn.scorer.neural.network import NetworkSizes, SpanNetwork, to_tensors
from pcfgspn.scorer.stored import StoredScorer, report_damage

BATCH_CELLS = 20_000


class EncoderScorer:
    """A `SpanScorer`."""

    def __init__(self, stored: StoredScorer, encoder_name: str, device: str, threads: int) -> None:
        assert stored.encoder is not None
        self.phrases = stored.phrases
        self.tags = stored.tags
        self.weight = stored.weight
        self._threads = threads
        torch_device = find_device(device)
        files = locate_encoder(encoder_name, stored.encoder.revision if encoder_name == stored.encoder.name else None)
        with limit_torch_threads(threads):
            self._encoder = Encoder(files, stored.encoder.layer_count, torch_device)
            if self._encoder.fingerprint != stored.encoder.fingerprint:
                raise InputError(
                    f"these are not the weights of {stored.encoder.name} that the scorer was trained on; "
                    "give a directory with those as `encoder`, or estimate the grammar again",
                    encoder_name,
                )
            with torch.device("meta"):  # Skips the random initialization.
                self._network = SpanNetwork(NetworkSizes(self._encoder.width), len(self.phrases), len(self.tags))
            with report_damage():
                self._network.load_state_dict(to_tensors(stored.network), assign=True)
                self._encoder.merge_updates(to_tensors(stored.encoder.updates))
            self._network.to(torch_device).eval()
            self._encoder.reduce_precision()

    def compute_scores(self, sentences: Sequence[Words]) -> list[Scores]:
        """Fastest for `sentences` in order of length."""
        with torch.inference_mode(), limit_torch_threads(self._threads):
            vectors = self._encoder.encode_sentences(sentences)
            return [scores for batch in _group_into_batches(vectors) for scores in self._score_batch(batch)]

    def _score_batch(self, vectors: list[torch.Tensor]) -> Iterator[Scores]:
        lengths = list(map(len, vectors))
        logits = self._network(pad_sequence(vectors, batch_first=True), lengths)
        spans = logits.spans.cpu().numpy()
        tags = (logits.tags - logits.tags.amax(dim=2, keepdim=True)).cpu().numpy()
        for index, length in enumerate(lengths):
            yield Scores(spans[index, : length + 1, : length + 1], tags[index, :length])


def _group_into_batches(vectors: list[torch.Tensor]) -> Iterator[list[torch.Tensor]]:
    """Runs of sentences with at most `BATCH_CELLS` spans, padding included."""
    batch: list[torch.Tensor] = []
    max_length = 0
    for sentence_vectors in vectors:
        if batch and (len(batch) + 1) * (max(max_length, len(sentence_vectors)) + 1) ** 2 > BATCH_CELLS:
            yield batch
            batch = []
            max_length = 0
        batch.append(sentence_vectors)
        max_length = max(max_length, len(sentence_vectors))
    if batch:
        yield batch
