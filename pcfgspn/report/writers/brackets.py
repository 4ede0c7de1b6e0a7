"""The scores of `pcfgspn eval`."""

from typing import Any

from pcfgspn.files import PathLike, open_output
from pcfgspn.report.tables import write_object, write_table


def write_bracket_scores(path: PathLike | None, output_format: str | None, scores: dict[str, Any]) -> None:
    """Writes a JSON object, a table with rows for the prediction and the baselines, or by default plain text."""
    if output_format in ("json", "jsonl"):
        write_object(path, scores)
        return
    rows = {"guess": scores, **{name: row for name, row in scores.items() if isinstance(row, dict)}}
    columns = [name for name, value in scores.items() if isinstance(value, float)]
    if output_format:
        cells = [[name, *(row[column] for column in columns)] for name, row in rows.items()]
        write_table(path, output_format, ["trees", *columns], [cells])
        return
    lines = [
        f"Sentences: {scores['sentences']}. With no parse: {scores['failed']}.",
        "  ".join([" " * 15, *(f"{column:>6}" for column in columns)]),
    ]
    for name, row in rows.items():
        lines.append("  ".join([f"{name:15}", *(f"{row[column]:{max(6, len(column))}.2f}" for column in columns)]))
    with open_output(path) as stream:
        stream.writelines(f"{line}\n" for line in lines)
