"""Context features for spellings that depend on a word's position: sentence-initial capitals, and "a" or "an"."""

from pcfgspn.corpus.bracketed import ROOT_LABELS
from pcfgspn.grammar.lexicon.classes import OPENING_MARKS, is_sentence_start
from pcfgspn.learning.estimation.features import CONTEXT_PREFIX, FeatureNode

_INITIAL = f"{CONTEXT_PREFIX}initial"


def mark_orthography(root: FeatureNode) -> None:
    tags = _list_tags(root)
    words = [str(tag.source.children[0]) for tag in tags]
    for index, tag in enumerate(tags):
        if words[index][0].isupper() and is_sentence_start(words, index):
            _mark_left_spine(tag, _INITIAL)
        if tag.category == "DT" and tag.word in ("a", "an") and tag.parent and tag is not tag.parent.children[-1]:
            feature = CONTEXT_PREFIX + tag.word
            tag.links.add(feature)
            tag.features.add(feature)
            _mark_left_spine(tags[index + 1], feature)


def _list_tags(root: FeatureNode) -> list[FeatureNode]:
    """The non-empty preterminals, from left to right."""
    tags = []
    stack = [root]
    while stack:
        node = stack.pop()
        if node.word:
            tags.append(node)
        stack += node.children[::-1]
    return tags


def _mark_left_spine(node: FeatureNode, feature: str) -> None:
    """Marks a preterminal, and each phrase below the root that starts with it or with opening marks and it."""
    while node.category not in ROOT_LABELS:
        node.features.add(feature)
        node.links.add(feature)
        parent = node.parent
        if parent is None or any(
            sibling.word not in OPENING_MARKS for sibling in parent.children[: parent.children.index(node)]
        ):
            return
        node = parent
