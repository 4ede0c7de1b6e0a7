"""The first pass over a text grammar: which lines are rules, and what is on each side of the arrow."""

import re
from collections.abc import Iterator, Sequence

from pcfgspn.errors import InputError
from pcfgspn.grammar.formats.annotations import StoredAnnotations
from pcfgspn.grammar.formats.builder import GrammarBuilder
from pcfgspn.grammar.formats.lint import format_excerpt
from pcfgspn.grammar.formats.nltk_text import arrowless, syntax
from pcfgspn.grammar.formats.nltk_text.syntax import ARROW, OPENING_QUOTES, QUOTED, RARE_ARROW
from pcfgspn.grammar.formats.weights import WEIGHT, WEIGHT_NAME, is_weight, parse_number, strip_weight_markup

# A rule's line number, its parent as written, and its right side, with a newline where it was continued.
# It is a plain tuple because a file may have millions.
RuleLine = tuple[int, str, str]

_LEFT = rf"(?![|{OPENING_QUOTES}])(?:[^\s\[\]\\]|\\.)+?"
_BINARISED = r"[^\s<\[]++<\S*>(?=\s)"  # NLTK's S|<V--RRB->, whose end is no arrow
_PARENT = rf"(?P<parent>\w[\w/^<$]*+|-\w++-|''|{_BINARISED}|{_LEFT})"
_HEAD = re.compile(rf"{_PARENT}\s*+{ARROW}")
_MARK = r"(?:\s*[:;,|]\s*|\s+|(?<=[\])}>]))"
_LEADING = rf"(?P<weight>{WEIGHT}|\d+\)){_MARK}"
_OTHER_HEADS = [
    re.compile(head)
    for arrow in (ARROW, RARE_ARROW)
    for head in (rf"{_LEADING}{_PARENT}\s*+{arrow}", rf"{_PARENT}(?:(?:\s+|(?=\[))(?P<weight>{WEIGHT}))?\s*+{arrow}")
]
_ARROWLESS_HEAD = re.compile(rf"(?:{_LEADING})?(?P<parent>[^\s:]+|\S+)(?:\s*:(?=\s)(?<!\s:)|\s+[=>](?=\s)|(?=\s))")
_FORMULA = re.compile(rf"(?:[pPq]|Pr)\s*\((.*{ARROW}.*)\)\s*=\s*({WEIGHT})")  # P(S -> NP VP) = 0.9
_POUND_RULE = re.compile(rf"#\s*{ARROW}\s*(?:{QUOTED}|[#£])(?:[\s|\[].*)?")  # Of the Penn tag, and no comment.
_DIRECTIVE = re.compile(r"%\s*(start|weights)\s+(\S+)(?:\s+#.*)?")
_STARTS = [
    re.compile(r"Grammar with \d+ productions \(start state = (?P<start>\S+)\)"),  # As NLTK prints a grammar.
    re.compile(r"(?i:start(?: symbol)?)\s*[:=]\s*(?P<start>\S+)"),
    re.compile(r"(?P<weight>1(?:\.0+)?)\s+(?P<start>\w+)"),
    re.compile(rf"(?P<start>\S+?)(?:(?:\s*[#:;,]+\s*|\s+)(?P<weight>{WEIGHT}))?[\s;,]*(?:\s#.*)?"),
]
_WEIGHT_CELL = rf'[ "]*(?:{WEIGHT_NAME}|p)[ "]*'
_HEADER_ROW = re.compile(
    rf"(?=.{{0,200}}$)(?!.*(?:\d|{ARROW}))(?:(?i:rule[\t,;] ?){WEIGHT_NAME}"
    rf"|{_WEIGHT_CELL}[\t,;].*[\t,;].*|.*[\t,;].*[\t,;]{_WEIGHT_CELL}(?:[\t,;].*)?)"
)
_HEADING = re.compile(r"(?i:grammar|rules|lexicon):?|[\s,;]*")
_COMMENT = re.compile(r"(?<!\S)#")
_ANY_ARROW = re.compile(rf"(?<!\\){ARROW}")


