"""Random problems for the engine, with reference answers from linear algebra and from enumeration.

Nothing here uses the engine's recurrences: requirements are handled by inclusion-exclusion.
"""

from dataclasses import dataclass, replace
from itertools import combinations, product

import numpy as np

from pcfgspn.graph.closure import Closure
from pcfgspn.graph.graph import Graph
from pcfgspn.graph.native.arena import Arena
from pcfgspn.graph.semirings import COMPLEX_STEP
from pcfgspn.graph.vector.backtracking import Backtracker
from pcfgspn.graph.vector.choices import Hyperedges
from pcfgspn.graph.vector.layers import Bilinear, BilinearRules, Input, Rows
from pcfgspn.graph.vector.messages import Messages, Outputs
from pcfgspn.graph.vector.node_evidence import BLOCKED, PLAIN, NodeEvidence
from pcfgspn.graph.vector.tables.low_rank import Factors, LowRankTable
from pcfgspn.graph.vector.wiring import Wiring
from pcfgspn.parsing.topology import get_chart_topology

LABELS = 5
GROUPS = np.array([0, 1, 0, 2, 3], np.int32)
ITEMS = 3
STEP = 1e-30


def build_chart(length):
    return get_chart_topology(length).wiring


def build_chain(length):
    """A chain: each node joins an input to the node before it, as a step of the backward algorithm does."""
    return Wiring.from_pairs(length, [[(length - 2 - t, length + t - 1)] for t in range(length - 1)])


def to_entries(arithmetic, weights):
    """Semiring entries for `weights`. Complex entries carry a step along the exponent, as for entropies."""
    if arithmetic.counting:
        weights = np.ones(len(weights))
    if arithmetic.dtype is complex:
        weights = weights ** (1 + 1j * COMPLEX_STEP)
    return arithmetic.semiring.lift(weights).astype(arithmetic.dtype)


class FactoredRulesTable(LowRankTable):
    """The low-rank table for listed rules, by the exact factorisation that has one rank-1 term for each rule."""

    @staticmethod
    def supports(semiring, rules):
        return semiring.scaled and rules.weights.dtype.kind == "f"

    def __init__(self, semiring, rules):
        one_hot = np.eye(rules.size, dtype=rules.weights.dtype)
        # Every factor has a third of the log weight, so that none can be ignored.
        heads, lefts, rights = (one_hot[:, labels] * np.cbrt(rules.weights) for labels in rules[1:4])
        inner = slice(len(rules.inner))
        super().__init__(Factors(lefts[inner], rights[inner], lefts, rights, heads[inner]), rules.size, Arena())

    def counts(self, tally):
        """The heads, the left factors and the right factors each give the counts, and must agree."""
        products = zip(self.factors, self.get_derivatives(tally), strict=True)
        inner_left, inner_right, outer_left, outer_right, counts = ((a * b).sum(axis=0) for a, b in products)
        tolerance = 1000 * np.finfo(tally.dtype).eps
        for other in inner_left + outer_left, inner_right + outer_right:
            np.testing.assert_allclose(other, counts, rtol=tolerance, atol=tolerance / 100)
        return counts


