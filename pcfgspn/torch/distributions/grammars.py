"""Grammars whose rules are a tensor, or a sum of products of factors."""

from collections.abc import Callable
from typing import NoReturn

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import pad

from pcfgspn.errors import InputError
from pcfgspn.parsing.listed_weights import ListedWeights
from pcfgspn.torch.distributions.autograd import compute_expected_counts, exclude_from_compile
from pcfgspn.torch.distributions.base import Decoder, TensorDistribution, to_validated_numpy
from pcfgspn.torch.distributions.engine import map_threads
from pcfgspn.torch.distributions.logs import LogMatrix, find_offset
from pcfgspn.torch.distributions.recurrence import Dense, LowRank, Parameterization, Potentials, RankSpace
from pcfgspn.torch.distributions.shapes import BatchLayout, Lengths, check_axes, check_shape, resolve_dtype


class _TensorGrammar(TensorDistribution):
    """A grammar in Chomsky normal form. Its labels are the N nonterminals, and then the T preterminals."""

    _parameterization: type[Parameterization]
    _list_rules: Callable[..., ListedWeights]  # From `root` and the rules of one sentence

    @exclude_from_compile
    def __init__(self, tensors: dict[str, Tensor], layouts: dict[str, tuple[str, ...]], lengths: Lengths) -> None:
        """`tensors` are the caller's, by name. `layouts` gives the axes of those that hold the rules."""
        dtype = resolve_dtype(tensors)
        sizes = _resolve_sizes(tensors, layouts)
        layout = BatchLayout(lengths, sizes["B"], sizes["n"], tensors["leaves"].device)
        super().__init__(layout, sizes["N+T"], dtype)
        word_count = layout.topology.length
        self._root = tensors["root"].to(dtype)
        self._leaves = layout.fill_padding(tensors["leaves"][:, :word_count].to(dtype))
        self._phrases = None
        if (spans := tensors.get("spans")) is not None:
            self._phrases = layout.gather_nodes(spans if spans.ndim == 4 else spans[..., None], word_count).to(dtype)
        self._has_sentence_rules = any(tensors[name].ndim > len(axes) for name, axes in layouts.items())
        self._rules = {name: tensors[name].to(dtype) for name in layouts}
        for name, axes in layouts.items() if self._has_sentence_rules else ():
            self._rules[name] = self._rules[name].expand(sizes["B"], *[-1] * len(axes))

    def _build_potentials(self, by_label: bool = False) -> Potentials:
        """With `by_label`, `phrases` has a column for each nonterminal, to differentiate by."""
        root, phrases, topology = self._root.expand(len(self._leaves), -1), self._phrases, self._layout.topology
        if by_label:
            phrases = root.new_zeros(()) if phrases is None else phrases
            phrases = phrases.expand(len(root), topology.size - topology.length, root.shape[1])
        return Potentials(self._parameterization, self._layout, root, self._leaves, phrases, [*self._rules.values()])

    def _compute_node_marginals(self) -> Tensor:
        mask = (False, True, True, *[False] * len(self._rules))
        tags, phrases = compute_expected_counts(self._build_potentials(by_label=True), mask)
        return torch.cat([pad(tags, (phrases.shape[2], 0)), pad(phrases, (0, tags.shape[2]))], dim=1)

    def _decode_batch(self, count: int, decode: Decoder) -> Tensor:
        root = to_validated_numpy("root", self._root.expand(len(self._leaves), -1))
        rules = [to_validated_numpy(name, tensor) for name, tensor in self._rules.items()]
        leaves = to_validated_numpy("leaves", self._leaves)
        phrases = None if self._phrases is None else to_validated_numpy("spans", self._phrases)

        def decode_group(items: np.ndarray) -> np.ndarray:
            """For sentences that share their grammar."""
            group_rules = [array[items[0]] for array in rules] if self._has_sentence_rules else rules
            return self._decode_trees(decode, self._list_rules(root[items[0]], *group_rules), items, leaves, phrases)

        items = np.arange(len(root))
        groups = list(items[:, None]) if self._has_sentence_rules or self._root.ndim > 1 else [items]
        return self._build_tree_tensor(count, *np.concatenate(map_threads(decode_group, groups), axis=1))

    def _find_k_best(self, count: int, decode: Decoder) -> Tensor:
        return self._decode_batch(count, decode)

    def _sample_trees(self, count: int, decode: Decoder, generator: torch.Generator | None) -> Tensor:
        return self._decode_batch(count, decode)


