"""What users see while they wait: a bar on a terminal, and plain lines elsewhere."""

import shutil
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager
from dataclasses import dataclass
from typing import Any

from numba.core import event

# Plain lines come this far apart at first, and further as the run grows long.
LINE_SECONDS, MOST_LINE_SECONDS = 5.0, 300.0
BAR = "{percentage:3.0f}%|{bar}| {desc}"


class Progress:
    """It counts replications of a cell, and writes to standard error."""

    def __init__(self, *, quiet: bool = False) -> None:
        self.quiet = quiet
        self.done = self.total = 0
        self._seconds_left = 0.0
        self._state = ""
        self._bar: Any = None
        self._has_compiled = False
        self._began = self._last_line = time.monotonic()

    def say(self, message: str) -> None:
        if self._bar is not None:
            self._bar.write(message, file=sys.stderr)
        elif not self.quiet:
            print(message, file=sys.stderr, flush=True)

    @contextmanager
    def counting(self, total: int) -> Iterator[None]:
        self.done, self.total = 0, total
        self._began = self._last_line = time.monotonic()
        if total and not self.quiet and sys.stderr.isatty():
            from tqdm import tqdm

            # Left to itself, tqdm shows nothing on a terminal that reports no size.
            width, height = shutil.get_terminal_size()
            self._bar = tqdm(
                total=total, desc=self._text(), bar_format=BAR, ncols=width - 1, nrows=height
            )
        try:
            yield
        finally:
            self._seconds_left, self._state = 0.0, ""
            self._show(now=self.done > 0)
            if self._bar is not None:
                self._bar.close()
            self._bar, self.total = None, 0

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
        if self._bar is not None:
            self._bar.n = self.done
            self._bar.set_description_str(self._text())
        elif self.total and (now or moment - self._last_line >= pause):
            self._last_line = moment
            self.say(f"{100 * self.done // self.total:3d}%  {self._text()}")

    def _text(self) -> str:
        parts = [
            f"{self.done:,} of {self.total:,} replications",
            f"{duration(time.monotonic() - self._began)} elapsed",
            f"about {duration(self._seconds_left)} left" if self._seconds_left >= 1 else "",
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


def duration(seconds: float) -> str:
    minutes, rest = divmod(round(seconds), 60)
    hours, minutes = divmod(minutes, 60)
    return f"{hours}:{minutes:02d}:{rest:02d}" if hours else f"{minutes}:{rest:02d}"
