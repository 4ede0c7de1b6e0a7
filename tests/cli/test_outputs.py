"""No output overwrites another file, no option's value is dropped, and an extension gives its format."""

import json
import os
import subprocess
import sys
from pathlib import Path

import click
import pandas
import pytest

from pcfgspn.cli import paths
from pcfgspn.cli.flags import COMMANDS, load_command
from pcfgspn.cli.options import GuardedCommand

FILES = {
    "g.pcfg": "S -> 'a' [0.5] | 'b' [0.5]\n",
    "g.rules": "1 S A\n",
    "g.lex": "a A 1\n",
    "s.txt": "a\n",
    "s.svg": "a\n",
    "s.lex": "a\n",
    "o.pcfg.checkpoint": "a\n",
    "e.txt": "0=0\n",
    "n.uai": "MARKOV\n1\n2\n1\n1 0\n2\n0.25 0.75\n",
    "trees/a.mrg": "(S (NP (D the) (N owls)) (V hunt))\n",
}


@pytest.fixture(autouse=True)
def directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("trees").mkdir()
    for name, text in FILES.items():
        Path(name).write_text(text)
    os.link("s.txt", "link.txt")


@pytest.mark.parametrize(
    "line",
    [
        "train -g g.pcfg -i s.txt -o o.pcfg --trace g.pcfg",
        "train -g g.pcfg -i s.txt -o g.pcfg",
        "train -g g.pcfg -i s.txt --checkpoint g.pcfg",
        "train -g g.pcfg a --held-out s.txt --failures s.txt",
        "train -g g.pcfg -i s.lex -o s.rules",
        "train -g g.pcfg -i o.pcfg.checkpoint -o o.pcfg",
        "train -g g.pcfg a --trace new.tsv --failures ./new.tsv",
        "train -i trees --trace trees/a.mrg",
        "convert -g g.pcfg -o g.pcfg",
        "convert -g g.rules -o g.other --format bitpar",
        "parse -g g.rules a -o g.lex",
        "parse -g g.pcfg -g g.rules a -o g.rules",
        "score -g g.pcfg -i s.txt -o link.txt",
        "surprisal -g g.pcfg -i s.svg --plot s.svg",
        "compare --plot new.svg -o new.svg",
        "eval trees --sentences -o trees/a.mrg",
        "estimate trees -o trees/a.mrg",
        "infer n.uai --evidence-file e.txt -o e.txt",
        "infer n.uai -o n.uai",
    ],
)
def test_no_output_replaces_an_input_or_another_output(run, line):
    assert "would be lost" in run(*line.split(), code=2).stderr
    assert {name: Path(name).read_text() for name in FILES} == FILES


@pytest.mark.parametrize(("options", "stream", "mode"), [("-o s.txt", "stdin", "r"), ("-i s.txt", "stdout", "a")])
def test_redirected_streams_count(options, stream, mode):
    command = [sys.executable, "-m", "pcfgspn", "parse", "-g", "g.pcfg", *options.split()]
    with Path("s.txt").open(mode) as file:
        assert b"would be lost" in subprocess.run(command, stderr=subprocess.PIPE, **{stream: file}).stderr
    assert Path("s.txt").read_text() == "a\n"


@pytest.mark.parametrize("name", COMMANDS)
def test_path_validation_covers_every_command_and_every_file(name):
    command = load_command(name)
    assert isinstance(command, GuardedCommand)
    files = [parameter.type for parameter in command.params if isinstance(parameter.type, click.Path | click.File)]
    assert files
    assert all(isinstance(kind, paths.InputPath | paths.OutputPath) for kind in files)


@pytest.mark.parametrize("line", ["score -i s.txt --input e.txt", "parse a -o x -o y", "train a --prior 1 --prior=2"])
def test_an_option_of_one_value_is_not_given_twice(run, line):
    assert "is given 2 times" in run(*line.split(), code=2).stderr


def test_several_grammar_files_make_one_grammar(run):
    Path("rules.gr").write_text("1 ROOT N V\n")
    Path("words.gr").write_text("1 N owls\n1 V hunt\n")
    assert run("parse", "-g", "rules.gr", "-g", "words.gr", "owls hunt").stdout == "(ROOT (N owls) (V hunt))\n"


@pytest.mark.parametrize(
    ("line", "name", "form"),
    [
        *(("parse -g g.pcfg a", f"o.{form}", form) for form in ("svg", "html", "jsonl", "csv")),
        ("parse -g g.pcfg a", "o.TEX", "latex"),
        ("parse -g g.pcfg a", "o.mrg", "tree"),
        ("query -g g.pcfg <?>", "o.json", "json"),
        ("graph -g g.pcfg --length 1", "o.dot", "dot"),
        ("graph -g g.pcfg --length 1", "o.json", "expression"),
    ],
)
def test_the_extension_gives_the_format(run, line, name, form):
    run(*line.split(), "-o", name)
    assert Path(name).read_text() == run(*line.split(), "--format", form).stdout


@pytest.mark.parametrize("line", ["check -g g.pcfg", "eval trees trees", "infer n.uai"])
def test_a_json_file_gets_json(run, line):
    run(*line.split(), "-o", "o.json")
    assert json.loads(Path("o.json").read_text()) == json.loads(run(*line.split(), "--json").stdout)


@pytest.mark.parametrize(
    ("line", "column", "first"),
    [
        ("parse -g g.pcfg a", "status", "ok"),
        ("score -g g.pcfg a c", "status", "ok"),
        ("surprisal -g g.pcfg a c", "surprisal", 1),
        ("generate -g g.rules", "sentence", "a"),
        ("eval trees --sentences", "sentence", "the owls hunt"),
        ("compare --lengths 3 --method spn", "method", "spn"),
    ],
)
def test_tables_in_every_format(run, line, column, first):
    readers = {
        "o.tsv": pandas.read_table,
        "o.csv": pandas.read_csv,
        "o.xlsx": pandas.read_excel,
        "o.json": pandas.read_json,
        "o.jsonl.gz": lambda name: pandas.read_json(name, lines=True),
    }
    for name, read in readers.items():
        run(*line.split(), "-o", name)
        assert read(name)[column][0] == first


@pytest.mark.parametrize("line", ["score a -o o.svg", "parse a -o o.pdf", "convert -o o.xlsx", "check -o o.csv"])
def test_no_file_holds_another_format_than_its_name_says(run, line):
    assert "cannot be written as" in run(*line.split(), "-g", "g.pcfg", code=1).stderr
    assert not Path(line.split()[-1]).exists()
