r"""The syntax of labels, words and arrows in the `nltk` format, for reading and for writing.

In a label, a backslash escapes any character but a letter or a digit, so CCG's `S\NP` needs no
escape. In a quoted word it escapes a quote or a backslash, so a treebank's `'1\/2'` does too. In both,
`\u0020` is the character with that code.
"""

import re

ANNOTATIONS = "#%pcfgspn "  # NLTK takes this line for a comment.
OPENING_QUOTES = "'\"‘’‚“”„"

# Word processors turn `--` into a dash, and `-->` into an arrow of a symbol font (U+F0E0).
ARROW = r"(?:(?<=\s)->>(?=\s)|[|:]?(?:[-–—−]{1,9}>|={1,9}>|[→⟶⇒➔\uf0e0])|::=)"
# These are arrows only on a line that has none of the above, since they may also be words, as in `id := E`.
RARE_ARROW = r"(?:~{1,9}>|:=|[←-⇿➘-➾⟰-⟿⤀-⥿⭢⮕🠀-🣿]\ufe0f?|\$?\\(?:to|(?:long)?[rR]ightarrow)\b\$?)"
LABEL = r"(?:[^\s|\[\]\\]++|\\.)++"
_AFTER_WORD = r"(?:[\s|\[]|$)"
QUOTED = "|".join(
    [
        # As in NLTK, '\' is a backslash: a quote that ends the item is not an escaped one.
        *(rf"{quote}(?:[^{quote}\\]++|\\\\|\\{quote}(?!{_AFTER_WORD})|\\)*+{quote}" for quote in "'\""),
        # A curly quote closes only at the end of the item, as it is also the apostrophe.
        rf"[‘’‚][^\s]*?[’‘'](?={_AFTER_WORD}|#)|[“”„][^\s]*?[”“\"](?={_AFTER_WORD}|#)",
        r"‘[^‘’|\[]*’|“[^“”|\[]*”",
    ]
)

_CODE = r"\\u(?![dD][89a-fA-F])([0-9a-fA-F]{4})"
_LABEL_ESCAPE = re.compile(rf"{_CODE}|\\([^A-Za-z0-9])")
_WORD_ESCAPE = re.compile(rf"{_CODE}|\\([\\'\"])")
_SPECIAL_IN_LABEL = re.compile(
    rf"[\s\x00-\x1f\ufeff|\[\]\\#{OPENING_QUOTES}→⟶⇒➔\uf0e0]|^%|^[εϵ∅]$|(?<=[-–—−=])>|(?<=::)="
)
# NLTK has no escapes, so a backslash is doubled only where it would otherwise start one.
_SPECIAL_IN_WORD = re.compile(r"[\s\x00-\x1f]|\\(?=[\\'\"\s\x00-\x1f]|u[0-9a-fA-F]{4})|(?<=\\)\\")


def _unescape_match(match: re.Match[str]) -> str:
    return match[2] or chr(int(match[1], 16))


def _escape_match(match: re.Match[str]) -> str:
    visible = match[0].isprintable() and match[0] != " "
    return "\\" + match[0] if visible else f"\\u{ord(match[0]):04x}"


def read_label(text: str) -> str:
    return _LABEL_ESCAPE.sub(_unescape_match, text) if "\\" in text else text


def read_word(quoted: str) -> str:
    return _WORD_ESCAPE.sub(_unescape_match, quoted[1:-1]) if "\\" in quoted else quoted[1:-1]


def format_label(label: str) -> str:
    return _SPECIAL_IN_LABEL.sub(_escape_match, label)


def format_word(word: str) -> str:
    text = _SPECIAL_IN_WORD.sub(lambda match: " " if match[0] == " " else _escape_match(match), word)
    if "'" in text and '"' not in text:
        return f'"{text}"'
    return "'" + text.replace("'", "\\u0027") + "'"
