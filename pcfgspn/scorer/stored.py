"""A trained scorer, and its form in a grammar's extras."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, replace
from typing import NamedTuple, Self

import numpy as np

from pcfgspn.errors import InputError
from pcfgspn.grammar.grammar import Grammar

type Arrays = Mapping[str, np.ndarray]

PREFIX = "scorer/"
# Version 0.2.0 stored no revision. These are the known ones, by the encoder's fingerprint.
_KNOWN_REVISIONS = {
    # The first 8 layers of FacebookAI/roberta-base: its default, and the encoder of english-neural
    "cf86e143ca15773669addb73d9de1cd556d0f4a133609022461cb840218e5006": "e2da8e2f811d1448a5b465c236feacd80ffbac7b"
}


class StoredEncoder(NamedTuple):
    name: str  # A model on the hub, or a directory
    revision: str | None  # The commit hash on the hub
    fingerprint: str
    layer_count: int
    updates: Arrays  # Low-rank updates to its weights, if it was fine-tuned


class StoredEmbeddings(NamedTuple):
    """The field names are keys of stored files. See `features.py` for the order of rows."""

    hashes: np.ndarray  # (features,) uint32, ascending
    values: np.ndarray  # (rows, width) int8
    scales: np.ndarray  # (rows,) float32: a row's embedding is `values * scales`


@dataclass(frozen=True)
class StoredScorer:
    """Word vectors come from exactly one of `encoder` and `embeddings`."""

    phrases: tuple[str, ...]
    tags: tuple[str, ...]
    network: Arrays  # float16, by the parameter names of `SpanNetwork`
    encoder: StoredEncoder | None = None
    embeddings: StoredEmbeddings | None = None
    weight: float = 1.0

    def to_extras(self) -> dict[str, np.ndarray]:
        fields: dict[str, object] = {"phrases": self.phrases, "tags": self.tags, "weight": self.weight}
        groups = {"network/": self.network}
        if self.encoder:
            name, revision, fingerprint, layer_count, groups["updates/"] = self.encoder
            fields |= {"encoder": name, "revision": revision or "", "fingerprint": fingerprint, "layers": layer_count}
        if self.embeddings:
            groups["embeddings/"] = self.embeddings._asdict()
        fields |= {group + name: values for group, arrays in groups.items() for name, values in arrays.items()}
        return {PREFIX + name: np.asarray(value) for name, value in fields.items()}

    @classmethod
    def from_extras(cls, extras: Arrays) -> Self:
        """For invalid `extras`, raises an error that `report_damage` translates."""
        fields = _select_by_prefix(extras, PREFIX)
        for name, values in fields.items():
            if values.dtype.kind == "f" and not np.isfinite(values).all():
                raise ValueError(f"{name} is not finite")
        for name in {"layers", "weight"} & fields.keys():
            if fields[name].item() <= 0:
                raise ValueError(f"{name} is {fields[name]}")

        encoder = embeddings = None
        if has_encoder(extras):
            fingerprint = str(fields["fingerprint"])
            revision = str(fields.get("revision", "")) or _KNOWN_REVISIONS.get(fingerprint)
            updates = _select_by_prefix(fields, "updates/")
            encoder = StoredEncoder(str(fields["encoder"]), revision, fingerprint, int(fields["layers"]), updates)
        else:
            embeddings = StoredEmbeddings(**_select_by_prefix(fields, "embeddings/"))
        phrases, tags = (tuple(map(str, fields[name])) for name in ("phrases", "tags"))
        return cls(phrases, tags, _select_by_prefix(fields, "network/"), encoder, embeddings, float(fields["weight"]))

    def attach_to(self, grammar: Grammar) -> Grammar:
        """A copy of `grammar` in which this scorer replaces any other."""
        return replace(grammar, extras={**remove_scorer(grammar).extras, **self.to_extras()})


def _select_by_prefix(arrays: Arrays, prefix: str) -> dict[str, np.ndarray]:
    return {name.removeprefix(prefix): values for name, values in arrays.items() if name.startswith(prefix)}


def get_scorer_extras(grammar: Grammar) -> dict[str, np.ndarray]:
    """Empty if `grammar` has no scorer."""
    return {name: values for name, values in grammar.extras.items() if name.startswith(PREFIX)}


def remove_scorer(grammar: Grammar) -> Grammar:
    return replace(grammar, extras={key: value for key, value in grammar.extras.items() if not key.startswith(PREFIX)})


def has_encoder(extras: Arrays) -> bool:
    return f"{PREFIX}encoder" in extras


@contextmanager
def report_damage() -> Iterator[None]:
    """Translates the errors that missing or misshapen arrays cause into `InputError`."""
    try:
        yield
    except (LookupError, TypeError, ValueError, RuntimeError) as error:
        cause = f"it lacks {error}" if isinstance(error, KeyError) else str(error).partition("\n")[0].strip(": ")
        raise InputError(f"the grammar's scorer is damaged ({cause}); estimate it again") from None
