from itertools import accumulate, chain, islice, repeat
from textwrap import wrap

import pytest
from hypothesis import given
from hypothesis import strategies as st

from pcfgspn.corpus.treebank import read_treebank
from pcfgspn.experiments.alignment import find_sentence_starts
from pcfgspn.grammar.lexicon.english_tokens import tokenize_english
from pcfgspn.grammar.lexicon.sentences import split_running_text, split_sentences

PARAGRAPHS = [
    ["The dog ran.", "Did it?!", "20 cats slept"],
    ['"Stop!" he said.', '"Why?" Mr. Lee asked.', '"Go."', "He said nothing."],
    ["She left.", "“It rains.", "It pours.”", "(We stayed.)", "'Good.'", "The kids' dog ran.", "'Bad.'"],
    ["Dr. J. K. Lee of the U.S. Army, an M.Sc., waited... Then he left . . . And so on."],
    ["It was 3.5 km. away (really! Yes.) from Rome.", "Great! :)", "Bye.\u200b", "Bye."],
    ["1. The dog ran.", "II. The cat slept."],
    ["He moved to the U.S.", "The U.S. Senate met at 5 p.m.", "It chose Ace Inc.", "We saw Dr. He, e.g. The Hague."],
    ["At 5 p.m. I left.", "P.S. The end of Lee v. The State."],
    ["The owl left.", "_We_ stayed, _all of us._", "**So** did she.", "@Ann did not."],
    ["»Komm her.«", "Er kam.", "»Gut.«", "„Nein.“", "Sie ging.", "‚Ja.‘", "Aus."],
    [
        "Er kam am 3. Mai.",
        "Seit 1. April ist z. B. das 20. Buch da.",
        "It rose to 15.",
        "Ann left.",
        "I am 3.",
        "We ran.",
    ],
    ["Он жил в г. Москве.", "А. С. Пушкин умер.", "So did I.", "Ann left."],
    ["« Viens. »", "Il vint.", "«Да.»", "«Нет.»", "”Kom.”", "”Nej.”", "¿Qué?", "Nada."],
    ["猫睡。", "“狗跑！”", "“好。”", "「行く。」と言った。", "iPadだ！？", "終"],
    ["वह आया।", "هل جاء؟", "نعم.", "Նա եկավ։", "Այո։"],
]


@pytest.mark.parametrize("sentences", PARAGRAPHS)
def test_a_line_is_split_into_its_sentences(sentences):
    assert split_sentences(tokenize_english(" ".join(sentences))) == list(map(tokenize_english, sentences))
    assert list(split_running_text([" ".join(sentences)], tokenize_english)) == sentences


@pytest.mark.parametrize("sentences", PARAGRAPHS)
def test_word_rows_are_split_as_running_text_is(sentences):
    lengths = [len(sentence.split()) for sentence in sentences]
    assert list(find_sentence_starts(" ".join(sentences).split())) == list(accumulate(lengths[:-1]))


def test_a_line_break_in_chinese_is_not_a_space():
    assert list(split_running_text(["猫睡。狗", "跑。"], tokenize_english)) == ["猫睡。", "狗跑。"]


@given(st.lists(st.sampled_from([".", "!", '"', "'", "(", ")", "Ann", "said", "”", "1", "。", "U.S.", "The", "»"])))
def test_no_token_is_lost(tokens):
    sentences = split_sentences(tokens)
    assert list(chain.from_iterable(sentences)) == tokens
    assert all(sentences) or sentences == [[]]


@pytest.mark.parametrize("width", [20, 70, 10**6])
def test_wrapping_changes_no_sentence(width):
    sentences = ['"It rains.', 'It pours."', '"Why?" Ann asked.', "A well-known dog (Rex! Yes.) ran."] * 200
    lines = ["A title", "", *wrap(" ".join(sentences), width)]
    assert list(split_running_text(lines, tokenize_english)) == ["A title", *sentences]


def test_running_text_is_streamed():
    assert list(islice(split_running_text(repeat("It rains."), tokenize_english), 2)) == ["It rains."] * 2


def test_a_treebanks_sentences_are_rarely_split(shared):
    sentences = [tree.leaves() for tree in read_treebank(shared / "data/treebanks/ptb-sample")]
    assert sum(len(split_sentences(tokens)) > 1 for tokens in sentences) < 0.005 * len(sentences)
