import pytest
from hypothesis import given
from hypothesis import strategies as st

from pcfgspn.corpus.treebank import read_treebank
from pcfgspn.grammar.lexicon.english_tokens import tokenize_english
from pcfgspn.grammar.lexicon.spelling import normalize_characters, normalize_spelling


@pytest.mark.parametrize(
    ("text", "tokens"),
    [
        ("The horse raced past the barn fell.", "The horse raced past the barn fell ."),
        ("I can't, won’t and cannot; they're gonna.", "I ca n't , wo n’t and can not ; they 're gon na ."),
        ("Ann's kids' toys shouldn't've gone", "Ann 's kids ' toys should n't 've gone"),
        ("\"No,\" he said, “never” (``ever'').", "\" No , \" he said , “ never ” ( `` ever '' ) ."),
        ("She said 'no' in the '90s.", "She said ' no ' in the '90s ."),
        (
            "Mr. O'Neill met J. K. Lee of AT&T Inc. at 10:30 a.m.",
            "Mr. O'Neill met J. K. Lee of AT&T Inc. at 10:30 a.m.",
        ),
        ("It cost $3,000.50, or 5%, in 1999.", "It cost $ 3,000.50 , or 5 % , in 1999 ."),
        ("No. 5 said no.", "No. 5 said no ."),
        ("We need plan B.", "We need plan B ."),
        ("a well-known non-profit e-mail", "a well - known non-profit e-mail"),
        ("Wait... what?! Yes—no--maybe", "Wait ... what ?! Yes — no -- maybe"),
        ("See https://a.example/b?c=1, or ann@b.example.", "See https://a.example/b?c=1 , or ann@b.example ."),
        ("She has an M.Sc. in law, a Ph.D and an LL.B.", "She has an M.Sc. in law , a Ph.D and an LL.B."),
        ("I read notes.txt on example.ca.Then I left.", "I read notes.txt on example.ca . Then I left ."),
        ("That was great :) or not:-( Options:(a)", "That was great :) or not :-( Options : ( a )"),
        ("I don´t know Ann`s ﬁg. 3", "I do n´t know Ann `s ﬁg. 3"),
        ("\ufeffMr\u200b. Lee \u200e can\u00adnot\u200b.", "\ufeffMr\u200b. Lee can\u00ad not\u200b ."),
        ("Us 👩\u200d👧❤\ufe0f", "Us 👩\u200d👧 ❤\ufe0f"),
        ("cafe\u0301 -LRB- x -RRB-", "cafe\u0301 -LRB- x -RRB-"),
    ],
)
def test_text_is_split_as_in_the_treebank(text, tokens):
    assert tokenize_english(text) == tokens.split()
    assert tokenize_english(tokens) == tokens.split()


@given(st.text() | st.text("an't’s.-@1,`\" Mr"))
def test_no_character_is_lost(text):
    assert "".join(tokenize_english(text)) == "".join(filter(normalize_characters, text.split()))


@given(st.lists(st.sampled_from(["do", "n", "'", "t", "s", " ", ".", "fi", "g", "Mr", "3", "-"])), st.randoms())
def test_character_variants_do_not_change_the_tokens(pieces, random):
    variants = {"'": "´’`ʼ′", "fi": "ﬁ"}
    invisible = ["", "", "\u200b", "\u00ad", "\ufeff", "\u200d", "\u202c"]
    text = "".join(random.choice(invisible) + random.choice(variants.get(piece, [piece])) for piece in pieces)
    expected = tokenize_english("".join(pieces))
    assert list(map(normalize_spelling, tokenize_english(text))) == list(map(normalize_spelling, expected))


def test_plain_spelling():
    tokens = ["``", "”", "n´t", "-LSB-", "—", "1\\/2", "\u200eﬁ\u00adne", "e\u200b\u0301"]
    assert list(map(normalize_spelling, tokens)) == ['"', '"', "n't", "(", "--", "1/2", "fine", "é"]


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ('"_We_ __don\'t__ know, _not yet._"', '" We do n\'t know , not yet . "'),
        ("a snake_case ___. ^_^ _", "a snake_case ___ . ^_^ _"),
    ],
)
def test_underscores_of_emphasis_are_not_part_of_a_word(text, expected):
    assert list(map(normalize_spelling, tokenize_english(text))) == expected.split()


def test_treebank_tokens_stay_whole(shared):
    words = [word for tree in read_treebank(shared / "data/treebanks/masc/dev") for word in tree.leaves()]
    assert sum(tokenize_english(f"{word} 1") == [word, "1"] for word in words) > 0.99 * len(words)