def _resolve_sizes(tensors: dict[str, Tensor], layouts: dict[str, tuple[str, ...]]) -> dict[str, int]:
    """The sizes of the axes, as `leaves`, `root` and `heads` give them. All other shapes must agree."""
    check_axes("leaves", tensors["leaves"], ("B", "n", "T"))
    check_axes("root", tensors["root"], ("N",), ("B", "N"))
    sizes = dict(zip(("B", "n", "T"), tensors["leaves"].shape, strict=True))
    sizes["N"] = tensors["root"].shape[-1]
    sizes["N+T"] = sizes["N"] + sizes["T"]
    sizes["n+1"] = sizes["n"] + 1
    if "heads" in tensors:
        check_axes("heads", tensors["heads"], ("N", "R"), ("B", "N", "R"))
        sizes["R"] = tensors["heads"].shape[-1]
    for name, axes in {"root": ("N",), **layouts}.items():
        check_shape(name, tensors[name], sizes, axes, ("B", *axes))
    if "spans" in tensors:
        check_shape("spans", tensors["spans"], sizes, ("B", "n+1", "n+1"), ("B", "n+1", "n+1", "N"))
    return sizes


class PCFG(_TensorGrammar):
    """`root` (N,) weighs the top symbol, `rules` (N, N + T, N + T) each A -> B C, and `leaves` (B, n, T) the tags.

    `root` and `rules` may have a leading axis of B, as in a compound PCFG (Kim, Dyer and Rush 2019). `spans`,
    (B, n + 1, n + 1) or (B, n + 1, n + 1, N), is added for each nonterminal of a tree. No weights need sum to 1.
    """

    _parameterization = Dense
    _list_rules = ListedWeights.from_dense

    def __init__(
        self, root: Tensor, rules: Tensor, leaves: Tensor, lengths: Lengths = None, spans: Tensor | None = None
    ) -> None:
        tensors = {"root": root, "rules": rules, "leaves": leaves} | ({} if spans is None else {"spans": spans})
        super().__init__(tensors, {"rules": ("N", "N+T", "N+T")}, lengths)


class LowRankPCFG(_TensorGrammar):
    """As `PCFG`, where A -> B C weighs the sum over r of exp(heads[A, r] + lefts[B, r] + rights[C, r]).

    `heads` is (N, R), and `lefts` and `rights` are (N + T, R). Each may have a leading axis of B. The rules are
    never multiplied out (Yang, Zhao and Tu 2021), so there is no `entropy`, `argmax` or `topk`.
    """

    _parameterization = LowRank
    _list_rules = ListedWeights.from_factors

    def __init__(
        self,
        root: Tensor,
        heads: Tensor,
        lefts: Tensor,
        rights: Tensor,
        leaves: Tensor,
        lengths: Lengths = None,
        spans: Tensor | None = None,
    ) -> None:
        tensors = {"root": root, "heads": heads, "lefts": lefts, "rights": rights, "leaves": leaves}
        tensors |= {} if spans is None else {"spans": spans}
        super().__init__(tensors, {"heads": ("N", "R"), "lefts": ("N+T", "R"), "rights": ("N+T", "R")}, lengths)

    def _build_potentials(self, by_label: bool = False) -> Potentials:
        potentials = super()._build_potentials(by_label)
        heads, *sides = potentials.rules
        nonterminal_count, rank = heads.shape[-2:]
        has_labelled_phrases = potentials.phrases is not None and potentials.phrases.shape[2] > 1
        if has_labelled_phrases or 2 * rank >= 3 * nonterminal_count:  # Two products of R by R, or three of N by R
            return potentials
        root_offsets, head_offsets = find_offset(self._root, 1), find_offset(heads, 2)
        heads = heads - head_offsets
        with torch.autocast(heads.device.type, enabled=False):
            root = LogMatrix(heads).multiply((self._root - root_offsets)[..., None, :])[..., 0, :]
        return potentials._replace(
            parameterization=RankSpace,
            root=root.expand(len(self._leaves), -1),
            rules=[heads, *sides],
            log_offsets=root_offsets.flatten() + head_offsets.flatten() * (self._layout.device_lengths - 1),
        )

    def _compute_entropy(self) -> NoReturn:
        raise InputError(_NEEDS_RULES.format("`entropy`", "marginals"))

    def _find_k_best(self, count: int, decode: Decoder) -> NoReturn:
        raise InputError(_NEEDS_RULES.format("`argmax` or `topk`", "mbr()"))


_NEEDS_RULES = (
    "a low-rank grammar cannot give its exact {}, since that needs the weight of every rule;"
    " use `{}` or `sample()`, or multiply the factors out for a `PCFG`"
)