@dataclass(frozen=True)
class Problem:
    """Weights are real numbers. Edges and rules are sorted by their first column, the parent."""

    wiring: Wiring
    leaves: Rows
    inputs: np.ndarray
    rules: np.ndarray  # (R, 3)
    rule_weights: np.ndarray
    edges: np.ndarray  # (E, 2)
    edge_weights: np.ndarray
    evidence: NodeEvidence | None
    outputs: Outputs
    inner_count: int = LABELS  # Later labels occur only at inputs.

    @property
    def size(self):
        return self.wiring.child_ranges.first + len(self.wiring)

    @property
    def graph(self):
        layers = Input(0, self.wiring.child_ranges.first, "leaves", "edges"), Bilinear(self.wiring, "rules", "edges")
        return Graph(self.size, layers)

    def build_closure(self, semiring, weights, may_diverge=False):
        return Closure(semiring, LABELS, *self.edges.T, weights, may_diverge)

    def build_rules(self, arithmetic):
        weights = to_entries(arithmetic, self.rule_weights)
        return BilinearRules(LABELS, *self.rules.T, weights, np.arange(self.inner_count), np.arange(LABELS), True)

    def upward(self, arithmetic, table, root_only=False):
        semiring, dtype, counting = arithmetic
        edge_weights = to_entries(arithmetic._replace(dtype=np.result_type(dtype, float)), self.edge_weights)
        tables = {
            "leaves": self.leaves._replace(weights=to_entries(arithmetic, self.leaves.weights)),
            "rules": table(semiring, self.build_rules(arithmetic)),
            "edges": self.build_closure(semiring, edge_weights, counting).compile(dtype),
        }
        messages = Messages(
            arithmetic, (self.size, LABELS), tables, self.inputs, evidence=self.evidence, root_only=root_only
        )
        self.graph.upward(messages)
        return messages

    def downward(self, messages, item_weights=(1.0,) * ITEMS, all_labels=False):
        """Returns the expected counts of the leaves, the rules and the edges."""
        tallies = messages.new_tallies(["leaves", "rules", "edges"])
        if isinstance(messages.tables["rules"], LowRankTable):
            tallies["rules"] = tallies["rules"].astype(messages.dtype)
        messages.seed(self.outputs, np.array(item_weights), tallies, all_labels)
        self.graph.downward(messages)
        return {name: messages.tables[name].counts(tally) for name, tally in tallies.items()}

    def build_backtracker(self, messages):
        """Edges are numbered as the closure's edges, then the rules."""
        labels = np.arange(LABELS + 1)
        unary = np.searchsorted(self.edges[:, 0], labels)
        binary = len(self.edges) + np.searchsorted(self.rules[:, 0], labels)
        children = np.vstack([self.edges[:, [1, 1]], self.rules[:, 1:]]).astype(np.int32)
        log_weights = np.log(np.append(self.edge_weights, self.rule_weights))
        starts = np.array([0 * labels, unary, binary])
        edges = Hyperedges.from_arrays(starts, children, log_weights, np.full(LABELS, -np.inf))
        leaves = self.leaves._replace(weights=np.log(self.leaves.weights))
        return Backtracker(messages, self.wiring, edges, leaves, self.size - 1, 0)

    def get_node_evidence(self, item, node):
        """A node's evidence weight for each label, and its required groups."""
        row = PLAIN if self.evidence is None else self.evidence.rows[item, node]
        if row < 0:
            return np.full(LABELS, float(row == PLAIN)), set()
        return np.exp(self.evidence.log_weights[row, GROUPS]), set(self.evidence.required[row].tolist()) - {-1}

    def compute_total(self, item, at=None, factors=1.0, perturbation=0.0):
        """Z, with extra `factors` on the evidence weights and a `perturbation` of the sums of node `at`."""
        closure = np.zeros((LABELS, LABELS), complex)
        np.add.at(closure, tuple(self.edges.T), self.edge_weights)
        values = []
        for node in range(self.size):
            sums = np.zeros(LABELS, complex)
            if node < self.wiring.child_ranges.first:
                row = slice(*self.leaves.starts[self.inputs[item, node] :][:2])
                np.add.at(sums, self.leaves.labels[row], self.leaves.weights[row])
            else:
                parents, lefts, rights = self.rules.T
                for left, right in self.wiring.list_pairs(node):
                    np.add.at(sums, parents, self.rule_weights * values[left][lefts] * values[right][rights])
            label_weights, required = self.get_node_evidence(item, node)
            if node == at:
                label_weights = label_weights * factors
                sums += perturbation
            terms = []
            for count in range(len(required) + 1):
                for absent in combinations(required, count):
                    masked = np.where(np.isin(GROUPS, absent), 0, label_weights)
                    terms.append(
                        (-1) ** count * np.linalg.solve(np.eye(LABELS) - masked[:, None] * closure, masked * sums)
                    )
            value = np.sum(terms, axis=0)
            for part, noise in (value.real, np.abs(np.real(terms)).max()), (value.imag, np.abs(np.imag(terms)).max()):
                part[np.abs(part) < 1e-13 * noise] = 0  # Cancellation error
            values.append(value)
        nodes, labels, log_weights = self.outputs
        return (np.exp(log_weights) * np.array(values)[nodes, labels]).sum()

    def compute_totals(self):
        return np.array([self.compute_total(item).real for item in range(ITEMS)])

    def compute_counts(self, name, item_weights):
        """The derivatives of the weighted sum of log Z by the logs of a table's weights, by complex steps."""
        weights = {"leaves": self.leaves.weights, "rules": self.rule_weights, "edges": self.edge_weights}[name]
        counts = np.zeros(len(weights))
        for index in range(len(weights)):
            perturbed = weights * (1 + 1j * STEP * (np.arange(len(weights)) == index))
            change = {"rules": {"rule_weights": perturbed}, "edges": {"edge_weights": perturbed}}.get(name)
            problem = replace(self, **change or {"leaves": self.leaves._replace(weights=perturbed)})
            for item, weight in enumerate(item_weights):
                total = problem.compute_total(item)
                counts[index] += weight * total.imag / total.real / STEP if total.real else 0
        return counts

    def list_derivations(self, item, node, label, min_weight, above=frozenset()):
        """Each derivation of weight at least `min_weight`, as its weight and its (edge, label, node) in preorder.

        It is complete if no weight times its evidence exceeds 1. `above` are the groups higher in the node's chain.
        """
        label_weights, required = self.get_node_evidence(item, node)
        above = above | {GROUPS[label]}
        options = []
        if required <= above and node < self.wiring.child_ranges.first:
            row = range(*self.leaves.starts[self.inputs[item, node] :][:2])
            options += [(~e, self.leaves.weights[e], []) for e in row if self.leaves.labels[e] == label]
        elif required <= above:
            for (left, right), r in product(self.wiring.list_pairs(node), np.flatnonzero(self.rules[:, 0] == label)):
                children = [(left, self.rules[r, 1], frozenset()), (right, self.rules[r, 2], frozenset())]
                options.append((len(self.edges) + r, self.rule_weights[r], children))
        for e in np.flatnonzero(self.edges[:, 0] == label):
            options.append((e, self.edge_weights[e], [(node, self.edges[e, 1], above)]))
        derivations = []
        for edge, weight, children in options:
            weight *= label_weights[label]
            partial = [(weight, ((edge, label, node),))] if weight >= min_weight and weight else []
            for child, child_label, child_above in children:
                partial = [
                    (prefix_weight * below, steps + more)
                    for prefix_weight, steps in partial
                    for below, more in self.list_derivations(
                        item, child, child_label, min_weight / prefix_weight, child_above
                    )
                ]
            derivations += partial
        return derivations


