"""Fills in a participant's missing words from other participants' rows, and rejects any other missing row."""

from collections.abc import Iterator, Sequence
from itertools import pairwise

from pcfgspn.corpus.tables.keys import Group, SentenceParts, count_conflicts, split_groups
from pcfgspn.corpus.tables.roles import CONDITION, PARTICIPANT, Positions
from pcfgspn.errors import InputError

MAX_CONDITION_COUNT = 8  # A column with more distinct values is not a condition.


def complete_groups(
    parts: SentenceParts, positions: Positions, groups: Sequence[Group], items: Sequence[int], keys: Sequence[int]
) -> list[Group]:
    """For each group, the rows of its whole text in reading order. Some may be other groups' rows.

    `keys` distinguish the groups. Rows that differ in `items` or in a condition never belong to one text.
    """
    table, numbers = parts.table, positions.numbers
    participants = parts.match_columns(PARTICIPANT)
    # A condition is not among `keys` if each participant saw only one.
    candidates = {
        column: values
        for column, values in parts.get_candidate_keys([*items, *participants]).items()
        if all(values[row] == values[group[0]] for group in groups for row in group)
    }
    items = [column for column in items if column not in participants]
    conditions = [column for column in parts.match_columns(CONDITION) if column in candidates]
    text_keys = parts.select_keys([*items, *conditions], list(candidates), numbers, parts.texts)
    texts = [rows for rows in parts.group_rows(text_keys) if not count_conflicts([rows], numbers, parts.texts)]
    text_by_row: dict[int, dict[float, int]] = {}
    for rows in texts:
        text_by_row |= dict.fromkeys(rows, {numbers[row]: row for row in rows})  # noqa: RUF024

    no_labels = [""] * len(numbers)
    item_labels = table.get_values(items[0]) if items else no_labels
    # Positions may continue across an item's sentences or, if each has one word, across the whole table.
    scopes = item_labels if count_conflicts(parts.group_rows([]), numbers, parts.texts) else no_labels
    ends = {(scopes[group[0]], numbers[group[-1]]) for group in groups}
    # A condition may lack a region that another condition of its item has.
    regions = set(zip(item_labels, numbers, strict=True)) if positions.is_region else set()
    # The keys that distinguish copies of one text are participants, or conditions that differ only in length.
    copy_keys = [key for key in keys if key in candidates and key not in text_keys]
    has_participants = (
        bool(participants)
        or any(len(set(candidates[key])) > MAX_CONDITION_COUNT for key in copy_keys)
        or any(_has_gap(group, text_by_row.get(group[0], {}), numbers) for group in groups)
    )
    result = []
    for group in groups:
        text = text_by_row.get(group[0], {}) | {numbers[row]: row for row in group}
        rows = [text[number] for number in sorted(text)]
        if rows[-1] != group[-1] and not (has_participants or parts.ends_sentence(rows)):
            if copy_keys:
                raise _create_condition_error(parts, positions, copy_keys[0], group[-1])
            rows = rows[: rows.index(group[-1]) + 1]
        # An excerpt may start at any position, but not in the middle of a sentence.
        start = numbers[rows[0]]
        if start > 1 and (scopes[rows[0]], start - 1) not in ends and parts.texts[rows[0]][:1].islower():
            start -= 1
        for number, row in _iterate_missing_positions(rows, numbers, start) if positions.is_consecutive else ():
            if row not in text_by_row or (item_labels[row], number) not in regions:
                cause = f"{table.header[positions.column]} {number} is missing before this row"
                remedy = "later values depend on it, so add its row, with a blank text if that position is empty"
                raise InputError(f"{cause}; {remedy}", table.path, table.rows[row].line)
        result.append(rows)
    if positions.is_region or not parts.has_single_words:
        for column, values in candidates.items():
            if len(set(values)) <= MAX_CONDITION_COUNT:
                _validate_not_condition(parts, positions, texts, column, is_key=column in keys)
    return result


def _has_gap(group: Group, text: dict[float, int], numbers: Sequence[float]) -> bool:
    """Whether `group` lacks a position of `text` before its last row."""
    return sum(number <= numbers[group[-1]] for number in text) > len(group)


def _iterate_missing_positions(rows: Group, numbers: Sequence[float], start: float) -> Iterator[tuple[int, int]]:
    """Each missing position from `start` on, with the row that follows it."""
    bounds = pairwise([int(start) - 1, *(int(numbers[row]) for row in rows)])
    for row, (previous, current) in zip(rows, bounds, strict=True):
        for number in range(previous + 1, current):
            yield number, row


def _validate_not_condition(
    parts: SentenceParts, positions: Positions, texts: Sequence[Group], column: int, is_key: bool
) -> None:
    """Participants with a missing region are indistinguishable from conditions that differ only in that region."""
    numbers = positions.numbers
    values = parts.table.get_values(column)
    for text in texts:
        all_positions = {numbers[row] for row in text}
        for rows in split_groups([text], values):
            present = {numbers[row] for row in rows}
            has_gap = min(all_positions - present, default=max(present)) < max(present)
            if has_gap and (is_key or len(rows) > len(present)):
                raise _create_condition_error(parts, positions, column, rows[0])


def _create_condition_error(parts: SentenceParts, positions: Positions, column: int, row: int) -> InputError:
    table = parts.table
    name = table.header[column]
    cause = f"this {name} lacks a {table.header[positions.column]} that another has"
    remedy = f"if they are conditions, give `item` for the item and `item={name!r}`; if participants, name it 'subject'"
    return InputError(f"{cause}; {remedy}", table.path, table.rows[row].line)
