"""A graph is a sequence of layers. These are the only two passes over it."""

from dataclasses import dataclass
from typing import Protocol


class Layer[M](Protocol):
    """Nodes with a common operation. A layer holds the wiring; the messages hold values and weights."""

    def upward(self, messages: M) -> None:
        """Compute this layer's values from those of earlier layers."""

    def downward(self, messages: M) -> None:
        """Propagate the adjoints of this layer's nodes to their children and to the weights."""


@dataclass(frozen=True)
class Graph[M]:
    """`size` nodes in `layers`, children before parents. The last node is the root."""

    size: int
    layers: tuple[Layer[M], ...]

    def upward(self, messages: M) -> None:
        for layer in self.layers:
            layer.upward(messages)

    def downward(self, messages: M) -> None:
        """Reverse-mode differentiation (Darwiche 2003), from the adjoints seeded in `messages`."""
        for layer in reversed(self.layers):
            layer.downward(messages)