def are_rule_numbers(weights: Sequence[str]) -> bool:
    """Whether the candidate weights are 1, 2, 3 and so on, in any marking."""
    numbers = [strip_weight_markup(weight).rstrip(".") for weight in weights]
    return len(numbers) > 2 and numbers == [str(index) for index in range(1, len(numbers) + 1)]


def find_parents(lines: Sequence[str]) -> set[str]:
    """The left sides of the lines that have an arrow, as written."""
    return {head["parent"] for line in lines if (head := _match_head(line.strip()))}


def _match_head(line: str) -> re.Match[str] | None:
    if line.startswith("#") and not _POUND_RULE.fullmatch(line):
        return None
    return _HEAD.match(line) or next(filter(None, (head.match(line) for head in _OTHER_HEADS)), None)


def _join_continuations(lines: Sequence[str]) -> Iterator[tuple[int, str]]:
    """Stripped lines with their numbers. One that ends in a backslash continues in the next."""
    pieces: list[str] = []
    for line_number, line in enumerate(lines, 1):
        line = line.strip()
        if line[-1:] == "\\" and (len(line) - len(line.rstrip("\\"))) % 2 and not _COMMENT.search(line):
            pieces.append(line[:-1])
        elif pieces:
            if line[:1] == "#":
                pieces.append("")
                continue
            yield line_number - len(pieces), " ".join([*pieces, line]).strip()
            pieces = []
        elif line:
            yield line_number, line
    if pieces:
        yield line_number - len(pieces) + 1, " ".join(pieces).strip()


