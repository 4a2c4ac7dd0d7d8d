"""The examples of docs/writing.md, pointed at a test's server and indexes."""

import re
from pathlib import Path

PAGE = Path(__file__).parents[2] / "docs" / "writing.md"


def examples(uri, index):
    """Each one's language and code. The page's indexes all start with `orders`."""
    for language, code in re.findall(
        r"^```(python|sh)\n(.*?)^```", PAGE.read_text(), re.DOTALL | re.MULTILINE
    ):
        yield language, re.sub(r"\borders\b(?!\.)", index, code.replace("grpc://127.0.0.1:8815", uri))
