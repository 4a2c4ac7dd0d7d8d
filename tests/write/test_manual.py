"""The examples of docs/writing.md run, in order, and do what the page says."""

import os
import subprocess
import sys
from pathlib import Path

from tests.write.manual import examples
from tests.write.stored import sources


def test_the_examples(server3, make_index3, missing3, tmp_path, monkeypatch, capsys):
    copied = make_index3.adopt(f"{missing3.name}-large")
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("SHARDFLIGHT_URI", server3.uri)
    monkeypatch.setenv("PATH", str(Path(sys.executable).parent), prepend=os.pathsep)
    names = {}
    for language, code in examples(server3.uri, missing3.name):
        if language == "sh":
            subprocess.run(["sh", "-ec", code], check=True)
        elif "shardflight.spark" not in code and "adbc" not in code:
            exec(code, names)
            promised = [
                line.partition("  # ")[2] for line in code.splitlines() if line.strip().startswith("print(")
            ]
            assert capsys.readouterr().out.splitlines() == promised
    names["client"].close()
    assert sources(copied) == {"D-4": {"sku": "D-4", "units": 1200, "placed": "2024-01-31T00:00:00.000Z"}}
