"""Rejects a table in which an unused column may order or group the rows."""

from collections.abc import Iterator, Sequence
from itertools import groupby, pairwise

from pcfgspn.corpus.tables import roles
from pcfgspn.corpus.tables.keys import SentenceParts, count_conflicts, find_keys_by_positions
from pcfgspn.errors import InputError

MIN_POSITION_DENSITY = 0.75  # The fraction of the range of a column of positions that its values cover


def _select_rows(parts: SentenceParts, rows: Sequence[int]) -> SentenceParts:
    table = parts.table._replace(rows=[parts.table.rows[row] for row in rows])
    return SentenceParts(table, [parts.texts[row] for row in rows], parts.other_columns, parts.has_single_words)


def _iterate_order_columns(parts: SentenceParts, items: Sequence[int], order: Sequence[float]) -> Iterator[int]:
    """The columns that number each text's rows and contradict `order`. A minority of cells may lack a number."""
    table, row_count = parts.table, len(parts.texts)
    named_keys = [*items, *parts.match_columns(roles.CONDITION, roles.PARTICIPANT)]
    for column in parts.get_unnamed_columns(items):
        values = table.get_values(column)
        rows = [row for row, value in enumerate(values) if _has_digit(value)]
        if 2 * len(rows) <= row_count or not (numbers := roles.parse_numbers([values[row] for row in rows])):
            continue
        numbered = _select_rows(parts, rows)
        has_hint = bool(roles.match_columns(table, roles.POSSIBLE_POSITION, [column]))
        may_restart = has_hint or 0 <= min(numbers) <= 1 + (len(rows) < row_count)
        groups = numbered.group_rows(find_keys_by_positions(numbered, items, numbers) if may_restart else named_keys)
        if count_conflicts(groups, numbers):
            if len(rows) < row_count and roles.find_unnamed_positions(numbered.table, [column], numbered.texts):
                yield column  # It restarts within a group.
            continue
        if 2 * len(groups) > row_count:
            continue
        sequences = [[numbers[index] for index in sorted(group, key=lambda i: order[rows[i]])] for group in groups]
        range_size = sum(max(sequence) - min(sequence) + 1 for sequence in sequences)
        is_dense = all(map(float.is_integer, numbers)) and row_count >= MIN_POSITION_DENSITY * range_size
        is_sorted = all(sequence == sorted(sequence) for sequence in sequences)
        if is_sorted and is_dense and len(rows) < row_count:
            # An incomplete column is not used as positions, so its restarts and gaps would be ignored.
            number_by_row = dict(zip(rows, numbers, strict=True))
            for group in parts.group_rows(named_keys):
                ranks = enumerate(sorted(group, key=order.__getitem__))
                steps = pairwise((rank, number_by_row[row]) for rank, row in ranks if row in number_by_row)
                is_sorted &= all(0 < after - before <= end - start for (start, before), (end, after) in steps)
        if (has_hint or is_dense) and not is_sorted:
            yield column


def _has_digit(cell: str) -> bool:
    return any(map(str.isdigit, cell))


def validate_row_order(parts: SentenceParts, items: Sequence[int], positions: roles.Positions | None) -> None:
    """Rejects a table in which some column numbers each text's rows in an order other than the one in use."""
    table = parts.table
    columns = list(_iterate_order_columns(parts, items, positions.numbers if positions else range(len(parts.texts))))
    if not columns:
        return
    names = [table.header[column] for column in columns]
    cause = f"the column {' or '.join(map(repr, names))} numbers the rows in another order"
    options = " or ".join(f"`order={name!r}`" for name in names)
    remedy = f"give {options} to sort by it, or `order='table'` to keep the table's order"
    missing = ((row, column) for column in columns for row in table.rows if not _has_digit(row.cells[column]))
    for row, column in missing:
        cause += f", but this row's {table.header[column]} {row.cells[column]!r} is not a number"
        raise InputError(f"{cause}; fill it in and {remedy}", table.path, row.line)
    raise InputError(f"{cause}; {remedy}", table.path)


def validate_word_list(parts: SentenceParts) -> None:
    """Rejects unjoined rows of single words if a column has runs of equal values, or positions that restart."""
    table, row_count = parts.table, len(parts.texts)
    order_columns = set(_iterate_order_columns(parts, [], range(row_count)))
    options = []
    for column in parts.get_unnamed_columns([]):
        values = table.get_values(column)
        run_lengths = [len(list(run)) for _, run in groupby(values)]
        if all(values) and len(run_lengths) > max(1, 3 * run_lengths.count(1)):
            options.append(f"`item={table.header[column]!r}`")
        elif column in order_columns and len(set(values)) < row_count:
            options.append(f"`order={table.header[column]!r}`")
    if options:
        remedy = f"give {' or '.join(options)} to join them, or `item='row'` to read each row as a sentence"
        raise InputError(f"the rows are single words that another column may group; {remedy}", table.path)
