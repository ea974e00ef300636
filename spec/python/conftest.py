import os
import subprocess
import sys
import textwrap
from pathlib import Path

import pytest

import tenon

os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "2")
os.environ.setdefault("JAX_PLATFORMS", "cpu")

HANG_SECONDS = 900  # so that a hang fails; no machine is slow enough to need this long


@pytest.fixture(autouse=True)
def seeded_pytorch():
    """PyTorch seeds itself anew in each process, and no test's numbers should depend on the tests before it."""
    if torch := sys.modules.get("torch"):
        torch.default_generator.manual_seed(0)


@pytest.fixture
def vm():
    with tenon.VM() as vm:
        yield vm


@pytest.fixture(scope="session")
def root():
    return Path(__file__).parents[2]


@pytest.fixture(scope="session")
def python():
    """Runs code in a process of its own, which must end well, and gives what it printed."""

    def run(code, *args, **options):
        command = [sys.executable, "-X", "faulthandler", "-c", textwrap.dedent(code), *args]
        done = subprocess.run(command, capture_output=True, text=True, timeout=HANG_SECONDS, **options)
        assert done.returncode == 0 and "Exception ignored" not in done.stderr, done.stdout + done.stderr
        return done.stdout

    return run
