"""Which rows make up a sentence, in the layouts that experiments have."""

import random

import pytest
from hypothesis import given
from hypothesis import strategies as st

from pcfgspn.corpus.markup import Markup
from pcfgspn.corpus.sentences import Source, TableLayout
from pcfgspn.errors import InputError
from pcfgspn.experiments.stimuli import read_stimuli


@pytest.fixture
def join_sentences(tmp_path):
    """The sentences of a table whose rows have ` / ` between them."""

    def join_sentences(table, characters=False, **layout):
        (tmp_path / "t.csv").write_text(table.replace(" / ", "\n"), "utf-8")
        stimuli = read_stimuli(
            Source(path=tmp_path / "t.csv", characters=characters, layout=TableLayout(**layout)), Markup()
        )
        return " | ".join(" ".join(text.split()) for block in stimuli.blocks for text in block)

    return join_sentences


DOG_CAT = "The dog ran | The cat ran"


@pytest.mark.parametrize(
    ("table", "expected"),
    [
        ("item,condition,position,text / 1,a,1,The dog / 1,a,2,barked loudly.", "The dog barked loudly."),
        ("item,condition,position,text / 1,a,1,the dog / 1,a,2,barked loudly", "the dog barked loudly"),
        ("item,condition,region,text / 1,a,2,barked loudly. / 1,a,1,The dog", "The dog barked loudly."),
        ("item,region,text / 1,R2,barked loudly. / 1,R1,The dog", "The dog barked loudly."),
        ("item,cond,region,text / 1,a,1,The dog / 1,a,2,ran / 1,b,1,The cat / 1,b,2,ran", DOG_CAT),
        ("item,x,region,text / 1,a,1,The dog / 1,b,1,The cat / 1,a,2,ran / 1,b,2,ran", DOG_CAT),
        ("item,x,region,text / 1,a,NP,The dog / 1,b,NP,The cat / 1,a,V,ran / 1,b,V,ran", DOG_CAT),
        ("item,region,text / 1,1,The dog / 1,2,ran / 1,1,The cat / 1,2,ran", DOG_CAT),
        ("item,x,region,text / 1,a,1,The dog / 1,,2,ran / 1,b,1,The cat / 1,,2,ran", DOG_CAT),
        ("item,x,word / 1,a,The / 1,a,dog / 1,a,ran / 1,b,The / 1,b,cat / 1,b,ran", DOG_CAT),
        ("Sentence ID,word / 1,The / 1,dog / 1,ran / 2,The / 2,cat / 2,ran", DOG_CAT),
        ("satz,nr,word / 1,1,The / 1,2,dog / 1,3,ran / 2,1,The / 2,2,cat / 2,3,ran", DOG_CAT),
        ("item,x,nr,word / 1,1,1,The / 1,1,2,dog / 1,1,3,ran / 1,2,1,The / 1,2,2,cat / 1,2,3,ran", DOG_CAT),
        ("item,x,region,word / 1,a,1,The / 1,a,1,dog / 1,a,2,ran / 1,b,1,The / 1,b,1,cat / 1,b,2,ran", DOG_CAT),
        ("item,x,region,text / 1,a,1,A / 1,b,1,The / 1,a,2,dog / 1,b,2,cat", "A dog | The cat"),
        ("item,region,position,word / 1,1,1,The / 1,1,2,dog / 1,2,1,ran / 1,2,2,off", "The dog ran off"),
        ("item,position,word / 1,1,The / 1,2,dog / 2,3,a / 2,4,cat", "The dog | a cat"),
        ("item,position,word / 1,10,The / 1,30,ran / 1,20,dog", "The dog ran"),
        ("item,position,region,text / 1,2,2,ran off / 1,2,1,The dog", "The dog ran off"),
        ("word / The / dog / ran. / A / cat / sat.", "The dog ran. | A cat sat."),
        (
            "set,part,text / 1,1,The dog / 1,2,ran off. / 2,1,A cat / 2,2,sat down.",
            "The dog ran off. | A cat sat down.",
        ),
        ("item,word / 1,stars / 1,shine / 1,. / 1,owls / 1,hunt / 1,.", "stars shine . | owls hunt ."),
        ("item,word / 1,猫 / 1,だ。 / 1,犬 / 1,だ。", "猫 だ。 | 犬 だ。"),
        ("item,position,word / 1,1,We / 1,2,met / 1,3,Gen. / 1,4,Smith.", "We met Gen. Smith."),
        ("item,x,word / 1,NP,The / 1,NP,dog / 1,VP,ran / 1,VP,off.", "The dog ran off."),
        # Two factors, and a reading time that also distinguishes the rows
        (
            "item,rt,f,g,zone,word / 1,1,a,c,1,A / 1,2,a,c,2,b / 1,3,a,d,1,A / 1,4,a,d,2,c / 1,5,b,c,1,A / 1,6,b,c,2,d",
            "A b | A c | A d",
        ),
        # A condition may lack a region.
        ("item,cond,region,text / 1,a,1,I know / 1,a,2,that / 1,a,3,it is / 1,b,1,I know / 1,b,3,it is", None),
        # Participants
        (
            "subject,item,zone,word / 1,1,1,The / 1,1,3,slept. / 2,1,2,man / 2,1,3,slept.",
            "The man slept. | The man slept.",
        ),
        ("vp,item,zone,word / 1,1,1,The / 1,1,3,slept. / 2,1,2,man / 2,1,3,slept.", "The man slept. | The man slept."),
        ("item,zone,word / 1,1,We / 1,1,We / 1,2,left. / 1,2,left.", "We left. | We left."),
        ("subject,item,zone,word / 1,1,1,Go / 1,1,2,on. / 1,1,3,No. / 2,1,3,No.", "Go on. | No. | No."),
        (
            "subj,item,x,zone,word / 1,1,a,1,A / 1,1,a,3,ran / 2,1,b,1,A / 2,1,b,2,cat / 2,1,b,3,ran / 3,1,a,2,dog",
            "A dog ran | A cat ran | A dog ran",
        ),
        (
            "subj,satz,x,zone,word / 1,1,a,1,A / 1,1,a,2,dog / 1,1,b,1,A / 1,1,b,2,cat / 1,2,a,1,A / 1,2,a,2,owl / "
            "1,2,b,1,A / 1,2,b,2,hen / 2,2,b,2,hen",
            "A dog | A cat | A owl | A hen | A hen",
        ),
        # Rows that are complete sentences
        ("item,position,sentence / 1,1,the dog ran / 1,2,the cat ran", "the dog ran | the cat ran"),
        ("item,cond,position,text / 1,a,1,the dog ran / 1,b,2,the cat ran", "the dog ran | the cat ran"),
        ("item,x,position,text / 1,a,3,The dog ran. / 1,b,5,The cat ran.", "The dog ran. | The cat ran."),
        ("item,cond,word / 1,a,dog / 1,b,cat / 2,a,owl / 2,b,hen", "dog | cat | owl | hen"),
        ("item,word / 1,dog / 2,cat / 3,owl", "dog | cat | owl"),
        ("id,word / 1,dog / 2,cat / 3,owl", "dog | cat | owl"),
        ("id,tag,word / 3,N,dog / 1,V,ran / 2,N,owl", "dog | ran | owl"),
        ("id,sentence / 1,The dog ran / 2,the cat sat. / 3,Owls hunt", "The dog ran | the cat sat. | Owls hunt"),
        ("item,x,sentence / 1,a,Go. / 1,b,Stop.", "Go. | Stop."),
        ("item,strain,sentence / 1,wild,acgu / 1,mutant,acgg / 2,wild,ggcc", "acgu | acgg | ggcc"),
        ("item,x,text / 1,wild,acgu / 1,mutant,acgg / 2,wild,ggcc / 2,mutant,ggca", "acgu | acgg | ggcc | ggca"),
        ("item,text / 1,猫睡。 / 1,狗跑。", "猫睡。 | 狗跑。"),
        ("item,word,sentence / 1,dog,The dog ran / 2,cat,The cat ran", DOG_CAT),
    ],
)
def test_rows_are_joined_with_no_options(join_sentences, table, expected):
    assert join_sentences(table) == (expected or "I know that it is | I know it is")


