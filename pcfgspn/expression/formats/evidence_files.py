"""Evidence from `X=v` options, a file of such lines, a JSON object, or a UAI `.evid` file."""

import re
from collections.abc import Iterable, Iterator
from typing import Any

from pcfgspn.errors import InputError, logger, prefix_location
from pcfgspn.expression.evidence import encode_evidence
from pcfgspn.expression.formats.json_format import parse_json
from pcfgspn.expression.formats.uai import UaiFields
from pcfgspn.expression.structure import Structure
from pcfgspn.files import PathLike, read_text


def gather_evidence(
    structure: Structure, hard: Iterable[str], soft: Iterable[str], path: PathLike | None, encoding: str
) -> dict[str, Any]:
    """Merges `X=state`, `X=0.2,0.8` and a file. Two observations of one variable must agree."""
    observations = [observation for text in hard for observation in _parse_assignments(structure, text)]
    for text in soft:
        name, values = _split_assignment(text)
        try:
            observations.append((name, [float(number) for number in values.split(",")]))
        except ValueError:
            raise InputError(f"{text!r} is not a likelihood for each state, such as X=0.2,0.8") from None
    if path is not None:
        observations += _read_evidence_file(structure, read_text(path, encoding), path)
    evidence: dict[str, Any] = {}
    for name, observation in observations:
        if evidence.setdefault(name, observation) != observation:
            raise InputError(f"the evidence gives variable {name!r} both {evidence[name]!r} and {observation!r}")
    return evidence


def _split_assignment(text: str) -> tuple[str, str]:
    name, equals, value = text.partition("=")
    if not equals:
        raise InputError(f"evidence is written VARIABLE=STATE, not {text[:60]!r}")
    return name.strip(), value.strip()


def _parse_assignments(structure: Structure, text: str) -> Iterator[tuple[str, Any]]:
    for name, state in map(_split_assignment, re.split(r",(?=[^,=]+=)", text)):
        structure.variables[structure.get_index(name)].index(state)
        yield name, state


def _read_evidence_file(structure: Structure, text: str, path: PathLike) -> Iterator[tuple[str, Any]]:
    if text.lstrip().startswith("{"):
        evidence = parse_json(text, path)
        try:
            encode_evidence(structure, evidence)
        except InputError as error:
            raise InputError(str(error), path) from None
        yield from evidence.items()
        return
    tokens = UaiFields(text, path)
    if not tokens.fields:
        logger.warning(prefix_location("the file is empty, so it gives no evidence", path))
    elif "=" not in tokens.text and tokens.fields[0].isdecimal():
        yield from _read_uai_evidence(structure, tokens)
        return
    for number, line in enumerate(text.split("\n"), 1):
        try:
            if line.strip() and not line.lstrip().startswith("#"):
                yield from _parse_assignments(structure, line)
        except InputError as error:
            raise InputError(str(error), path, number) from None


def _read_uai_evidence(structure: Structure, tokens: UaiFields) -> Iterator[tuple[str, Any]]:
    """A count, then pairs of variable and state indices. Older files start with the number of cases."""
    first, *cases = [words for line in tokens.text.split("\n") if (words := line.split())]
    if first == [str(len(cases))] and len(cases) > 1 and all(len(case) % 2 for case in cases):
        raise tokens.make_error(f"the file has {len(cases)} cases of evidence; give one at a time")
    if len(tokens.fields) % 2 == 0 and tokens.fields[0] == "1":
        tokens.read_fields(1, "the number of cases")
    for _ in range(tokens.read_integer("the number of observed variables")):
        variable = structure.variables[tokens.read_integer("an observed variable", 0, len(structure.variables) - 1)]
        state = tokens.read_integer(f"the state of variable {variable.name}", 0, len(variable) - 1)
        yield variable.name, variable.states[state]
    tokens.check_end("the last observed variable")
