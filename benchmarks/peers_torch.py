"""Time TN-PCFG for peers.py, under a Python that has PyTorch. Usage: peers_torch.py CHECKOUT inside|counts DIRECTORY"""

import sys
import time
from importlib import import_module
from pathlib import Path
from types import ModuleType

import numpy as np
import torch

BATCH_SIZE = {torch.float64: 8, torch.float32: 16}  # Near its best, of the powers of two up to 32


def load_peer(checkout):
    """Its fastest class for full rule tables, without the package's `__init__`, which needs Triton."""
    package = sys.modules["parser.pcfgs"] = ModuleType("parser.pcfgs")
    package.__path__ = [str(Path(checkout) / "parser" / "pcfgs")]
    # Its checkpoints save a GPU's memory by doing the inside pass twice, which here would only slow it.
    import_module("parser.pcfgs.fn").checkpoint = lambda function: function
    return import_module("parser.pcfgs.pcfg").Faster_PCFG()


def solve(peer, tables, words, counts):
    """The sentences' log probabilities, or the expected counts of all the rules."""
    root, rules, emissions = logs = [table.detach().requires_grad_(counts) for table in tables]
    log_probs = []
    for batch in words.split(BATCH_SIZE[rules.dtype]):
        size, length = batch.shape
        weights = {"root": root.expand(size, -1), "rule": rules.expand(size, -1, -1, -1), "unary": emissions.T[batch]}
        log_probs.append(peer.inside(weights, torch.full((size,), length))["partition"])
        if counts:
            log_probs.pop().sum().backward()
    return torch.cat([table.grad.flatten() for table in logs] if counts else log_probs).numpy()


def main(checkout, job, directory):
    torch.set_num_threads(1)
    *tables, words = map(torch.from_numpy, np.load(Path(directory) / "in.npz").values())
    peer, tables = load_peer(checkout), [table.log() for table in tables]
    solve(peer, tables, words[:2], job == "counts")
    start_time = time.process_time()
    numbers = solve(peer, tables, words, job == "counts")
    print(time.process_time() - start_time)
    np.save(Path(directory) / "out.npy", numbers)


if __name__ == "__main__":
    main(*sys.argv[1:])
