"""Marks for examples and cases that need the extra `neural`. `pytest -k pytorch` selects them."""

import re
from importlib.util import find_spec

import pytest


def get_pytorch_marks(code):
    if not re.search(r"torch|english-neural", code):
        return []
    return [pytest.mark.pytorch, pytest.mark.skipif(not find_spec("torch"), reason="PyTorch is not installed")]
