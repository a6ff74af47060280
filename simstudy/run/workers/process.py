"""A worker process that is spoken to through two pipes.

Unlike `multiprocessing`, it never imports the user's script, so that scripts need no `__main__`
guard, and it ends when its pipe closes, so that even a killed driver leaves no orphans.
"""

import os
import pickle
import signal
import subprocess
import sys
import threading
import traceback
import warnings
from collections.abc import Callable
from contextlib import suppress
from queue import SimpleQueue
from typing import Any, NoReturn

import cloudpickle
import psutil

from simstudy.run.stopping import SIGNALS

ONE_THREAD = dict.fromkeys(("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS"), "1")
# What a call gives if the process ended before it answered.
DIED = object()


def can_fork() -> bool:
    """A fork starts with its kernels loaded, but would inherit locks that other threads hold."""
    return sys.platform == "linux" and threading.active_count() == 1


class Process:
    def __init__(self, *, fork: bool = False) -> None:
        (requests, asking), (hearing, answers) = os.pipe(), os.pipe()
        self._asking, self._hearing = os.fdopen(asking, "wb"), os.fdopen(hearing, "rb")
        self._child = _fork(requests, answers, asking) if fork else _spawn(requests, answers)
        os.close(requests)
        os.close(answers)

    def send(self, job: Callable[[], Any]) -> None:
        """Start a job, and do not wait for it."""
        message = cloudpickle.dumps(job)
        with suppress(OSError):
            pickle.dump(message, self._asking)
            self._asking.flush()

    def call(self, job: Callable[[], Any]) -> Any:
        self.send(job)
        try:
            failed, answer = pickle.load(self._hearing)
        except (OSError, EOFError, pickle.UnpicklingError):
            return DIED
        if failed:
            raise answer
        return answer

    def kill(self) -> None:
        with suppress(psutil.NoSuchProcess):
            self._child.kill()

    def close(self) -> None:
        self.kill()
        self._child.wait()
        self._hearing.close()
        with suppress(OSError):
            self._asking.close()


def _spawn(requests: int, answers: int) -> subprocess.Popen:
    return subprocess.Popen(
        [sys.executable, "-P", "-m", __name__],
        stdin=requests,
        stdout=answers,
        env=os.environ | ONE_THREAD | {"PYTHONPATH": os.pathsep.join(map(str, sys.path))},
        # Ctrl-C is for the driver alone.
        start_new_session=True,
    )


def _fork(requests: int, answers: int, drivers_end: int) -> psutil.Process:
    # Python also counts the idle threads of BLAS and Arrow, which both prepare for forks.
    with warnings.catch_warnings(action="ignore", category=DeprecationWarning):
        pid = os.fork()
    if pid:
        return psutil.Process(pid)
    try:
        os.setsid()
        os.close(drivers_end)
        for number in SIGNALS:
            signal.signal(number, signal.SIG_DFL)
        _serve(requests, answers)
    finally:
        os._exit(1)


def _listen(requests: int, inbox: SimpleQueue[bytes]) -> None:
    """In a thread, so that the process ends with its driver even in the middle of a job."""
    try:
        with os.fdopen(requests, "rb") as stream:
            while True:
                inbox.put(pickle.load(stream))
    finally:
        os._exit(0)


def _serve(requests: int, answers: int) -> NoReturn:
    inbox: SimpleQueue[bytes] = SimpleQueue()
    threading.Thread(target=_listen, args=(requests, inbox), daemon=True).start()
    with os.fdopen(answers, "wb") as stream:
        while True:
            try:
                answer = False, pickle.loads(inbox.get())()
            except Exception as error:
                error.add_note(f"In the worker:\n{traceback.format_exc()}")
                answer = True, error
            stream.write(cloudpickle.dumps(answer))
            stream.flush()


if __name__ == "__main__":
    # Users' own methods may read and print without disturbing the pipes.
    pipes = os.dup(0), os.dup(1)
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
    os.dup2(2, 1)
    sys.stdout = sys.stderr
    _serve(*pipes)
