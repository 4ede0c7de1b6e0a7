import contextlib
import csv
import datetime

import pytest
from hypothesis import given, settings, strategies
from openpyxl import Workbook

from pcfgspn.corpus.markup import Markup
from pcfgspn.corpus.sentences import Source, TableLayout
from pcfgspn.errors import InputError
from pcfgspn.experiments.stimuli import read_stimuli


def read_table(path, text=None, **layout):
    if text is not None:
        path.write_bytes(text.encode())
    if isinstance(layout.get("column"), str):
        layout["column"] = [layout["column"]]
    stimuli = read_stimuli(Source(path=path, layout=TableLayout(**layout)), Markup())
    return stimuli.columns, stimuli.sentences


def get_texts(stimuli):
    return [" ".join(" ".join(stimulus.regions).split()) for stimulus in stimuli]


@pytest.mark.parametrize(
    "text",
    [
        'item,Sentence\n1,"Yes, ""Jo"" ran"\n2,NA\n',
        '\ufeffitem;Sentence;\r\n1;"Yes, ""Jo"" ran";\r\n;;\r\n2;NA;\r\n',
        'sep=;\nitem;sentence\n1;Yes, "Jo" ran\n2;NA',
        'Sentence\nStudy, 1\n\n item , Sentence \n1, "Yes,\n""Jo""\xa0ran"\n item , Sentence \n2, NA\n',
        '"item"\t"Sentence"\n1\t"Yes, \\"Jo\\" ran"\n2\t"NA"\n',
        '"item","Sentence"\n1,"Yes, \\"Jo\\" ran"\n2,"NA"\n',
        'item\tSentence\n1\tYes, "Jo" ran\n2\tNA\n',
        '"item"\t"Sentence"\n1\t"Yes, ""Jo"" ran"\n2\t"NA"\n',
    ],
)
def test_csv_dialects(tmp_path, text):
    columns, stimuli = read_table(tmp_path / "stimuli.csv", text, column="Sentence")
    assert columns == ["item"]
    assert get_texts(stimuli) == ['Yes, "Jo" ran', "NA"]
    assert [[*stimulus.cells, stimulus.shared] for stimulus in stimuli] == [[["1"]] * 2, [["2"]] * 2]


def test_a_single_column_keeps_its_commas(tmp_path):
    assert get_texts(read_table(tmp_path / "a.csv", 'sentence\nYes, we do\n"No, we do"\n')[1]) == [
        "Yes, we do",
        "No, we do",
    ]


def test_quotes_between_tabs_may_be_words(tmp_path):
    _, stimuli = read_table(tmp_path / "a.tsv", 'item\tword\n1\t"Go\n1\thome"\n', column="word", item=["item"])
    assert get_texts(stimuli) == ['"Go home"']


def test_workbooks(tmp_path):
    workbook = Workbook()
    workbook.active.append(["Notes on the study"])
    for title in ("pilot", "main"):
        sheet = workbook.create_sheet(title)
        for row in (["Stimuli"], [], [None, "item", "sentence", "day"], [None, 1, title, datetime.date(2020, 1, 2)]):
            sheet.append(row)
    workbook.save(path := tmp_path / "a.xlsx")
    columns, [stimulus] = read_table(path)
    assert (columns, stimulus.regions, stimulus.cells[0]) == (["item", "day"], ["pilot"], ["1", "2020-01-02"])
    assert get_texts(read_table(path, sheet="main")[1]) == ["main"]
    with pytest.raises(InputError, match="but the sheets are"):
        read_table(path, sheet="other")


def test_words_are_joined_ordered_and_split_into_sentences(tmp_path):
    sentences = ["Mr. Li left.", "'Why?' she asked.", "' No . '", "fine"]
    story = " ".join(sentences).split()
    rows = sorted(f"{word}\t{zone}\t7" for zone, word in enumerate(story, 1))
    _, stimuli = read_table(path := tmp_path / "a.tsv", "\n".join(["word\tzone\titem", *rows]), column="word")
    assert get_texts(stimuli) == sentences
    assert [*stimuli[0].cells, stimuli[0].shared] == [["1", "7"], ["2", "7"], ["3", "7"], ["", "7"]]
    assert get_texts(read_table(path, column="word", whole_items=True)[1]) == [" ".join(story)]


