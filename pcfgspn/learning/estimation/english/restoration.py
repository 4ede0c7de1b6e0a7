"""Restores the function tags and empty elements that the features depend on, in trees that have none.

Parser output has neither. The rules are structural, after Campbell (2004).
"""

from pcfgspn.learning.estimation.english.phrases import CLAUSES, find_auxiliary, find_verb
from pcfgspn.learning.estimation.english.words import BE_FORMS, is_argument
from pcfgspn.learning.estimation.features import FeatureNode
from pcfgspn.trees.tree import Tree

_TIME_NOUNS = """
    today tonight tomorrow yesterday morning afternoon evening night moment minute hour day week weekend month year
    time monday tuesday wednesday thursday friday saturday sunday summer winter
"""
_LINKING_VERBS = "become becomes became becoming remain remains remained remaining seem seems seemed"
_TEMPORAL_HEADS = {noun + suffix for noun in _TIME_NOUNS.split() for suffix in ("", "s")}
_ADVERBIAL_ANTECEDENTS = _TEMPORAL_HEADS | {"way", "ways", "place", "reason"}
_COPULAS = {*_LINKING_VERBS.split(), *BE_FORMS}


def restore_annotations(nodes: list[FeatureNode]) -> None:
    """`nodes` is in top-down order. Restored empty elements are appended to it."""
    if any(node.functions or node.category == "-NONE-" for node in nodes):
        return
    phrases = [node for node in nodes if node.children]
    for phrase in phrases:
        if phrase.category in CLAUSES and (subject := _find_subject(phrase)):
            subject.functions.append("SBJ")
        if phrase.category in ("VP", *CLAUSES):
            for child in phrase.children:
                if not child.functions and (function := _infer_function(child, phrase)):
                    child.functions.append(function)
    for phrase in phrases:
        if phrase.category == "VP" and _is_passive(phrase):
            nodes += _add_empty_element(phrase, "NP", "*")
    for index, phrase in enumerate(phrases):
        if phrase.category not in ("SBAR", "SBARQ") or not (clause := phrase.find_child(*CLAUSES)):
            continue
        if _has_null_relative_pronoun(phrase):
            nodes += _add_empty_element(phrase, "WHNP", "0")
        for filler in phrase.children + phrase.empty_children:
            if filler.category == "WHNP":
                filler.functions.append(str(index))
                for parent in _find_gap_parents(clause) or _find_gap_parents(clause, force=True):
                    nodes += _add_empty_element(parent, "NP", f"*t*-{index}")


def _add_empty_element(parent: FeatureNode, category: str, word: str) -> list[FeatureNode]:
    leaf = Tree("-NONE-", [word])
    phrase = FeatureNode(Tree(category, [leaf]), parent, category, [], "")
    phrase.empty_children.append(FeatureNode(leaf, phrase, leaf.label, [], word))
    parent.empty_children.append(phrase)
    return [phrase, *phrase.empty_children]


def _get_last_word(node: FeatureNode) -> str:
    """The last word of a noun phrase without its postmodifiers."""
    while node.children:
        first = node.children[0]
        node = first if first.category == "NP" and first.children[-1].category != "POS" else node.children[-1]
    return node.word


def _find_subject(clause: FeatureNode) -> FeatureNode | None:
    predicate = clause.find_child("VP")
    if clause.category != "S" or predicate is None:
        return clause.find_child("NP")
    preceding = clause.children[: clause.children.index(predicate)][::-1]
    if noun_phrase := next((child for child in preceding if child.category == "NP"), None):
        return noun_phrase
    is_clausal = preceding and preceding[0].category in ("S", "SBAR") and not predicate.find_child("VB")
    return preceding[0] if is_clausal else None


def _infer_function(node: FeatureNode, parent: FeatureNode) -> str | None:
    verb = find_verb(parent)
    follows_verb = verb is not None and parent.children.index(node) == parent.children.index(verb) + 1
    if node.category == "SBAR":
        first = node.children[0]
        if first.category in ("S", "WHNP", "WHADJP") or first.word in ("that", "whether"):
            return None
        is_question = follows_verb and (first.word == "if" or first.category == "WHADVP")
        return None if is_question and _get_last_word(first) != "when" else "ADV"
    if node.category in ("NP", "S") and verb and verb.word in _COPULAS and parent.find_child("NP", "S") is node:
        return "PRD"
    if node.category == "NP" and _get_last_word(node) in _TEMPORAL_HEADS:
        is_object = follows_verb and node.children[0].word not in ("last", "next", "this", "that", "every", "all")
        return None if is_object and not _get_last_word(node).startswith(("to", "yes")) else "TMP"
    return None


def _is_passive(phrase: FeatureNode) -> bool:
    verb = find_verb(phrase)
    if verb is None or verb.category != "VBN" or verb.word in ("been", "gone", "got") or phrase.find_child("S", "VP"):
        return False
    auxiliary = find_auxiliary(phrase)
    if auxiliary and auxiliary.word == "'s":
        return not phrase.find_child("NP")
    return auxiliary is None or auxiliary.word not in ("have", "has", "had", "having", "'ve", "'d")


def _has_null_relative_pronoun(clause: FeatureNode) -> bool:
    parent = clause.parent
    if parent is None or parent.category != "NP" or len(clause.children) > 1 or parent.children[0] is clause:
        return False
    return _get_last_word(parent) not in _ADVERBIAL_ANTECEDENTS


def _find_gap_parents(phrase: FeatureNode, force: bool = False) -> list[FeatureNode]:
    """The phrases at or below `phrase` that lack an argument: one for each conjunct.

    With `force`, the lowest verb phrase qualifies even if it has an object.
    """
    if phrase.category == "PP":
        return [phrase] if phrase.children[-1].category in ("IN", "TO") else []
    predicates = [child for child in phrase.children if child.category == "VP"]
    if phrase.category in CLAUSES and not any("SBJ" in child.functions for child in phrase.children):
        head = predicates[0] if predicates else phrase
        while not find_verb(head) and (conjunct := head.find_child("VP")):
            head = conjunct
        if head.find_child("VBZ", "VBP", "VBD", "MD") or find_verb(phrase):
            return [phrase]
    if conjuncts := predicates or [child for child in phrase.children if child.category == phrase.category == "S"]:
        return [parent for conjunct in conjuncts for parent in _find_gap_parents(conjunct, force)]
    for child in reversed(phrase.children):
        is_complement = child.category in ("PP", "S", "SBAR", "ADJP") and not child.functions and child.children
        if is_complement and not child.find_child("WHNP", "WHADVP") and (parents := _find_gap_parents(child)):
            return parents
    has_object = any(is_argument(child) and "SBJ" not in child.functions for child in phrase.children)
    is_saturated = has_object or phrase.empty_children or phrase.find_child("ADJP")
    return [phrase] if find_verb(phrase) and (force or not is_saturated) else []
