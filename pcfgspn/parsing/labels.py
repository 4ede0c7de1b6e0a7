"""The labels that trees show. Several symbols may share one, and helpers have none."""

import numpy as np

from pcfgspn.errors import InputError, format_names
from pcfgspn.grammar.grammar import Grammar


class Labels:
    """`names` are in the order of the grammar's symbols. The id `hidden`, after theirs, means no label."""

    def __init__(self, grammar: Grammar) -> None:
        shown = list(grammar.labels or grammar.symbols)
        shown[grammar.start] = shown[grammar.start] or grammar.symbols[grammar.start]  # A tree needs a root.
        self.names = tuple(name for name in dict.fromkeys(shown) if name)
        self.ids = {name: index for index, name in enumerate(self.names)}
        self.hidden = len(self.names)
        self._of_symbols = np.array([self.ids.get(name, self.hidden) for name in shown], np.int32)
        self.root = int(self._of_symbols[grammar.start])

    def get_symbol_labels(self, count: int) -> np.ndarray:
        """The labels of the grammar's symbols, and then of helpers, up to `count` in all."""
        return np.pad(self._of_symbols, (0, count - len(self._of_symbols)), constant_values=self.hidden)

    def get_id(self, name: object) -> int:
        if str(name) not in self.ids:
            raise InputError(f"the grammar has no symbol {str(name)!r}; it has {format_names(self.names)}")
        return self.ids[str(name)]