class RuleLines:
    """Finds a file's `rules`. A weight before a rule is moved to its right side, in square brackets."""

    def __init__(self, builder: GrammarBuilder, lines: Sequence[str], other_parents: set[str]) -> None:
        self.builder = builder
        self.rules: list[RuleLine] = []
        self._leading_weights: dict[int, str] = {}  # By the rule's index
        other_lines = self._read_arrows(arrowless.select_named_columns(builder, lines))
        self.has_arrows = bool(self.rules)
        if not self.has_arrows:
            other_lines = self._read_arrowless(other_lines)
        self.parents = {parent for _, parent, _ in self.rules} | other_parents
        for builder.line, line in other_lines:
            self._read_start(line)
        self._move_leading_weights()

    def _read_arrows(self, lines: Sequence[str]) -> list[tuple[int, str]]:
        """Reads the rules that have an arrow, and the directives. Returns the other lines."""
        builder = self.builder
        rules = self.rules
        other_lines: list[tuple[int, str]] = []
        continued: dict[int, list[str]] = {}
        previous = header = ""
        for builder.line, line in _join_continuations(lines):
            if line[:1] in "#" and not _POUND_RULE.fullmatch(line):
                if line.startswith(syntax.ANNOTATIONS):
                    self._read_annotations(line)
                continue
            if "=" in line and (formula := _FORMULA.fullmatch(line)):
                line = f"{formula[1].strip()} [{strip_weight_markup(formula[2])}]"
            if head := _HEAD.match(line):
                rules.append((builder.line, head[1], line[head.end() :]))
            elif line[0] == "%":
                self._read_directive(line)
            elif rules and line[0] == "|":
                continued.setdefault(len(rules) - 1, []).append(line)
            elif head := _match_head(line):
                self._add_rule(head, line[head.end() :])
            elif rules and (line[0] == "[" or _COMMENT.split(previous)[0].rstrip().endswith("|")):
                continued.setdefault(len(rules) - 1, []).append(line)
            elif line == header or (not (rules or other_lines or header) and _HEADER_ROW.fullmatch(line)):
                header = line  # Any other line of this form is a rule, such as `V,must,count`.
            elif not _HEADING.fullmatch(line):
                other_lines.append((builder.line, line))
            previous = line
        for index, more in continued.items():
            line_number, parent, side = rules[index]
            rules[index] = line_number, parent, "\n".join([side, *more])
        return other_lines

    def _add_rule(self, head: re.Match[str], side: str) -> None:
        if head["weight"]:
            self._leading_weights[len(self.rules)] = head["weight"]
        self.rules.append((self.builder.line, head["parent"], side))

    def _read_arrowless(self, lines: list[tuple[int, str]]) -> list[tuple[int, str]]:
        """Reads rules such as `VP V NP 0.7`. Returns the lines that may name the start symbol."""
        other_lines = []
        rows = arrowless.convert_to_tabs([line for _, line in lines])
        for (self.builder.line, line), row in zip(lines, rows, strict=True):
            head = _ARROWLESS_HEAD.match(row)
            if not head or any(start.fullmatch(row) for start in _STARTS):
                other_lines.append((self.builder.line, row))
            elif _ANY_ARROW.search(row) or "\x00" in row or is_weight(head["parent"]):
                raise self._create_syntax_error(line)
            else:
                self._add_rule(head, arrowless.escape_side(row[head.end() :]))
        parents = [parent for _, parent, _ in self.rules]
        sides = [side for _, _, side in self.rules]
        if len(self._leading_weights) < len(self.rules) and not arrowless.are_plausible_rules(parents, sides):
            self.builder.line, line = lines[0]
            raise self._create_syntax_error(line)
        return other_lines

    def _read_start(self, line: str) -> None:
        """A line that is no rule must name the start symbol."""
        match = next(filter(None, (start.fullmatch(line) for start in _STARTS)), None)
        if not match or match["start"] not in self.parents:
            raise self._create_syntax_error(line)
        start = syntax.read_label(match["start"])
        if self.builder.start not in (None, start) or parse_number(match.groupdict().get("weight") or "1") != 1:
            raise self.builder.create_error(
                f"cannot read {format_excerpt(line)}: only the one start symbol may stand alone, with weight 1. "
                f"Write ROOT -> {start} for a choice of starts, or {start} -> ε for an empty rule"
            )
        self.builder.start = start

    def _move_leading_weights(self) -> None:
        weights = self._leading_weights
        if self.has_arrows and are_rule_numbers(list(weights.values())):
            self.builder.line, _, _ = self.rules[min(weights)]
            self.builder.add_warning("the numbers before the rules run 1, 2, 3, so they are not taken for weights")
            return
        if weights and all(strip_weight_markup(weight).isdecimal() for weight in weights.values()):
            self.builder.weighting = "counts"
        for index, weight in weights.items():
            line_number, parent, side = self.rules[index]
            self.rules[index] = line_number, parent, f"[{strip_weight_markup(weight)}] {side}"

    def _create_syntax_error(self, line: str) -> InputError:
        if line.startswith(("PK\x03", "{\\rtf")) or "\x00" in line:
            return self.builder.create_error("this is not plain text; save it as UTF-8 text, or name its `encoding`")
        arrow = _ANY_ARROW.search(line)
        if not arrow:
            cause = "it has no arrow"
        elif re.search(r"\w\[\W?[A-Za-z]", line[: arrow.start()]):
            cause = "features in brackets are not supported"
        else:
            cause = "there must be one symbol, without quotes, before the arrow"
        return self.builder.create_error(
            f"cannot read {format_excerpt(line)}: {cause}. A rule is VP -> V NP [0.7] | 'ran' [0.3] and a comment "
            "starts with #"
        )

    def _read_directive(self, line: str) -> None:
        match = _DIRECTIVE.fullmatch(line)
        if match and match[1] == "start":
            self.builder.start = syntax.read_label(match[2])
        elif match and match[2] == "raw":
            self.builder.weighting = "raw"
        else:
            raise self.builder.create_error(
                f"{format_excerpt(line)} is neither '%start SYMBOL' nor '%weights raw'; a comment starts with #"
            )

    def _read_annotations(self, line: str) -> None:
        try:
            self.builder.annotations = StoredAnnotations.from_json(line.removeprefix(syntax.ANNOTATIONS))
        except ValueError as error:
            raise self.builder.create_error(
                f"cannot read this line ({error}); delete it to load just the rules"
            ) from None
