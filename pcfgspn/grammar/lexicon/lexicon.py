"""A grammar's vocabulary, and how text and tokens are read as its words."""

import math
import unicodedata
from collections.abc import Callable, Mapping, Sequence
from functools import cached_property, partial
from typing import NamedTuple

import numpy as np

from pcfgspn.errors import InputError
from pcfgspn.grammar.lexicon.classes import UNKNOWN_WORD, Classifier, is_sentence_start
from pcfgspn.grammar.lexicon.spelling import normalize_spelling
from pcfgspn.grammar.lexicon.unknown_words import CAPITALS_PROBABILITY, UnknownWordModel
from pcfgspn.trees.escapes import escape
lazy from pcfgspn.grammar.lexicon.english_tokens import tokenize_english
lazy from pcfgspn.grammar.lexicon.treebank_tokens import TokenizerRules, TreebankTokenizer

# Names in a grammar's `extras`: each word's most frequent tag, which marks a grammar as having classes,
# and the name of its tokeniser.
USUAL_TAGS, TOKENIZER = "usual_tags", "tokenizer"
TOKENIZERS = ("treebank", "english", "whitespace")


class TokenReading(NamedTuple):
    """The terminal that a token maps to."""

    word: int  # The id of a word or a class, or -1.
    unseen: bool
    log_weight: float = 0.0  # The natural log of P(the token's string | that word or class).


class Lexicon:
    """The words of a grammar, with the tokeniser and the word classes that its `extras` declare."""

    def __init__(self, words: Sequence[str], extras: Mapping[str, np.ndarray]) -> None:
        self.words = words
        self.extras = extras

    @cached_property
    def word_ids(self) -> dict[str, int]:
        return {word: i for i, word in enumerate(self.words)}

    @property
    def is_estimated(self) -> bool:
        """Whether the grammar came from a treebank, and so has a class for any token."""
        return USUAL_TAGS in self.extras

    @property
    def splits_sentences(self) -> bool:
        """Whether the grammar takes raw English, in which a line may hold several sentences."""
        return str(self.extras.get(TOKENIZER)) == "english"

    def tokenize(self, lines: Sequence[str]) -> list[list[str]]:
        """Each line's tokens: split on white space, unless the grammar declares a tokeniser."""
        return list(map(self._tokenizer, lines))

    @cached_property
    def _tokenizer(self) -> Callable[[str], list[str]]:
        match str(self.extras.get(TOKENIZER, "whitespace")):
            case "whitespace":
                return str.split
            case "english":
                infixes = TokenizerRules.from_extras(self.extras).word_infixes
                return partial(tokenize_english, infixes="".join(mark for mark in "-/" if mark in infixes))
            case "treebank":
                return TreebankTokenizer(TokenizerRules.from_extras(self.extras), self.word_ids)
            case name:
                raise InputError(f"the grammar's tokenizer must be one of {', '.join(TOKENIZERS)}, got {name!r}")

    def read(self, tokens: Sequence[str], position: int) -> TokenReading:
        """How one token of a sentence is read. Callers look in `word_ids` first, which is faster."""
        if not self.is_estimated:
            word_id = self.word_ids.get(unicodedata.normalize("NFC", tokens[position]))
            if word_id is None and TOKENIZER in self.extras:  # Its treebank may write brackets as -LRB- and -RRB-.
                word_id = self.word_ids.get(escape(tokens[position]))
            return (
                TokenReading(self.word_ids.get(UNKNOWN_WORD, -1), True)
                if word_id is None
                else TokenReading(word_id, False)
            )
        word = normalize_spelling(tokens[position])
        if word in self.word_ids:
            return TokenReading(self.word_ids[word], False)
        if self._unknown_word_model is None:
            return self._read_as_whole_class(word, is_first=position == 0)
        return self._read_with_spelling(word, is_sentence_start(tokens, position), self._unknown_word_model)

    def read_token(self, token: str, position: int = 0) -> tuple[int, bool]:
        """The `word` and `unseen` of a token's reading, where its sentence is not available."""
        tokens = ["word", token] if position else [token]
        return self.read(tokens, len(tokens) - 1)[:2]

    def _read_with_spelling(self, word: str, is_first: bool, model: UnknownWordModel) -> TokenReading:
        lower = word.lower()
        if len(word) > 1 and word == lower.upper() and lower in self.word_ids:
            return TokenReading(self.word_ids[lower], False, math.log(CAPITALS_PROBABILITY))
        word_class = self._classifier.find_class(word, is_first, self.word_ids)
        if word_class is None:
            return TokenReading(-1, True)
        class_id = self.word_ids[word_class.name]
        if derivation := word_class.derivation:
            stem_id = self.word_ids.get(derivation.stem, -1)
            return TokenReading(class_id, True, model.compute_derived_log_prob(derivation, stem_id))
        seen = is_first and lower in self.word_ids
        return TokenReading(class_id, not seen, model.compute_log_prob(word, class_id, word_class.suffix_length))

    def _read_as_whole_class(self, word: str, is_first: bool) -> TokenReading:
        """Without a model of the classes' members, a token has the whole probability of its terminal."""
        if (is_first or (len(word) > 1 and word.isupper())) and word.lower() in self.word_ids:
            return TokenReading(self.word_ids[word.lower()], False)
        word_class = self._classifier.find_class(word, is_first, self.word_ids)
        return TokenReading(-1 if word_class is None else self.word_ids[word_class.name], True)

    @cached_property
    def _unknown_word_model(self) -> UnknownWordModel | None:
        return UnknownWordModel.from_extras(self.extras)

    @cached_property
    def _classifier(self) -> Classifier:
        # Words that were added to a grammar's file come last, and have no usual tag.
        usual_tags = dict(zip(self.words, self.extras[USUAL_TAGS].ravel().astype(str).tolist(), strict=False))
        return Classifier(
            usual_tags, self._unknown_word_model.word_list.get_guess if self._unknown_word_model else lambda _: None
        )
