"""Sentence boundaries. In doubt there is none, since half a sentence parses worse than two sentences together."""

import re
import unicodedata
from collections.abc import Callable, Iterable, Iterator, Sequence, Set
from itertools import pairwise

from pcfgspn.grammar.lexicon.spelling import normalize_characters, normalize_spelling

BUFFERED_CHARACTERS = 4096
"""How much of a long paragraph is read before its complete sentences are yielded."""

# Unlike `.`, `?` and `!`, these end a sentence whatever letter follows.
_UNAMBIGUOUS_TERMINATORS = "。｡？！؟۔।॥։።፧။។"
_TERMINATOR_CHARACTER = re.compile(f"[.．?!‼⁇⁈⁉‽{_UNAMBIGUOUS_TERMINATORS}]")
_TERMINATOR = re.compile(f"[.．]|[?!‼⁇⁈⁉‽{_UNAMBIGUOUS_TERMINATORS}]+")
# The tokenizer leaves the period on an abbreviation. Titles and connectives never end a sentence.
_FINAL_ABBREVIATION = re.compile(r"(?!(?i:mrs?|ms|mx|dr|prof|rev|gen|sen|vs?|cf|viz|esp|incl|e\.g|i\.e)\.)\w[\w.]*\.")
# Function words, whose capital shows a new sentence and not a name.
_SENTENCE_STARTER = re.compile(
    "The|An?|This|That|These|Those|There|Here|He|She|It|We|You|They|His|Her|Its|Our|Your|Their|My|Some|Many|Most|Nobody"
    "|But|Yet|So|Then|However|If|When|While|Although|Because|After|Before|Since|In|On|At|As|For|What|Why|How|Who|Where"
)
# German writes an ordinal with a period, after an article or before a month, and capitalises the noun that follows.
_GERMAN_ABBREVIATION = re.compile(
    r"(?i:am|im|vom|zum|zur|beim|de[mnrs]|die|das|[sm]?eine[mnrs]?|ihre[mnrs]?) \d{1,3} |\S* (?:bzw|vgl|sog|ggf|Nr) "
    r"|\S* \d{1,2} (?:Januar|Februar|März|April|Mai|Ju[nl]i|August|(?:Septem|Okto|Novem|Dezem)ber)$"
)
_ITEM_NUMBER = re.compile(r"\W*(?:[\d.]*|[A-Za-z]|[IVX]+|[ivx]+)")
_EMOTICON = re.compile(r"[:;=][-']?[()DPp/|]|<3|[\u2600-\u27bf\U0001f300-\U0001faff].*")
_HYPHENATED_LINE_END = re.compile(r"\w[-\u00ad]$")
_CONTINUATION = re.compile(rf"[,;:.?!)%&/、，；：{_UNAMBIGUOUS_TERMINATORS}]")
_FIRST_WORD_CHARACTER = re.compile(r"[^\W_]")
_BRACKETS = str.maketrans("（「『【《）」』】》", "((((()))))")
# Each quotation mark that can open, with those that close it in some language
_CLOSING_QUOTES = {
    **{'"': '"', "“": '”"', "”": "”", "„": '“”"', "«": "»", "»": "«»", "``": ("''", '"'), "''": ("''",)},
    **{"'": "'", "‘": "’'", "’": "’", "‚": "‘’", "‹": "›", "›": "‹", "`": "'"},
}
_IGNORED = "_\u200b\u200e\u200f\ufeff"  # Emphasis and invisible characters that a token may include
_USUALLY_CLOSING = frozenset(["”", "»", "''", "’", "›"])
_SPEECH_VERB = re.compile(
    "said|says|asked|asks|cried|shouted|yelled|screamed|called|exclaimed|replied|answered|whispered|demanded|wondered"
)
_QUOTATIVE_PARTICLES = ("と", "って")
_MAX_NAME_LENGTH = 3

type Tokenizer = Callable[[str], list[str]]


def split_sentences(tokens: Sequence[str]) -> list[list[str]]:
    """The sentences among a line's tokens. Every token is in one, and there is always at least one."""
    if not _TERMINATOR_CHARACTER.search("".join(tokens[:-1])):
        return [list(tokens)]
    return [list(tokens[start:end]) for start, end in pairwise([0, *_find_boundaries(tokens), len(tokens)])]


def find_sentence_spans(text: str, tokenize: Tokenizer) -> list[tuple[int, int]]:
    """The character offsets of each sentence in a paragraph. `tokenize` must keep the spelling of its tokens."""
    tokens = tokenize(text)
    starts, ends = [], [0]
    for token in tokens:
        starts.append(text.index(token, ends[-1]))
        ends.append(starts[-1] + len(token))
    after_space = {index for index, start in enumerate(starts) if start > ends[index]} | {0, len(tokens)}
    boundaries = [0, *_find_boundaries(tokens, after_space), len(tokens)]
    return [(starts[first], ends[last]) for first, last in pairwise(boundaries) if tokens]


def split_running_text(lines: Iterable[str], tokenize: Tokenizer) -> Iterator[str]:
    """The text of each sentence in running text, wrapped or not. A blank line ends a paragraph."""

    def split_text() -> list[str]:
        return [text[start:end] for start, end in find_sentence_spans(text, tokenize)]

    text = ""
    limit = BUFFERED_CHARACTERS
    for line in map(str.strip, lines):
        if not normalize_characters(line).strip():
            yield from split_text()
            text, limit = "", BUFFERED_CHARACTERS
            continue
        continues_word = _HYPHENATED_LINE_END.match(text[-2:]) or (text and _is_unspaced(text[-1] + line[0]))
        text += line if continues_word else " " + line
        if len(text) > limit:
            sentences = split_text()
            complete_count = _count_complete_sentences(sentences)
            yield from sentences[:complete_count]
            text = " ".join(sentences[complete_count:])
            limit = BUFFERED_CHARACTERS + 2 * len(text)  # Text with no terminator is still read in linear time.
    yield from split_text()


