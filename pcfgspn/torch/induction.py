"""`train(method="neural")`: Adam maximises the likelihood of a neural PCFG, which is exported as a `Grammar`."""

import copy
from collections.abc import Iterator, Mapping
from contextlib import contextmanager

import numpy as np
import torch
from torch import Tensor

from pcfgspn.errors import InputError
from pcfgspn.grammar.formats.weights import normalize_weights
from pcfgspn.graph.vector.node_evidence import BLOCKED
from pcfgspn.learning.methods import BatchEM, EStepResult, IterationContext, TrainingState, run_guided_passes
from pcfgspn.parsing.input.evidence_builder import Batch, build_evidence
from pcfgspn.torch.distributions.grammars import PCFG
from pcfgspn.torch.neural_pcfg import LogWeights, NeuralPCFG

BETAS = (0.75, 0.999)
MAX_GRADIENT_NORM = 3.0


class NeuralMethod(BatchEM):
    """The state's statistics are the concatenated network parameters and Adam moments."""

    def __post_init__(self) -> None:
        super().__post_init__()
        settings = self.settings
        self._scheduler = self._parser.scheduler
        self._networks = NeuralPCFG(settings.nonterminals, settings.preterminals, len(self.grammar.words))
        parameters = list(self._networks.parameters())
        self._adam = torch.optim.Adam(parameters, settings.learning_rate or 0.0, BETAS, fused=True)
        self._tensors: list[Tensor] = []
        for parameter in parameters:
            moments = self._adam.state[parameter]
            moments["step"] = torch.zeros((), dtype=torch.float32)
            moments["exp_avg"] = torch.zeros_like(parameter)
            moments["exp_avg_sq"] = torch.zeros_like(parameter)
            self._tensors += [parameter.detach(), *moments.values()]

    @property
    def statistics_size(self) -> int:
        return sum(tensor.numel() for tensor in self._tensors)

    def initialize_state(
        self, weights: np.ndarray, guide: Mapping[int, np.ndarray], rng: np.random.Generator
    ) -> TrainingState:
        """The networks are initialised randomly, so `weights` is ignored."""
        for tensor in self._tensors:
            tensor.zero_()
        self._networks.reset_parameters(torch.Generator().manual_seed(int(rng.integers(1 << 62))))
        with self._use_thread_count():
            state = self._export_state()
        if not guide:
            return state
        learner = copy.copy(self)
        learner.text = self.text.add_guide(guide)
        return run_guided_passes(learner, state, rng)

    def run_e_step(self, state: TrainingState, is_last: bool) -> EStepResult:
        return super().run_e_step(state, is_last=True)

    def update(self, state: TrainingState, e_step: EStepResult, context: IterationContext) -> TrainingState:
        self._load_statistics(state.statistics)
        corpus = self.text.corpus
        assert corpus.weights is not None
        usable = self.text.compute_parsed_mask(e_step.log_probs) & (corpus.lengths > 0)
        batches = _sample_batches(corpus.lengths, np.flatnonzero(usable), self.settings.batch_size, context.rng)
        # A constant normaliser gives each sentence the same weight, whatever the size of its batch.
        full_batch = self.settings.batch_size * corpus.weights.mean()
        with self._use_thread_count(), torch.enable_grad():
            for number, sentence_indices in enumerate(batches):
                batch = corpus.build_batch(sentence_indices)
                log_probs = self._compute_log_probs(self._networks(), batch)
                weighted = log_probs * torch.from_numpy(batch.weights / full_batch)
                self._adam.zero_grad()
                (-weighted[log_probs.isfinite()].sum()).backward()
                torch.nn.utils.clip_grad_norm_(self._networks.parameters(), MAX_GRADIENT_NORM)
                self._adam.step()
                context.report_progress((number + 1) / len(batches))
            return self._export_state()

    def _compute_log_probs(self, logs: LogWeights, batch: Batch) -> Tensor:
        """(B,), with the batch's evidence."""
        n = self.settings.nonterminals
        length = batch.words.shape[1]
        leaves = logs.emissions.T[torch.from_numpy(batch.words).long()]
        spans = self._build_span_weights(batch)
        if spans is not None:
            positions = torch.arange(length)
            leaves = leaves + spans[:, positions, positions + 1, n:]
        if length == 1:
            return (logs.root[n:] + leaves[:, 0]).logsumexp(1)
        return PCFG(logs.root[:n], logs.rules, leaves, spans=None if spans is None else spans[..., :n]).log_partition

    def _build_span_weights(self, batch: Batch) -> Tensor | None:
        """(B, n + 1, n + 1, N + T). A span has one label, so requiring one forbids the others."""
        evidence = build_evidence(self._scheduler.weights, batch)
        if (node_evidence := evidence.node_evidence) is None:
            return None
        symbols = self.settings.nonterminals + self.settings.preterminals
        label_log_weights = node_evidence.log_weights[:, :symbols].astype(np.float32)
        for required in node_evidence.required.T:
            is_other = (required[:, None] >= 0) & (required[:, None] < symbols) & (required[:, None] != range(symbols))
            label_log_weights[is_other] = -np.inf
        by_node = np.where(node_evidence.rows[..., None] >= 0, label_log_weights[node_evidence.rows.clip(0)], 0)
        by_node[node_evidence.rows == BLOCKED] = -np.inf
        graph = evidence.graph
        spans = np.zeros((len(by_node), graph.length + 1, graph.length + 1, symbols), np.float32)
        spans[:, graph.starts, graph.ends] = by_node
        return torch.from_numpy(spans)

    @torch.no_grad()
    def _export_state(self) -> TrainingState:
        weights = torch.cat([logs.flatten() for logs in self._networks()]).double().exp().numpy()
        if not np.isfinite(weights).all():
            raise InputError(
                f"the network weights are not finite; lower `learning_rate` from {self.settings.learning_rate}"
            )
        statistics = torch.cat([tensor.flatten() for tensor in self._tensors]).numpy()
        return TrainingState(normalize_weights(self.parents, weights), statistics)

    def _load_statistics(self, statistics: np.ndarray) -> None:
        if len(statistics) != self.statistics_size:
            raise InputError("`checkpoint` does not hold the networks' parameters; omit `resume`")
        parts = torch.from_numpy(statistics).split([tensor.numel() for tensor in self._tensors])
        for tensor, part in zip(self._tensors, parts, strict=True):
            tensor.copy_(part.view_as(tensor))

    @contextmanager
    def _use_thread_count(self) -> Iterator[None]:
        before = torch.get_num_threads()
        torch.set_num_threads(self._scheduler.executor.threads)
        try:
            yield
        finally:
            torch.set_num_threads(before)


def _sample_batches(
    lengths: np.ndarray, sentence_indices: np.ndarray, size: int, rng: np.random.Generator
) -> list[np.ndarray]:
    """The sentences at `sentence_indices` in random batches, each of one length."""
    sentence_indices = rng.permutation(sentence_indices)
    batches = []
    for length in np.unique(lengths[sentence_indices]):
        same_length = sentence_indices[lengths[sentence_indices] == length]
        batches += np.array_split(same_length, -(-len(same_length) // size))
    return [batches[number] for number in rng.permutation(len(batches))]
