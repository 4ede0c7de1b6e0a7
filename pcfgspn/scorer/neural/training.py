"""The training loop of every scorer."""

import math
import time
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import torch
from torch import nn

from pcfgspn.errors import InputError, logger
from pcfgspn.files import PathLike
from pcfgspn.scorer.neural.checkpoint import ScorerCheckpoint, Tensors
from pcfgspn.scorer.neural.devices import find_device, limit_torch_threads
from pcfgspn.scorer.neural.examples import BATCH_WORDS, TrainingExamples
from pcfgspn.scorer.neural.inputs import EmbeddingInputs, TrainingInputs
from pcfgspn.scorer.neural.network import SpanNetwork, to_half_arrays
from pcfgspn.scorer.stored import StoredEncoder, StoredScorer
from pcfgspn.trees.tree import Tree
lazy from pcfgspn.scorer.neural.encoder.inputs import EncoderInputs

LEARNING_RATE = 2e-3
WEIGHT_DECAY = 0.05
WARM_UP_FRACTION = 0.05  # Learning rates rise linearly over this fraction of the steps, and then fall to 0.
DEFAULT_STEPS = 2500  # Determines the default number of epochs, within the next two limits
MIN_DEFAULT_EPOCHS = 7
MAX_DEFAULT_EPOCHS = 30
REPORT_INTERVAL_SECONDS = 30


@dataclass(frozen=True)
class ScorerSettings:
    """See `estimate`. Without an `encoder`, the scorer is the built-in one."""

    encoder: str | None = None
    layers: int | None = None
    fine_tune: bool = False
    epochs: int | None = None
    device: str = "auto"
    seed: int = 0
    checkpoint: PathLike | None = None

    def __post_init__(self) -> None:
        for name, count in {"layers": self.layers, "epochs": self.epochs}.items():
            if count is not None and count < 1:
                raise InputError(f"`{name}` must be at least 1, got {count}")
        find_device(self.device)


def train_scorer(trees: Sequence[Tree], settings: ScorerSettings, thread_count: int) -> StoredScorer:
    """From normalized `trees`. On a CPU, the same settings give the same scorer, with or without interruptions."""
    device = find_device(settings.device)
    with limit_torch_threads(thread_count), torch.random.fork_rng([device] if device.type == "cuda" else []):
        torch.manual_seed(settings.seed)
        # The checkpoints of a frozen encoder hold its word vectors in batches of at most `BATCH_WORDS`.
        is_frozen = settings.encoder is not None and not settings.fine_tune
        epoch_count = 0 if is_frozen else settings.epochs or MIN_DEFAULT_EPOCHS
        examples = TrainingExamples(trees, epoch_count, settings.seed, device)
        inputs: TrainingInputs = (
            EmbeddingInputs(examples)
            if settings.encoder is None
            else EncoderInputs(examples, settings.encoder, settings.layers, settings.fine_tune)
        )
        return _ScorerTrainer(examples, inputs, settings).train()


