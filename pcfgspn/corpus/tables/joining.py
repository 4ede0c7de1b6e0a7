"""Decides whether a table's rows are parts of longer texts, and joins them."""

from collections.abc import Sequence
from typing import NamedTuple

from pcfgspn.corpus.sentences import Source, TableLayout
from pcfgspn.corpus.tables import roles
from pcfgspn.corpus.tables.ambiguity import validate_row_order, validate_word_list
from pcfgspn.corpus.tables.keys import (
    SentenceParts,
    count_conflicts,
    find_keys_by_positions,
    find_keys_by_text,
    split_repeated_positions,
)
from pcfgspn.corpus.tables.missing_rows import complete_groups
from pcfgspn.corpus.tables.roles import Positions, match_columns
from pcfgspn.corpus.tables.table import StimulusTable, TypedCell, find_columns, has_final_punctuation
from pcfgspn.errors import InputError, logger

type Cells = Sequence[str]

TABLE_ORDER = "table"  # The value of `order` that keeps the rows in the file's order
ROW_ITEM = "row"  # The value of `item` that makes each row a text


class Stimulus(NamedTuple):
    """A text in regions, with the table's other columns."""

    regions: Sequence[str]
    cells: Sequence[Cells | None]  # For each region; None for a word that comes from another participant's rows
    shared: Cells  # The cells that are equal in all its rows; the others are blank
    line: int


class _Grouping(NamedTuple):
    keys: list[int]
    groups: list[list[int]]  # The row indices of each stimulus
    complete_groups: list[list[int]]  # The same, with other participants' rows for its missing words


def join_rows(table: StimulusTable, source: Source) -> tuple[list[str], list[Stimulus]]:
    """The other columns' names, and a stimulus for each row, or for each item, condition and participant."""
    layout = source.layout
    if len(layout.column) > 1:
        return _join_columns(table, layout)
    text_column = table.get_column_index(layout.column[0]) if layout.column else roles.find_text_column(table)
    columns = [column for column in range(len(table.header)) if column != text_column]
    names = [table.header[column] for column in columns]
    texts = list(map(str, table.get_values(text_column)))
    row_cells = [row.cells[:text_column] + row.cells[text_column + 1 :] for row in table.rows]
    has_words = sum(len(text.split()) == 1 for text in texts) > max(sum(map(bool, texts)) / 2, 1)
    if source.characters and not match_columns(table, roles.WORD, [text_column]):
        has_words &= max(map(len, texts), default=0) == 1  # A cell without spaces may be a whole sequence.
    parts = SentenceParts(table, texts, columns, has_words)
    is_row_item = list(layout.item) == [ROW_ITEM] and not find_columns(table.header, ROW_ITEM)
    grouping = _group_rows(parts, layout, text_column) if texts and not is_row_item else None
    if grouping is None:
        if has_words and not is_row_item:
            if not (source.characters or parts.match_columns(roles.ITEM) or _is_sentence_column(table, text_column)):
                validate_word_list(parts)
            logger.warning("Each row is read as a whole sentence. To join rows of words, give `item`.")
        rows = zip(texts, row_cells, table.rows, strict=True)
        return names, [Stimulus([text], [cells], cells, row.line) for text, cells, row in rows]

    stimuli = []
    blanks = [TypedCell("") if TypedCell in map(type, table.get_values(column)) else "" for column in columns]
    for group, complete_group in zip(grouping.groups, grouping.complete_groups, strict=True):
        values = zip(*(row_cells[row] for row in group), strict=True)
        shared = [
            cells[0] if column in grouping.keys or (len(cells) > 1 and len(set(cells)) == 1) else blank
            for column, cells, blank in zip(columns, values, blanks, strict=True)
        ]
        members = set(group)
        cells = [row_cells[row] if row in members else None for row in complete_group]
        stimuli.append(Stimulus([texts[row] for row in complete_group], cells, shared, table.rows[group[0]].line))
    return names, stimuli


def _join_columns(table: StimulusTable, layout: TableLayout) -> tuple[list[str], list[Stimulus]]:
    """Each of `layout.column` is a region. A new last column, `region`, has its name."""
    if layout.item or layout.order:
        raise InputError("with regions in several columns each row is an item; omit `item` and `order`")
    regions = list(map(table.get_column_index, layout.column))
    if len(set(regions)) < len(regions):
        raise InputError(f"`column` names one column twice: {', '.join(layout.column)}", table.path)
    columns = [column for column in range(len(table.header)) if column not in regions]
    stimuli = []
    for line, cells in table.rows:
        shared = [cells[column] for column in columns]
        labelled = [[*shared, table.header[column]] for column in regions]
        stimuli.append(Stimulus([str(cells[column]) for column in regions], labelled, [*shared, ""], line))
    return [*(table.header[column] for column in columns), "region"], stimuli


def _is_sentence_column(table: StimulusTable, column: int) -> bool:
    return table.header[column].casefold().startswith(("sent", "seq"))


def _get_initial(text: str) -> str:
    return next(filter(str.isalnum, text), "")


def _has_split_sentences(texts: Sequence[str]) -> bool:
    """Whether sentences start with a capital in one row, and end with final punctuation in another."""
    ends = [(_get_initial(text).isupper(), has_final_punctuation(text)) for text in texts]
    complete_count = sum(all(pair) and " " in text for pair, text in zip(ends, texts, strict=True))
    return min(ends.count((True, False)), ends.count((False, True))) > complete_count / 4


