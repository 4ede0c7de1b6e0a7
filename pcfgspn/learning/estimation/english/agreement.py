"""Number and person, from a subject's head to its finite verb."""

from pcfgspn.learning.estimation.english.dependencies import GAP
from pcfgspn.learning.estimation.english.phrases import (
    CLAUSES,
    FINITE,
    NOUN_TAGS,
    find_noun_head,
    find_verb,
    find_verb_heads,
    get_verb_form,
)
from pcfgspn.learning.estimation.english.words import (
    DETERMINERS,
    FIRST,
    PLURAL,
    SINGULAR,
    SUBJECT_PRONOUNS,
    is_argument,
)
from pcfgspn.learning.estimation.features import FeatureNode

EXISTENTIAL = "there"
_PLURAL_HEADS = {"and", "many", "several", "few", "some"}


def mark_agreement(nodes: list[FeatureNode]) -> None:
    """`nodes` has parents first, so a verb phrase that is still `FINITE` in its turn has no subject."""
    for node in nodes:
        if node.category in CLAUSES:
            _mark_clause(node)
        elif node.category == "VP" and FINITE in node.features:
            _inflect(node, _get_verb_number(node, None))


def _mark_clause(clause: FeatureNode) -> None:
    verb = find_verb(clause) or clause.find_child("VP")
    if verb is None or get_verb_form(verb) != FINITE:
        return
    subject = next((child for child in clause.children if "SBJ" in child.functions), None)
    path = [] if subject else _find_antecedent_path(clause)
    if path:
        subject = path.pop()
    elif subject and (associate := _find_associate(subject, verb)):
        for node in (subject, verb):
            node.mark(EXISTENTIAL)
        subject = associate

    number = _get_verb_number(verb, _get_noun_number(subject))
    _inflect(verb, number)
    for node in path:
        node.mark(number)
    if subject:
        _mark_subject(subject, number)


def _find_associate(subject: FeatureNode, verb: FeatureNode) -> FeatureNode | None:
    """In "there are dogs", the verb agrees with the phrase after it."""
    if not subject.find_child("EX") or verb.features != {FINITE}:
        return None
    return next(filter(is_argument, verb.children), None)


def _find_antecedent_path(clause: FeatureNode) -> list[FeatureNode]:
    """For a relative clause that lacks its subject: the clause, its parent, and the phrase that they modify."""
    relative = clause.parent
    if relative is None or relative.parent is None or "relative" not in relative.features or GAP not in clause.features:
        return []
    antecedent = relative.parent.find_child("NP")
    return [clause, relative, antecedent] if antecedent else []


def _mark_subject(subject: FeatureNode, number: str) -> None:
    """Marks the path down to its head. Below the top, the noun's number takes precedence, as in "the team are"."""
    subject.links.add(number)
    node: FeatureNode | None = subject
    while node and node.category == "NP":
        node.mark(number)
        node = find_noun_head(node)
        if node and node.word:
            node.mark(number)
        number = _get_noun_number(node) or number


def _get_noun_number(node: FeatureNode | None) -> str | None:
    while node and not node.word:
        node = find_noun_head(node)
    if node is None:
        return None
    if node.word in _PLURAL_HEADS or (node.category == "CD" and node.word not in ("one", "1")):
        return PLURAL
    return NOUN_TAGS.get(node.category) or SUBJECT_PRONOUNS.get(node.word) or DETERMINERS.get(node.word)


def _get_verb_number(node: FeatureNode, subject_number: str | None) -> str:
    """The number of a finite verb or verb phrase: that of its form, or else that of its subject."""
    while not node.word:
        node = find_verb_heads(node)[0]
    if node.category == "VBZ":
        return SINGULAR
    if "am" in node.features:
        return FIRST
    if "was" in node.features:
        return FIRST if subject_number == FIRST else SINGULAR
    if node.word in ("are", "'re", "were"):
        return PLURAL
    if node.category == "VBP":
        return FIRST if subject_number == FIRST else PLURAL
    return subject_number or SINGULAR


def _inflect(verb: FeatureNode, number: str) -> None:
    """Replaces `FINITE` by `number`, down to the verb itself."""
    nodes = [verb]
    for node in nodes:
        node.features.discard(FINITE)
        node.links.discard(FINITE)
        node.mark(number)
        if not node.word:
            nodes += [head for head in find_verb_heads(node) if get_verb_form(head) == FINITE]
