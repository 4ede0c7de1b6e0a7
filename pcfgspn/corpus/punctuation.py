"""Recognises punctuation tokens by their spelling, for text whose tags are unknown or arbitrary."""

import unicodedata

_TREEBANK_PUNCTUATION = frozenset(["``", "`", "-lrb-", "-rrb-", "-lsb-", "-rsb-", "-lcb-", "-rcb-"])
_SPOKEN_SYMBOLS = frozenset("%&#@/§")  # Unicode classifies these as punctuation, but they are read as words.


def is_punctuation(token: str) -> bool:
    """Whether `token` consists of punctuation in any script, or is a treebank's escape for a bracket or quote."""
    if token.lower() in _TREEBANK_PUNCTUATION:
        return True
    return token not in _SPOKEN_SYMBOLS and all(unicodedata.category(character)[0] == "P" for character in token)
