"""Surprisal on the treebank workload, against the inside pass, on one core.

    PCFGSPN_DATA=... python benchmarks/surprisal.py

Each figure is the best CPU time of three runs over all sentences, with loading and set-up excluded.
If genlm-grammar is installed, it is run on the first few sentences and compared.
"""

import math
from importlib.util import find_spec

import numpy as np
from common import get_data_directory, time_call
lazy from genlm.grammar import CFG, Earley, Float

from pcfgspn import Grammar, Parser
from pcfgspn.grammar.grammar import Word

BENCH = get_data_directory() / "bench"
REPEATS, PEER_SENTENCES = 3, 5


def compare_with_genlm(grammar, parser, sentences):
    # Its default solver for total weights stops early on this grammar, at 0.01 instead of 1.
    CFG.agenda = lambda self: self.naive_bottom_up(tol=1e-15)
    peer = CFG(Float, grammar.symbols[grammar.start], {f"'{word}'" for word in grammar.words})
    for parent, children, weight in grammar.rules():
        peer.add(weight, parent, *(f"'{child}'" if isinstance(child, Word) else child for child in children))
    prefix_weight, theirs = Earley(peer.prefix_grammar), []

    def run_peer(sentences):
        for tokens in sentences:
            words = tuple(f"'{token}'" for token in tokens)
            theirs.extend(math.log(prefix_weight(words[:end])) for end in range(1, len(words) + 1))

    ratio = time_call(run_peer, sentences) / time_call(parser.surprisal, sentences)
    ours = np.concatenate([-np.cumsum(bits[:-1]) * math.log(2) for bits in parser.surprisal(sentences)])
    print(f"genlm-grammar: {ratio:.0f} times our time; logs differ by {np.abs(ours - theirs).max():.1e}")


def main():
    grammar = Grammar.load(BENCH / "treebank.rules")
    parser = Parser(grammar, threads=1)
    sentences = [line.split() for line in (BENCH / "treebank.txt").read_text().splitlines()]
    jobs = {
        "inside": parser.score,
        "surprisal": parser.surprisal,
        "next_word_probs": parser.next_word_probs,
        "--entropy": lambda subset: parser.measures(subset, entropy=True),
        "--next 10": lambda subset: parser.measures(subset, next_words=10),
        "--entropy --next 10": lambda subset: parser.measures(subset, entropy=True, next_words=10),
    }
    for job in jobs.values():
        job(sentences[:1])
    # The jobs alternate, so that machine load affects all of them.
    times = np.min([[time_call(job, sentences) for job in jobs.values()] for _ in range(REPEATS)], axis=0)
    for name, elapsed in zip(jobs, times, strict=True):
        print(f"{name}: {len(sentences) / elapsed:.0f} sentences/s, {elapsed / times[0]:.2f} times the inside pass")
    if find_spec("genlm"):
        compare_with_genlm(grammar, parser, sentences[:PEER_SENTENCES])


if __name__ == "__main__":
    main()
