"""What `estimate` does to trees before it counts them: features, parentheses and function tags."""

import nltk
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from pcfgspn import InputError, Parser, estimate
from pcfgspn.corpus.treebank import normalized, parse_entries
from pcfgspn.learning.estimation.english import add_features
from pcfgspn.learning.estimation.features import MarkedLabel
from pcfgspn.learning.estimation.parentheses import restore_parentheses


def parse_raw_tree(text):
    [entry] = parse_entries([text], "test", normalize=False)
    return entry.tree


def format_symbols(text):
    """Each node's label and features, in preorder."""
    nodes = map(
        MarkedLabel.from_text, (node.label for node in normalized(add_features(parse_raw_tree(text))).subtrees())
    )
    return " ".join(".".join((node.label, *node.features)) for node in nodes)


@pytest.mark.parametrize(
    ("tree", "expected"),
    [
        (
            "(S (NP-SBJ (NP (NNS dogs)) (PP (IN near) (NP (NN home)))) (VP (VBD slept)))",
            "S NP.pl NP.pl NNS PP.nominal IN NP NN VP.pl VBD",
        ),
        (
            "(S (NP-SBJ (PRP i)) (VP (VBP have) (VP (VBN hurt) (NP (PRP myself)))))",
            "S NP.1sg PRP.1sg VP.1sg VBP.have VP.perfect.self1sg VBN.transitive NP.self1sg PRP.self1sg",
        ),
        (
            "(SBAR (WHNP-1 (WP who)) (S (NP-SBJ (PRP he)) (VP (MD will) (VP (VB see) (NP (-NONE- *T*-1))))))",
            "SBAR.wh WHNP WP S.gap NP.sg PRP.sg VP.gap.sg MD VP.base.gap VB.transitive",
        ),
        (
            "(NP (NP (NNS men)) (SBAR (WHNP-1 (WP who)) (S (NP-SBJ (-NONE- *T*-1)) (VP (VBD left)))))",
            "NP NP.pl NNS SBAR.pl.relative WHNP WP S.gap.pl VP.pl VBD",
        ),
        (
            "(S (NP-SBJ (DT no) (NN man)) (VP (VBD ate) (NP (DT any))))",
            "S NP.negative.sg DT.negative NN VP.npi.sg VBD.transitive NP.npi DT.npi",
        ),
        (
            "(S (NP-SBJ (EX there)) (VP (VBD came) (NP (DT no) (NNS men))))",
            "S NP.there EX VP.pl.there VBD.transitive NP.negative.pl DT.negative NNS",
        ),
        (
            "(S (NP-SBJ (CD two)) (VP (VBD told) (NP (PRP him)) (S (VP (VB help) (NP (PRP himself))))))",
            "S NP.pl CD VP.pl VBD.transitive NP PRP S.base.selfsg VP.base.selfsg VB.transitive NP.selfsg PRP.selfsg",
        ),
        (
            "(S (NP-SBJ (DT An) (ADJP (RB oddly) (JJ tall)) (NN man)) (VP (VBD gave) (NP (PRP us)) (NP (NN tea))))",
            "S.@initial NP.@initial.sg DT.@an.@initial.sg ADJP.@an.nominal RB.@an JJ NN "
            "VP.sg VBD.ditransitive NP PRP NP NN",
        ),
    ],
)
def test_features(tree, expected):
    assert format_symbols(tree) == f"ROOT {expected}"


