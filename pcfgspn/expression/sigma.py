"""An SPN as Sigma predicates and conditionals (Joshi, Rosenbloom and Ustun, Tables 1 and 2, corrected).

`run` models Sigma's one-way message passing, in order to count its messages. It does not run Sigma.
"""

import json
import math
import re
from collections import Counter
from collections.abc import Iterator
from functools import cached_property
from typing import NamedTuple

import numpy as np

from pcfgspn.expression.evidence import Evidence, build_zero_evidence_error, encode_evidence
from pcfgspn.expression.graph import ExpressionGraph
from pcfgspn.expression.nodes import Indicator, Node, Product, Sum, Table

# Node n has the predicates 3n + ALPHA, 3n + BETA and 3n + GAMMA.
ALPHA, BETA, GAMMA = range(3)
DIRECTIONS = ("Bottom-Up", "Top-Down", "Posterior")
PREDICATES = {
    "indicator": ("perceive", "indicator_beta", "indicator_gamma"),
    "sum": ("sum_alpha", "sum_beta", "sum_gamma"),
    "product": ("prod_alpha", "prod_beta", "prod_gamma"),
}


class Conditional(NamedTuple):
    """Adds the product of its conditions and its function, divided by its divisor, to its action's predicate."""

    conditions: tuple[int, ...]
    action: int
    function: float | None = None
    divisor: int | None = None


class SigmaResult(NamedTuple):
    """`posteriors` are the gamma predicates. One message is one condition read, or one action taken."""

    log_evidence: float
    posteriors: dict[Node, float]
    messages: int