def test_given_items_are_still_not_joined_across_conditions(join_sentences):
    table = "item,x,region,text / 1,a,1,The dog / 1,a,2,ran / 1,b,1,The cat / 1,b,2,ran"
    assert join_sentences(table, item=["item"]) == DOG_CAT


def test_whole_items_are_not_joined_across_conditions(join_sentences):
    table = "item,cond,word / 1,a,The / 1,a,dog / 1,a,ran / 1,b,The / 1,b,cat / 1,b,ran"
    assert join_sentences(table, whole_items=True) == DOG_CAT


def test_sequences_of_characters_are_not_joined(join_sentences):
    assert join_sentences("item,run,text / 1,1,acgu / 1,2,acgg", characters=True) == "acgu | acgg"
    assert join_sentences("item,run,text / 1,1,a / 1,2,c", characters=True) == "a c"


@pytest.mark.parametrize(
    "table",
    [
        "word,text_id,x,time / A,2,0,301 / The,1,0,310 / ran.,2,2,355 / cat,2,1,322 / dog,1,1,402 / ran.,1,2,330",
        ",word,item,x / 0,A,2,1 / 1,The,1,1 / 2,ran.,1,3 / 3,ran.,2,3 / 4,cat,2,2 / 5,dog,1,2",
        "word,item,x / A,2,104 / The,1,101 / ran.,1,103 / ran.,2,106 / cat,2,105 / dog,1,102",
        "word,item,x / A,2,2_1 / The,1,1_1 / ran.,1,1_3 / ran.,2,2_3 / cat,2,2_2 / dog,1,1_2",
        "word,satz,x / A,2,1 / The,1,1 / ran.,1,3 / ran.,2,3 / cat,2,2 / dog,1,2",
    ],
)
def test_a_column_that_orders_the_rows_is_never_ignored(join_sentences, table):
    with pytest.raises(InputError, match="`order='x'`"):
        join_sentences(table)
    assert sorted(join_sentences(table, order="x").split(" | ")) == ["A cat ran.", "The dog ran."]