def make_random_evidence(rng, wiring, kind, max_weight):
    size = wiring.nodes.stop
    if kind == "none":
        return None
    log_weights = np.log(rng.uniform(0.5, max_weight, (6, 4)))
    log_weights[rng.random(log_weights.shape) < 0.1] = -np.inf
    required = rng.choice([-1, -1, -1, 0, 1, 2, 3], (6, 3 * (kind == "required"))).astype(np.int32)
    rows = rng.choice([PLAIN] * 8 + [BLOCKED] * (size > 5) + [*range(6)], (ITEMS, size)).astype(np.int32)
    # With more evidence, a large problem would have no derivation. A chain cannot bypass a blocked node.
    evidence_count = 12 if wiring.max_pair_count > 1 or size < 12 else 3
    rows[rng.random(rows.shape) > evidence_count / size] = PLAIN
    return NodeEvidence(rows, log_weights, required, GROUPS)


def make_random_problem(seed, wiring, evidence_kind, cyclic=True, rule_count=30, max_weight=1.6, inner_count=LABELS):
    """`evidence_kind` is "none", "weights" or "required". No cycle diverges: each label's edges sum to at most 0.6."""
    rng = np.random.default_rng(seed)
    size = wiring.child_ranges.first + len(wiring)
    labels = rng.integers(LABELS, size=12).astype(np.uint32)
    leaves = Rows(np.array([0, 3, 7, 12]), labels, rng.uniform(0.1, 1, 12))
    rules = np.argwhere(np.ones((inner_count, LABELS, LABELS)))
    rules = rules[np.sort(rng.choice(len(rules), rule_count, replace=False))]
    edges = rng.integers(LABELS, size=(9, 2))
    edges = edges[(edges[:, 0] < edges[:, 1]) | cyclic]
    edges = edges[(edges[:, 0] < inner_count) | (edges[:, 1] >= inner_count)]
    edges = edges[np.argsort(edges[:, 0])]
    edge_weights = rng.uniform(0.2, 0.6, len(edges)) / np.bincount(edges[:, 0])[edges[:, 0]]
    inputs = rng.integers(3, size=(ITEMS, wiring.child_ranges.first))
    outputs = Outputs(np.array([size - 1]), np.array([0]), np.zeros(1))
    rule_weights = rng.uniform(0.1, 1, rule_count)
    evidence = make_random_evidence(rng, wiring, evidence_kind, max_weight)
    return Problem(wiring, leaves, inputs, rules, rule_weights, edges, edge_weights, evidence, outputs, inner_count)
