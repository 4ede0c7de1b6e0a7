"""Each command as a whole process, on an input and on ten times as much. Usage: commands.py [WORD ...]

With words, only the jobs that contain one of them are run. Each has one thread, and its kernels are already compiled.
"""

import os
import shlex
import sys
import tempfile
from pathlib import Path

from common import PCFGSPN, format_number, get_data_directory, print_table, run_command

DATA = get_data_directory() / "data"
SIZES = (10, 100, 1000)  # The first run only compiles.

# {n} is the number of sentences. Those of the Penn sample are for `english`, and for a grammar from its other trees.
JOBS = [
    "parse -i {n}.txt",
    "parse -i {n}.txt --format jsonl --spans 0.01",
    "parse -i {n}.txt --kbest 50",
    "parse -i {n}.txt --samples 50",
    "parse -i {n}.txt --decode mbr",
    "parse -i {n}.txt -o page.html",
    "parse -i {n}.txt -o trees.svg",
    "parse -i {n}.txt -g plain.npz",
    "score -i {n}.txt",
    "score -i {n}.txt -g plain.npz --count",
    "surprisal -i {n}.txt --unit word -o words.xlsx",
    "surprisal -i {n}.txt --entropy --next 5",
    "surprisal -i {n}.txt --structure --plot words.png",
    "query -i {n}.gaps --words 10",
    "query -i {n}.prefixes --kbest 3",
    "generate -n {n}00",
    "generate -n {n} --length 20",
    "train -i {n}.txt -g plain.npz --iterations 2 -o learned.npz",
    "train -i {n}.txt --max-length 40 --dtype float32 -o induced.npz",
    "estimate {n}.mrg -o grammar.npz",
    "estimate {n}.mrg --split-merge 3 -o grammar.npz",
    "eval {n}.mrg {n}.mrg",
]


def write_inputs():
    files = sorted((DATA / "treebanks/ptb-sample").glob("wsj_*"))
    trees = ["( (" + tree for file in files for tree in file.read_text().split("\n( (")[1:]]
    Path("other.mrg").write_text("\n".join(trees[max(SIZES) :]))
    run_command(*PCFGSPN, "estimate", "other.mrg", "-o", "plain.npz")
    for size in SIZES:
        Path(f"{size}.mrg").write_text("\n".join(trees[: max(SIZES) : max(SIZES) // size]))
        sentences = [
            line.split() for line in run_command(*PCFGSPN, "eval", f"{size}.mrg", "--sentences").output.splitlines()
        ]
        texts = {
            "txt": sentences,
            "gaps": [[*words[: len(words) // 2], "<?>", *words[len(words) // 2 + 1 :]] for words in sentences],
            "prefixes": [[*words[: len(words) // 2], "<*>"] for words in sentences],
        }
        for extension, lines in texts.items():
            Path(f"{size}.{extension}").write_text("".join(" ".join(words) + "\n" for words in lines))


def measure_row(job):
    _, *usages = (run_command(*PCFGSPN, *shlex.split(job.format(n=size)), "--threads", "1") for size in SIZES)
    cells = [*(f"{usage.cpu:.1f}" for usage in usages), *(format_number(usage.megabytes) for usage in usages)]
    return f"`{job.format(n='N')}`", *cells


if __name__ == "__main__":
    jobs = [job for job in JOBS if not sys.argv[1:] or any(word in job for word in sys.argv[1:])]
    with tempfile.TemporaryDirectory() as directory:
        os.chdir(directory)
        write_inputs()
        print_table(
            ["Command", "CPU seconds, N = 100", "N = 1,000", "Peak MB, N = 100", "N = 1,000"], map(measure_row, jobs)
        )
