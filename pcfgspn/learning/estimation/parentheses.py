"""Parentheses as words of the sentence, where a treebank marks them as markup."""

from collections.abc import Iterator

from pcfgspn.trees.tree import Tree

OPENING, CLOSING = "-LRB-", "-RRB-"
MARKUP, PARENTHETICAL = "CODE", "PRN"
# All brackets are one word to the grammar, so they have one tag.
_TAGS = {"-LSB-": OPENING, "-LCB-": OPENING, "-RSB-": CLOSING, "-RCB-": CLOSING}


def restore_parentheses(tree: Tree) -> Iterator[Tree]:
    """A raw tree; and, if it has parentheses under `CODE`, a copy in which they are words as in the Penn Treebank.

    A grammar learns from both, since the treebank's sentences come without those parentheses, and other
    text with them. Markup is attached anywhere in a tree. So a pair is reattached, in the lowest phrase that contains
    what it encloses, under a `PRN` unless that is the whole sentence. A pair that crosses a phrase stays markup.
    """
    tagged = tree.tagged()
    yield _retag_brackets(tree) if any(tag in _TAGS for _, tag in tagged) else tree
    if (OPENING, MARKUP) in tagged:
        copy = _retag_brackets(tree)
        for first, last in _find_enclosed_spans(copy):
            _insert_parentheses(copy, first, last)
        if len(copy.leaves()) > len(tagged):
            yield copy


def _retag_brackets(tree: Tree) -> Tree:
    copies: dict[int, Tree] = {}
    for node, _, _ in tree.constituents():
        children = [child if isinstance(child, str) else copies[id(child)] for child in node.children]
        copies[id(node)] = Tree(_TAGS.get(node.label, node.label), children)
    return copies[id(tree)]


def _is_word(node: Tree) -> bool:
    return node.is_preterminal and node.label not in (MARKUP, "-NONE-")


def _find_enclosed_spans(tree: Tree) -> list[tuple[Tree, Tree]]:
    """The tags of the first and the last word inside each pair, outer pairs first."""
    words: list[Tree] = []
    starts: list[int] = []
    pairs = []
    for node in tree.subtrees():
        if _is_word(node):
            words.append(node)
        elif node == (MARKUP, [OPENING]):
            starts.append(len(words))
        elif node == (MARKUP, [CLOSING]) and starts and (start := starts.pop()) < len(words):
            pairs.append((words[start], words[-1]))
    return pairs[::-1]


def _insert_parentheses(tree: Tree, first: Tree, last: Tree) -> None:
    # Words are counted without traces and markup.
    words = [node for node in tree.subtrees() if _is_word(node)]
    word_indices = {id(word): index for index, word in enumerate(words)}
    spans: dict[int, range] = {}
    for node, _, _ in tree.constituents():
        inner = [spans[id(child)] for child in node.children if id(child) in spans]
        if id(node) in word_indices:
            spans[id(node)] = range(word_indices[id(node)], word_indices[id(node)] + 1)
        elif inner:
            spans[id(node)] = range(inner[0].start, inner[-1].stop)
    enclosed = range(word_indices[id(first)], word_indices[id(last)] + 1)

    phrase = tree
    while lower := [
        child for child in phrase.children if _contains_span(child, spans.get(id(child)), enclosed, len(words))
    ]:
        phrase = lower[0]  # type: ignore[assignment]
    edges = {index: spans[id(child)] for index, child in enumerate(phrase.children) if id(child) in spans}
    start = next((index for index, span in edges.items() if span.start == enclosed.start), None)
    end = next((index + 1 for index, span in edges.items() if span.stop == enclosed.stop), None)
    if start is None or end is None:
        return
    children = [Tree(OPENING, [OPENING]), *phrase.children[start:end], Tree(CLOSING, [CLOSING])]
    is_whole = spans[id(phrase)] == enclosed
    phrase.children[start:end] = children if is_whole else [Tree(PARENTHETICAL, children)]


def _contains_span(child: Tree | str, span: range | None, enclosed: range, length: int) -> bool:
    """Whether the pair belongs inside this child."""
    if isinstance(child, str) or child.is_preterminal or span is None:
        return False
    if span == enclosed:
        is_sentence = len(span) == length and len(child.children) > 1
        return child.label == PARENTHETICAL or is_sentence
    return span.start <= enclosed.start and enclosed.stop <= span.stop