def _is_running_text(texts: Sequence[str]) -> bool:
    """Whether capitalisation follows the previous row's punctuation, unlike in a list of carelessly typed sentences."""
    texts = list(filter(None, texts))
    is_lower: dict[bool, list[bool]] = {True: [], False: []}
    for previous, text in zip([".", *texts], texts, strict=False):
        is_lower[has_final_punctuation(previous)].append(_get_initial(text).islower())
    is_consistent = 20 * sum(is_lower[True]) <= len(is_lower[True]) and 2 * sum(is_lower[False]) >= len(is_lower[False])
    return is_consistent and has_final_punctuation(texts[-1])


def _find_item_columns(parts: SentenceParts) -> list[int]:
    """The columns with the usual names of an item, except those that are unique in every row."""
    table = parts.table
    items = parts.match_columns(roles.ITEM) or parts.match_columns(roles.TRIAL)
    items.sort(key=lambda column: table.header[column].casefold() != "item")
    return [column for column in items if len(set(table.get_values(column))) < len(table.rows)]


def _find_positions(parts: SentenceParts, order: str | None, items: Sequence[int]) -> Positions | None:
    table = parts.table
    if order is not None:
        is_table_order = order == TABLE_ORDER and not find_columns(table.header, order)
        return None if is_table_order else roles.require_positions(table, table.get_column_index(order))
    columns = [column for column in parts.other_columns if column not in items]
    if positions := roles.find_named_positions(table, columns, parts.texts):
        return positions
    if parts.has_single_words and items and (non_numeric := match_columns(table, roles.WORD_POSITION, columns)):
        return roles.require_positions(table, non_numeric[0])
    return roles.find_unnamed_positions(table, parts.get_unnamed_columns(items), parts.texts)


def _are_parts(parts: SentenceParts, text_column: int, items: Sequence[int], positions: Positions | None) -> bool:
    """Whether to join the rows when neither `item` nor `order` is given."""
    table, texts, has_words = parts.table, parts.texts, parts.has_single_words
    is_numbered = positions is not None and positions.is_named
    if _has_split_sentences(texts) and (has_words or is_numbered or _is_running_text(texts)):
        return True
    if not items and parts.match_columns(roles.ITEM):
        return False  # Each row is a separate item.
    if has_words and (is_numbered or (items and match_columns(table, roles.WORD, [text_column]))):
        return True
    if _is_sentence_column(table, text_column) or 2 * sum(map(has_final_punctuation, texts)) > len(texts) + 1:
        return False
    if not has_words:
        return is_numbered or bool(items and parts.match_columns(roles.REGION))
    if positions and (items or len(set(positions.numbers)) < len(texts)):
        return True
    # A column that gives each item's rows the same distinct labels is a factor of the design.
    groups = parts.group_rows(items)
    return bool(items) and not any(
        len(set(values)) == len(groups[0])
        and all(len({values[row] for row in group}) == len(group) for group in groups)
        for values in parts.get_candidate_keys(items).values()
        if not values[0][-1].isdigit()
    )


def _group_rows(parts: SentenceParts, layout: TableLayout, text_column: int) -> _Grouping | None:
    table = parts.table
    keys = items = list(map(table.get_column_index, layout.item)) or _find_item_columns(parts)
    positions = _find_positions(parts, layout.order, items)
    if not (layout.item or layout.order or _are_parts(parts, text_column, items, positions)):
        return None
    if positions and not positions.is_named and len(set(positions.numbers)) == len(parts.texts) and layout.item:
        positions = None  # Row numbers add nothing to the table's order.
    for row in table.rows if items else ():
        if not row.cells[items[0]]:
            raise InputError(f"the row has no {table.header[items[0]]}; fill it in on every row", table.path, row.line)

    if positions:
        parts.other_columns = [column for column in parts.other_columns if column != positions.column]
    if not (layout.order or (positions and positions.is_named)):
        validate_row_order(parts, items, positions)
    is_numbered = False
    if positions and not parts.has_multirow_regions(positions):
        keys = find_keys_by_positions(parts, items, positions.numbers)
        is_numbered = positions.is_named or keys != items
    position_keys = keys[len(items) :]
    keys = _add_unnumbered_keys(parts, keys, is_numbered, layout.whole_items)
    groups = texts = parts.group_rows(keys)
    if positions:
        groups = texts = split_repeated_positions(parts, groups, positions)
        if len(groups) < len(parts.texts) and not count_conflicts(groups, positions.numbers):
            texts = complete_groups(parts, positions, groups, [key for key in keys if key not in position_keys], keys)
    if len(groups) == len(parts.texts) and not (layout.item or layout.order):
        return None
    if len(keys) > len(layout.item) or not layout.item:
        names = " and ".join(table.header[key] for key in keys)
        order = table.header[positions.column] if positions else "the table"
        logger.info(f"Joining the rows{f' of each {names}' if keys else ''}, in the order of {order}.")
    return _Grouping(keys, groups, texts)


def _add_unnumbered_keys(parts: SentenceParts, keys: list[int], is_numbered: bool, whole_items: bool) -> list[int]:
    """`keys`, and those that no repeated position shows. Among numbered rows, a name alone splits no sentence."""
    candidates = list(parts.get_candidate_keys(keys))
    named = [column for column in parts.match_columns(roles.CONDITION, roles.PARTICIPANT) if column in candidates]
    named = [column for column in named if len(parts.group_rows([*keys, column])) > len(parts.group_rows(keys))]
    if named and (not is_numbered or len(parts.group_rows([*keys, *named])) == len(parts.texts)):
        keys = [*keys, *named]
    return keys if whole_items else find_keys_by_text(parts, keys, named if is_numbered else candidates)
