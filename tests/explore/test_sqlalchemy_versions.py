"""SQLAlchemy's own dialect suite, and our tests on the SQLAlchemy 1.4 that Superset needs."""

import os
import re
import subprocess
import sys
from pathlib import Path

import pytest

pytestmark = pytest.mark.full

HERE = Path(__file__).parent


def passed(*arguments, cwd, **variables):
    """Runs pytest, and returns how many tests passed."""
    command = [sys.executable, "-m", "pytest", "-q", "--tb=short", "-p", "no:cacheprovider", *arguments]
    done = subprocess.run(command, cwd=cwd, env=os.environ | variables, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout[-20_000:] + done.stderr
    return int(re.findall(r"(\d+) passed", done.stdout)[-1])


def test_the_suite_of_sqlalchemy(folder_server):
    url, folder = f"shardflight://127.0.0.1:{folder_server.port}", str(folder_server.folder)
    assert passed("--dburi", url, cwd=HERE / "dialect_suite", TABLES_FOLDER=folder) > 150


def test_on_sqlalchemy_1_4(server3, web, tmp_path):
    install = [sys.executable, "-m", "pip", "install", "--quiet", "--no-compile", "--no-deps"]
    subprocess.run([*install, "--target", tmp_path, "sqlalchemy==1.4.54"], check=True)
    # In place of the fixtures that would start another node.
    (tmp_path / "conftest.py").write_text(
        "import types, pytest, sqlalchemy\n"
        "assert sqlalchemy.__version__ == '1.4.54'\n"
        f"server3 = pytest.fixture(lambda: types.SimpleNamespace(port={server3.port}), "
        "scope='session', name='server3')\n"
        f"web = pytest.fixture(lambda: {web!r}, scope='session', name='web')\n"
    )
    (tmp_path / "test_dialect.py").symlink_to(HERE / "test_sqlalchemy.py")
    path = os.pathsep.join([str(tmp_path), *sys.path])
    chosen = "not pandas and not credentials"  # pandas needs SQLAlchemy 2
    assert passed("test_dialect.py", "-k", chosen, cwd=tmp_path, PYTHONPATH=path) > 30