@pytest.mark.parametrize(
    "text",
    [
        """(S (NP-TMP (NN today)) (NP-SBJ (NNS dogs)) (VP (VBD slept)
            (SBAR-PRP (IN as) (S (NP-SBJ (PRP I)) (VP (VBD did))))))""",
        "(NP (NP (NNS men)) (SBAR (WHNP-1 (WP who)) (S (NP-SBJ (-NONE- *T*-1)) (VP (VBD left)))))",
        "(NP (NP (NN tea)) (SBAR (WHNP-1 (-NONE- 0)) (S (NP-SBJ (PRP he)) (VP (VBD made) (NP (-NONE- *T*-1))))))",
        "(SBARQ (WHNP-1 (WP who)) (SQ (VBD did) (NP-SBJ (PRP he)) (VP (VB go) (PP (IN with) (NP (-NONE- *T*-1))))))",
        """(SBAR (WHNP-1 (WP what)) (S (NP-SBJ (PRP he)) (VP (VBD said)
            (SBAR (S (NP-SBJ (PRP we)) (VP (VBD saw) (NP (-NONE- *T*-1))))))))""",
        "(NP (NP (NNS men)) (VP (VBN sent) (NP (-NONE- *)) (NP (NN tea))))",
    ],
)
def test_parser_output_gets_the_features_of_its_annotated_tree(text):
    stripped = str(normalized(parse_raw_tree(text)).children[0])
    assert "-" not in stripped
    assert format_symbols(stripped) == format_symbols(text)


@pytest.mark.parametrize(
    ("correct", "incorrect"),
    [("We saw an owl", "we saw an owl"), ("We saw an egg", "We saw a egg"), ("We saw a hat", "We saw an hat")],
)
def test_spelling_depends_on_context(correct, incorrect):
    objects = ["(DT a) (NN dog)", "(DT a) (NN hen)", "(DT an) (NN owl)", "(DT an) (NN eel)"]
    objects += ["(DT the) (NN egg)", "(DT the) (NN hat)"]  # Never after "a" or "an"
    build_clause = "(S (NP (PRP {})) (VP (VBD saw) {}))"
    trees = [build_clause.format("We", f"(NP {phrase})") for phrase in objects]
    trees += [
        build_clause.format("We", f"(SBAR {build_clause.format('we', f'(NP {phrase})')})") for phrase in objects * 2
    ]
    parser = Parser(estimate(map(nltk.Tree.fromstring, trees * 10), features="english", vertical=1))
    correct_score, incorrect_score = parser.score([correct, incorrect])
    assert correct_score > incorrect_score + 0.5


def test_a_second_finite_verb_requires_a_conjunction():
    phrases = ["(VBD cut) (CC and) (VBD ate) (NP (NN pie))", "(VBD ate) (NP (NN pie)) (ADVP (RB now)) (ADVP (RB too))"]
    trees = [nltk.Tree.fromstring(f"(S (NP (PRP we)) (VP {phrase}))") for phrase in phrases] * 50
    parser = Parser(estimate(trees, features="english", horizontal=0, vertical=1))
    conjoined, juxtaposed = parser.score(["we cut and ate pie", "we cut pie ate pie"])
    assert conjoined > juxtaposed + 5


def build_clause(noun, verb):
    subject = f"(NP-SBJ (NP (DT the) (JJ old) {noun}) (PP (IN near) (NP (NNS trees))))"
    return nltk.Tree.fromstring(f"(S {subject} (ADVP (RB often)) (VP {verb} (ADVP (RB here)) (ADVP (RB too))) (. .))")


def test_agreement_crosses_helpers_and_never_shows():
    trees = [build_clause("(NN dog)", "(VBZ sleeps)"), build_clause("(NNS dogs)", "(VBP sleep)")] * 200
    sentences = [f"the old dog near trees often {verb} here too .".split() for verb in ("sleeps", "sleep")]
    options = {"horizontal": 0, "vertical": 1}
    correct_score, incorrect_score = Parser(estimate(trees, **options)).score(sentences)
    assert correct_score == pytest.approx(incorrect_score, abs=0.01)
    parser = Parser(estimate(trees, features="english", **options))
    correct_score, incorrect_score = parser.score(sentences)
    assert correct_score > incorrect_score + 4
    assert parser.best(sentences[:1]) == [nltk.Tree.fromstring(str(normalized(parse_raw_tree(trees[0].pformat(999)))))]


