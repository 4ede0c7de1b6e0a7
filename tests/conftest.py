import os
from pathlib import Path

import pytest
from click.testing import CliRunner
from hypothesis import HealthCheck, settings

from pcfgspn.cli.main import main

settings.register_profile(
    "seeded", derandomize=True, deadline=None, database=None, max_examples=40, suppress_health_check=list(HealthCheck)
)
settings.load_profile("seeded")


@pytest.fixture(scope="session")
def shared():
    """The directory that holds `data/`, `bench/` and `cases/`."""
    if "PCFGSPN_DATA" not in os.environ:
        pytest.skip("PCFGSPN_DATA does not name the directory of public data")
    return Path(os.environ["PCFGSPN_DATA"])


@pytest.fixture
def run():
    """Runs a command line in this process, and checks its exit code."""

    def run(*arguments, stdin=None, code=0):
        result = CliRunner().invoke(main, list(map(str, arguments)), input=stdin, catch_exceptions=False)
        assert result.exit_code == code, result.stderr
        return result

    return run
