"""The examples of a Markdown page, and the change of their addresses to those of a test's servers."""

import re
import textwrap
from dataclasses import dataclass

_FENCE = re.compile(r"^( *)```(\w+)([^\n]*)\n(.*?)^\1```", re.DOTALL | re.MULTILINE)
_LANGUAGES = {"python": "python", "py": "python", "sh": "sh", "bash": "sh", "shell": "sh"}
_WORDS = {"norun", "full", "creates"}
_HERE = r"(?:127\.0\.0\.1|localhost)"
_ADDRESS = re.compile(
    rf"\b(?:grpc[+\w]*|https?)://[^\s\"'/,)]+|{_HERE}(?::\d+)?|\b(?:\d+\.){{3}}\d+:\d+|\b(?:s3|gs|abfss?)://[^\s\"']+"
)
_DEFAULTS = re.compile(
    r"(?:\bconnect|\bFlightClient|\bOpenSearch)\((?=\s*\w+=)(?!\s*(?:uri|location|hosts)=)"
    r"|(?:shardflight\.|(?<![.\w]))(?:connect|OpenSearch)\(\s*\)"
    r"|(?:shardflight-server|flight_server)\s+(?:serve|demo)\b"
)


@dataclass(frozen=True)
class Example:
    page: str
    line: int
    language: str
    code: str
    full: bool
    creates: tuple[str, ...]

    def __str__(self):
        return f"{self.page}:{self.line}"

    @property
    def promised(self):
        return re.findall(r"# prints: (.*)", self.code)

    def pointed_at(self, addresses):
        """The code with each default address replaced. `addresses` maps "8815" or "http://9200" to ours."""

        def replacement(match):
            scheme, port = match[1] or "", match[2]
            return addresses.get(scheme + port) or (
                scheme + addresses[port] if port in addresses else match[0]
            )

        code = re.sub(rf"(https?://)?{_HERE}:(\d+)", replacement, self.code)
        ours = {address.rpartition("/")[2] for address in addresses.values()}
        strangers = [
            found
            for found in _ADDRESS.findall(code)
            if found.rpartition("/")[2] not in ours
            and not any(found.startswith("s3://") and f"endpoint_override={each}&" in found for each in ours)
        ]
        if strangers := strangers + _DEFAULTS.findall(code):
            raise ValueError(
                f"{self}: {strangers[0]!r} would use an address that the tests did not start. "
                "Write out one that docs/development.md lists, or mark the example `norun`."
            )
        return code


def examples_of(page, text):
    """Those that run, in order."""
    found = []
    for match in _FENCE.finditer(text):
        line = text.count("\n", 0, match.start()) + 1
        words = dict(word.partition("=")[::2] for word in match[3].split())
        if unknown := words.keys() - _WORDS:
            raise ValueError(f"{page}:{line}: unknown word {unknown.pop()!r} after the fence's language.")
        if match[2] in _LANGUAGES and "norun" not in words:
            creates = tuple(filter(None, words.get("creates", "").split(",")))
            code = textwrap.dedent(match[4])
            found.append(Example(page, line, _LANGUAGES[match[2]], code, "full" in words, creates))
    return found
