"""The networks of a neural PCFG (Kim, Dyer and Rush 2019), which compute each rule's weight from embeddings."""

from typing import NamedTuple

import torch
from torch import Tensor, nn

DIMENSIONS = 256


class LogWeights(NamedTuple):
    root: Tensor  # (N + T,): a preterminal root derives a one-word sentence
    rules: Tensor  # (N, N + T, N + T)
    emissions: Tensor  # (T, V)


class _Residual(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.layers = nn.Sequential(
            nn.Linear(DIMENSIONS, DIMENSIONS), nn.ReLU(), nn.Linear(DIMENSIONS, DIMENSIONS), nn.ReLU()
        )

    def forward(self, vectors: Tensor) -> Tensor:
        return vectors + self.layers(vectors)


def _build_perceptron(outputs: int) -> nn.Sequential:
    return nn.Sequential(nn.Linear(DIMENSIONS, DIMENSIONS), _Residual(), _Residual(), nn.Linear(DIMENSIONS, outputs))


class NeuralPCFG(nn.Module):
    """With N nonterminals, T preterminals and V words. `reset_parameters` or loading initialises it."""

    def __init__(self, nonterminals: int, preterminals: int, words: int) -> None:
        super().__init__()
        self._symbols = nonterminals + preterminals
        with torch.device("meta"):  # Default initialisation would consume the global random state.
            self.start = nn.Parameter(torch.empty(1, DIMENSIONS))
            self.nonterminals = nn.Parameter(torch.empty(nonterminals, DIMENSIONS))
            self.preterminals = nn.Parameter(torch.empty(preterminals, DIMENSIONS))
            self.to_root = _build_perceptron(self._symbols)
            self.to_children = nn.Linear(DIMENSIONS, self._symbols**2)
            self.to_word = _build_perceptron(words)
        self.to_empty(device="cpu").float()

    @torch.no_grad()
    def reset_parameters(self, generator: torch.Generator) -> None:
        for parameter in self.parameters():
            if parameter.ndim > 1:
                nn.init.xavier_uniform_(parameter, generator=generator)
            else:
                parameter.zero_()
        # With the paper's small embeddings, symmetry between the symbols breaks slowly.
        self.nonterminals.normal_(generator=generator)
        self.preterminals.normal_(generator=generator)

    def forward(self) -> LogWeights:
        return LogWeights(
            root=self.to_root(self.start)[0].log_softmax(0),
            rules=self.to_children(self.nonterminals).log_softmax(1).view(-1, self._symbols, self._symbols),
            emissions=self.to_word(self.preterminals).log_softmax(1),
        )
