"""Base-pair posteriors of random sequences against ViennaRNA (`pip install ViennaRNA`), whose model is a richer one."""

import random
from importlib.util import find_spec

from common import format_number, get_data_directory, print_table, time_call
lazy import RNA

from pcfgspn import Grammar, Parser

LENGTHS = (300, 1000)


def run_vienna(bases):
    fold = RNA.fold_compound("".join(bases))
    fold.pf()
    fold.bpp()


def measure_rows():
    parser = Parser(Grammar.load(get_data_directory() / "bench/rna.pcfg"), threads=1, max_length=max(LENGTHS))
    for length in LENGTHS:
        bases = random.Random(length + 1).choices("ACGU", k=length)
        ours = min(time_call(lambda bases=bases: parser.analyse([bases], spans=1e-3, kbest=0)) for _ in range(2))
        if not find_spec("RNA"):
            yield f"{length:,}", format_number(ours), "not installed", ""
            continue
        peer = time_call(run_vienna, bases)
        yield f"{length:,}", format_number(ours), format_number(peer), f"{peer / ours:.1f}x"


if __name__ == "__main__":
    print_table(["Bases", "pcfgspn, seconds", "ViennaRNA, seconds", "Lead"], measure_rows())
