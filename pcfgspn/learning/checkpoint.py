"""Training checkpoints: NumPy arrays and a JSON header, with no pickle."""

import hashlib
import json
from collections.abc import Iterable
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from pcfgspn.errors import InputError, logger
from pcfgspn.files import PathLike, replace_atomically
from pcfgspn.grammar.grammar import Grammar
from pcfgspn.learning.methods import EMPTY_ARRAY, TrainingState
from pcfgspn.learning.trace import RestartResult, TraceRow

FORMAT = "pcfgspn checkpoint 1"
_STOPPING = ("iterations", "tolerance", "patience")


class ResolvedSettings(NamedTuple):
    """Settings resolved from the corpus at the start of training. `resume` reuses them. The field names are stored."""

    longest: int | None = None  # The length of the longest sentence within the job's limits
    start_strength: float = 0.0


@dataclass
class TrainingProgress:
    """The `state` that restart `len(runs) + 1` evaluates next, and the results so far."""

    state: TrainingState
    trace: list[TraceRow] = field(default_factory=list)
    runs: list[RestartResult] = field(default_factory=list)
    # The current restart's best weights on held-out text, and the weights of the best finished restart
    selected_weights: np.ndarray = field(default_factory=lambda: EMPTY_ARRAY)
    best_weights: np.ndarray = field(default_factory=lambda: EMPTY_ARRAY)


class Checkpoint:
    """One job's checkpoint file. The digests of its `inputs` and the values of its `options` identify the job.

    `arguments` are the unparsed command-line values by flag, from which `--resume` can read the inputs again.
    """

    def __init__(self, path: PathLike, arguments: dict[str, Any] | None = None) -> None:
        self.path = Path(path)
        self.resolved = ResolvedSettings()
        self.inputs: dict[str, str | None] = {}
        self.options: dict[str, Any] = {}
        self._arguments = arguments or {}
        self._trace_lines: list[bytes] = []  # The trace is append-only, so each row is serialised once.

    def save(self, progress: TrainingProgress, finished: bool = False) -> None:
        self._trace_lines += [json.dumps(row).encode() for row in progress.trace[len(self._trace_lines) :]]
        header = {
            "format": FORMAT,
            "job": self.inputs | {_to_stored_key(name): value for name, value in self.options.items()},
            "arguments": self._arguments,
            "terms": self.resolved._asdict(),
            "finished": finished,
            "runs": progress.runs,
        }
        with replace_atomically(self.path, binary=True) as stream:
            np.savez(
                stream,
                header=np.frombuffer(json.dumps(header).encode(), np.uint8),
                trace=np.frombuffer(b"[" + b",".join(self._trace_lines) + b"]", np.uint8),
                weights=progress.state.weights,
                statistics=progress.state.statistics,
                kept_weights=progress.selected_weights,
                best_weights=progress.best_weights,
            )

    def read_options(self, names: Iterable[str]) -> dict[str, Any]:
        """The stored values of these options, including defaults, which differ between versions."""
        job = self._read_file()[0]["job"] if self.path.exists() else {}
        return {name: value for name in names if (value := job.get(_to_stored_key(name))) is not None}

    def read_arguments(self) -> dict[str, Any]:
        return self._read_file()[0]["arguments"] if self.path.is_file() else {}

    def load(self, rules: int, statistics: int) -> TrainingProgress | None:
        """For a state with these array sizes. Also restores `resolved`."""
        if not self.path.exists():
            logger.warning(f"There is no checkpoint at {self.path}, so training starts from the beginning.")
            return None
        header, progress = self._read_file()
        if difference := self._find_difference(header["job"], len(progress.runs)):
            cause = f"this checkpoint is of another job ({difference}); repeat that job, or omit `resume`"
            raise InputError(cause, self.path)
        has_expected_shapes = (
            progress.state.weights.shape == (rules,)
            and progress.state.statistics.shape in ((0,), (statistics,))
            and all(array.shape in ((0,), (rules,)) for array in (progress.selected_weights, progress.best_weights))
        )
        if not has_expected_shapes:
            raise InputError(f"its arrays do not match a grammar of {rules:,} rules; omit `resume`", self.path)
        self.resolved = header["terms"]
        return progress

    def _find_difference(self, stored: dict[str, Any], finished_restarts: int) -> str | None:
        """The first difference between the stored job and this one."""
        for name, digest in self.inputs.items():
            if stored.get(name) != digest:
                return f"the {name} differs"
        for name, value in self.options.items():
            # A different stopping criterion would invalidate finished restarts.
            if name in _STOPPING and not finished_restarts:
                continue
            if name == "prune" or (name == "restarts" and value > finished_restarts):
                continue
            if (stored_value := stored.get(_to_stored_key(name))) != value:
                return f"`{name}` was {'not set' if stored_value is None else stored_value}, and is now {value}"
        return None

    def back_up_unfinished(self) -> None:
        """Renames an unfinished job's checkpoint, which a run without `resume` would overwrite."""
        try:
            header, progress = self._read_file()
        except InputError, FileNotFoundError:
            return
        if progress.trace and not header["finished"]:
            backup_path = self.path.replace(self.path.with_name(self.path.name + ".previous"))
            logger.warning(
                f"Moved an unfinished job's checkpoint to {backup_path}. "
                f"To continue it, give `resume` and name that file as `checkpoint`."
            )

    def _read_file(self) -> tuple[dict[str, Any], TrainingProgress]:
        with self.path.open("rb") as stream:
            try:
                arrays = np.lib.npyio.NpzFile(stream, allow_pickle=False)
                header = json.loads(arrays["header"].tobytes())
                if header["format"] != FORMAT:
                    raise ValueError(f"its format is {header['format']!r}")
                header["job"], header["arguments"] = dict(header["job"]), dict(header.get("arguments", {}))
                header["terms"] = ResolvedSettings(**header.get("terms", {}))
                return header, TrainingProgress(
                    TrainingState(arrays["weights"], arrays["statistics"]),
                    [TraceRow(*row) for row in json.loads(arrays["trace"].tobytes())],
                    [RestartResult(TraceRow(*row), reason) for row, reason in header["runs"]],
                    arrays["kept_weights"],
                    arrays["best_weights"],
                )
            except Exception as error:  # The zip and array readers raise many exception types on corrupt data.
                raise InputError(f"corrupt or unsupported checkpoint ({error}); omit `resume`", self.path) from None


def _to_stored_key(option: str) -> str:
    return "--" + option.replace("_", "-")


def compute_grammar_digest(grammar: Grammar) -> str:
    digest = hashlib.sha256(json.dumps([grammar.symbols, grammar.words, int(grammar.start)]).encode())
    for array in (grammar.parents, grammar.offsets, grammar.children, grammar.weights, grammar.pseudocounts):
        digest.update(b"" if array is None else array.tobytes())
    return digest.hexdigest()
