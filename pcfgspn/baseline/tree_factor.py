"""The CKYTree factor (Naradowsky, Vieira and Smith 2012): 1 if the non-nil spans form a binary tree."""

import numpy as np

from pcfgspn.baseline.factors import ChartFactors
from pcfgspn.expression.loopy import GlobalFactor
from pcfgspn.graph.semirings import LOG
from pcfgspn.parsing.decode.mbr import infer_bracketings

MIN_COMPLEMENT = 1e-4  # Closer to 1 than this, 1 - p loses too many digits.


class TreeFactor:
    """Its messages are inside-outside on X -> X X, with each span's odds of being non-nil as its weight."""

    def __init__(self, factors: ChartFactors) -> None:
        self.chart, self.sizes, self.used = factors.chart, factors.sizes, factors.used
        self.optional = factors.optional
        ends = np.cumsum(self.sizes)
        self.starts, self.nils = ends - self.sizes, (ends - 1)[self.optional]

    @property
    def factor(self) -> GlobalFactor:
        return GlobalFactor(tuple(range(self.chart.size)), self.compute_messages)

    def compute_messages(self, incoming: np.ndarray) -> np.ndarray:
        chart, labelled = self.chart, incoming.copy()
        labelled[self.nils] = -np.inf
        odds = np.logaddexp.reduceat(labelled, self.starts)
        odds[self.optional] -= incoming[self.nils]
        odds[~self.used] = 0
        log_weights = np.where(self.used, odds, -np.inf)

        inference = infer_bracketings(chart, log_weights[None], LOG)
        log_z = inference.log_z[0]
        nodes = np.arange(chart.size)
        present = inference.get_log_inside(nodes, 0, 0) + inference.compute_log_outside(nodes, 0, 0) - odds - log_z
        absent = np.log(np.maximum(-np.expm1(present), MIN_COMPLEMENT))
        if len(certain := np.flatnonzero(self.optional & (present > np.log1p(-MIN_COMPLEMENT)))):
            without = np.where(certain[:, None] == nodes, -np.inf, log_weights)
            absent[certain] = infer_bracketings(chart, without, LOG).log_z - log_z

        outgoing = (present - odds).repeat(self.sizes)  # An outgoing message excludes its variable's incoming message.
        outgoing[self.nils] = absent[self.optional]
        return outgoing
