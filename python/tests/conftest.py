import os
import secrets
import subprocess
import sys
import textwrap
from pathlib import Path

import pytest

# Ray reads these when it is imported. They keep its cluster on the loopback, and out of the home.
os.environ["RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER"] = "0"
os.environ["RAY_USAGE_STATS_ENABLED"] = "0"
os.environ["RAY_AUTH_TOKEN"] = secrets.token_hex()


@pytest.fixture
def run_python():
    """Runs a program that has this folder's modules, and gives what it prints."""

    def run(program):
        command = [sys.executable, "-B", "-c", textwrap.dedent(program)]
        done = subprocess.run(
            command, cwd=Path(__file__).parent, capture_output=True, text=True, timeout=120
        )
        assert done.returncode == 0, done.stderr
        return done.stdout.split()

    return run
