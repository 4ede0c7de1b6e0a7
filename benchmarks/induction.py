"""How good the brackets of induced grammars are. Usage: induction.py [RECIPE]... [SEED]...

Each run prints a row, and a table of means and ranges comes last. Training sees words alone, in lower case,
from sentences of up to 40 tokens. Scores are those of `eval --convention unlabeled`. Needs PCFGSPN_DATA.
"""

import math
import sys
import time
from functools import cache
from statistics import mean

from common import get_data_directory, print_table
from toy_languages import TOYS

from pcfgspn import Parser, train
from pcfgspn.corpus.scoring import evaluate
from pcfgspn.corpus.treebank import read_treebank, remove_punctuation
from pcfgspn.trees.tree import Tree

SEEDS = range(21, 26)  # None of them was used while the recipe was chosen.
MAX_LENGTH = 40


def read_trees(treebank, *patterns):
    directory = get_data_directory() / "data/treebanks" / treebank
    return list(read_treebank(sorted(path for pattern in patterns for path in directory.glob(pattern))))


def mirror_tree(tree):
    return tree if isinstance(tree, str) else Tree(tree.label, [mirror_tree(child) for child in tree.children[::-1]])


def load_penn():
    return read_trees("ptb-sample", "wsj_00*", "wsj_01[0-7]*"), read_trees("ptb-sample", "wsj_01[89]*")


def load_mirrored_penn():
    return [list(map(mirror_tree, trees)) for trees in load_penn()]


def load_keyaki():
    return read_trees("keyaki", "*.psd"), read_trees("keyaki", "*Audrey*")


def load_icepahc():
    return read_trees("icepahc", "*.psd"), read_trees("icepahc", "1907*")


# The trees to take the words from and to score on, whether punctuation stays, and the options of `train`.
RECIPES = {
    "penn": (load_penn, False, {}),
    "mirror": (load_mirrored_penn, False, {}),
    "punctuation": (load_penn, True, {}),
    "keyaki": (load_keyaki, False, {}),
    "icepahc": (load_icepahc, False, {}),
    **{name: (toy.trees, False, {}) for name, toy in TOYS.items()},
    "neural": (load_penn, False, {"method": "neural"}),
    "unguided": (load_penn, False, {"branching": "none"}),
}


@cache
def load_texts(corpus, punctuation):
    """The training text, the test text and its trees."""
    training, test = ([tree for tree in trees if remove_punctuation(tree).leaves()] for trees in corpus())

    def get_words(tree):
        return [word.lower() for word in (tree if punctuation else remove_punctuation(tree)).leaves()]

    return [text for text in map(get_words, training) if len(text) <= MAX_LENGTH], list(map(get_words, test)), test


def measure_recipe(recipe, seed):
    corpus, punctuation, options = RECIPES[recipe]
    training_text, test_text, gold = load_texts(corpus, punctuation)
    start_time = time.process_time()
    training = train(training_text, seed=seed, dtype="float32", threads=1, **options)
    seconds = time.process_time() - start_time
    results = Parser(training.grammar, dtype="float32", threads=1).analyse(test_text, decode="mbr")
    scores = evaluate(gold, [result.trees[0].tree for result in results], "unlabeled")
    return {
        "branching": training.branching,
        "sentence F1": scores["sentence_f1"],
        "corpus F1": scores["f1"],
        "right-branching": scores["right_branching"]["sentence_f1"],
        "left-branching": scores["left_branching"]["sentence_f1"],
        "perplexity": math.exp(-sum(result.log_prob for result in results) / sum(map(len, test_text))),
        "CPU seconds": seconds,
    }


def format_summary(values):
    if isinstance(values[0], str):
        return ", ".join(sorted(set(values)))
    return f"{mean(values):.1f}" + f" ({min(values):.1f} to {max(values):.1f})" * (min(values) < max(values))


def main(arguments):
    recipes = [argument for argument in arguments if not argument.isdigit()] or RECIPES
    seeds = [int(argument) for argument in arguments if argument.isdigit()] or SEEDS
    runs = {recipe: [] for recipe in recipes}
    for seed in seeds:
        for recipe in recipes:
            run = measure_recipe(recipe, seed)
            runs[recipe].append(run)
            print(
                recipe,
                seed,
                *(f"{name} {format_summary([value])}" for name, value in run.items()),
                sep="; ",
                flush=True,
            )
    rows = (
        [recipe, *(format_summary([one[name] for one in recipe_runs]) for name in run)]
        for recipe, recipe_runs in runs.items()
    )
    print_table(["recipe", *run], rows)


if __name__ == "__main__":
    main(sys.argv[1:])
