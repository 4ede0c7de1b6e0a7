"""One reader of tables and running text serves every command."""

import csv
import io
import json
import zipfile

import pandas
import pytest
from openpyxl import Workbook

from pcfgspn import Grammar, InputError, Parser, surprisal_table

STARS = ("-g", "astronomers")
SENTENCES = ["stars saw ears", "ears saw stars with ears"]


@pytest.fixture
def write_file(tmp_path):
    def write_file(name, text):
        (tmp_path / name).write_text(text, "utf-8")
        return tmp_path / name

    return write_file


def read_column(result, name):
    return [row[name] for row in csv.DictReader(io.StringIO(result.stdout), delimiter="\t")]


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("t.csv", "item,sentence\n7,{}\n8,{}\n"),
        ("t.txt", "Sentence\titem\n{}\t7\n{}\t8\n"),
        ("t.dat", "Study 1\n\nitem;text\n7;{}\n8;{}\n"),
        ("t.tsv", '"item"\t"sentence"\n"1"\t7\t"{}"\n"2"\t8\t"{}"\n'),
        ("t.jsonl", '{{"item": 7, "sentence": "{}"}}\n\n{{"sentence": "{}", "item": 8}}\n'),
        ("t.txt", '[\n {{\n "item": 7,\n "text": "{}"}},\n{{"item": 8, "text": "{}"}}]'),
    ],
)
def test_every_command_finds_the_column_and_keeps_the_others(run, write_file, name, text):
    path = write_file(name, text.format(*SENTENCES))
    scores = run("score", *STARS, "-i", path)
    assert read_column(scores, "log_prob") == read_column(run("score", *STARS, *SENTENCES), "log_prob")
    assert read_column(scores, "item") == ["7", "8"]
    assert run("parse", *STARS, "-i", path).stdout == run("parse", *STARS, *SENTENCES).stdout
    records = run("parse", *STARS, "-i", path, "--format", "jsonl").stdout.splitlines()
    assert [json.loads(record)["item"] for record in records] == ([7, 8] if '"item": ' in text else ["7", "8"])
    assert read_column(run("surprisal", *STARS, "-i", path), "item") == ["7"] * 4 + ["8"] * 6
    train = ("train", *STARS, "--iterations", 1)
    assert run(*train, "-i", path).stdout == run(*train, *SENTENCES).stdout


def test_a_table_may_come_on_standard_input(run):
    assert read_column(run("score", *STARS, stdin="cond\tsentence\na\tstars saw ears\n"), "cond") == ["a"]


@pytest.mark.parametrize(
    ("name", "text", "lengths"),
    [
        ("s.txt", "word, sentence, and text\nstars saw ears\n", ["4", "3"]),
        ("s.txt", "stars\tsaw\tears\nears\tsaw\tstars\n", ["3", "3"]),
        ("s.csv", 'stars saw ears\n"yes, we do"\n', ["3", "3"]),
    ],
)
def test_sentences_are_not_detected_as_a_header(run, write_file, name, text, lengths):
    assert read_column(run("score", *STARS, "-i", write_file(name, text)), "length") == lengths


@pytest.mark.parametrize(
    ("name", "text", "message"),
    [
        ("t.csv", "item,sentence,note\n1,While Ann dressed, the baby cried.,\n2,The dog ran.,ok\n", "line 2"),
        ("t.csv", "item,sentence,note\n1,While Ann dressed, the baby cried.\n", "line 2"),
        ("t.csv", "item,zone,word\n1,1,Yes,\n1,2,go.\n", "line 2"),
        ("t.txt", "id\tstimulus\n1\tstars saw ears\n", "give --column one of id, stimulus"),
        ("t.jsonl", '{"sentence": "a"}\n{"sentence": \n', "line 2: the row is not JSON"),
        ("t.jsonl", '{"sentence": "a"}\n{"other": "b"}\n', "line 2: the row has no 'sentence'"),
        ("t.jsonl", '{"good": "a", "bad": "b"}\n', "give --column one of good, bad"),
    ],
)
def test_an_ambiguous_table_is_rejected(run, write_file, name, text, message):
    assert message in run("score", *STARS, "-i", write_file(name, text), code=1).stderr


def test_each_participants_rows_get_the_whole_sentences_values(run, write_file):
    table = write_file(
        "t.csv", "subject,item,zone,word,rt\n1,1,1,stars,300\n1,1,3,ears,310\n2,1,2,saw,320\n2,1,3,ears,330\n"
    )
    stars, saw, ears, end = read_column(run("surprisal", *STARS, "stars saw ears"), "surprisal")
    result = run("surprisal", *STARS, "-i", table, "--unit", "word")
    assert read_column(result, "surprisal") == [stars, ears, end, saw, ears, end]
    assert read_column(result, "token_id") == ["1", "3", "4", "2", "3", "4"]
    assert read_column(result, "rt") == ["300", "310", "", "320", "330", ""]
    assert read_column(run("score", *STARS, "-i", table), "subject") == ["1", "2"]


