"""The distributions of `pcfgspn.torch` by listing every tree, and small random cases to compare them on."""

from dataclasses import dataclass
from functools import cache
from itertools import product

import torch

from pcfgspn.torch import PCFG, LowRankPCFG, TreeCRF


@cache
def enumerate_trees(start, end, phrase_labels, word_labels):
    """Each tree as its nodes (start, end, label), top first, and its rules (parent, left, right)."""
    if end - start == 1:
        return [([(start, end, label)], []) for label in word_labels]
    return [
        ([(start, end, label), *left, *right], [(label, left[0][2], right[0][2]), *left_rules, *right_rules])
        for split in range(start + 1, end)
        for (left, left_rules), (right, right_rules), label in product(
            enumerate_trees(start, split, phrase_labels, word_labels),
            enumerate_trees(split, end, phrase_labels, word_labels),
            phrase_labels,
        )
    ]


@dataclass
class TreeList:
    """The possible trees of one sentence."""

    scores: torch.Tensor  # (trees,)
    indicators: torch.Tensor  # (trees, n + 1, n + 1, labels)

    @property
    def log_partition(self):
        return self.scores.logsumexp(0)

    @property
    def marginals(self):
        return torch.tensordot(self.scores.softmax(0), self.indicators, 1)

    @property
    def entropy(self):
        return -(self.scores.softmax(0) * self.scores.log_softmax(0)).sum()

    def find_index(self, tree):
        return (self.indicators == tree).flatten(1).all(1).nonzero().item()


@dataclass
class Case:
    kind: type
    tensors: dict
    lengths: list

    def build_distribution(self, *tensors):
        return self.kind(**dict(zip(self.tensors, tensors or self.tensors.values(), strict=True)), lengths=self.lengths)

    def _get_item_tensor(self, name, item, axes):
        tensor = self.tensors[name].double()
        return tensor[item] if tensor.ndim > axes else tensor

    def _score_rules(self, item, parents, lefts, rights):
        if self.kind is PCFG:
            return self._get_item_tensor("rules", item, 3)[parents, lefts, rights]
        factors = zip(("heads", "lefts", "rights"), (parents, lefts, rights), strict=True)
        terms = sum(self._get_item_tensor(name, item, 2)[labels] for name, labels in factors)
        is_possible = (terms > -torch.inf).any(-1)
        return terms.masked_fill(~is_possible[..., None], 0).logsumexp(-1).masked_fill(~is_possible, -torch.inf)

    def list_trees(self, item):
        length = self.lengths[item]
        if self.kind is TreeCRF:
            shape = self.tensors["spans"].shape[1:]
            phrase_labels = word_labels = range(shape[2])
        else:
            _, n, tag_count = self.tensors["leaves"].shape
            phrase_labels = range(self.tensors["root"].shape[-1])
            word_labels = range(len(phrase_labels), len(phrase_labels) + tag_count)
            shape = (n + 1, n + 1, word_labels.stop)
            if length == 1:
                return TreeList(torch.zeros(0).double(), torch.zeros(0, *shape).double())
        nodes, rules = map(torch.tensor, zip(*enumerate_trees(0, length, phrase_labels, word_labels), strict=True))
        starts, ends, labels = nodes.unbind(2)
        if self.kind is TreeCRF:
            scores = self._get_item_tensor("spans", item, 3)[starts, ends, labels].sum(1)
        else:
            is_word = ends - starts == 1
            words = (starts[is_word], labels[is_word] - word_labels.start)
            scores = self._get_item_tensor("root", item, 1)[labels[:, 0]] + self._score_rules(
                item, *rules.unbind(2)
            ).sum(1)
            scores = scores + self._get_item_tensor("leaves", item, 2)[words].view(len(nodes), -1).sum(1)
            if "spans" in self.tensors:
                spans = self._get_item_tensor("spans", item, 0)
                phrases = (starts[~is_word], ends[~is_word], labels[~is_word])[: spans.ndim]
                scores = scores + spans[phrases].view(len(nodes), -1).sum(1)
        indicators = torch.zeros(len(nodes), *shape, dtype=torch.float64)
        indicators[torch.arange(len(nodes))[:, None], starts, ends, labels] = 1
        return TreeList(scores[scores > -torch.inf], indicators[scores > -torch.inf])


def generate_case(kind, seed=0, lengths=(4, 2, 3), *, sizes=(2, 2, 2), batched=(), spans=None, spread=1.0, zeros=0.0):
    """`sizes` are N, T and R. `batched` names tensors with a batch axis. `zeros` is the fraction of -inf."""
    generator = torch.Generator().manual_seed(seed)
    count, n = len(lengths), max(lengths)
    nonterminals, tags, rank = sizes
    symbols = nonterminals + tags
    chart = (count, n + 1, n + 1)
    shapes = {
        PCFG: {"root": (nonterminals,), "rules": (nonterminals, symbols, symbols), "leaves": (count, n, tags)},
        LowRankPCFG: {
            "root": (nonterminals,),
            "heads": (nonterminals, rank),
            "lefts": (symbols, rank),
            "rights": (symbols, rank),
            "leaves": (count, n, tags),
        },
        TreeCRF: {"spans": (*chart, nonterminals)},
    }[kind]
    if spans and kind is not TreeCRF:
        shapes["spans"] = (*chart, nonterminals) if spans == "labelled" else chart
    tensors = {}
    for name, shape in shapes.items():
        logs = spread * torch.randn((count,) * (name in batched) + shape, generator=generator, dtype=torch.float64)
        logs[torch.rand(logs.shape, generator=generator) < zeros] = -torch.inf
        tensors[name] = logs.requires_grad_()
    return Case(kind, tensors, list(lengths))