@pytest.mark.parametrize("cell", ["", "NA"])
@pytest.mark.parametrize(
    "table",
    [
        "item,x,word / 1,3,ran / 1,?,dog / 1,1,The",
        "item,x,word / 1,3,ran / 1,?,The / 1,2,dog",
        "item,x,word / 1,1,The / 1,?,ran / 1,2,dog / 1,4,off",
        "item,x,word / 1,1,The / 1,?,dog / 1,3,ran / 1,1,The / 1,2,cat / 1,3,ran",
    ],
)
def test_an_order_column_with_a_missing_value_is_not_ignored(join_sentences, table, cell):
    table = table.replace("?", cell)
    with pytest.raises(InputError, match=f"line 3: .* x '{cell}' is not a number.*`order='table'`"):
        join_sentences(table)
    assert join_sentences(table, order="table").split() == [row.split(",")[2] for row in table.split(" / ")[1:]]


def test_an_incomplete_column_that_agrees_with_the_row_order_is_accepted(join_sentences):
    assert join_sentences("item,x,word / 1,1,The / 1,,dog / 1,3,ran / 2,1,The / 2,2,cat / 2,3,ran") == DOG_CAT


@pytest.mark.parametrize(
    ("table", "option", "layout"),
    [
        ("x,word / 1,The / 1,dog / 1,ran / 2,The / 2,cat / 2,ran", "item", {"item": ["x"]}),
        ("satz,x,word / 5,3,ran / 9,1,The / 5,1,The / 9,3,ran / 5,2,dog / 9,2,cat", "order", {"order": "x"}),
    ],
)
def test_words_that_a_column_may_group_are_rejected(join_sentences, table, option, layout):
    with pytest.raises(InputError, match=f"`{option}='x'`.*`item='row'`"):
        join_sentences(table)
    assert join_sentences(table, **layout) == DOG_CAT
    assert join_sentences(table, item=["row"]).split(" | ") == [row.split(",")[-1] for row in table.split(" / ")[1:]]


def test_a_missing_last_word_is_filled_in_or_rejected(join_sentences):
    table = "item,x,zone,word / 1,a,1,The / 1,a,2,dog / 1,a,3,ran / 1,b,1,The / 1,b,2,dog"
    with pytest.raises(InputError, match="line 6: this x lacks a zone.*`item='x'`"):
        join_sentences(table)
    assert join_sentences(table, item=["item", "x"]) == "The dog ran | The dog"
    assert join_sentences(table.replace(",x,", ",subject,")) == "The dog ran | The dog ran"
    assert join_sentences(f"{table} / 1,c,1,The / 1,c,3,ran") == "The dog ran | The dog ran | The dog ran"


