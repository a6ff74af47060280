"""What users see while they wait: a bar on a terminal, and plain lines elsewhere."""

import shutil
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager
from dataclasses import dataclass
from datetime import timedelta

from numba.core import event

# Plain lines come this far apart at first, and further as the run grows long.
LINE_SECONDS, MOST_LINE_SECONDS = 5.0, 300.0
SHORTEST_BAR = 10


class Progress:
    """It counts replications of a cell, and writes to standard error."""

    def __init__(self, *, quiet: bool = False) -> None:
        self.quiet = quiet
        self.done = self.total = 0
        self._seconds_left = 0.0
        self._state = ""
        self._has_bar = self._has_compiled = False
        self._began = self._last_line = time.monotonic()

    def say(self, message: str) -> None:
        if self._has_bar:
            _write(f"\r{message:<{len(bar := self._bar())}}\n{bar}")
        elif not self.quiet:
            _write(f"{message}\n")

    @contextmanager
    def counting(self, total: int) -> Iterator[None]:
        self.done, self.total = 0, total
        self._began = self._last_line = time.monotonic()
        self._has_bar = total > 0 and not self.quiet and sys.stderr.isatty()
        try:
            self._show(now=False)
            yield
        finally:
            self._seconds_left, self._state = 0.0, ""
            self._show(now=self.done > 0)
            if self._has_bar:
                _write("\n")
            self._has_bar, self.total = False, 0

    def compiling(self, then: Callable[[], None] = lambda: None) -> AbstractContextManager:
        """Inside this, the first kernel that is not in the cache is announced, and calls `then`."""

        def announce() -> None:
            if not self._has_compiled:
                self._has_compiled = True
                self.say("Compiling for this machine. It is done once, and can take a minute.")
                then()

        return event.install_listener("numba:compile", _CompileListener(announce))

    def advance(self, count: int, seconds_left: float) -> None:
        first = self._seconds_left < 1 <= seconds_left
        self.done, self._seconds_left = self.done + count, seconds_left
        self._show(now=first and self.done < self.total)

    def state(self, text: str, *, now: bool = False) -> None:
        """What the cluster is doing, such as waiting in the queue."""
        self._state = text
        self._show(now=now)

    def _show(self, *, now: bool) -> None:
        moment = time.monotonic()
        pause = min(max(LINE_SECONDS, (moment - self._began) / 20), MOST_LINE_SECONDS)
        if self._has_bar:
            _write(f"\r{self._bar()}")
        elif self.total and (now or moment - self._last_line >= pause):
            self._last_line = moment
            self.say(f"{self._percent()}  {self._text()}")

    def _bar(self) -> str:
        """A line that fills the terminal. tqdm's would start a thread, which rules out forking."""
        columns, text = shutil.get_terminal_size().columns - 1, self._text()
        width = max(SHORTEST_BAR, columns - len(f"100%|| {text}"))
        block, share = "█" if sys.stderr.encoding == "utf-8" else "#", self.done / self.total
        return f"{self._percent()}|{block * int(width * share):<{width}}| {text}"[:columns]

    def _percent(self) -> str:
        return f"{100 * self.done // self.total:3d}%"

    def _text(self) -> str:
        parts = [
            f"{self.done:,} of {self.total:,} replications",
            f"{_clock(time.monotonic() - self._began)} elapsed",
            f"about {_clock(self._seconds_left)} left" if self._seconds_left >= 1 else "",
            self._state,
        ]
        return ", ".join(filter(None, parts))


@dataclass(eq=False)
class _CompileListener(event.Listener):
    action: Callable[[], None]

    def on_start(self, compiling: event.Event) -> None:
        if compiling.data["dispatcher"].__module__.startswith("simstudy."):
            self.action()

    def on_end(self, _: event.Event) -> None:
        pass


def _write(text: str) -> None:
    print(text, end="", file=sys.stderr, flush=True)


def _clock(seconds: float) -> str:
    """As 0:05, 12:05 or 1:12:05."""
    return str(timedelta(seconds=round(seconds))).removeprefix("0:").removeprefix("0")
