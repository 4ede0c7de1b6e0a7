"""One spelling for the many ways in which editors, PDFs and treebanks write the same token."""

import re
import unicodedata

# Controls, the soft hyphen, zero-width and direction marks, variation selectors, the byte order mark and tags.
_INVISIBLE = (
    "\x00-\x08\x0e-\x1b\x7f-\x84\x86-\x9f\u00ad\u034f\u061c\u180e\u200b-\u200f\u202a-\u202e\u2060-\u206f"
    "\ufe00-\ufe0f\ufeff\ufff9-\ufffb\U000e0000-\U000e01ef"
)
_REPLACEMENTS = {
    **dict.fromkeys("`´‘’‛ʼʹʻˈˊ′＇", "'"),
    **{ligature: unicodedata.normalize("NFKC", ligature) for ligature in "ﬀﬁﬂﬃﬄﬅﬆĳĲ"},
}
# A joiner before a pictograph makes one emoji of two, so it is not invisible.
_JOINER = "(?<!\u200d(?=[\u2600-\u27bf\U0001f300-\U0001faff]))"
# After a first underscore: one or two in all, at the start or the end of a word. Three or more are a blank.
_EMPHASIS = r"(?<!__)(?:(?<!\w_)_?+(?=[^\w\s]{0,2}[^\W_])|(?<=[\w.,;:!?\"'“”‘’()—-]_)_?+(?!\w))"
NONSTANDARD_CHARACTER = re.compile(f"[{_INVISIBLE}{''.join(_REPLACEMENTS)}_]{_JOINER}(?:(?<!_)|{_EMPHASIS})")
"""A character that is invisible, a ligature, a variant of the apostrophe, or the underscores of `_emphasis_`."""

_PUNCTUATION = {
    **dict.fromkeys(["''", "“", "”", "„", "«", "»"], '"'),
    **dict.fromkeys(["—", "–", "―"], "--"),
    **dict.fromkeys(["‐", "‑"], "-"),
    **dict.fromkeys(["-LRB-", "-LSB-", "-LCB-", "[", "{"], "("),
    **dict.fromkeys(["-RRB-", "-RSB-", "-RCB-", "]", "}"], ")"),
    "…": "...",
    "\\/": "/",
    "\\*": "*",
}
_PUNCTUATION_VARIANT = re.compile("|".join(map(re.escape, _PUNCTUATION)))


def normalize_characters(text: str) -> str:
    """The text without invisible characters, with its ligatures decomposed and its apostrophes straight."""
    return NONSTANDARD_CHARACTER.sub(lambda match: _REPLACEMENTS.get(match[0], ""), text)


def normalize_spelling(token: str) -> str:
    """The token after `normalize_characters`, with straight quotes, round brackets and ASCII dashes, in NFC.

    A token of nothing but invisible characters stays as it is, so that no word is empty.
    """
    if token.isascii() and token.isalnum():
        return token
    composed = unicodedata.normalize("NFC", normalize_characters(token) or token)
    return _PUNCTUATION_VARIANT.sub(lambda match: _PUNCTUATION[match[0]], composed)