def test_the_order_of_the_table_can_be_requested(join_sentences):
    table = "item,word,onset / 1,The,0.9 / 1,dog,0.2 / 1,ran.,0.5"
    with pytest.raises(InputError, match="`order='table'`"):
        join_sentences(table)
    assert join_sentences(table, order="table") == "The dog ran."


@pytest.mark.parametrize(
    "table",
    [
        "item,word,rt,sentence / 1,Owls,410,Owls hunt. / 1,hunt.,380,Owls hunt.",
        "item,label,sentence / 1,Owls,Owls hunt. / 1,hunt,Owls hunt.",
        "token,sentence / We,We ran. / Owls,Owls hunt. / ran.,We ran. / hunt.,Owls hunt.",
        "sentence,word / s1,Owls / s1,hunt.",
        "text,word / Owls hunt.,Owls",
    ],
)
def test_an_ambiguous_text_column_is_rejected(join_sentences, table):
    with pytest.raises(InputError, match="give `column` one of them"):
        join_sentences(table)


def test_another_column_of_text_is_reported(join_sentences, caplog):
    with caplog.at_level("INFO", "pcfgspn"):
        assert join_sentences("sentence,question / Owls hunt.,Do owls hunt?") == "Owls hunt."
    assert "'sentence', not question; for another, give `column`" in caplog.text


def test_regions_in_columns(join_sentences):
    table = "item,r1,r2,r3 / 1,The dog,,ran / 2,The,cat,ran"
    assert join_sentences(table, column=["r1", "r2", "r3"]) == DOG_CAT


@pytest.mark.parametrize(
    ("table", "message"),
    [
        ("item,zone,word / 1,1,The / 1,2,old / 1,4,slept / 1,5,here.", "line 4: zone 3 is missing"),
        ("item,zone,word / 1,2,man / 1,3,slept.", "line 2: zone 1 is missing"),
        ("item,zone,word / 1,1,We / 1,2,go / 2,3,ran / 2,4,off / 3,1,I / 3,2,do", "line 4: zone 2 is missing"),
        ("item,nr,word / 1,1,The / 1,2,old / 1,4,slept / 1,5,here.", "line 4: nr 3 is missing"),
        ("item,region,text / 1,1,The man / 1,3,at home.", "region 2 is missing"),
        ("subject,item,zone,word / 1,1,1,The / 1,1,3,slept. / 2,1,1,The / 2,1,3,slept.", "zone 2 is missing"),
        ("item,cond,zone,word / 1,a,1,A / 1,a,2,cat / 1,a,3,ran / 1,b,1,A / 1,b,3,ran", "line 6: zone 2 is missing"),
        ("item,x,region,text / 1,a,1,I know / 1,a,2,that / 1,a,3,it is / 1,b,1,I know / 1,b,3,it is", "`item='x'`"),
    ],
)
def test_no_sentence_is_joined_over_a_missing_word(join_sentences, table, message):
    with pytest.raises(InputError, match=message):
        join_sentences(table)


@given(st.integers(0, 10**6), st.booleans(), st.sampled_from(["subject", "vp"]))
def test_a_random_experiment_is_reconstructed(join_sentences, seed, shuffled, participant_column):
    """Participants see each item in one condition, and 10% of their rows are missing, except for the first two."""
    rng = random.Random(seed)
    rows = []
    expected = []
    for participant in range(6):
        for item in range(3):
            kind = "ab"[(participant + item) % 2]
            words = ["The", f"{kind}{item}", *["very"] * (item + (kind == "a")), "soon", "left."]
            retained_zones = [zone for zone in range(len(words)) if participant < 2 or zone == 1 or rng.random() > 0.1]
            rows += [
                f"{rng.randint(200, 220)},{participant},{item},{kind},{zone + 1},{words[zone]}"
                for zone in retained_zones
            ]
            expected.append(" ".join(words))
    if shuffled:
        rng.shuffle(rows)
    assert sorted(
        join_sentences(" / ".join([f"rt,{participant_column},item,kind,zone,word", *rows])).split(" | ")
    ) == sorted(expected)
