"""Writing the results of `parse`, `score` and `query`, a block at a time."""

from collections.abc import Iterable
from typing import IO, Any

from pcfgspn.experiments.stimuli import Stimuli
from pcfgspn.files import PathLike, open_output
from pcfgspn.parsing.decode.analysis import Analysis, Answer
from pcfgspn.report import parses
from pcfgspn.report.tables import build_record, write_records, write_table

SCORE_COLUMNS = ("sentence_id", "status", "length", "log_prob", "parses")
MAX_DISPLAYED_WORDS = 10


def write_parse_table(
    path: PathLike | None, output_format: str, results: Iterable[list[Analysis]], stimuli: Stimuli
) -> None:
    """A JSON object for each sentence or a row for each tree, followed by the stimulus columns."""
    if output_format not in ("jsonl", "json"):
        blocks = (
            [(*row, *stimuli.get_cells(result.id)) for result in block for row in parses.build_table_rows(result)]
            for block in results
        )
        write_table(
            path,
            output_format,
            stimuli.build_header(parses.TABLE_COLUMNS),
            blocks,
            slice(len(parses.TABLE_COLUMNS), None),
        )
        return

    records = ((_add_cells(parses.build_record(result), result.id, stimuli) for result in block) for block in results)
    with open_output(path) as stream:
        write_records(stream, output_format, records)


def _add_cells(record: dict[str, Any], sentence_id: int, stimuli: Stimuli) -> dict[str, Any]:
    if not stimuli.columns:
        return record
    return build_record(stimuli.build_header(list(record)), [*record.values(), *stimuli.get_cells(sentence_id)])


def write_scores(
    path: PathLike | None, output_format: str, blocks: Iterable[list[tuple[Any, ...]]], stimuli: Stimuli
) -> None:
    """Rows of `SCORE_COLUMNS`, followed by the stimulus columns."""
    if stimuli.columns:
        blocks = ([(*row, *stimuli.get_cells(row[0])) for row in rows] for rows in blocks)
    write_table(path, output_format, stimuli.build_header(SCORE_COLUMNS), blocks, slice(len(SCORE_COLUMNS), None))


def _build_answer_record(answer: Answer, stimuli: Stimuli) -> dict[str, Any]:
    record = parses.build_record(answer) | {"gaps": [gap._asdict() for gap in answer.gaps]}
    return _add_cells(record, answer.id, stimuli)


def _format_answer(answer: Answer) -> str:
    lines = [parses.format_pretty(answer).rstrip("\n")]
    for position, words in answer.gaps:
        lines += ["", f"gap at {position}"]
        lines += [f"{posterior:.4f}  {word}" for word, posterior in list(words.items())[:MAX_DISPLAYED_WORDS]]
        lines += [f"and {len(words) - MAX_DISPLAYED_WORDS:,} more"] * (len(words) > MAX_DISPLAYED_WORDS)
    return "\n".join(lines) + "\n\n"


def write_answers(stream: IO[str], output_format: str, blocks: Iterable[list[Answer]], stimuli: Stimuli) -> None:
    if output_format != "pretty":
        records = ((_build_answer_record(answer, stimuli) for answer in answers) for answers in blocks)
        write_records(stream, output_format, records)
        return
    for answers in blocks:
        stream.writelines(map(_format_answer, answers))
        stream.flush()
