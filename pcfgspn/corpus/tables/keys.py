"""Infers the key columns that distinguish texts, such as conditions and participants, regardless of their names."""

import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from itertools import groupby, pairwise

from pcfgspn.corpus.tables import roles
from pcfgspn.corpus.tables.roles import CONDITION, PARTICIPANT, REGION, Positions
from pcfgspn.corpus.tables.table import StimulusTable, has_final_punctuation
from pcfgspn.errors import InputError

type Group = list[int]
"""The indices of the rows that are equal in some key columns, in the table's order."""


def split_groups(groups: Iterable[Group], values: Sequence[object]) -> list[Group]:
    """Partitions each group by the `values` of its rows."""
    result: list[Group] = []
    for group in groups:
        subgroups: dict[object, Group] = {}
        for row in group:
            subgroups.setdefault(values[row], []).append(row)
        result += subgroups.values()
    return result


def count_conflicts(groups: Iterable[Group], numbers: Sequence[float], texts: Sequence[str] | None = None) -> int:
    """How many rows repeat a position in their group or, given `texts`, how many distinct texts do."""
    return sum(
        len({(numbers[row], texts[row]) for row in group} if texts else group) - len({numbers[row] for row in group})
        for group in groups
    )


@dataclass
class SentenceParts:
    """A table whose rows are words or regions. Any of `other_columns` could be a key."""

    table: StimulusTable
    texts: list[str]
    other_columns: list[int]
    has_single_words: bool

    def group_rows(self, keys: Sequence[int]) -> list[Group]:
        groups = [list(range(len(self.texts)))]
        return split_groups(groups, list(zip(*map(self.table.get_values, keys), strict=True))) if keys else groups

    def match_columns(self, *patterns: re.Pattern[str]) -> list[int]:
        return [*roles.match_columns(self.table, pattern, self.other_columns) for pattern in patterns]

    def get_unnamed_columns(self, items: Sequence[int]) -> list[int]:
        """The columns whose names do not identify an item, a condition or a participant."""
        named = {*items, *self.match_columns(roles.ITEM, roles.TRIAL, CONDITION, PARTICIPANT)}
        return [column for column in self.other_columns if column not in named]

    def get_candidate_keys(self, keys: Sequence[int]) -> dict[int, list[str]]:
        """The values of each further column that has no blank cell and does not name regions."""
        excluded = {*keys, *self.match_columns(REGION)}
        columns = {column: self.table.get_values(column) for column in self.other_columns if column not in excluded}
        return {column: values for column, values in columns.items() if all(values)}

    def has_multirow_regions(self, positions: Positions) -> bool:
        """Whether a region may have a row for each of its words."""
        rows = pairwise(zip(positions.numbers, self.texts, strict=True))
        return positions.is_region and self.has_single_words and any(a == b and x != y for (a, x), (b, y) in rows)

    def ends_sentence(self, group: Group) -> bool:
        return has_final_punctuation(self.texts[group[-1]])

    def select_keys(
        self, required: Sequence[int], candidates: Sequence[int], numbers: Sequence[float], texts: Sequence[object]
    ) -> list[int]:
        """`required`, and the `candidates` without which more `texts` would share a position in a group.

        Columns with many values, such as reading times, are eliminated first.
        """
        values = {column: self.table.get_values(column) for column in (*required, *candidates)}

        def count_collisions(keys: Iterable[int]) -> int:
            labels = list(zip(numbers, *map(values.__getitem__, keys), strict=True))
            return len(set(zip(labels, texts, strict=True))) - len(set(labels))

        keys = list(values)
        min_count = count_collisions(keys)
        for column in sorted(set(keys) - set(required), key=lambda column: (-len(set(values[column])), -column)):
            if count_collisions(other_keys := [key for key in keys if key != column]) <= min_count:
                keys = other_keys
        return keys


def find_keys_by_positions(parts: SentenceParts, items: Sequence[int], numbers: Sequence[float]) -> list[int]:
    """`items`, and the keys under which no position repeats in a group. Those with usual names have priority."""
    rows = range(len(numbers))
    candidates = list(parts.get_candidate_keys(items))
    named = [column for column in parts.match_columns(CONDITION, PARTICIPANT) if column in candidates]
    named_keys = parts.select_keys(items, named, numbers, rows)
    groups = parts.group_rows(named_keys)
    if not (conflict_count := count_conflicts(groups, numbers)):
        return named_keys
    keys = parts.select_keys(named_keys, candidates, numbers, rows)
    subgroups = parts.group_rows(keys)
    # A reading time also distinguishes the rows, but it adds more groups than there were conflicts.
    is_valid = len(subgroups) - len(groups) <= conflict_count and not count_conflicts(subgroups, numbers)
    return keys if is_valid else named_keys


