"""Long-distance dependencies: gaps, reflexives and negative polarity items."""

from collections.abc import Iterable

from pcfgspn.learning.estimation.english.phrases import FINITE, find_verb, find_verb_heads
from pcfgspn.learning.estimation.english.words import NEGATIVE, POLARITY, REFLEXIVES, is_argument
from pcfgspn.learning.estimation.features import FeatureNode

GAP = "gap"
ACTION = "action"  # The gap is the object of "do".
_OTHER_LICENSORS = {"if", "whether", "without", "nor", "unless"}


def _mark_path(path: Iterable[FeatureNode], feature: str) -> None:
    for node in path:
        node.mark(feature)


def thread_gaps(nodes: list[FeatureNode]) -> None:
    """Marks the path from each wh-phrase to its subject or object trace."""
    fillers = {f"*t*-{index}": node for node in nodes if node.category == "WHNP" for index in node.functions}
    for trace in nodes:
        filler = fillers.get(trace.word)
        if filler is None or (clause := filler.parent) is None:
            continue
        above = list(trace.iterate_ancestors())
        if clause in above and is_argument(above[0]):
            filler.links.add(GAP)
            path = above[: above.index(clause)]
            _mark_path(path, GAP)
            if clause.features & {"wh", "relative"}:
                _thread_action(path, clause)


def _thread_action(path: list[FeatureNode], clause: FeatureNode) -> None:
    """The object of "do" is an action, so a verb phrase can name it: "what she did was leave"."""
    verb = find_verb(path[1]) if len(path) > 1 else None
    if verb is None or "do" not in verb.features:
        return
    _mark_path([*path, clause], ACTION)
    subject = clause.parent if "relative" in clause.features else clause
    if subject is None or subject.parent is None or "SBJ" not in subject.functions:
        return
    predicate = subject.parent.find_child("VP")
    if predicate and any(child.category == "S" and "PRD" in child.functions for child in predicate.children):
        _mark_path([subject, predicate], ACTION)


def thread_reflexives(nodes: list[FeatureNode]) -> None:
    """Marks the path from each towards the finite verb, whose agreement then decides which are likely."""
    for node in nodes:
        if node.category == "PRP" and node.word in REFLEXIVES:
            _thread_reflexive(node)


def _thread_reflexive(pronoun: FeatureNode) -> None:
    [feature] = pronoun.features
    pronoun.mark(feature)
    for above in pronoun.iterate_ancestors():
        # A nearer phrase may be the antecedent, as in "we told him to behave himself".
        has_other_argument = any(is_argument(child) and feature not in child.links for child in above.children)
        is_complex = above.category == "NP" and len(above.children) > 1
        if above.category not in ("NP", "PP", "VP", "S") or is_complex:
            return
        if has_other_argument and (above.category == "S" or above.find_child("S")):
            return
        if above.category == "VP" and above.features & {FINITE, GAP}:
            _mark_path((head for head in find_verb_heads(above) if head.word), feature)
            return
        above.mark(feature)


def thread_polarity_items(nodes: list[FeatureNode]) -> None:
    """Marks the path from each word such as "any" up to the negation, condition or question that licenses it."""
    for node in nodes:
        if node.word and POLARITY in node.features:
            _thread_polarity_item(node)


def _thread_polarity_item(item: FeatureNode) -> None:
    path = [item]
    for above in item.iterate_ancestors():
        if path[-1] not in above.children:  # Inside markup.
            return
        before = above.children[: above.children.index(path[-1])]
        licensor = next(filter(_is_licensor, before), None)
        if licensor or above.category == "SQ":
            _mark_path(path, POLARITY)
            (licensor or above.children[0]).links.add(POLARITY)
            return
        if above.category not in ("NP", "PP", "VP", "S", "ADVP") or above.features & {GAP, "adverbial", "small"}:
            return
        path.append(above)


def _is_licensor(node: FeatureNode) -> bool:
    if node.category == "ADVP" and node.children:
        node = node.children[-1]
    return NEGATIVE in node.features or node.word in _OTHER_LICENSORS
