"""The predictors of `english` on Natural Stories: their cost, their components, and the tutorial's regression.

    python benchmarks/reading_times.py [speed] [entropy] [syntactic] [prefixes] [regression]

`entropy`, `syntactic` and `prefixes` take every eighth sentence. `regression` needs statsmodels and wordfreq.
"""

import contextlib
import re
import tempfile
from dataclasses import replace
from pathlib import Path
from unittest import mock

import numpy as np
import pandas
from common import PCFGSPN, get_data_directory, print_table, run_command, select_jobs, time_call
lazy from wordfreq import word_frequency

from pcfgspn import Grammar, Parser
from pcfgspn.grammar.lexicon.english_tokens import tokenize_english
from pcfgspn.grammar.lexicon.sentences import split_sentences
from pcfgspn.parsing.distributions.partial import search

STORIES = get_data_directory() / "data/reading/processed_wordinfo.tsv"
TUTORIAL = Path(__file__).parents[1] / "docs/experiments.md"


def read_stories():
    return pandas.read_csv(STORIES, sep="\t", keep_default_na=False, quoting=3).sort_values(["item", "zone"])


def select_sentences():
    texts = (" ".join(story.word) for _, story in read_stories().groupby("item"))
    return [tokens for text in texts for tokens in split_sentences(tokenize_english(text))][::8]


def measure_speed():
    command = (*PCFGSPN, "surprisal", "--threads", "1", "--unit", "word")
    run_command(*command, "--structure", "Kernels compile once.")
    plain, structure = (run_command(*command, "-i", str(STORIES), *more).cpu for more in ((), ("--structure",)))
    print(f"surprisal: {plain:.0f} s of CPU; with --structure: {structure:.0f} s, {structure / plain:.2f} times that\n")


def remove_fragment_rules(grammar):
    """Without the rules by which ROOT joins any phrases."""
    is_glue = np.array([symbol.startswith("@glue") for symbol in grammar.symbols])
    joins = np.logical_or.reduceat(
        (grammar.children >= 0) & is_glue[np.maximum(grammar.children, 0)], grammar.offsets[:-1]
    )
    weights = grammar.weights * ~(joins & (grammar.parents == grammar.start))
    return grammar.with_weights(weights / np.bincount(grammar.parents, weights)[grammar.parents])


def measure_entropy():
    grammar, sentences = Grammar.load("english"), select_sentences()

    def measure_row(name, grammar, whole_derivations=False):
        with mock.patch("pcfgspn.parsing.model.has_subsymbols", return_value=not whole_derivations):
            measures = Parser(grammar, threads=1).measures(sentences, entropy=True)
        ends = measures.offsets[1:] - 1
        reductions = measures.entropy_reduction
        values = (reductions[ends - 1], np.delete(reductions, [*ends, *(ends - 1)]), measures.entropy[ends])
        return name, *(f"{np.nanmean(some):.1f}" for some in values)

    variants = [
        ("Whole derivations", grammar, True),
        ("Without ROOT's fragments", remove_fragment_rules(grammar), True),
        ("Without the words to come", replace(grammar, labels=None)),  # Each subsymbol is then a label.
        ("Without the words and subsymbols to come", grammar),
    ]
    header = ("Entropy", "Reduction at the last token", "Reduction elsewhere", "Entropy at the end")
    print_table(header, (measure_row(*variant) for variant in variants))
    results = Parser(grammar, threads=1).analyse(sentences, samples=50)
    bits = np.mean([-np.log2(scored.posterior) for result in results for scored in result.trees])
    print(f"The entropy of the printed trees of a whole sentence, by samples: {bits:.1f}\n")


def measure_syntactic():
    parser = Parser(Grammar.load("english"), threads=1)
    corpus = parser.encode(select_sentences())
    measures = parser.measures(corpus)
    bits = np.delete(measures.syntactic_surprisal, measures.offsets[1:] - 1)
    known, unseen = bits[~corpus.tokens.unseen].mean(), bits[corpus.tokens.unseen].mean()
    print(f"Syntactic surprisal: {known:.2f} for known words, {unseen:.2f} for unseen ones; s.d. {bits.std():.2f}\n")


def measure_prefixes():
    """The three best partial trees of the first half of each sentence, against a search with 10 times the budget."""
    parser = Parser(Grammar.load("english"), threads=1)
    patterns = [[*tokens[: len(tokens) // 2 + 1], "<*>"] for tokens in select_sentences()]
    parser.query(patterns[:1])
    results = []
    elapsed = time_call(lambda: results.extend(parser.query(patterns, kbest=3)))
    with mock.patch.object(search, "MAX_OPERATIONS", 10 * search.MAX_OPERATIONS):
        wider = parser.query(patterns, kbest=3)
    same = sum(
        [one.tree for one in a.trees] == [one.tree for one in b.trees] for a, b in zip(results, wider, strict=True)
    )
    length = np.mean([len(pattern) - 1 for pattern in patterns])
    print(
        f"{len(patterns)} prefixes of {length:.0f} tokens: {elapsed / len(patterns):.2f} s each; {same} lists agree\n"
    )


def measure_regression():
    """Runs the tutorial's own code. The published mean log times of the words are used as one reader's."""
    command, code = re.search(
        r"```sh\n(pcfgspn[^`]*times.tsv[^`]*)```.*?```py\n(.*?)```", TUTORIAL.read_text(), re.DOTALL
    ).groups()
    times = read_stories().assign(reader=1, rt=lambda rows: rows.gmeanItemRT)[["reader", "item", "zone", "word", "rt"]]
    with tempfile.TemporaryDirectory() as directory, contextlib.chdir(directory):
        times.to_csv("times.tsv", sep="\t", index=False)
        words = {word.lower().strip("'.,;:?!") for word in times.word}
        counts = [(word, 1e9 * word_frequency(word, "en")) for word in words]
        pandas.DataFrame(counts, columns=["word", "count"]).to_csv("counts.tsv", sep="\t", index=False)
        run_command(*PCFGSPN, *command.split()[1:])
        names = {}
        exec(code, names)
    for left_out in ("sentence_final", "surprisal"):
        others = [name for name in names["PREDICTORS"] if name != left_out]
        fit = names["regress"](others)
        print(
            f"Without {left_out}: t of entropy_reduction {fit.tvalues['entropy_reduction']:.1f}, R2 {fit.rsquared:.3f}"
        )
    controls = names["regress"](["length", "frequency", "sentence_final", "punctuation"])
    print(f"R2 {names['fit'].rsquared:.3f}; of the controls alone {controls.rsquared:.3f}; {controls.nobs:.0f} words")


if __name__ == "__main__":
    for job in select_jobs(measure_speed, measure_entropy, measure_syntactic, measure_prefixes, measure_regression):
        job()