def _is_unspaced(characters: str) -> bool:
    """Whether all are Chinese or Japanese, where a line break is not a space."""
    return all(unicodedata.east_asian_width(c) in "WF" and not "가" <= c <= "힣" for c in characters)


def _count_complete_sentences(sentences: list[str]) -> int:
    """How many sentences later text cannot change: not the last two, nor any in an open quote or bracket."""
    candidates = sentences[:-2]
    complete_count = len(candidates)
    quote_count = depth = 0
    for count, sentence in enumerate(candidates, 1):
        quote_count += sentence.count('"')
        depth = max(0, depth + sentence.count("(") - sentence.count(")"))
        if quote_count % 2 == 0 and depth == 0:
            complete_count = count
    return complete_count


def _find_boundaries(tokens: Sequence[str], after_space: Set[int] = frozenset()) -> Iterator[int]:
    """The index of the first token of each sentence but the first. `after_space` is empty if spacing is unknown."""
    words = [word if word.isascii() else word.translate(_BRACKETS) for word in map(normalize_spelling, tokens)]
    closers = _find_closing_quotes(tokens, after_space)
    closers |= {index for index, word in enumerate(words) if word == ")" or _EMOTICON.fullmatch(word)}
    bracket_ends = _match_brackets(words)
    has_words = False
    sentence_start = parenthetical_end = 0  # Brackets that open inside a sentence contain no boundary.
    for index, word in enumerate(words):
        if has_words and index in bracket_ends:
            parenthetical_end = max(parenthetical_end, bracket_ends[index])
        is_terminator = bool(_TERMINATOR.fullmatch(word))
        is_candidate = is_terminator or (word[-1:] == "." and _FINAL_ABBREVIATION.fullmatch(word))
        if is_candidate and index >= parenthetical_end and index > sentence_start and words[index - 1] != ".":
            start = index + 1
            while start in closers:
                start += 1
            first_word = _find_first_word(words, start)
            is_quoted = word != "." and start > index + 1
            if not first_word or (is_quoted and is_terminator and _is_attribution(words, start)):
                continue
            # In tokenized text, a period with a space on each side belongs to no abbreviation or number.
            if word[0] in _UNAMBIGUOUS_TERMINATORS or (word == "." and {index, start} <= after_space):
                is_boundary = True
            elif not is_terminator or _is_abbreviation_period(words, index):
                is_boundary = has_words and bool(_SENTENCE_STARTER.fullmatch(first_word))
            else:
                is_boundary = has_words and not first_word[0].islower()
            if is_boundary:
                has_words, sentence_start = False, start
                yield start
                continue
        has_words = has_words or not (is_terminator or index < sentence_start or _ITEM_NUMBER.fullmatch(word))


def _is_abbreviation_period(words: list[str], index: int) -> bool:
    """Whether the period at `index` follows an initial in any alphabet, or a German ordinal or abbreviation."""
    word = words[index - 1]
    is_initial = len(word) == 1 and word.lower() != word.upper() and word != "I"
    context = " ".join([words[index - 2] if index > 1 else "", word, words[index + 1]])
    return words[index] == "." and (is_initial or bool(_GERMAN_ABBREVIATION.match(context)))


def _find_closing_quotes(tokens: Sequence[str], after_space: Set[int]) -> set[int]:
    """The indices of closing quotation marks. Spacing decides if it can; otherwise the marks are paired."""
    quotes = [(index, mark) for index, token in enumerate(tokens) if (mark := token.strip(_IGNORED)) in _CLOSING_QUOTES]
    closers = set()
    open_quotes: list[str] = []
    for (index, mark), (_, next_mark) in pairwise([*quotes, (0, "none")]):
        has_partner = bool(open_quotes) and mark in tuple(_CLOSING_QUOTES[open_quotes[-1]])
        if (index in after_space) != (index + 1 in after_space):
            is_closing = index not in after_space
        elif mark in "'’" and index and tokens[index - 1].endswith("s"):  # A possessive
            is_closing = True
        else:
            is_closing = has_partner or (mark in _USUALLY_CLOSING and next_mark not in tuple(_CLOSING_QUOTES[mark]))
        if is_closing:
            closers.add(index)
            del open_quotes[len(open_quotes) - has_partner :]
        else:
            open_quotes.append(mark)
    return closers


def _match_brackets(words: list[str]) -> dict[int, int]:
    """The index of each opening bracket that is closed, with the index of its closing bracket."""
    ends = {}
    stack = []
    for index, word in enumerate(words):
        if word == "(":
            stack.append(index)
        elif word == ")" and stack:
            ends[stack.pop()] = index
    return ends


def _find_first_word(words: list[str], start: int) -> str:
    """The first word after any opening punctuation, or "" if punctuation such as a comma continues the sentence."""
    for index in range(start, len(words)):
        if _CONTINUATION.match(words[index]):
            break
        if match := _FIRST_WORD_CHARACTER.search(words[index]):
            return words[index][match.start() :]
    return ""


def _is_attribution(words: list[str], start: int) -> bool:
    """Whether words such as `Ann asked` follow a quotation."""
    if _SENTENCE_STARTER.fullmatch(words[start]) or words[start] in ("And", "No"):
        return False
    after_name = (word for word in words[start : start + _MAX_NAME_LENGTH + 1] if not word[0].isupper())
    return words[start].startswith(_QUOTATIVE_PARTICLES) or bool(_SPEECH_VERB.fullmatch(next(after_name, "")))
