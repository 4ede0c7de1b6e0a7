"""Grammars with a span scorer: accuracy and speed. Usage: neural.py [JOB ...]. Needs PCFGSPN_DATA.

accuracy   F1 and sentences a second of `english-neural`, on one core
speed      whole trees against a plain float32 forward pass of the full encoder, on one core, and peak memory
languages  held-out F1 for Icelandic and Japanese, with and without a scorer over XLM-RoBERTa
training   a scorer on MASC with the default settings, on two cores, against the plainest grammar
"""

import time

import english
import torch
import transformers
from common import PCFGSPN, get_data_directory, get_peak_megabytes, run_command, select_jobs, time_call
from english import MAX_LENGTH, report_accuracy

from pcfgspn import Grammar, Parser, estimate, read_treebank
from pcfgspn.scorer.stored import remove_scorer

ENCODER = "FacebookAI/roberta-base"
MULTILINGUAL = "FacebookAI/xlm-roberta-base"
BATCH = 32
ROUNDS = 2


def measure_accuracy(data):
    english.measure_accuracy(data, "english-neural")


def measure_speed(data, grammar="english-neural"):
    """The plain pass gets its sentences already split, and in order of length, so that it has little padding."""
    trees = read_treebank(sorted(data.glob("treebanks/ptb-sample/wsj_01[89]*")))
    sentences = [tree.leaves() for tree in trees if len(tree.leaves()) <= MAX_LENGTH]
    texts = [" ".join(words) for words in sentences]
    usage = run_command(
        *PCFGSPN, "parse", "-g", grammar, "--pretokenized", "--threads", "1", "--device", "cpu", "--", *texts
    )
    peak = usage.megabytes / 1000

    torch.set_num_threads(1)
    tokenizer = transformers.AutoTokenizer.from_pretrained(ENCODER)
    model = transformers.AutoModel.from_pretrained(ENCODER, dtype=torch.float32, add_pooling_layer=False)
    texts.sort(key=lambda text: len(tokenizer.tokenize(text)))
    batches = [tokenizer(texts[i : i + BATCH], padding=True, return_tensors="pt") for i in range(0, len(texts), BATCH)]

    @torch.inference_mode()
    def forward():
        for batch in batches:
            model(**batch)

    parser = Parser(Grammar.load(grammar), threads=1, device="cpu")
    parser.best(sentences[:5])
    rounds = [(time_call(parser.best, sentences), time_call(forward)) for _ in range(ROUNDS)]
    ours, plain = (len(sentences) / min(times) for times in zip(*rounds, strict=True))
    print(f"Whole trees: {ours:.1f} sentences/s, in {peak:.2f} GB. Plain pass: {plain:.1f}. Ratio: {ours / plain:.2f}")


def measure_languages(data):
    """Every tenth tree is held out."""
    for name in ("keyaki", "icepahc"):
        trees = list(read_treebank(data / "treebanks" / name))
        seen = [tree for i, tree in enumerate(trees) if i % 10]
        start_time = time.process_time()
        grammar = estimate(seen, split_merge=4, encoder=MULTILINGUAL, epochs=8, threads=1)
        print(f"{name}: {len(seen)} trees in {time.process_time() - start_time:.0f} s")
        report_accuracy(f"{name}, the grammar", remove_scorer(grammar), trees[::10])
        report_accuracy(f"{name}, with the scorer", grammar, trees[::10])


def measure_training(data):
    start_time = time.perf_counter()
    grammar = estimate(data / "treebanks/masc/train", encoder=ENCODER, device="cpu", threads=2)
    peak = get_peak_megabytes() / 1000
    print(f"{(time.perf_counter() - start_time) / 60:.1f} minutes, {peak:.1f} GB")
    english.measure_accuracy(data, grammar)


if __name__ == "__main__":
    for job in select_jobs(measure_accuracy, measure_speed, measure_languages, measure_training):
        job(get_data_directory() / "data")