def split_repeated_positions(parts: SentenceParts, groups: Iterable[Group], positions: Positions) -> list[Group]:
    """The groups, each sorted by position. Repeated positions that no key distinguishes are split by row order."""
    numbers = positions.numbers
    allow_ties = parts.has_multirow_regions(positions)
    result = []
    for group in groups:
        if not count_conflicts([group], numbers):
            result.append(group)
        else:
            result += _split_into_runs(group, numbers, allow_ties) or _split_into_copies(parts, group, positions)
    return [sorted(group, key=numbers.__getitem__) for group in sorted(result)]


def _split_into_runs(group: Group, numbers: Sequence[float], allow_ties: bool) -> list[Group] | None:
    """Splits the group wherever its positions restart. None unless all runs start at the same position."""
    runs = [[group[0]]]
    for previous, row in pairwise(group):
        if numbers[row] < numbers[previous] or (numbers[row] == numbers[previous] and not allow_ties):
            runs.append([])
        runs[-1].append(row)
    return runs if len({numbers[run[0]] for run in runs}) == 1 and min(map(len, runs)) > 1 else None


def _split_into_copies(parts: SentenceParts, group: Group, positions: Positions) -> list[Group]:
    """The first row at each position, then the second, and so on, provided that they have the same text."""
    table = parts.table
    copies: dict[int, Group] = {}
    for rows in split_groups([group], positions.numbers):
        for rank, row in enumerate(rows):
            if parts.texts[row] != parts.texts[rows[0]]:
                position = f"{table.header[positions.column]} {table.rows[row].cells[positions.column]}"
                cause = f"one item has {position} here and on line {table.rows[rows[0]].line}"
                remedy = "give `item` for each column that distinguishes their sentences"
                raise InputError(f"{cause}; {remedy}", table.path, table.rows[row].line)
            copies.setdefault(rank, []).append(row)
    return list(copies.values())


def find_keys_by_text(parts: SentenceParts, initial_keys: Sequence[int], candidates: Sequence[int]) -> list[int]:
    """`initial_keys`, and the `candidates` that partition groups into texts with equal starts or final punctuation.

    A column that partitions unpunctuated text into contiguous runs could mark texts or phrases, and is rejected.
    """
    table = parts.table
    labels = [parts.texts, *map(table.get_values, roles.match_columns(table, REGION, range(len(table.header))))]

    def are_texts(groups: list[Group]) -> bool:
        has_equal_starts = any(len({values[group[0]] for group in groups}) == 1 for values in labels)
        return min(map(len, groups)) > 1 and (has_equal_starts or all(map(parts.ends_sentence, groups)))

    keys = list(initial_keys)
    groups = parts.group_rows(keys)
    for column in candidates:
        values = table.get_values(column)
        if (partitions := _find_partitions(groups, values)) and all(map(are_texts, partitions)):
            keys.append(column)
            groups = split_groups(groups, values)
    unfinished = [group for group in groups if not parts.ends_sentence(group)]
    for column in candidates:
        name, values = table.header[column], table.get_values(column)
        partitions = _find_partitions(unfinished, values)
        if partitions and all(_are_contiguous(partition, values) for partition in partitions):
            remedy = f"add `item={name!r}` to read them separately, or `whole_items` to read them as one sentence"
            raise InputError(f"an item has rows of more than one {name}; {remedy}", table.path)
    return keys


def _find_partitions(groups: Iterable[Group], values: Sequence[str]) -> list[list[Group]]:
    """The subgroups of each group in which `values` vary."""
    return [subgroups for group in groups if len(subgroups := split_groups([group], values)) > 1]


def _are_contiguous(groups: list[Group], values: Sequence[str]) -> bool:
    rows = sorted([*group for group in groups])
    return min(map(len, groups)) > 1 and len(list(groupby(rows, values.__getitem__))) == len(groups)
