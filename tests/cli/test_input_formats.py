"""Every command reads every input format, and cells reach every output format intact."""

import csv
import json

import pytest
from openpyxl import load_workbook

from pcfgspn import Grammar, Parser, surprisal_table

STARS = ("-g", "astronomers")
INPUTS = {
    "trees": "(S (NP Stars)\n  (VP (V saw) (NP ears)))\n",
    "conllu": "".join(
        f"{index}\t{word}\t_\t{upos}\t{xpos}\t_\t0\tdep\t_\t_\n"
        for index, word, upos, xpos in [(1, "Stars", "NOUN", "NP"), (2, "saw", "V", "VBD"), (3, "ears", "_", "_")]
    ),
    "table": "sentence;id\nStars saw ears;1\n",
}


def read_records(result):
    return [json.loads(line) for line in result.stdout.splitlines()]


@pytest.mark.parametrize("input_format", INPUTS)
@pytest.mark.parametrize("command", ["parse", "parse --tagged", "score", "surprisal", "query", "train --iterations 1"])
def test_every_command_reads_every_format(run, command, input_format):
    arguments = [*command.split(), *STARS, "--lowercase"]
    expected = [line.removesuffix("}") for line in run(*arguments, "stars saw ears").stdout.splitlines()]
    for options in [], ["--input-format", input_format]:
        actual = run(*arguments, *options, stdin=INPUTS[input_format]).stdout.splitlines()
        assert [line[: len(prefix)] for line, prefix in zip(actual, expected, strict=True)] == expected


def test_a_treebank_is_already_tokenised(run, tmp_path):
    (path := tmp_path / "a.mrg").write_text("( (S (NP (JJ well-fed) (NNS owls)) (. .) (VP (VB Hunt) (X -LRB-))))")
    expected = ["well-fed", "owls", ".", "Hunt", "("]
    assert read_records(run("parse", "-i", path, "--format", "jsonl"))[0]["tokens"] == expected
    parser = Parser(Grammar.load("english"), threads=1)
    assert surprisal_table(parser, path)["token"] == [*expected, "</s>"]
    assert "JJ" in surprisal_table(parser, path, input_format="text")["token"]


@pytest.mark.parametrize(
    ("text", "tokens"), [("We use TCP/IP daily.", "We use TCP / IP daily ."), ("m/s w\\/in", "m / s w / in")]
)
def test_a_slash_inside_a_word_is_not_a_tag(run, text, tokens):
    result = run("parse", "--tagged", "--format", "jsonl", text)
    assert ("has no tag IP" in result.stderr) == ("IP" in text)
    [record] = read_records(result)
    assert ("".join(record["tokens"]), record["status"]) == (tokens.replace(" ", ""), "ok")


@pytest.mark.parametrize("encoding", ["utf-32", "utf-32-le", "utf-16-le", "utf-16-be"])
def test_an_undeclared_wide_encoding_is_rejected(run, encoding):
    content = "stars saw ears\n".encode(encoding)
    assert "--encoding" in run("score", *STARS, stdin=content, code=1).stderr
    assert "-3.786271" in run("score", *STARS, "--encoding", encoding, stdin=content).stdout


@pytest.mark.parametrize("command", ["parse", "score", "surprisal", "query"])
def test_json_columns_keep_their_types(run, command):
    columns = {"item": 7, "valid": True, "note": None, "code": "007", "rt": 0.5, "list": [1, {"a": None}], "pad": " "}
    line = json.dumps(columns | {"missing": float("nan"), "sentence": "stars saw ears"})
    record = read_records(run(command, *STARS, "--format", "jsonl", stdin=line))[0]
    assert json.dumps({name: record[name] for name in columns}) == json.dumps(columns)
    assert record["missing"] is None


def test_csv_escapes_only_formulas_and_tsv_nothing(run):
    formulas = ["=1+1", "@SUM(A1)", "+A1", "-2+3", "-2,A1", '=HYPERLINK("a,b")', "-inf+1"]
    literals = ["-2.5", "+3", "-1e-05", "-2,5", "-inf", "-", "--", "=", "@", "a=b", "5%"]
    for cells, expected in [*(([cell], [f"'{cell}"]) for cell in formulas), ([*literals, "=A1"], [*literals, "'=A1"])]:
        table = "".join(json.dumps({"note": cell, "sentence": "stars saw ears"}) + "\n" for cell in cells)
        for output_format, delimiter, notes in ("csv", ",", expected), ("tsv", "\t", cells):
            lines = run("score", *STARS, "--format", output_format, stdin=table).stdout.splitlines()
            assert [row["note"] for row in csv.DictReader(lines, delimiter=delimiter)] == notes


@pytest.mark.parametrize(
    ("note", "is_valid"), [("a" * 32_767, True), ("a" * 32_768, False), ("🦉" * 16_384, False)], ids=[0, 1, 2]
)
def test_a_workbook_cell_is_never_truncated(run, tmp_path, note, is_valid):
    path = tmp_path / "out.xlsx"
    result = run("score", *STARS, "-o", path, stdin=f"note\tsentence\n{note}\tstars saw ears\n", code=int(not is_valid))
    if is_valid:
        assert load_workbook(path).active["F2"].value == note
    else:
        assert "row 2 has a cell of 32,768 characters, and a workbook allows 32,767" in result.stderr
        assert not path.exists()
