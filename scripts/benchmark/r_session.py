"""R takes longer to start than most measurements do, so each package keeps a process."""

import math
import os
import select
import shutil
import subprocess
from contextlib import suppress
from pathlib import Path

import psutil

from scripts.benchmark.cases import AtLeast, Unavailable


class Session:
    """It ends when this process does."""

    def __init__(self, package: str) -> None:
        rscript = os.environ.get("RSCRIPT") or shutil.which("Rscript")
        if rscript is None:
            raise Unavailable("put Rscript on the PATH, or name it in RSCRIPT")
        command = [rscript, Path(__file__).with_name("peer.R"), package]
        self.package, self.has_fitted = package, False
        self.process = psutil.Popen(
            command, bufsize=0, stdin=subprocess.PIPE, stdout=subprocess.PIPE
        )

    def time_fit(self, preparation: str, call: str, patience: float) -> float:
        """CPU seconds, or NaN if the call fails. After `patience` seconds R is stopped."""
        self._ask(f"{preparation}; 0", math.inf)
        self.has_fitted = True
        return self._ask(f"time_fit(function(d) {call}, d)", patience)

    def _ask(self, line: str, patience: float) -> float:
        began = self._spent()
        with suppress(BrokenPipeError):
            self.process.stdin.write(f"{line}\n".encode())
        while (spent := self._spent() - began) < patience:
            if select.select([self.process.stdout], [], [], 0.5)[0]:
                answer = self.process.stdout.readline()
                if not answer:
                    raise Unavailable(f"R ended; is its package {self.package} installed?")
                if answer.startswith(b"seconds "):
                    return float(answer.split()[1])
        self.process.kill()
        self.process.wait()
        return AtLeast(spent)

    def _spent(self) -> float:
        return sum(self.process.cpu_times()[:2])


_OPEN: dict[str, Session] = {}


def session_of(package: str) -> Session:
    if package not in _OPEN or _OPEN[package].process.poll() is not None:
        _OPEN[package] = Session(package)
    return _OPEN[package]
