"""The roles of a table's columns, inferred from their names and values."""

import math
import re
from collections.abc import Sequence
from itertools import pairwise
from typing import NamedTuple

from pcfgspn.corpus.tables.table import MAX_HEADER_ROW, TEXT_COLUMNS, StimulusTable, find_columns
from pcfgspn.errors import InputError, format_names, logger

# Names are matched in lower case, with only their letters and digits.
_NUMBER = "(id|ids|idx|index|n|no|nr|num|number)"
WORD = re.compile("(word|token)s?|w")
ITEM = re.compile(rf"(item|story|text|passage|paragraph|doc|stimulus|stim|sentence|sent){_NUMBER}?")
TRIAL = re.compile(rf"trial{_NUMBER}?")
CONDITION = re.compile(rf"(condition|cond|version|variant)(name|label|{_NUMBER})?")
PARTICIPANT = re.compile(rf"(subject|subj|sub|participant|ppt|pp|reader|worker)(name|code|{_NUMBER})?|pid")
WORD_POSITION = re.compile("zone|position|word(position|number|index)")
OTHER_POSITION = re.compile(rf"(word|token|w)(pos|position|order|{_NUMBER})|pos|iaid")
POSSIBLE_POSITION = re.compile(r".*(pos|position|order|index|idx|onset|offset|start)")
REGION = re.compile(rf"(region|roi|segment|chunk)(name|label|{_NUMBER})?")

_NUMBERED_LABEL = re.compile(r"(.{0,40}[^\d.,:/])([0-9]{1,9})")


class Positions(NamedTuple):
    """The position of each row in its text."""

    column: int
    numbers: list[float]
    is_consecutive: bool  # They increase by 1, so a skipped number is a missing row
    is_named: bool  # `order` or the header identifies the column
    is_region: bool  # A condition may lack a region, and a region may have a row for each word


def match_columns(table: StimulusTable, pattern: re.Pattern[str], columns: Sequence[int]) -> list[int]:
    return [column for column in columns if pattern.fullmatch(re.sub(r"[\W_]", "", table.header[column].casefold()))]


def find_text_column(table: StimulusTable) -> int:
    """The first of TEXT_COLUMNS that is not numeric. Other columns that could be the text are reported."""
    names = [name for name in TEXT_COLUMNS if find_columns(table.header, name)] or TEXT_COLUMNS[:1]
    named = list(map(table.get_column_index, names))
    named = [column for column in named if not all(map(str.isdigit, table.get_values(column)))] or named[:1]
    selected = named[0]
    is_default = selected in find_columns(table.header, TEXT_COLUMNS[0])
    texts = table.get_values(selected)
    alternatives = []
    for column in (column for column in range(len(table.header)) if column != selected):
        values = table.get_values(column)
        sample = list(zip(texts, values[:MAX_HEADER_ROW], strict=False))
        # A text that repeats while another column steps through its words describes rows of those words.
        has_parts = all(part and f" {part}" in f" {text}" and part != text for text, part in sample)
        is_repeated = (has_parts or column in named) and len(set(zip(texts, values, strict=True))) > len(set(texts))
        if is_repeated or (column in named and not is_default):
            choices = format_names([table.header[selected], table.header[column]])
            raise InputError(f"the text may be in either of {choices}; give `column` one of them", table.path)
        if column in named or 2 * sum(value.count(" ") > 1 for _, value in sample) > len(sample):
            alternatives.append(table.header[column])
    if alternatives or not is_default:
        others = f", not {format_names(alternatives)}" if alternatives else ""
        logger.info(f"Reading the column {table.header[selected]!r}{others}; for another, give `column`.")
    return selected


def _parse_number(cell: str) -> float:
    try:
        number = float(cell.replace("_", "?"))  # Python reads 1_2 as 12.
    except ValueError:
        return math.nan
    return number if math.isfinite(number) else math.nan