class _ScorerTrainer:
    def __init__(self, examples: TrainingExamples, inputs: TrainingInputs, settings: ScorerSettings) -> None:
        self.examples = examples
        self.inputs = inputs
        self.settings = settings
        default_epochs = np.clip(DEFAULT_STEPS // len(examples.batches), MIN_DEFAULT_EPOCHS, MAX_DEFAULT_EPOCHS)
        self.epoch_count = settings.epochs or int(default_epochs)
        self.checkpoint = ScorerCheckpoint(settings.checkpoint, inputs.compute_digest(settings.seed)[:16])
        self._state_name = f"state-{self.epoch_count}" + "-fine-tuned" * settings.fine_tune

        self.network = SpanNetwork(inputs.sizes, len(examples.phrase_ids), len(examples.tag_ids), inputs.dropout)
        self.network.to(examples.device)
        self.parameters = {**dict(self.network.named_parameters()), **inputs.parameters}
        groups = [{"params": list(self.network.parameters())}, {"params": list(inputs.parameters.values())}]
        self.optimizer = torch.optim.AdamW(groups, betas=(0.9, 0.98), weight_decay=WEIGHT_DECAY, fused=True)

    def train(self) -> StoredScorer:
        if first_epoch := self._restore_state():
            logger.info(f"Resuming the scorer after epoch {first_epoch} of {self.epoch_count}.")
        if first_epoch < self.epoch_count:
            self.inputs.prepare(self.checkpoint)
        for epoch in range(first_epoch, self.epoch_count):
            loss = self._run_epoch(epoch) / self.examples.word_count
            self._save_state(epoch + 1)
            logger.info(f"Scorer, epoch {epoch + 1} of {self.epoch_count}: loss {loss:.3f} a word")

        labels = tuple(self.examples.phrase_ids), tuple(self.examples.tag_ids)
        network = to_half_arrays(dict(self.network.named_parameters()))
        if isinstance(stored_inputs := self.inputs.to_stored(), StoredEncoder):
            return StoredScorer(*labels, network, encoder=stored_inputs)
        return StoredScorer(*labels, network, embeddings=stored_inputs)

    def _run_epoch(self, epoch: int) -> float:
        """Returns the total loss. It is read only for reports, because reading it synchronizes a GPU."""
        generator = np.random.default_rng([self.settings.seed, epoch])
        torch.manual_seed(int(generator.integers(1 << 62)))
        batches = self.examples.batches
        total_loss = torch.zeros((), device=self.examples.device)
        last_report_time = time.monotonic()
        for step, batch_index in enumerate(generator.permutation(len(batches)).tolist()):
            if time.monotonic() > last_report_time + REPORT_INTERVAL_SECONDS:
                self._validate_loss(total_loss, epoch)
                logger.info(f"Scorer, epoch {epoch + 1} of {self.epoch_count}: {step / len(batches):.0%}")
                last_report_time = time.monotonic()
            total_loss += self._run_step(batch_index, (epoch + (step + 0.5) / len(batches)) / self.epoch_count)
        return self._validate_loss(total_loss, epoch)

    def _run_step(self, batch_index: int, progress: float) -> torch.Tensor:
        """Returns the batch's loss, or NaN if its gradient is not finite."""
        rate_factor = min(progress / WARM_UP_FRACTION, (1 - progress) / (1 - WARM_UP_FRACTION))
        for group, rate in zip(self.optimizer.param_groups, (LEARNING_RATE, self.inputs.learning_rate), strict=True):
            group["lr"] = rate * rate_factor
        batch = self.examples.batches[batch_index]
        sentence_count, length = batch.tags.shape
        loss = batch.compute_loss(self.network(self.inputs.compute_vectors(batch_index), [length] * sentence_count))
        self.optimizer.zero_grad()
        (loss / max(self.examples.batch_words, BATCH_WORDS)).backward()
        gradient_norm = nn.utils.clip_grad_norm_(self.parameters.values(), 1.0)
        self.optimizer.step()
        return loss.detach() + 0 * gradient_norm

    def _validate_loss(self, total_loss: torch.Tensor, epoch: int) -> float:
        if not math.isfinite(loss := total_loss.item()):
            raise InputError(
                f"the scorer's training diverged in epoch {epoch + 1}, with loss {loss:g}; "
                "try another `seed`, and check the weights of any `encoder`",
                self.settings.encoder,
            )
        return loss

    def _save_state(self, completed_epochs: int) -> None:
        tensors: Tensors = {"epochs": torch.tensor(completed_epochs), **self.parameters}
        for name, parameter in self.parameters.items():
            tensors.update({f"{name}/{key}": value for key, value in self.optimizer.state[parameter].items()})
        self.checkpoint.save(self._state_name, tensors)

    def _restore_state(self) -> int:
        """Returns the number of completed epochs."""
        tensors = self.checkpoint.load(self._state_name)
        if tensors is None:
            return 0
        for key, value in tensors.items():
            name, _, moment = key.partition("/")
            if moment:
                self.optimizer.state[self.parameters[name]][moment] = value.to(self.examples.device, copy=True)
            elif name in self.parameters:
                self.parameters[name].data.copy_(value)
        return int(tensors["epochs"])
