import re
from contextlib import suppress
from itertools import count

import nltk
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from pcfgspn import InputError
from pcfgspn.corpus.treebank import normalized, parse_entries, read_raw_trees, read_treebank, remove_punctuation
from pcfgspn.trees.tree import Tree

labels = st.sampled_from(["S", "NP", "PRP$", ","])
words = st.sampled_from(["a", "é", "*", "0", "\\", "#"])
fragments = st.sampled_from(["(S ", "(S ", ")", ")", "\n", "\n ", "(", "(T W)", "(W)", " W ", "(T (W))", "(T W W)"])
trees = st.recursive(
    st.builds(Tree, labels, st.lists(words, min_size=1, max_size=2)),
    lambda smaller: st.builds(Tree, labels, st.lists(smaller | words, min_size=1, max_size=3)),
    max_leaves=8,
)


def read_trees(text, normalize=True):
    return [entry.tree and str(entry.tree) for entry in parse_entries(text.split("\n"), "bank", normalize)]


@given(trees)
def test_tree_methods_agree_with_nltk(tree):
    reference = nltk.Tree.fromstring(tree.bracketed())
    assert Tree.fromstring(str(tree)) == tree
    assert (tree.pos(), tree.height(), tree.productions()) == (
        reference.pos(),
        reference.height(),
        reference.productions(),
    )
    assert nltk.Tree.fromstring(tree.pformat(margin=10)) == reference
    actual = [node.to_nltk() for node in tree.subtrees(lambda node: node.height() == 3)]
    assert actual == list(reference.subtrees(lambda node: node.height() == 3))
    assert [node.label for node in tree.subtrees()] == [node.label() for node in reference.subtrees()]
    assert all(node.leaves() == reference.leaves()[start:end] for node, start, end in tree.constituents())


@given(st.lists(trees, max_size=4), st.sampled_from(["\n", " ", "\n\n"]))
def test_printed_trees_read_back(treebank, separator):
    entries = parse_entries(separator.join(map(str, treebank)).split("\n"), "bank")
    assert [entry.tree for entry in entries] == [Tree("ROOT", [tree]) for tree in treebank]


@given(st.lists(st.sampled_from(["(", ")", "(", ")", " ", "\n", "NP-1", "ID", "*", "-NONE-", "#", "ROOT"])))
def test_any_text_gives_only_whole_trees(pieces):
    for entry in parse_entries(["(S a)", *"".join(pieces).split("\n")], "bank"):
        assert entry.tree is None or all(node.children and node.label for node in entry.tree.subtrees())


def test_brackets_in_words_are_escaped():
    assert str(Tree("X", ["(", "f(x)"])) == "(X -LRB- f-LRB-x-RRB-)"


def test_a_tree_prints_as_in_nltk(capsys):
    outputs = []
    for tree in (Tree.fromstring("(S (N owls) (V hunt))"), nltk.Tree.fromstring("(S (N owls) (V hunt))")):
        tree.pretty_print(unicodelines=True)
        tree.pprint(margin=5)
        outputs.append(capsys.readouterr().out)
    assert outputs[0] == outputs[1] != ""


@pytest.mark.parametrize("text", ["(S a", "(S a) (S b)", "", None])
def test_fromstring_requires_one_tree(text):
    with pytest.raises(InputError, match="`text` must be one bracketed tree"):
        Tree.fromstring(text)


