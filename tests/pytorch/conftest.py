"""The directory is not named `torch`, which Python would import in place of a missing PyTorch."""

from importlib.util import find_spec

import pytest

collect_ignore_glob = [] if find_spec("torch") else ["*.py"]


@pytest.fixture(params=["engine", "recurrence"])
def path(request, monkeypatch):
    """Runs a test as the CPU does, and again as other devices do."""
    if request.param == "recurrence":
        monkeypatch.setattr("pcfgspn.torch.distributions.autograd._try_engine", lambda *_: None)
    return request.param