def parse_numbers(cells: list[str]) -> list[float] | None:
    """Cells such as 1 and 2, R1 and R2, or s7_1 and s7_2, as the numbers 1 and 2."""
    numbers = {cell: _parse_number(cell) for cell in set(cells)}
    if any(map(math.isnan, numbers.values())):
        labels = [label for cell in numbers if (label := _NUMBERED_LABEL.fullmatch(cell))]
        if len(labels) < len(numbers) or len({re.sub(r"\d+", "0", label[1]) for label in labels}) > 1:
            return None
        numbers = {label[0]: float(label[2]) for label in labels}
    return [numbers[cell] for cell in cells]


def _compute_increment_rate(numbers: Sequence[float], texts: Sequence[str]) -> float:
    """The fraction of rows that are followed by the next number and a different text."""
    rows = pairwise(zip(numbers, texts, strict=True))
    increments = sum(after == before + 1 and text != previous for (before, previous), (after, text) in rows)
    return increments / max(len(numbers) - 1, 1)


def _build_positions(table: StimulusTable, column: int, numbers: list[float]) -> Positions:
    distinct = set(numbers)
    is_region = bool(match_columns(table, REGION, [column]))
    has_usual_name = is_region or any(match_columns(table, name, [column]) for name in (WORD_POSITION, OTHER_POSITION))
    # Times, offsets and multiples of 10 also order the rows, but they skip numbers.
    is_dense = 2 * sum(number + 1 in distinct for number in distinct) >= len(distinct) - 1
    has_unit_step = all(number.is_integer() for number in distinct) and any(number % 10 for number in distinct)
    return Positions(column, numbers, has_unit_step and (has_usual_name or is_dense), True, is_region)


def require_positions(table: StimulusTable, column: int) -> Positions:
    numbers = parse_numbers(table.get_values(column))
    if numbers is None:
        row = next(row for row in table.rows if math.isnan(_parse_number(row.cells[column])))
        cause = f"the {table.header[column]} {row.cells[column]!r} is not a number"
        raise InputError(f"{cause}; name the column of positions with `order`", table.path, row.line)
    return _build_positions(table, column, numbers)


def find_named_positions(table: StimulusTable, columns: Sequence[int], texts: Sequence[str]) -> Positions | None:
    """The word numbers or else the region numbers, in a column with one of their usual names."""
    candidates = [
        _build_positions(table, column, numbers)
        for name in (WORD_POSITION, OTHER_POSITION, REGION)
        for column in match_columns(table, name, columns)
        if (numbers := parse_numbers(table.get_values(column)))
    ]
    # A column called `position` may have the critical word's, which is constant within an item.
    best = max(candidates, key=lambda candidate: _compute_increment_rate(candidate.numbers, texts) > 0.25, default=None)
    if best and not best.is_region and candidates[-1].is_region:
        return _combine_positions(best, candidates[-1]) or best
    return best


def _combine_positions(words: Positions, regions: Positions) -> Positions | None:
    """One order from both columns, if the word numbers restart in each region."""
    first_word = min(words.numbers)
    pairs = list(zip(regions.numbers, words.numbers, strict=True))
    restarting_regions = {region for region, word in pairs if word == first_word}
    if len(restarting_regions) < 2 or restarting_regions != set(regions.numbers):
        return None
    ranks = {pair: float(rank) for rank, pair in enumerate(sorted(set(pairs)))}
    return words._replace(numbers=[ranks[pair] for pair in pairs], is_consecutive=False)


def find_unnamed_positions(table: StimulusTable, columns: Sequence[int], texts: Sequence[str]) -> Positions | None:
    """A column of any name that counts the rows from 0 or 1. One that restarts has priority."""
    candidates = []
    for column in columns:
        numbers = parse_numbers(table.get_values(column))
        if numbers and min(numbers) in (0, 1) and _compute_increment_rate(numbers, texts) >= 0.5:
            candidates.append(_build_positions(table, column, numbers)._replace(is_named=False))
    return min(candidates, key=lambda positions: len(set(positions.numbers)) == len(texts), default=None)
