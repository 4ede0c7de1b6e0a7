"""Features from a phrase's children and position: verb forms, and kinds of clause and of modifier."""

from itertools import takewhile

from pcfgspn.learning.estimation.english.words import (
    ADVERBIAL_FUNCTIONS,
    DETERMINERS,
    NEGATIVE,
    PLURAL,
    index_by_number,
    index_by_word,
    is_argument,
)
from pcfgspn.learning.estimation.features import FeatureNode

FINITE = "finite"
CONJOINED = "conjoined"
_VERB_FORMS = index_by_word(finite="VBZ VBP VBD MD", base="VB", to="TO", ing="VBG", passive="VBN")
NOUN_TAGS = index_by_number("NN NNP", "NNS NNPS")
CLAUSES = ("S", "SQ", "SINV")


def mark_phrase(phrase: FeatureNode) -> None:
    """Its children are marked already."""
    is_in_noun_phrase = phrase.parent is not None and phrase.parent.category in ("NP", "NML")
    if phrase.category == "VP":
        _mark_verb_form(phrase)
    elif phrase.category in CLAUSES:
        _mark_clause(phrase)
    elif phrase.category == "SBAR":
        _mark_subordinate_clause(phrase)
    elif phrase.category == "NP":
        _mark_noun_phrase(phrase)
    elif phrase.category == "PP" and (preposition := phrase.find_child("IN")) and preposition.word == "of":
        phrase.mark("of")
        preposition.mark("of")
    elif phrase.category in ("PP", "ADJP") and is_in_noun_phrase:
        phrase.features.add("nominal")


def find_verb(phrase: FeatureNode) -> FeatureNode | None:
    """The first verb among its children."""
    return next((child for child in phrase.children if child.word and child.category in _VERB_FORMS), None)


def find_verb_heads(phrase: FeatureNode) -> list[FeatureNode]:
    """A verb phrase's verb, or else the verb phrases that it joins."""
    verb = find_verb(phrase)
    return [verb] if verb else [child for child in phrase.children if child.category == "VP"]


def get_verb_form(node: FeatureNode) -> str | None:
    if node.word:
        return _VERB_FORMS.get(node.category)
    return next((form for form in (*_VERB_FORMS.values(), "perfect") if form in node.features), None)


def find_noun_head(phrase: FeatureNode) -> FeatureNode | None:
    """The child that decides a noun phrase's number."""
    conjunctions = [child for child in phrase.children[1:] if child.word == "and"]
    nouns = [child for child in phrase.children if child.category in (*NOUN_TAGS, "PRP")]
    if conjunctions and (not nouns or phrase.children.index(nouns[0]) < phrase.children.index(conjunctions[0])):
        return conjunctions[0]
    return nouns[-1] if nouns else phrase.find_child("NP") or phrase.find_child("CD", "JJ") or phrase.find_child("DT")


def _mark_verb_form(phrase: FeatureNode) -> None:
    heads = find_verb_heads(phrase)
    form = get_verb_form(heads[0]) if heads else None
    if form is None:
        return
    if form == "passive" and _follows_have(phrase):
        form = "perfect"
    phrase.mark(form)
    if heads[0].word:
        heads[0].mark(form)
        _link_auxiliary(heads[0], phrase)
        _link_conjoined_verbs(phrase)


def find_auxiliary(phrase: FeatureNode) -> FeatureNode | None:
    """The verb that governs a verb phrase."""
    ancestors = takewhile(lambda node: node.category in ("VP", "SQ", "SINV"), phrase.iterate_ancestors())
    return next(filter(None, map(find_verb, ancestors)), None)


def _follows_have(phrase: FeatureNode) -> bool:
    verb = find_auxiliary(phrase)
    has_trace = any(map(is_argument, phrase.empty_children))
    return verb is not None and ("have" in verb.features or (verb.word in ("'s", "'d") and not has_trace))


def _link_conjoined_verbs(phrase: FeatureNode) -> None:
    """Links each further verb to its left sibling, so that it can only follow a conjunction."""
    verbs = [child for child in phrase.children if child.word and child.category in _VERB_FORMS]
    for verb in verbs[1:]:
        verb.links.add(CONJOINED)
        phrase.children[phrase.children.index(verb) - 1].links.add(CONJOINED)


def _link_auxiliary(verb: FeatureNode, phrase: FeatureNode) -> None:
    """An auxiliary selects the form of the verb phrase after it."""
    if (complement := phrase.find_child("VP")) and (form := get_verb_form(complement)):
        verb.mark(form)


def _mark_clause(clause: FeatureNode) -> None:
    """A clause that is not finite has the form of its verb."""
    if verb := find_verb(clause):
        _link_auxiliary(verb, clause)
    elif clause.category == "S":
        predicate = clause.find_child("VP") or clause.find_child("S")
        form = get_verb_form(predicate) if predicate else "verbless"
        if form in ("to", "ing", "base"):
            clause.mark(form)
        elif form not in (FINITE, None):
            clause.features.add("small")


def _mark_subordinate_clause(clause: FeatureNode) -> None:
    has_filler = any(child.category.startswith("WH") for child in clause.children + clause.empty_children)
    if not ADVERBIAL_FUNCTIONS.isdisjoint(clause.functions):
        clause.features.add("adverbial")
    elif has_filler:
        clause.features.add("relative" if clause.parent and clause.parent.category == "NP" else "wh")


def _mark_noun_phrase(phrase: FeatureNode) -> None:
    """Links a determiner with its noun, and marks the phrases that are negative, adverbial or possessive."""
    if not phrase.children:
        return
    determiner = phrase.find_child("DT")
    head = find_noun_head(phrase)
    if determiner and determiner.word in DETERMINERS and head and head.word:
        determiner.mark(DETERMINERS[determiner.word])
        head.mark(DETERMINERS[determiner.word])
    if head and phrase.children[-1].word == "'":  # Only a plural takes a bare apostrophe.
        phrase.children[-1].mark(PLURAL)
        head.mark(PLURAL)
    first = phrase.children[0]
    if NEGATIVE in first.features and first.category != "RB":
        phrase.mark(NEGATIVE)
        first.mark(NEGATIVE)
    elif not is_argument(phrase):
        phrase.features.add("adverbial")
    elif phrase.children[-1].category == "POS":
        phrase.features.add("possessive")
