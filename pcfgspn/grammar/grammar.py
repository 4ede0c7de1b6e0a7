"""A weighted context-free grammar, as its user wrote it."""

from collections.abc import Iterable, Sequence
from functools import cached_property
from typing import Self

lazy import nltk
lazy from numpy.typing import ArrayLike

from pcfgspn.files import PathLike
from pcfgspn.grammar import dense, formats
from pcfgspn.grammar.formats import objects
from pcfgspn.grammar.lexicon.lexicon import Lexicon
from pcfgspn.grammar.rules import Rule, RuleArrays, Word

__all__ = ["Grammar", "Rule", "Word"]


class Grammar(RuleArrays):
    """Immutable weighted rules, with their readers, writers and lexicon."""

    @classmethod
    def _from_rule_arrays(cls, arrays: RuleArrays) -> Self:
        grammar = cls.__new__(cls)  # The arrays are already validated.
        vars(grammar).update(vars(arrays))
        return grammar

    @classmethod
    def load(
        cls,
        name_or_path: PathLike | Sequence[PathLike],
        *,
        format: str | None = None,
        start: str | None = None,
        weights: str = "auto",
        encoding: str = "utf-8",
    ) -> Self:
        """A bundled grammar, a file in the format that its extension names, or a list of files that make one grammar.

        `weights` is `normalize` (scale each symbol's to sum to 1), `raw` (keep them as written) or
        `auto` (normalise counts, and reject probabilities whose sums are more than 0.01 from 1).
        """
        return cls._from_rule_arrays(formats.load(name_or_path, format, start, weights, encoding))

    @classmethod
    def fromstring(cls, text: str, *, format: str = "nltk", start: str | None = None, weights: str = "auto") -> Self:
        """The grammar that `load` would read from a file with this text."""
        return cls._from_rule_arrays(formats.parse(text, format, start, weights))

    @classmethod
    def from_rules(cls, rules: Iterable[Rule], start: str | None = None) -> Self:
        """A grammar with these rules and their weights as given. A repeated rule's weights add up, with a warning.

        The start symbol defaults to the first rule's parent.
        """
        return cls._from_rule_arrays(objects.from_rules(rules, start))

    @classmethod
    def from_nltk(cls, grammar: nltk.CFG, *, weights: str = "auto") -> Self:
        """An `nltk.PCFG`, or an `nltk.CFG`, whose rules then share their symbol's weight equally."""
        return cls._from_rule_arrays(objects.from_nltk(grammar, weights))

    @classmethod
    def from_arrays(
        cls,
        root: ArrayLike,
        rules: ArrayLike,
        emissions: ArrayLike,
        words: Sequence[str] | None = None,
        symbols: Sequence[str] | None = None,
    ) -> Self:
        """An induced grammar with every rule, from weights of shapes (N,), (N, N+T, N+T) and (T, V).

        Symbol ids are those of the arrays: N nonterminals, then T preterminals, then the added start
        symbol ROOT. Its `weights` are the three arrays as given, flattened and joined in that order.
        A `root` of shape (N+T,) also allows sentences of one word.
        """
        return cls._from_rule_arrays(dense.from_arrays(root, rules, emissions, words, symbols))

    def to_arrays(self) -> dense.DenseWeights:
        """`root`, `rules` and `emissions`, as `from_arrays` takes them. A rule that is absent has weight 0."""
        return dense.to_arrays(self)

    def to_nltk(self) -> nltk.PCFG:
        """The same rules as an `nltk.PCFG`, which needs each symbol's weights to sum to 1."""
        return objects.to_nltk(self)

    def save(self, path: PathLike | None, format: str | None = None) -> None:
        """Replaces the file atomically, in the format that its extension names. `None` is standard output."""
        formats.save(self, path, format)

    @cached_property
    def lexicon(self) -> Lexicon:
        return Lexicon(self.words, self.extras)

    @property
    def word_ids(self) -> dict[str, int]:
        return self.lexicon.word_ids

    def tokenize(self, lines: Sequence[str]) -> list[list[str]]:
        """Each line's tokens: split on white space, unless the grammar declares a tokeniser."""
        return self.lexicon.tokenize(lines)

    def read_token(self, token: str, position: int = 0) -> tuple[int, bool]:
        """The id of the word that a token is read as, or -1; and whether the token was unseen."""
        return self.lexicon.read_token(token, position)