def test_a_very_deep_tree():
    text = "(ROOT " + "(X a " * 20_000 + "(. .)" + ")" * 20_001
    (entry,) = parse_entries([text], "bank")
    assert (str(entry.tree), entry.tree.height()) == (text, 20_003)
    assert len(remove_punctuation(entry.tree).leaves()) == 20_000


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("( (S (NP-SBJ-1 (-NONE- *)) (VP=2 (VB go) (-LRB- -LRB-))))", "(ROOT (S (VP (VB go) (-LRB- -LRB-))))"),
        ("(TOP (S (CODE <b>) (SYM *) (CD 0) (SU /)))", "(ROOT (S (SYM *) (CD 0)))"),
        ("( (IP-MAT (NP;*SBJ* (NUM 0)) (C 0) (NP *pro*) (AX *)) (ID 1_x))", "(ROOT (IP (NP (NUM 0))))"),
        ("(E (ID x) (OP *) (N 0))", "(ROOT (E (ID x) (OP *) (N 0)))"),
        ("( (CODE <begin>))\n((X a) (Y b))", "(ROOT (X a) (Y b))"),
        ("*x* (C) 1995\n(\n(S\n(X a)\n)\n)", "(ROOT (S (X a)))"),
        ("My trees (draft)\n# note\n(X e\u0301)", "(ROOT (X é))"),
        ("( (S (NP -NONE- *-1) (NP the owl) left))", "(ROOT (S (NP the owl) left))"),
        (
            "(S (NP-SBJ *) (VP *T*-1 *ICH*=2 (V go) (WP *NULL*) (X (-NONE-A- *))) (UH *sigh*))",
            "(ROOT (S (VP (V go)) (UH *sigh*)))",
        ),
        ("( (CP 0 (C *) (N x)) (ID 1))", "(ROOT (CP (N x)))"),
        ("( (METADATA (AUTHOR A:1)) (IP (CODING-IP a:b) (N x)) (ID 1))", "(ROOT (IP (N x)))"),
        ("( (META (ID-LOCAL 1) (URL u)) (S (N menn (lemma maður))))", "(ROOT (S (N menn)))"),
        ("( (META (N Exit)) (ID 1))", "(ROOT (META (N Exit)))"),
        (
            "#1 CF1 Sim (ou não).\n(UTT (H («) (adv Sim) (»)) (-LRB-) (.))",
            "(ROOT (UTT (H (« «) (adv Sim) (» »)) (-LRB- -LRB-) (. .)))",
        ),
        (
            "15a\t(S (NP (*)) (V\t(ran)) (SBAR (0) (NP (N (field mice)) (CD (0)))))",
            "(ROOT (S (V ran) (SBAR (NP (N field_mice) (CD 0)))))",
        ),
        ("-12.5 (S (NP the owl) (VP ran away))", "(ROOT (S (NP the owl) (VP ran away)))"),
        ("(S (A a a) (B b b))", "(ROOT (S (A a a) (B b b)))"),
        ("(S (N owls owl pl) (V hunt hunt *) (. . .))", "(ROOT (S (N owls) (V hunt) (. .)))"),
        ("(S (N owls pl owl) (V hunt pres hunt))", "(ROOT (S (N owls) (V hunt)))"),
        ("(S (N mice mouse Number=Plur) (V went go _))", "(ROOT (S (N mice) (V went)))"),
        (
            "(S (sn *0*) (d Las el) (n aves ave) (v cantan cantar) (Fp . .))",
            "(ROOT (S (d Las) (n aves) (v cantan) (Fp .)))",
        ),
    ],
)
def test_normalization(text, expected):
    assert read_trees(text) == [expected]


@settings(max_examples=300)
@given(
    st.lists(st.sampled_from(["(S ", "(S ", ")", ")", "\n", "\n ", "(", "(T W)", "(W)", " W ", "(T (W))", "(T W W)"]))
)
def test_no_word_is_dropped_without_a_message(caplog, pieces):
    words = (f"{chr(0x4E00 + index)}w" for index in count())
    text = re.sub("W", lambda _: next(words), "".join(pieces))
    caplog.clear()
    with suppress(InputError):
        output = " ".join(filter(None, read_trees(text)))
        assert set(re.findall(".w", text)) <= set(re.findall(".w", output)) or caplog.messages


def test_leaves_with_four_fields_are_reported(caplog):
    assert read_trees("(S (N owls owl pl) (V hunt hunt pres))") == ["(ROOT (S (N owls) (V hunt)))"]
    assert "without lemmas or other fields" in caplog.text
    assert read_trees("(S (NP the old owl) (VP ran far away))") == ["(ROOT (S (NP the old owl) (VP ran far away)))"]
    assert "each field is read as a word" in caplog.text


def test_omissions_are_counted(caplog):
    text = "(S (N owls) (hunt) (X ))\nA title\n(S (N a)) (S (N b) (N c)))\nAnother"
    entries = parse_entries(text.split("\n"), "bank", first_line=11)
    assert [(entry.line, str(entry.tree)) for entry in entries] == [(11, "(ROOT (S (N owls)))"), (13, "None")]
    assert sorted(caplog.messages) == [
        "bank, line 11: read a bracket with no children as an empty phrase, not as a word: '(hunt)', and 1 more",
        "bank, line 12: skipped text outside any tree: 'A title', and 1 more",
        "bank, line 13: skipped a malformed tree (word count 3): it has a `)` too many",
    ]


