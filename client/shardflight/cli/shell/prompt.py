"""The shell's loop: read statements, run them, and show their rows and time."""

import time

from prompt_toolkit import PromptSession
from prompt_toolkit.application import get_app
from prompt_toolkit.completion import ThreadedCompleter
from prompt_toolkit.enums import DEFAULT_BUFFER
from prompt_toolkit.filters import Condition, has_focus
from prompt_toolkit.key_binding import KeyBindings

from shardflight.cli.rows import show
from shardflight.cli.shell import statements
from shardflight.cli.shell.completion import NameCompleter
from shardflight.cli.shell.history import StatementHistory
from shardflight.cli.terminal import tell
from shardflight.client import Client
from shardflight.errors import ShardflightError
from shardflight.options import ReadOptions

_HELP = """\
End a statement with a semicolon. Begin with SHOW TABLES; and DESCRIBE "name";
Tab completes tables and columns, Ctrl-R searches the history, Ctrl-C cancels and Ctrl-D quits."""
_QUIT = ("exit", "quit", r"\q")


class Shell:
    def __init__(self, client: Client, options: ReadOptions, *, keeps_history: bool) -> None:
        self._client = client
        self._options = options
        self._history = StatementHistory() if keeps_history else None
        self._completer = NameCompleter(client)

    def run(self) -> None:
        self._client.sql("SELECT 1", **self._options).to_table()  # a wrong address or password ends it here
        tell(_HELP)
        session = PromptSession[str](
            "sql> ",
            prompt_continuation="...> ",
            multiline=True,
            key_bindings=_submitting_when_finished(),
            history=self._history,
            completer=ThreadedCompleter(self._completer),
            complete_while_typing=False,
        )
        while True:
            try:
                text = session.prompt()
                if _word(text) in _QUIT:
                    return
                if _word(text) == "help":
                    tell(_HELP)
                    continue
                for statement in statements.split(text) or ():
                    self._run(statement)
            except EOFError:
                return
            except KeyboardInterrupt:
                continue
            except ShardflightError as error:
                tell(f"error: {error}")

    def _run(self, statement: str) -> None:
        start = time.monotonic()
        table, has_more = statements.run(self._client, statement, self._options)
        seconds = time.monotonic() - start
        self._completer.note(statement)
        if self._history is not None:
            self._history.save(f"{statement};")
        show(table)
        rows = f"{'The first ' * has_more}{table.num_rows:,} row{'s' * (table.num_rows != 1)}"
        tell(f"{rows} in {seconds:.3f} s.\n")


def _word(text: str) -> str:
    return text.strip().removesuffix(";").lower()


def _submitting_when_finished() -> KeyBindings:
    """Returns an Enter that runs finished statements. Otherwise Enter begins a new line."""

    @Condition
    def is_finished() -> bool:
        text = get_app().current_buffer.text
        return _word(text) in ("help", *_QUIT) or statements.split(text) is not None

    bindings = KeyBindings()
    submit = bindings.add("enter", filter=has_focus(DEFAULT_BUFFER) & is_finished)
    submit(lambda event: event.current_buffer.validate_and_handle())
    return bindings
