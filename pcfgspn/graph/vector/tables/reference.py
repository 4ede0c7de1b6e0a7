"""The inside recurrence and its adjoint, in plain array code. Every other table must agree with this one.

A node is a span, and each pair of its children is a split. With the semiring's sum and product,

    inside[node, a]   = the sum, over splits and rules a -> b c, of  W[a, b, c] inside[left, b] inside[right, c]
    outside[left, b] += the sum, over rules a -> b c, of             W[a, b, c] outside[node, a] inside[right, c]

and likewise on the right. These are the inside and outside algorithms (Baker 1979; Lari and Young 1990),
for any semiring (Goodman 1999). The second is the derivative of the first (Eisner 2016).
"""

import numpy as np

from pcfgspn.graph.semirings import Semiring
from pcfgspn.graph.vector.layers import Bilinear, BilinearRules
from pcfgspn.graph.vector.messages import Messages


class ReferenceTable:
    batch_bytes = 0

    @staticmethod
    def supports(semiring: Semiring, rules: BilinearRules) -> bool:
        return not semiring.scaled  # It has no per-node scales, so real sums run in log space.

    @staticmethod
    def cost(rules: BilinearRules) -> float:
        return np.inf

    def __init__(self, semiring: Semiring, rules: BilinearRules) -> None:
        self.semiring = semiring
        self.rules = rules
        self.tally_size = len(rules.weights)

    def upward(self, layer: Bilinear, messages: Messages) -> None:
        inside = messages.nodes.values  # (items, nodes, labels)
        times = self.semiring.times
        a, b, c = self.rules.parents, self.rules.lefts, self.rules.rights
        for node in layer.wiring.nodes:
            sums = np.full_like(inside[:, node], self.semiring.zero)
            for left, right in layer.wiring.list_pairs(node):
                self._scatter_add(sums, a, times(self.rules.weights, times(inside[:, left, b], inside[:, right, c])))
            layer.close(messages, node, sums)  # Applies the unary rules, and stores `inside[:, node]`.

    def downward(self, layer: Bilinear, messages: Messages) -> None:
        inside = messages.nodes.values
        outside = messages.adjoints  # Divided by the total weight, so that outside times inside is a posterior
        counts = messages.get_tally(layer.table)
        times = self.semiring.times
        a, b, c = self.rules.parents, self.rules.lefts, self.rules.rights
        for node in reversed(layer.wiring.nodes):
            above = times(self.rules.weights, layer.close_adjoint(messages, node)[:, a])  # (items, rules)
            for left, right in layer.wiring.list_pairs(node):
                self._scatter_add(outside[:, left], b, times(above, inside[:, right, c]))
                self._scatter_add(outside[:, right], c, times(above, inside[:, left, b]))
                if len(counts):
                    counts += np.exp(times(above, times(inside[:, left, b], inside[:, right, c]))).sum(axis=0)

    def _scatter_add(self, vectors: np.ndarray, labels: np.ndarray, terms: np.ndarray) -> None:
        """vectors[item, labels[r]] += terms[item, r], for each item and rule."""
        for vector, item_terms in zip(vectors, terms, strict=True):
            vector[:] = self.semiring.plus(vector, self.semiring.sum_into(len(vector), labels, item_terms))

    def counts(self, tally: np.ndarray) -> np.ndarray:
        return tally

    def estimate_workspace_bytes(self, inputs: int, nodes: int) -> int:
        return 0
