import pytest
from hypothesis import given
from hypothesis import strategies as st

from pcfgspn import Grammar, estimate
from pcfgspn.corpus.treebank import read_treebank
from pcfgspn.grammar.lexicon.spelling import normalize_characters
from pcfgspn.grammar.lexicon.treebank_tokens import TreebankTokenizer, estimate_tokenizer_rules


def build_tokenizer(*sentences):
    sentences = [sentence.split() for sentence in sentences]
    vocabulary = {word for sentence in sentences for word in sentence}
    return TreebankTokenizer(estimate_tokenizer_rules(sentences, vocabulary), vocabulary)


@pytest.mark.parametrize(
    ("training", "text", "expected"),
    [
        ("Er kam .", "„Ja“, sagte der US-Chef (3,5 %).", "„ Ja “ , sagte der US-Chef ( 3,5 % ) ."),
        ("Obst usw. am 3. Mai .", "Obst usw., z.B. am 3. Mai.", "Obst usw. , z.B. am 3. Mai ."),
        ("a well - fed , ill - bred , so - so , top - hat e-mail", "half-blind e-mail", "half - blind e-mail"),
        ("well-fed - or not", "half‐blind - yes--no...", "half‐blind - yes -- no ..."),
        ("do n't , Ann 's", "Bo’s dog isn't O'Neill's", "Bo ’s dog is n't O'Neill 's"),
        ("l' homme dit -il aujourd'hui", "L'eau, aujourd'hui, crie-il", "L' eau , aujourd'hui , crie -il"),
        ("short- and short-term short-run short-cut", "short-lived", "short-lived"),
        ("J. Lee , 1\\/2 .", "J.P. of U.S.-made 3\\/4, J. Doe", "J.P. of U.S.-made 3\\/4 , J. Doe"),
        ("May 3 , 2001 , 2002 : 1,500", "2,000, 3", "2,000 , 3"),
        ("He left. She stayed, too.", "We ran, too.", "We ran, too."),
        ("#tag costs 5%", "#owls (9%)", "#owls ( 9% )"),
        ("1 + 2 - x", "(10+y)-3", "( 10 + y ) - 3"),
        ("वह आया ।", "वह हिंदी, बोली।", "वह हिंदी , बोली ।"),
        ("هل جاء ؟", "نعم، می\u200cروم؟", "نعم ، می\u200cروم ؟"),
        ("Он пришёл .", "«Кто-то»—да!", "« Кто-то » — да !"),
        ("猫 は 寝る 。", "猫はソファーで、3日寝る。", "猫 は ソファー で 、 3 日 寝る 。"),
        ("猫 は 寝る 。", "子猫 は 寝る。", "子猫 は 寝る 。"),
        ("see .", "see https://a.example/b?c=1, ann@b.example.", "see https://a.example/b?c=1 , ann@b.example ."),
    ],
)
def test_raw_text_is_split_as_the_treebank_is(training, text, expected):
    tokenize = build_tokenizer(training)
    assert tokenize(text) == tokenize(expected) == expected.split()


@given(st.lists(st.text("an't.-1猫#\\ ")), st.text() | st.text("an't’.-1猫は\u0301#_\\ "))
def test_no_character_is_lost(training, text):
    tokens = build_tokenizer(*training)(text)
    assert normalize_characters("".join(tokens)).replace("_", "") == "".join(
        normalize_characters(text).replace("_", "").split()
    )
    assert all(token.split() == [token] for token in tokens)


@pytest.mark.parametrize("suffix", [".npz", ".pcfg"])
@pytest.mark.parametrize(
    ("tokenizer", "words", "expected"),
    [
        (None, "well-fed , cats", "ill-fed , it's ."),
        ("english", "well-fed , cats", "ill-fed , it 's ."),
        ("english", "well - fed cats", "ill - fed , it 's ."),
        ("whitespace", "well - fed , cats", "ill-fed, it's."),
    ],
)
def test_a_saved_grammar_keeps_its_tokenizer(tmp_path, suffix, tokenizer, words, expected):
    estimate([f"(S {words})"], tokenizer=tokenizer).save(tmp_path / f"g{suffix}")
    assert Grammar.load(tmp_path / f"g{suffix}").tokenize(["ill-fed, it's."]) == [expected.split()]


def test_the_rules_store_no_private_word():
    grammar = estimate(["(S (NNP Zanzibel!) (VB sleeps) (. !) (. !))"])
    assert not any("Zanzibel" in str(values) for name, values in grammar.extras.items() if "tokenizer" in name)


@pytest.mark.parametrize("name", ["ptb-sample", "masc/dev", "keyaki"])
def test_held_out_tokens_stay_whole(shared, name):
    sentences = [" ".join(tree.leaves()) for tree in read_treebank(shared / "data/treebanks" / name)]
    tokenize = build_tokenizer(*sentences[::2])
    tokens = " ".join(sentences[1::2]).split()
    assert len(tokenize(" ".join(tokens))) < 1.02 * len(tokens)
