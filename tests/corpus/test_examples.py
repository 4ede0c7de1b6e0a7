import pytest
from hypothesis import given
from hypothesis import strategies as st

from pcfgspn import InputError
from pcfgspn.corpus.example_files import ExampleReader
from pcfgspn.corpus.examples import Examples
from pcfgspn.corpus.markup import MarkedLine, Markup
from pcfgspn.corpus.sentences import Source
from pcfgspn.experiments.stimuli import read_stimuli
from pcfgspn.trees.tree import Tree


def list_contents(examples):
    return list(
        zip(map(" ".join, examples.iterate_sentences()), examples.weights, examples.iterate_brackets(), strict=True)
    )


def read_examples(source, brackets=False, known_words=None):
    markup = Markup(brackets, known_words=known_words)
    return ExampleReader(source, markup).read_examples(read_stimuli(source, markup).enumerate_sentences())


def read_arguments(*lines, weighted=False, **options):
    return list_contents(read_examples(Source(lines, weighted=weighted), **options))


def test_identical_sentences_merge_unless_their_brackets_differ():
    lines = ["2 the (old man) sleeps", "0.5\t((the) (old man)sleeps)", "", "1 the old man sleeps", "0 gone"]
    assert read_arguments(*lines, brackets=True, weighted=True) == [
        ("the old man sleeps", 2.5, [(1, 3)]),
        ("the old man sleeps", 1, []),
    ]


def test_parentheses_are_words_unless_they_are_brackets():
    assert read_arguments("( a b ) c", "") == [("( a b ) c", 1, []), ("", 1, [])]
    assert read_arguments("(-LRB- a) -RRB-", brackets=True, known_words={"(", "-RRB-"}) == [("( a -RRB-", 1, [(0, 2)])]


@pytest.mark.parametrize(
    ("line", "words", "spans"),
    [
        ("(S (NP (D the) (N dog)) (V ran))", "the dog ran", [(0, 2)]),
        ("( (S (NP (-NONE- *)) (VP (V go) (R on)) (. .)))", "go on .", [(0, 2)]),
        ("(a (b b) a)", "a b b a", [(1, 3)]),
        ("(A (B B) A)", "A B B A", [(1, 3)]),
        ("(John (saw Mary))", "John saw Mary", [(1, 3)]),
        ("((DT NN) VBD)", "DT NN VBD", [(0, 2)]),
        ("(The dog) barked", "The dog barked", [(0, 2)]),
        ("(Old dogs bark)", "Old dogs bark", []),
        ("(Sent (Np (Det the) (Noun dog)) (Verb ran))", "the dog ran", [(0, 2)]),
    ],
)
def test_trees_and_bracketed_text_are_distinguished(line, words, spans):
    assert read_arguments(line, brackets=True) == [(words, 1, spans)]


@pytest.mark.parametrize(
    ("line", "is_tree"),
    [("(Np the dog)", True), ("(VP saw it)", True), ("(I saw) it", False), ("(Big (Red Dog))", False)],
)
def test_a_grammar_distinguishes_labels_from_words(line, is_tree):
    assert Markup(brackets=True, labels={"Np"}, known_words={"I", "big", "red"}).are_trees([line]) == is_tree


@given(st.lists(st.integers(1, 3), min_size=1, max_size=4), st.data())
def test_splitting_a_line_into_sentences_keeps_each_tag_and_bracket_on_its_words(lengths, data):
    words = [f"{sentence}.{index}" for sentence, length in enumerate(lengths) for index in range(length)]
    indices = st.sets(st.integers(0, len(words)), min_size=2, max_size=2)
    brackets = data.draw(st.lists(indices.map(sorted).map(tuple), max_size=3))
    tags = {index: words[index] for index in data.draw(st.sets(st.integers(0, len(words) - 1)))}
    parts = MarkedLine(words, tags, brackets).split_sentences(lengths)

    assert [word for part in parts for word in part.words] == words
    assert sorted(part.words[index] for part in parts for index in part.tags) == sorted(tags.values())
    inside = sorted(words[start:end] for start, end in brackets)
    assert sorted(part.words[start:end] for part in parts for start, end in part.brackets) == inside
    joined = {word for phrase in inside for word in phrase[1:]}
    assert [part.words[0] for part in parts] == [word for word in words if word.endswith(".0") and word not in joined]


def test_a_treebank_gives_its_brackets_only_when_asked(tmp_path):
    (tmp_path / "a.mrg").write_text("(s (np The dog)\n  ran)")
    source = Source(path=tmp_path, lowercase=True)
    assert list_contents(read_examples(source)) == [("the dog ran", 1, [])]
    assert list_contents(read_examples(source, brackets=True)) == [("the dog ran", 1, [(0, 2)])]


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        ("1 a (b", "never closed"),
        ("1 a b)", "closes nothing"),
        ("a b", "starts with a number"),
        ("-1 a", "from 0 to"),
        ("nan a", "from 0 to"),
    ],
)
def test_a_bad_line_is_reported(tmp_path, line, cause):
    (tmp_path / "text").write_text(f"1 fine\n\n{line}")
    with pytest.raises(InputError, match=f"text, line 3: .*{cause}"):
        read_examples(Source(path=tmp_path / "text", weighted=True), brackets=True)


@given(st.lists(st.text("()a S1 \t.-", max_size=12), min_size=1, max_size=4), st.booleans(), st.booleans())
def test_any_lines_are_read_or_rejected(lines, brackets, weighted):
    try:
        actual = read_arguments(*lines, brackets=brackets, weighted=weighted)
    except InputError:
        return
    assert all(0 <= i < j <= len(text.split()) for text, _, spans in actual for i, j in spans)


def test_from_python():
    tree = Tree("S", [Tree("X", ["a", "b"]), "c"])
    examples = Examples.from_sentences([tree, ["a", "b", "c"], "a b c"], [1, 2, 4], [[], [(0, 2)], []])
    assert list_contents(examples) == [("a b c", 3, [(0, 2)]), ("a b c", 4, [])]


@pytest.mark.parametrize(
    "arguments", [("a b",), ([[1]],), ([["a"]], []), ([["a"]], [1, 1]), ([["a"]], None, [[(0, 2)]])]
)
def test_bad_python_input(arguments):
    with pytest.raises(InputError):
        Examples.from_sentences(*arguments)
