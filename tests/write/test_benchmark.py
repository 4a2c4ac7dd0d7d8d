import subprocess
import sys
from pathlib import Path

import pytest


@pytest.mark.full
def test_the_writing_suite_runs_to_its_end():
    command = [sys.executable, "-m", "benchmarks", "write", "--rows=2000", "--repeat=1"]
    done = subprocess.run(command, cwd=Path(__file__).parents[2], capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    assert done.stdout.count("| parallel_bulk, ") == done.stdout.count("| Shardflight |") == 2
