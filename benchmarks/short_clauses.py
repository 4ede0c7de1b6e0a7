"""Reduces the clauses of English treebanks to short sentences. Usage: short_clauses.py TREEBANK... > short.mrg

In a treebank, two or three words are nearly always a heading, so a scorer would parse "Dogs bark." as a noun phrase.
This keeps only the subject's head, the verb and the object's head, as in "Prices rose." and "Students need books."
"""

import sys

from pcfgspn.corpus.treebank import read_raw_trees
from pcfgspn.trees.tree import Tree

AUXILIARIES = {"be", "is", "are", "was", "were", "am", "has", "have", "had", "do", "does", "did"}
ADJUNCT_PREFIXES = ("PP", "ADVP", "NP-TMP", "S-PRP", "S-ADV", "SBAR-TMP", "SBAR-ADV", "SBAR-PRP", ",")


def is_common_word(node):
    return node.is_preterminal and node.children[0].isalpha() and node.children[0][1:].islower()


def reduce_noun_phrase(phrase):
    """The head of `phrase`, with its determiner if it is singular. None unless the head is one common noun."""
    while not phrase.is_preterminal and all(child.label != "CC" for child in phrase.children):
        first, last = phrase.children[0], phrase.children[-1]
        if last.label in ("NN", "NNS") and is_common_word(last):
            determiners = [first] if first.label in ("DT", "PRP$") and last.label == "NN" else []
            return Tree("NP", [*determiners, last])
        if not first.label.startswith("NP"):
            break
        phrase = first
    return None


def reduce_clause(clause):
    """The short sentence for an `S` node, or None. After a plural subject, "can learn" becomes "learn"."""
    subject = next((reduce_noun_phrase(node) for node in clause.children if node.label.startswith("NP-SBJ")), None)
    predicate = next((node for node in clause.children if node.label == "VP" and not node.is_preterminal), None)
    if subject is None or predicate is None:
        return None
    verb, *dependents = predicate.children
    if verb.label == "MD" and dependents and dependents[-1].label == "VP" and subject.children[-1].label == "NNS":
        verb, *dependents = dependents[-1].children
        verb = Tree("VBP" if verb.label == "VB" else verb.label, verb.children)
    if verb.label not in ("VBP", "VBZ", "VBD") or not is_common_word(verb) or verb.children[0] in AUXILIARIES:
        return None
    arguments = [node for node in dependents if not node.label.startswith(ADJUNCT_PREFIXES)]
    objects = [reduce_noun_phrase(node) if node.label == "NP" else None for node in arguments]
    if len(objects) > 1 or None in objects:
        return None
    tag, (word,) = subject.children[0]
    subject.children[0] = Tree(tag, [word.capitalize()])
    return Tree("ROOT", [Tree("S", [subject, Tree("VP", [verb, *objects]), Tree(".", ["."])])])


if __name__ == "__main__":
    nodes = (node for tree in read_raw_trees(sys.argv[1:]) for node in tree.subtrees())
    clauses = (node for node in nodes if node.label.partition("-")[0] == "S" and not node.is_preterminal)
    print(*dict.fromkeys(str(tree) for tree in map(reduce_clause, clauses) if tree), sep="\n")