WORDS = """
    VBZ:is VBD:did VBN:seen VB:have MD:can TO:to PRP:himself PRP:I DT:no DT:any DT:these NN:dog NNS:dogs CC:and IN:of
    EX:there IN:if RB:not POS:'s -NONE-:*T*-1 -NONE-:0 CODE:-LRB- CODE:-RRB- CODE:any VP:go ADVP:so NP:it SQ:eh
"""
PHRASES = "VBD S SQ SINV SBAR SBAR-SBJ S-PRD NP NP-SBJ NP-TMP WHNP-1 VP PP ADVP PRN"
odd_trees = st.recursive(
    st.sampled_from(["({} {})".format(*word.split(":")) for word in WORDS.split()]),
    lambda below: st.builds(
        "({} {})".format, st.sampled_from(PHRASES.split()), st.lists(below, min_size=1, max_size=4).map(" ".join)
    ),
    max_leaves=12,
)


@settings(max_examples=300)
@given(odd_trees)
def test_features_and_parentheses_change_nothing_else(text):
    tree = parse_raw_tree(f"( {text})")

    def list_spans(tree):
        normalized_tree = normalized(tree)
        if normalized_tree is None:
            return []
        nodes = [(MarkedLabel.from_text(node.label).label, node.leaves()) for node in normalized_tree.subtrees()]
        nodes = [(label, [word for word in words if word not in ("-LRB-", "-RRB-")]) for label, words in nodes]
        return [(label, words) for label, words in nodes if words and label != "PRN"]

    for version in restore_parentheses(tree):
        assert list_spans(add_features(version)) == list_spans(tree)


@pytest.mark.parametrize(
    ("tree", "expected"),
    [
        (
            "(S (NP (NP (N owl)) (CODE -LRB-) (NP (N bird))) (CODE -RRB-) (VP (V left)))",
            ["(S (NP (NP (N owl)) (PRN (-LRB- -LRB-) (NP (N bird)) (-RRB- -RRB-))) (VP (V left)))"],
        ),
        (
            "(S (N owl) (CODE -LRB-) (PRN (NP (N bird))) (CODE -RRB-))",
            ["(S (N owl) (PRN (-LRB- -LRB-) (NP (N bird)) (-RRB- -RRB-)))"],
        ),
        ("(S (CODE -LRB-) (N owls) (V left) (CODE -RRB-))", ["(S (-LRB- -LRB-) (N owls) (V left) (-RRB- -RRB-))"]),
        ("(S (NP (D the) (CODE -LRB-) (N owl)) (V left) (CODE -RRB-))", []),
        ("(S (N owls) (CODE -LRB-) (V left))", []),
    ],
)
def test_parentheses_come_back_in_pairs(tree, expected):
    original, *copies = (str(normalized(version)) for version in restore_parentheses(parse_raw_tree(tree)))
    assert original == str(normalized(parse_raw_tree(tree)))
    assert copies == [f"(ROOT {text})" for text in expected]


@pytest.mark.parametrize("options", [[], ["--features", "english", "--split-merge", 1]])
def test_function_tags_are_preserved_on_request(run, tmp_path, options):
    (tmp_path / "t.mrg").write_text("( (S (NP-SBJ-1 (NNS dogs)) (VP (VBP bark) (NP-TMP=2 (NN today)))))\n" * 12)
    (tmp_path / "words.tsv").write_text("dogs\t5\ncats\t3\n")
    options = [*options, "--function-tags", "--word-frequencies", tmp_path / "words.tsv"]
    run("estimate", tmp_path / "t.mrg", "-o", tmp_path / "g.npz", *options)
    assert run("parse", "-g", tmp_path / "g.npz", "cats bark today").stdout == (
        "(ROOT (S (NP-SBJ (NNS cats)) (VP (VBP bark) (NP-TMP (NN today)))))\n"
    )


def test_features_of_another_language_are_rejected():
    with pytest.raises(InputError, match="english"):
        estimate([nltk.Tree("S", ["a"])], features="klingon")
