import pickle
from xml.etree import ElementTree

import nltk
import pytest

from pcfgspn.trees.nltk_trees import NltkProbabilisticTree, NltkTree
from pcfgspn.trees.tree import Tree

WORDS = ["(", "<b>&", "\\", ":)"]


def build_tree(kind, **probability):
    children = [kind("(", WORDS[:1], **probability), WORDS[1], kind("E", [], **probability)]
    return kind("S", [*children, *(kind("X", [word], **probability) for word in WORDS[2:])], **probability)


@pytest.mark.parametrize(
    ("actual", "nltk_result"),
    [
        (build_tree(NltkTree), build_tree(nltk.Tree)),
        (build_tree(NltkProbabilisticTree, logprob=-2), build_tree(nltk.ProbabilisticTree, prob=0.25)),
    ],
)
def test_subclasses_behave_as_nltk_trees(actual, nltk_result):
    assert actual == nltk_result == pickle.loads(pickle.dumps(actual)) == actual.copy(deep=True)
    assert actual[0] != nltk_result[3]
    assert repr(actual) == repr(nltk_result)
    assert actual.pformat_latex_qtree() == nltk_result.pformat_latex_qtree()
    for text in (str(actual), actual.pformat(margin=5)):
        assert nltk.Tree.fromstring(text).leaves() == ["-LRB-", "<b>&", "\\", ":-RRB-"]


def test_our_tree_converts_and_shows_its_words_as_text():
    tree = Tree.from_nltk(build_tree(nltk.Tree))
    assert tree.to_nltk() == build_tree(nltk.Tree)
    assert set(WORDS) <= set(ElementTree.fromstring(tree._repr_svg_()).itertext())