@pytest.mark.parametrize("text", ["", "# a comment", "(S (N a)", "(S (-NONE- *))"])
def test_a_file_without_sentences_is_an_error(run, tmp_path, text):
    (tmp_path / "t.mrg").write_text(text)
    assert "t.mrg: found no" in run("eval", tmp_path / "t.mrg", "--sentences", code=1).stderr


@pytest.mark.parametrize(
    ("root", "bad", "cause"),
    [
        ("( (S\n    {}))", "(X b", "never closed"),
        ("( (S\n{}))", "(X b", "never closed"),
        ("  (S {})", "(X b", "never closed"),
        ("( (S\n    {}))", "(X b))\n    (X c)", "too many"),
        ("(S {})", "(X b)) c", "outside its brackets"),
        ("( (S {}))", "( (X b))", "no label"),
    ],
)
def test_a_malformed_tree_does_not_affect_adjacent_trees(root, bad, cause, caplog):
    text = "\n".join(root.format(inner) for inner in ["(X a)", bad, "(X z)"])
    assert read_trees(text) == ["(ROOT (S (X a)))", None, "(ROOT (S (X z)))"]
    (message,) = caplog.messages
    assert message.startswith(f"bank, line {2 + root.count(chr(10))}: ")
    assert cause in message


def test_a_directory_without_trees_is_rejected(tmp_path):
    with pytest.raises(InputError, match=r"\.mrg"):
        list(read_treebank(tmp_path))


@pytest.mark.parametrize(("name", "size"), [("ptb-sample", 3914), ("icepahc", 3180), ("keyaki", 692)])
def test_public_treebanks(shared, name, size, caplog):
    treebank = list(read_treebank(shared / "data/treebanks" / name))
    assert len(treebank) == size
    assert not caplog.messages
    assert not [word for tree in treebank for word, tag in tree.tagged() if word[0] == "*" or tag in ("ID", "CODE")]


def test_the_malformed_trees_of_masc(shared, caplog):
    files = [shared / "data/treebanks/masc/train" / name for name in ("lw1.mrg", "VOL15_3.mrg")]
    trees = list(read_treebank(files, normalize=False))
    assert len(trees) == sum(file.read_text().count("\n( (") + 1 for file in files) - 1
    assert [message.split(":")[0] for message in caplog.messages] == [f"{files[1]}, line 758"]


@pytest.mark.parametrize(
    ("text", "name"),
    [
        ("(ROOT (SQ (VP (WRB 0=Where) (VB 2=go)) (MD 1=should)))", "discontinuous"),
        ("(S (VP (WRB 0) (VB 2)) (MD 1))\tWhere should go", "discontinuous"),
        ("#BOS 1\nowls\tN\t--\t--\t500\n#EOS 1", "export"),
        ('<?xml version="1.0"?>\n<corpus id="a">', "XML"),
        ("ID=1\n(<T S[dcl] 0 2> (<L N N N owls N>) )", "CCG"),
        ("(w / want-01\n  :ARG0 (b / boy))", "PENMAN"),
        ("# text\n1\towls\towl\tNOUN\t_\t_\t0\troot\t_\t_", "CoNLL"),
        ("doc 0 0 Owls NNS (TOP(S(NP*) -", "CoNLL"),
        ("Tree('S', ['owls'])", "NLTK"),
        ('["S", ["N", "owls"]]', "JSON"),
        ("[S [N owls] [V hunt]]", "square"),
        ("#1:1.[10] S(agent:NP(Head:Nab:貓)|Head:VA:睡)#。(PERIODCATEGORY)", "Sinica"),
        ("; (S (N owls))\n; (S (N mice))", "no trees"),
        ("Owls hunt.\nMice hide.", "no trees"),
    ],
)
def test_another_notation_is_rejected_once_by_name(text, name, caplog):
    with pytest.raises(InputError, match=name):
        read_trees(text)
    assert not caplog.messages


def test_function_tags_can_stay_and_the_raw_tree_is_untouched():
    text = "(S (NP-SBJ-1 (-NONE- *)) (NP-TMP=2 (N now)))"
    [raw] = read_raw_trees(text)
    assert str(normalized(raw, keep_function_tags=True)) == "(ROOT (S (NP-TMP (N now))))"
    assert str(raw) == text
