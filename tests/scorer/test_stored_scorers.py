"""Running and copying a stored built-in scorer, which needs no PyTorch."""

import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from treebanks import generate_attachment_trees

from pcfgspn import Grammar, InputError, Parser, estimate, read_treebank
from pcfgspn.grammar.formats import npz
from pcfgspn.scorer.stored import get_scorer_extras

STORED_PATH = Path(__file__).parents[1] / "stored" / "builtin-scorer-3.npz"
TREES = list(read_treebank(generate_attachment_trees()))


def test_parsing_imports_no_pytorch():
    program = "import sys; sys.modules['torch'] = None; from pcfgspn.cli.main import main; main()"
    text = "\n".join(" ".join(tree.leaves()) for tree in TREES)
    command = [sys.executable, "-c", program, "parse", "-g", STORED_PATH, "--threads", "1"]
    result = subprocess.run(command, input=text, capture_output=True, text=True, check=True)
    assert result.stdout.splitlines() == list(map(str, TREES))


def test_scorer_is_copied_to_an_existing_grammar(run, tmp_path):
    plain = estimate(TREES, vertical=1)
    plain.save(tmp_path / "plain.npz")
    options = ("--scorer-from", STORED_PATH, "--scorer-weight", 3)
    assert run("estimate", "-g", tmp_path / "plain.npz", *options, "-o", tmp_path / "out.npz").stderr == ""
    grammar = Grammar.load(tmp_path / "out.npz")
    assert np.array_equal(grammar.weights, plain.weights)
    assert grammar.extras["scorer/weight"] == 3
    sentences = [tree.leaves() for tree in TREES]
    expected = [tree.to_nltk() for tree in TREES]
    assert Parser(grammar, threads=1).best(sentences) == expected != Parser(plain, threads=1).best(sentences)


def test_labels_that_the_scorer_lacks_are_reported(caplog):
    estimate(["(S (ADJP (N good)))"], scorer_from=STORED_PATH)
    assert "without the grammar's labels ADJP," in caplog.text


def test_new_scorer_replaces_every_array_of_the_old(tmp_path, monkeypatch):
    monkeypatch.setattr(npz, "list_bundled_files", lambda _: {"base": STORED_PATH})
    npz.write_addition("base", {"scorer/encoder": np.array("name")}, tmp_path / "addition.npz")
    addition = Grammar.load(tmp_path / "addition.npz")
    assert list(get_scorer_extras(addition)) == ["scorer/encoder"]
    assert estimate(grammar=addition, scorer_from=STORED_PATH).extras.keys() == Grammar.load(STORED_PATH).extras.keys()


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"epochs": 2}, "`epochs` requires `scorer` or `encoder`"),
        ({"scorer": True, "fine_tune": True}, "`fine_tune` requires `encoder`"),
        ({"grammar": "astronomers"}, "`grammar` requires"),
        ({"scorer": True, "encoder": "name"}, "`scorer` cannot be combined with `encoder`"),
        ({"scorer": True, "grammar": "astronomers", "horizontal": 0}, "`grammar` cannot be combined with `horizontal`"),
        ({"scorer": True, "scorer_weight": 0}, "`scorer_weight` must be positive and finite, got 0"),
        ({"scorer_from": "astronomers"}, "astronomers has none"),
        ({"scorer_from": STORED_PATH, "grammar": "astronomers"}, "trains nothing, but got 90 trees"),
    ],
)
def test_inconsistent_options_are_rejected(options, message):
    with pytest.raises(InputError, match=message):
        estimate(TREES, **options)


def test_builtin_scorer_takes_no_encoder():
    with pytest.raises(InputError, match="takes no `encoder`"):
        Parser(Grammar.load(STORED_PATH), encoder="name")