def test_regions_in_columns_give_what_regions_in_rows_give(run, write_file):
    wide = write_file("wide.csv", "item,r1,r2\n1,stars saw,ears\n")
    long = write_file("long.csv", "item,region,text\n1,r1,stars saw\n1,r2,ears\n")
    command = ("surprisal", *STARS, "--unit", "region", "-i")
    assert run(*command, wide, "--column", "r1", "--column", "r2").stdout == run(*command, long).stdout


def write_workbook(path, *sheets):
    book = Workbook()
    book.remove(book.active)
    for state, rows in sheets:
        sheet = book.create_sheet()
        sheet.sheet_state = state
        for row in rows:
            sheet.append(row)
    book.active = len(sheets) - 1
    book.save(path)
    return path


def test_a_workbooks_cells_keep_their_types_in_json(run, tmp_path):
    rows = [["item", "rt", "valid", "code", "sentence", "note"], [7, 0.5, True, "007", "stars saw ears"]]
    result = run("score", *STARS, "--format", "jsonl", "-i", write_workbook(tmp_path / "t.xlsx", ("visible", rows)))
    assert result.stdout.endswith('"item": 7, "rt": 0.5, "valid": true, "code": "007", "note": null}\n')


def test_a_visible_sheet_has_priority_and_escapes_are_decoded(run, tmp_path):
    sheets = ("hidden", [["sentence"], ["old"]]), ("visible", [["sentence"], ["stars saw_x000D_\nears_x000D_"]])
    result = run("surprisal", *STARS, "-i", write_workbook(tmp_path / "t.xlsx", *sheets))
    assert read_column(result, "token") == ["stars", "saw", "ears", "</s>"]


@pytest.mark.parametrize(
    ("stored", "message"),
    [(b"", "no stored value"), (b"0", "no stored value"), (b"#NAME?", "contains the error"), (b"stars", None)],
)
def test_a_formula_needs_its_value(run, tmp_path, stored, message):
    source_path = write_workbook(tmp_path / "draft.xlsx", ("visible", [["noun", "sentence"], ["stars", "=A2"]]))
    kind = {b"#NAME?": b' t="e"', b"stars": b' t="str"'}.get(stored, b"")
    with zipfile.ZipFile(source_path) as old, zipfile.ZipFile(tmp_path / "t.xlsx", "w") as new:
        for name in old.namelist():
            start, separator, rest = old.read(name).partition(b'<c r="B2">')
            cell = b'<c r="B2"%b><f>A2</f><v>%b</v>' % (kind, stored)
            new.writestr(name, start + cell + rest[rest.index(b"</c>") :] if separator else start)
    result = run("surprisal", *STARS, "-i", tmp_path / "t.xlsx", code=int(bool(message)))
    if message:
        assert "line 2: the cell B2" in result.stderr
        assert message in result.stderr
    else:
        assert read_column(result, "token") == ["stars", "</s>"]


@pytest.mark.parametrize("command", [["parse"], ["score"], ["surprisal"], ["query"], ["train", "--iterations", 1]])
def test_running_text_gives_what_its_sentences_give(run, write_file, command):
    grammar = write_file("g.pcfg", "S -> W | W S\nW -> 'Owls' | 'hunt.' | 'Mice' | 'hide.' | 'Night'")
    wrapped = run(*command, "-g", grammar, "--paragraphs", stdin="Night\n\nOwls\nhunt. Mice\nhide.\n")
    assert wrapped.stdout == run(*command, "-g", grammar, "Night", "Owls hunt.", "Mice hide.").stdout


def test_each_sentence_of_a_cell_keeps_its_row(run, write_file):
    table = write_file("t.csv", "id,text\n1,Owls hunt. Mice hide.\n2,\n3,Cats nap.\n")
    result = run("score", *STARS, "-i", table, "--paragraphs", "--column", "text")
    assert read_column(result, "id") == ["1", "1", "2", "3"]


def test_invisible_characters_move_no_value_to_another_word(run):
    clean = read_column(run("surprisal", "--unit", "word", "The owl didn't leave."), "surprisal")
    marked = read_column(run("surprisal", "--unit", "word", "\u200eThe \u200b owl did\u00adn't leave."), "surprisal")
    assert marked == [clean[0], "", *clean[1:]]


def test_python_has_the_commands_table(run, write_file):
    path = write_file("t.csv", "item,region,text\n1,1,stars saw\n1,2,ears\n")
    parser = Parser(Grammar.load("astronomers"))
    table = surprisal_table(parser, path, unit="region", column="text", entropy=True)
    frame = pandas.DataFrame(table.rows, columns=table.columns)
    printed = pandas.read_csv(
        io.StringIO(run("surprisal", *STARS, "-i", path, "--unit", "region", "--entropy").stdout), sep="\t"
    )
    assert list(frame) == list(printed)
    assert frame.entropy.tolist() == pytest.approx(printed.entropy.tolist())
    [bits] = parser.surprisal(["stars saw ears"])
    assert table["surprisal"] == pytest.approx([bits[0] + bits[1], bits[2], bits[3]])
    assert surprisal_table(parser, ["stars saw ears"])["surprisal"] == bits.tolist()
    assert surprisal_table(parser, []).rows == []
    with pytest.raises(InputError, match="put it in a list"):
        surprisal_table(parser, "stars saw ears")
