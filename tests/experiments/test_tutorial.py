"""The regression of docs/experiments.md, on readers whose times are simulated from known effects."""

import re
from pathlib import Path

import numpy as np
import pandas
import pytest

from pcfgspn import Grammar, Parser, surprisal_table

TUTORIAL = Path(__file__).parents[2] / "docs/experiments.md"


def test_the_regression_recovers_the_simulated_effects(run, tmp_path, monkeypatch):
    pattern = r"```sh\n(pcfgspn[^`]*times.tsv[^`]*)```.*?```py\n(.*?)```"
    command, code = re.search(pattern, TUTORIAL.read_text("utf-8"), re.DOTALL).groups()
    monkeypatch.chdir(tmp_path)
    Path("g.pcfg").write_text(
        """
        TOP -> S '.'
        S -> NP VP
        NP -> Det N | 'Kim' | 'everyone' | Det N 'who' VP ',' | Det N 'that' NP V
        VP -> 'slept' | V NP | V 'that' S | 'left' 'early'
        Det -> 'the' | 'a' | 'several'
        N -> 'dog' | 'astronomer' | 'ox' | 'horse'
        V -> 'saw' | 'remembered'
        """
    )
    parser = Parser(Grammar.load("g.pcfg"), threads=1)
    sentences = [" ".join(tree.leaves()) for tree in parser.generate(300) if len(tree.leaves()) < 20]
    table = surprisal_table(parser, sentences, structure=True)
    text = pandas.DataFrame(table.rows, columns=table.columns).query("token != '</s>'")
    text = text.assign(item=text.sentence_id // 100, word=text.token)
    text["zone"] = text.groupby("item").cumcount()
    effects = 0.03 * text.surprisal / text.surprisal.std()
    effects += 0.02 * text.groupby("item").open_nodes.shift(fill_value=0) / text.open_nodes.std()

    rng = np.random.default_rng(0)
    readers = []
    for reader in range(4):
        times = text.assign(reader=reader, rt=np.exp(rng.normal(6, 0.3) + effects + rng.normal(0, 0.02, len(text))))
        readers.append(times.sample(frac=0.9 if reader else 1, random_state=rng))
    pandas.concat(readers)[["reader", "item", "zone", "word", "rt"]].to_csv("times.tsv", sep="\t", index=False)
    text.word.value_counts().to_csv("counts.tsv", sep="\t")

    run(*command.split()[1:], "-g", "g.pcfg")
    names = {}
    exec(code, names)
    actual = names["fit"].params[["surprisal", "previous_open_nodes", "previous_surprisal", "open_nodes", "length"]]
    assert actual.tolist() == pytest.approx([0.03, 0.02, 0, 0, 0], abs=0.004)
