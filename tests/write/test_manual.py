"""The examples of docs/writing.md run, in order, and do what the page says."""

from tests.write.manual import examples
from tests.write.stored import sources


def test_the_examples(server3, missing3, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    names = {}
    for _, code in examples(server3.uri, missing3.name):
        if "shardflight.spark" not in code and "adbc" not in code:
            exec(code, names)
            promised = [
                line.partition("  # ")[2] for line in code.splitlines() if line.strip().startswith("print(")
            ]
            assert capsys.readouterr().out.splitlines() == promised
    names["client"].close()
    assert sources(missing3)["B-2"] == {"sku": "B-2", "units": 5, "bulky": True}
