"""Rules without arrows, as programs and spreadsheets write them: `VP V NP 0.7`, `0.7,VP,V NP`, `VP: V NP`."""

import csv
import re
from collections.abc import Sequence
from itertools import chain, product

from pcfgspn.errors import format_names
from pcfgspn.grammar.formats.builder import GrammarBuilder
from pcfgspn.grammar.formats.lint import format_excerpt
from pcfgspn.grammar.formats.nltk_text.syntax import OPENING_QUOTES, QUOTED, format_label
from pcfgspn.grammar.formats.weights import WEIGHT, WEIGHT_NAME, is_weight

_COLUMN_NAMES = [re.compile(f"(?i:{names})") for names in ("lhs|parent", r"rhs_?\d*|children", f"{WEIGHT_NAME}|p")]
_MAX_HEADER_LINE = 10
_LAST_WEIGHT = re.compile(rf"(?:\s|[#;:,]\s?|(?=[\[({{<])){WEIGHT}$")
_WORD = re.compile(QUOTED)
_NEEDS_ESCAPE = re.compile(rf"^[{OPENING_QUOTES}]|[\[\]]|(?<=.)\||\|(?=.)|\\$")


def select_named_columns(builder: GrammarBuilder, lines: Sequence[str]) -> Sequence[str]:
    """If a header names the columns, the rows as rules with arrows, with every other line blank."""
    for header_index, delimiter in product(range(min(len(lines), _MAX_HEADER_LINE)), "\t;,"):
        names = [name.strip(' "') for name in lines[header_index].split(delimiter)]
        columns = [[index for index, name in enumerate(names) if pattern.fullmatch(name)] for pattern in _COLUMN_NAMES]
        if len(columns[0]) == 1 and columns[1] and len(columns[2]) < 2:
            break
    else:
        return lines
    builder.line = header_index + 1
    titles = [line for line in lines[:header_index] if line.strip("\t;, ")]
    if ignored := titles + [name for index, name in enumerate(names) if name and index not in chain(*columns)]:
        builder.add_warning(
            f"ignored the title and the other columns: {format_names(list(map(format_excerpt, ignored)))}"
        )
    rows = [""] * builder.line
    quote = None if delimiter == "\t" and '"' not in lines[header_index] else '"'  # In plain TSV, " is a word.
    for builder.line, line in enumerate(lines[header_index + 1 :], header_index + 2):
        try:
            cells = next(csv.reader([line], delimiter=delimiter, quotechar=quote, strict=True), [])
        except csv.Error as error:
            raise builder.create_error(f"cannot read the row {format_excerpt(line)}: {error}") from None
        if line.startswith("#") and len(cells) < len(names):
            cells = []
        if extra := "".join(cells[len(names) :]).strip():
            raise builder.create_extra_column_error(extra)
        cells += [""] * len(names)
        parent, side, weight = (" ".join(cells[index] for index in indices).strip() for indices in columns)
        if len(parent.split()) != 1 and (parent or side or weight):
            raise builder.create_error(
                f"the column {names[columns[0][0]]} must hold one symbol, got {format_excerpt(parent)}"
            )
        is_rule = parent and line != lines[header_index]
        side = " ".join(map(_escape_item, side.split()))
        rows.append(f"{format_label(parent)} -> {side} {weight and f'[{weight}]'}" if is_rule else "")
    if all(re.search(r"\[\d+\]$", row) for row in rows if row):
        builder.weighting = "counts"
    return rows


def convert_to_tabs(lines: list[str]) -> list[str]:
    """A spreadsheet's rows with tabs between their cells. Any other lines as they are."""
    if all(" ||| " in line for line in lines):
        return [line.replace(" ||| ", "\t") for line in lines]
    if any(is_weight(line.split()[0]) for line in lines):  # Its comma, if any, is a decimal one.
        return lines
    for delimiter in ";,":
        try:
            rows = [next(csv.reader([line], delimiter=delimiter)) for line in lines]
        except csv.Error:
            continue
        if all(map(_is_row, rows)):
            return ["\t".join(cells).strip() for cells in rows]
    return lines


def _is_row(cells: list[str]) -> bool:
    """Whether the parent is alone in its cell: the first, or the one after the weight."""
    if len(cells) < 2:
        return False
    parent = cells[1] if is_weight(cells[0].strip()) else cells[0]
    return len(parent.split()) == 1 and not is_weight(parent.strip())


def escape_side(side: str) -> str:
    """Such files seldom quote anything, so `'s`, `[` and `NP|JJ` are whole items, and get escapes here."""
    weight = _LAST_WEIGHT.search(side)
    end = weight.start() if weight else len(side)
    return re.sub(r"\S+", lambda field: _escape_item(field[0]), side[:end]).strip() + side[end:]


def _escape_item(field: str) -> str:
    if is_weight(field) or (len(field) > 2 and _WORD.fullmatch(field)) or not _NEEDS_ESCAPE.search(field):
        return field
    return format_label(field)


def are_plausible_rules(parents: list[str], sides: list[str]) -> bool:
    """Any text would parse as such rules, so they must all end in a weight, or use each other's parents."""
    if all(map(_LAST_WEIGHT.search, sides)):
        return True
    _, *lower_parents = dict.fromkeys(parents)
    return bool(lower_parents) and {item for side in sides for item in side.split()}.issuperset(lower_parents)
