"""The output of `check`, as text or JSON."""

from collections.abc import Iterator, Sequence
from typing import IO, Any

from pcfgspn.errors import format_token
from pcfgspn.grammar.analysis import Diagnosis
from pcfgspn.grammar.grammar import Rule, Word
from pcfgspn.grammar.profiles import Phrase, Profile
from pcfgspn.report.tables import to_json_number, write_jsonl


def write_diagnosis(
    stream: IO[str], diagnosis: Diagnosis, branching: str | None, profiles: Sequence[Profile] | None, as_json: bool
) -> None:
    """Only an induced grammar has a `branching`."""
    figures = {name: getattr(diagnosis, name) for name in ("total_mass", "expected_length", "entropy")}
    if as_json:
        record = diagnosis._asdict() | {name: to_json_number(value) for name, value in figures.items()}
        record |= {} if branching is None else {"branching": branching}
        record |= {} if profiles is None else {"top": list(map(_build_profile_record, profiles))}
        write_jsonl(stream, [record])
        return
    mass, length, entropy = ("not defined" if value is None else f"{value:.10g}" for value in figures.values())
    lines = [
        f"start symbol     {diagnosis.start}",
        f"size             {diagnosis.rules:,} rules, {diagnosis.symbols:,} symbols, {diagnosis.words:,} words",
        f"total mass       {mass}",
        f"mean length      {length}",
        f"entropy in bits  {entropy}",
        *([] if branching is None else [f"branching        {format_token(branching)}"]),
        *(f"unary cycle      {', '.join(cycle)}" for cycle in diagnosis.cycles),
        *([f"problem: {problem}" for problem in diagnosis.problems] or ["no problems"]),
        *(line for profile in profiles or () for line in _format_profile(profile)),
    ]
    stream.write("\n".join(lines) + "\n")


def _build_profile_record(profile: Profile) -> dict[str, Any]:
    rules = zip(profile.rules, profile.rule_examples, strict=True)
    return {
        "symbol": profile.symbol,
        "example": profile.example,
        "rules": [{"children": rule.children, "weight": rule.weight, "example": example} for rule, example in rules],
        "words": [{"word": word, "weight": weight} for word, weight in profile.words],
    }


def _format_profile(profile: Profile) -> Iterator[str]:
    yield ""
    yield f"{format_token(profile.symbol)}: {_format_phrase(profile.example)}"
    sides = list(map(_format_right_side, profile.rules))
    width = max(map(len, sides), default=0)
    for rule, side, example in zip(profile.rules, sides, profile.rule_examples, strict=True):
        yield f"  {rule.weight:<8.3g} -> {side:<{width}}  {_format_phrase(example)}"
    for word, weight in profile.words:
        yield f"  {weight:<8.3g} {format_token(word)}"


def _format_right_side(rule: Rule) -> str:
    return " ".join(
        f"'{format_token(child)}'" if isinstance(child, Word) else format_token(child) for child in rule.children
    )


def _format_phrase(words: Phrase | None) -> str:
    if words is None:
        return "(derives nothing)"
    return " ".join(map(format_token, words)) or "(empty)"