class SigmaModel:
    """The translation of a valid SPN. A table is read as a weighted sum of products of indicators."""

    def __init__(self, graph: ExpressionGraph) -> None:
        graph.check_valid()
        self.graph = graph
        self.nodes: list[Node] = []
        self.indices: dict[Node, int] = {}
        self._indicators: dict[tuple[str, int], int] = {}
        bottom_up = []
        for node in graph.nodes:
            if isinstance(node, Indicator):
                self.indices[node] = self._add_indicator(node)
                continue
            terms = self._list_terms(node)
            self.indices[node] = len(self.nodes)
            bottom_up += [Conditional(alphas, 3 * len(self.nodes), weight) for alphas, weight in terms]
            self.nodes.append(node)
        self.root = 3 * self.indices[graph.root]
        top_down = [
            Conditional((head + BETA, *alphas[:index], *alphas[index + 1 :]), alpha + BETA, weight)
            for alphas, head, weight, _ in reversed(bottom_up)
            for index, alpha in enumerate(alphas)
        ]
        posterior = [
            Conditional((alpha, alpha + BETA), alpha + GAMMA, None, self.root)
            for alpha in range(0, 3 * len(self.nodes), 3)
        ]
        self.conditionals = bottom_up + top_down + posterior

    def _add_indicator(self, node: Indicator) -> int:
        number = self._indicators.setdefault((node.variables[0].name, node.state), len(self.nodes))
        if number == len(self.nodes):
            self.nodes.append(node)
        return number

    def _list_terms(self, node: Node) -> list[tuple[tuple[int, ...], float | None]]:
        """A node's value as a sum of weighted products of alpha predicates."""
        if isinstance(node, Table):
            rows = [(map(Indicator, node.variables, at, strict=True), w) for at, w in np.ndenumerate(node.values)]
            return [(tuple(3 * self._add_indicator(leaf) for leaf in leaves), float(w)) for leaves, w in rows]
        alphas = tuple([3 * self.indices[child] for child in node.children])
        if not isinstance(node, Sum):
            return [(alphas, None)]
        weights = [1.0] * len(alphas) if node.weights is None else node.weights.tolist()
        return [((alpha,), weight) for alpha, weight in zip(alphas, weights, strict=True)]

    def run(self, evidence: Evidence | None = None) -> SigmaResult:
        """A predicate sends once it has received all its actions, and a conditional once it has all its conditions."""
        structure, predicates = self.graph.structure, 3 * len(self.nodes)
        starts, weights = structure.state_starts, encode_evidence(structure, evidence).weights.tolist()
        logs = [-math.inf] * predicates
        logs[self.root + BETA] = 0.0
        for (name, state), number in self._indicators.items():
            logs[3 * number] = _to_log(weights[starts[structure.indices[name]] + state])
        readers: list[list[int]] = [[] for _ in range(predicates)]
        unread, unwritten = [], [0] * predicates
        for index, (conditions, action, _, divisor) in enumerate(self.conditionals):
            for predicate in conditions if divisor is None else (*conditions, divisor):
                readers[predicate].append(index)
            unread.append(len(conditions) + (divisor is not None))
            unwritten[action] += 1
        sending = [predicate for predicate, count in enumerate(unwritten) if not count]
        firing = [index for index, count in enumerate(unread) if not count]
        messages = 0
        while sending or firing:
            while sending:
                for index in readers[sending.pop()]:
                    messages += 1
                    unread[index] -= 1
                    if not unread[index]:
                        firing.append(index)
            while firing:
                conditions, action, function, divisor = self.conditionals[firing.pop()]
                term = 0.0 if function is None else _to_log(function)
                for predicate in conditions:
                    term += logs[predicate]
                if term > -math.inf:
                    logs[action] = _add_logs(logs[action], term if divisor is None else term - logs[divisor])
                messages += 1
                unwritten[action] -= 1
                if not unwritten[action]:
                    sending.append(action)
        if logs[self.root] == -math.inf:
            raise build_zero_evidence_error()
        posteriors = {node: math.exp(logs[3 * number + GAMMA]) for node, number in self.indices.items()}
        outside = set(self.graph.variables) - set(self.graph.scope(self.graph.root))
        unused = sum(_to_log(sum(weights[starts[i] : starts[i + 1]])) for i in map(structure.get_index, outside))
        return SigmaResult(logs[self.root] + unused, posteriors, messages)

    @cached_property
    def _names(self) -> list[str]:
        """A unique name for each node."""
        names = [_quote_name(_get_name(node)) for node in self.nodes]
        counts = Counter(names)
        return [name if counts[name] == 1 else f"{name}#{number}" for number, name in enumerate(names)]

    def format_lines(self) -> Iterator[str]:
        """The model as text, with conditionals laid out as in Table 2."""
        patterns = []
        for node, name in zip(self.nodes, self._names, strict=True):
            kind = "indicator" if isinstance(node, Indicator) else "sum" if isinstance(node, Sum | Table) else "product"
            patterns += [f"{predicate} (node:{name})" for predicate in PREDICATES[kind]]
        yield from (f"PREDICATE {pattern}\n" for pattern in patterns)
        yield f"\nEVIDENCE {patterns[self.root + BETA]} 1\n"
        actions = [0] * len(patterns)
        for conditions, action, function, divisor in self.conditionals:
            actions[action] += 1
            read = [patterns[predicate] for predicate in conditions]
            read += [] if divisor is None else [f"1/{patterns[divisor]}"]
            yield (
                f"\nCONDITIONAL {DIRECTIONS[action % 3]}-{self._names[action // 3]}_{actions[action]}\n"
                + ("  Conditions: " + "\n              ".join(read) + "\n" if read else "")
                + f"  Actions: {patterns[action]}\n"
                + ("" if function is None else f"  Function: {function!r}\n")
            )


def count_binary_spn_messages(nodes: int, weighted_links: int, products: int) -> int:
    """The message count of `run`, for an SPN without tables whose products all have two children."""
    return 4 * nodes + 4 * weighted_links + 9 * products


def _get_name(node: Node) -> str:
    if node.name or isinstance(node, Indicator):
        return node.format_formula()
    if isinstance(node, Product) and len(node.children) == 2 and all(child.name for child in node.children):
        return "*".join(child.format_formula() for child in node.children)
    return type(node).__name__.lower()


def _quote_name(name: str) -> str:
    """`name`, quoted if it contains characters of the syntax."""
    return name if name.isprintable() and not re.search(r'[ ()"#]', name) else json.dumps(name)


def _to_log(weight: float) -> float:
    return math.log(weight) if weight else -math.inf


def _add_logs(a: float, b: float) -> float:
    return b if a == -math.inf else max(a, b) + math.log1p(math.exp(-abs(a - b)))
