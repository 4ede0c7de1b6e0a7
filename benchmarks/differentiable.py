"""`pcfgspn.torch` against torch-struct, in float32: python benchmarks/differentiable.py [cpu] [gpu]

A step is `log_partition` and its backward pass, from new tensors. The two libraries alternate, and each reports its
median step. Their values and gradients must agree. The CPU runs one thread, and is timed by CPU time.
"""

import sys
import time
from functools import partial
from statistics import median

import torch
import torch_struct
from common import format_number, print_table

from pcfgspn.torch import PCFG, LowRankPCFG, TreeCRF

ROUNDS = 3
SECONDS_PER_ROUND = 0.5


def read_clock(device):
    if device == "cpu":
        return time.process_time()
    torch.cuda.synchronize()
    return time.perf_counter()


def make_dense_tensors(sentences, words, batched_rules=False):
    each = (sentences,) if batched_rules else ()
    rules = torch.randn(*each, 30, 90 * 90).log_softmax(-1).unflatten(-1, (90, 90))
    return [torch.randn(*each, 30).log_softmax(-1), rules, torch.randn(sentences, words, 60) - 8]


def make_low_rank_tensors(sentences, words):
    lefts, rights = torch.randn(2, 750, 250).log_softmax(1)
    heads = torch.randn(250, 250).log_softmax(1)
    return [torch.randn(250).log_softmax(0), heads, lefts, rights, torch.randn(sentences, words, 500) - 8]


def make_crf_tensors(sentences, words):
    return [torch.randn(sentences, words + 1, words + 1, 100)]


def run_peer_pcfg(root, rules, leaves, lengths):
    batched = (leaves, rules.expand(len(leaves), -1, -1, -1), root.expand(len(leaves), -1))
    return torch_struct.CKY().sum(batched, lengths)


def run_peer_crf(spans, lengths):
    return torch_struct.CKY_CRF().sum(spans, lengths)


def to_inclusive_spans(spans):
    """torch-struct's spans end at their last word."""
    return spans[:, :-1, 1:].contiguous()


def run_step(log_partition, tensors, lengths):
    """The step's duration in seconds, and its values and gradients."""
    device = tensors[0].device.type
    tensors = [tensor.clone().requires_grad_() for tensor in tensors]
    start_time = read_clock(device)
    values = log_partition(*tensors, lengths)
    values.sum().backward()
    return read_clock(device) - start_time, [values.detach(), *(tensor.grad for tensor in tensors)]


def measure_median_seconds(jobs):
    times = [[] for _ in jobs]
    for _ in range(ROUNDS):
        for job, job_times in zip(jobs, times, strict=True):
            earlier = len(job_times)
            while sum(job_times[earlier:]) < SECONDS_PER_ROUND:
                job_times.append(job()[0])
    return list(map(median, times))


def compare_speed(kind, tensors, lengths):
    """Sentences a second, ours and the peer's, and their ratio."""
    ours = partial(run_step, lambda *arguments: kind(*arguments).log_partition, tensors, lengths)
    actual = ours()[1]
    if kind is LowRankPCFG:
        return format_number(len(lengths) / measure_median_seconds([ours])[0]), "", ""
    if kind is TreeCRF:
        theirs = partial(run_step, run_peer_crf, [to_inclusive_spans(tensors[0])], lengths)
        actual[1] = to_inclusive_spans(actual[1])
    else:
        theirs = partial(run_step, run_peer_pcfg, tensors, lengths)
    torch.testing.assert_close(actual, theirs()[1], rtol=2e-3, atol=2e-4)
    our_seconds, peer = measure_median_seconds([ours, theirs])
    return (
        format_number(len(lengths) / our_seconds),
        format_number(len(lengths) / peer),
        format_number(peer / our_seconds),
    )


def measure_rows(device, batches):
    jobs = [
        ("`PCFG`, 30 + 60 symbols", PCFG, make_dense_tensors),
        ("The same, with rules for each sentence", PCFG, partial(make_dense_tensors, batched_rules=True)),
        ("`TreeCRF`, 100 labels", TreeCRF, make_crf_tensors),
        ("`LowRankPCFG`, 250 + 500 symbols, rank 250", LowRankPCFG, make_low_rank_tensors),
    ]
    for name, kind, make in jobs:
        for batch, lengths in batches.items():
            tensors = [tensor.to(device) for tensor in make(len(lengths), max(lengths))]
            yield name, batch, *compare_speed(kind, tensors, torch.tensor(lengths, device=device))


def main(devices):
    torch.manual_seed(0)
    torch.set_num_threads(1)
    header = ["Distribution", "Batch", "Sentences a second", "torch-struct", "Ratio"]
    if "cpu" in devices:
        print_table(header, measure_rows("cpu", {"16 of 20 words": [20] * 16, "16 of 5 to 20 words": [*range(5, 21)]}))
    if "gpu" in devices and torch.cuda.is_available():
        print(torch.cuda.get_device_name(), "\n")
        print_table(header, measure_rows("cuda", {"16 of 20 words": [20] * 16, "64 of 40 words": [40] * 64}))


if __name__ == "__main__":
    main(sys.argv[1:] or ["cpu", "gpu"])
