"""Grammars from treebanks."""

from collections.abc import Iterable, Mapping
from dataclasses import fields
from typing import Any

from pcfgspn.corpus.treebank import read_raw_trees
from pcfgspn.errors import InputError
from pcfgspn.files import PathLike
from pcfgspn.grammar.grammar import Grammar
from pcfgspn.learning.estimation.frequency_list import read_relative_frequencies
from pcfgspn.learning.estimation.options import EstimationOptions
from pcfgspn.learning.estimation.scorer import ScorerOptions, estimate_with_scorer


def estimate(
    treebank: PathLike | Iterable[Any] = (),
    *,
    horizontal: int | None = None,
    vertical: int | None = None,
    split_merge: int = 0,
    product: int = 1,
    flat_cycles: int | None = None,
    relative_frequency: bool = False,
    tokenizer: str | None = None,
    features: str | None = None,
    function_tags: bool = False,
    word_frequencies: PathLike | Mapping[str, float] | None = None,
    scorer: bool = False,
    encoder: PathLike | None = None,
    scorer_from: Grammar | PathLike | None = None,
    grammar: Grammar | PathLike | None = None,
    scorer_trees: PathLike | Iterable[Any] = (),
    scorer_weight: float | None = None,
    layers: int | None = None,
    fine_tune: bool = False,
    epochs: int | None = None,
    device: str = "auto",
    checkpoint: PathLike | None = None,
    seed: int = 0,
    threads: int | None = None,
    encoding: str = "utf-8",
) -> Grammar:
    """A grammar from treebank files, directories or NLTK trees. Its trees have the treebank's labels.

    Symbols are conditioned on `horizontal` siblings and `vertical - 1` ancestors: by default 1 and 2, or 0 and 1
    with `split_merge` cycles of latent annotation. `product` grammars, trained from different random initializations,
    then decode trees jointly. Probabilities come from the one with the highest likelihood, after `flat_cycles`
    cycles (default: all). Fewer cycles give a smaller grammar, whose exact passes are faster.

    `relative_frequency` gives the unsmoothed rules of the treebank instead, as `nltk.induce_pcfg` does.

    `tokenizer` is `treebank` (the default: raw text is split as the treebank is), `english` or `whitespace`.
    `features="english"` adds agreement, verb forms and gaps to the symbols. `function_tags` keeps labels such as
    `NP-SBJ`. `word_frequencies`, a file or a mapping from words to counts, improves the probabilities and the tags
    of words that are not in the treebank.

    `scorer` also trains the built-in span scorer, on `device`. With an `encoder`, a Hugging Face model or a
    directory, the scorer runs over its first `layers` instead. `scorer_trees` are further trees for the scorer alone.
    Interrupted training resumes from the directory `checkpoint`. `scorer_from` copies another grammar's scorer, and
    `grammar` is an existing grammar to use instead of estimating one. See docs/neural.md.
    """
    arguments = dict(locals())
    rule_options = ("horizontal", "vertical", "split_merge", "features", "word_frequencies")
    given_names = {name for name, value in arguments.items() if value is not None and value is not False}
    given_names -= set() if split_merge else {"split_merge"}
    for name, conflicts in {
        "relative_frequency": (*rule_options, "scorer", "encoder", "scorer_from"),
        "grammar": (*rule_options, "tokenizer"),
    }.items():
        for other in conflicts:
            if {name, other} <= given_names:
                raise InputError(f"`{name}` cannot be combined with `{other}`, got {arguments[other]!r:.60}")
    scorer_options = ScorerOptions(**{field.name: arguments[field.name] for field in fields(ScorerOptions)})
    options = EstimationOptions(
        horizontal=(0 if split_merge else 1) if horizontal is None else horizontal,
        vertical=(1 if split_merge else 2) if vertical is None else vertical,
        split_merge=split_merge,
        product=product,
        flat_cycles=flat_cycles,
        tokenizer=tokenizer or "treebank",
        features=features,
        function_tags=function_tags,
        frequencies={} if word_frequencies is None else read_relative_frequencies(word_frequencies, encoding),
        seed=seed,
        threads=threads,
    )
    if scorer_options.has_scorer:
        return estimate_with_scorer(treebank, encoding, options, scorer_options)
    trees = read_raw_trees(treebank, encoding)
    return options.estimate_relative_frequencies(trees) if relative_frequency else options.estimate_grammar(trees)