@pytest.mark.parametrize("layout", [{}, {"item": ["item", "condition"]}, {"order": "region"}])
def test_regions_of_several_conditions(tmp_path, layout):
    text = "item,condition,region,text\n1,a,1,the dog\n1,a,2,ran off\n1,b,1,the cat\n1,b,2,\n1,b,3,ran off\n"
    assert get_texts(read_table(tmp_path / "a.csv", text, column="text", **layout)[1]) == [
        "the dog ran off",
        "the cat ran off",
    ]


@pytest.mark.parametrize(
    ("name", "text", "layout", "message"),
    [
        ("a.csv", "Study\nitem;phrase\n1;a\n", {}, "give `column` one of item, phrase"),
        ("a.csv", "item,sentence\n1,a\n2,a, b\n", {}, "line 3: the row has 3 cells"),
        ("a.csv", 'item,sentence\n1,a\n2,"a\n3,b\n', {}, "line 3: the row cannot be split"),
        ("a.csv", "sentence,sentence\na,b\n", {}, "2 columns"),
        ("a.csv", "item,zone,sentence\n1,1,a\n1,1,b\n", {}, "line 3: one item has zone 1 here and on line 2"),
        ("a.csv", "item,zone,sentence\n1,1,a\n1,x,b\n", {}, "line 3: the zone 'x' is not a number"),
        ("a.csv", "item,sentence\n1,a\n,b\n", {"item": ["item"]}, "line 3: the row has no item"),
        ("a.csv", "item,x,word\n1,a,p\n1,a,q\n1,b,r\n1,b,s\n", {}, "add `item='x'`"),
        ("a.csv", "", {}, "empty"),
        ("a.xlsx", "sentence\na\n", {}, "not a readable xlsx"),
        ("a.ods", "", {}, "not plain text; save it as .* a table as .csv"),
    ],
)
def test_invalid_tables_are_rejected(tmp_path, name, text, layout, message):
    with pytest.raises(InputError, match=message):
        read_table(tmp_path / name, text, **layout)


PIECES = ["word", "item", "zone", "region", "condition", "1", "2", "A.", *',,;\t\t\n\n"\r\0 ']


@settings(max_examples=150)
@given(
    strategies.sampled_from(["", "word,item,zone\n", "item\tword\n"]), strategies.lists(strategies.sampled_from(PIECES))
)
def test_any_text_is_read_or_rejected(tmp_path, header, pieces):
    with contextlib.suppress(InputError):
        columns, stimuli = read_table(tmp_path / "a.csv", header + "".join(pieces), column="word")
        for regions, cells, shared, _ in stimuli:
            assert len(cells) == len(regions)
            assert all(len(row) == len(columns) for row in [*cells, shared] if row is not None)


def test_reading_data(shared):
    directory = shared / "data/reading"
    for name in ("items_ClassicGP.pivot.csv", "items_RelativeClause.pivot.csv"):
        rows = list(csv.DictReader((directory / name).read_text().splitlines()))
        columns, stimuli = read_table(directory / name, column="Sentence")
        assert get_texts(stimuli) == [" ".join(row["Sentence"].split()) for row in rows]
        assert [stimulus.cells[0][columns.index("condition")] for stimulus in stimuli] == [
            row["condition"] for row in rows
        ]
    for name in ("all_stories.tok", "processed_wordinfo.tsv"):
        rows = [line.split("\t")[:3] for line in (directory / name).read_text().splitlines()[1:]]
        _, stimuli = read_table(directory / name, column="word")
        actual = [
            [word, *cells[:2]]
            for stimulus in stimuli
            for word, cells in zip(stimulus.regions, stimulus.cells, strict=True)
        ]
        assert sorted(actual, key=lambda row: int(row[2])) == sorted(rows, key=lambda row: (int(row[2]), int(row[1])))
        assert max(len(stimulus.regions) for stimulus in stimuli) < 100
