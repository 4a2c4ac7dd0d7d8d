"""The shell's history, in memory and in a file that only its owner can read."""

import os
from collections.abc import Iterable
from pathlib import Path

from prompt_toolkit.history import FileHistory

from shardflight.cli.terminal import tell


class StatementHistory(FileHistory):
    """Recalls all that was typed, but saves only what ran, since a password is easily pasted by mistake."""

    def __init__(self) -> None:
        folder = Path(os.environ.get("XDG_STATE_HOME") or Path.home() / ".local" / "state") / "shardflight"
        super().__init__(path := folder / "history")
        self._is_usable = True
        try:
            folder.mkdir(parents=True, exist_ok=True)
            os.close(os.open(path, os.O_RDWR | os.O_CREAT, 0o600))
        except OSError as error:
            self._give_up(error)

    def load_history_strings(self) -> Iterable[str]:
        return super().load_history_strings() if self._is_usable else ()

    def store_string(self, string: str) -> None:
        pass

    def save(self, statement: str) -> None:
        try:
            if self._is_usable:
                super().store_string(statement)
        except OSError as error:
            self._give_up(error)

    def _give_up(self, error: OSError) -> None:
        self._is_usable = False
        tell(f"warning: The history is not kept, as {self.filename!s} cannot be written: {error.strerror}.")
