"""Writing a file so that others see all of it or none."""

import uuid
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from simstudy.errors import SimstudyError


class StorageError(SimstudyError):
    """The results folder cannot be used: a full disk, a quota, a missing permission."""


@contextmanager
def writing(path: Path) -> Iterator[None]:
    """Turn the system's refusal to write at `path` into one message."""
    try:
        yield
    except OSError as error:
        raise StorageError(
            f"cannot write {path}: {error.strerror or error}. What was saved is intact; "
            "mend this and run the same command again."
        ) from error


@contextmanager
def drafting(path: Path) -> Iterator[Path]:
    """A hidden name beside `path` to write to and then rename. What is left there is removed."""
    # Parquet readers skip names that start with a dot. Process ids repeat across nodes.
    draft = path.with_name(f".{uuid.uuid4().hex}.tmp")
    try:
        with writing(path):
            path.parent.mkdir(parents=True, exist_ok=True)
            yield draft
    finally:
        with suppress(OSError):
            draft.unlink()


def write_atomically(path: Path, content: bytes | memoryview) -> None:
    with drafting(path) as draft:
        draft.write_bytes(content)
        draft.replace(path)


def move(path: Path, folder: Path) -> Path:
    """Another process may have moved it already."""
    with writing(folder), suppress(FileNotFoundError):
        folder.mkdir(exist_ok=True)
        path.replace(folder / path.name)
    return folder / path.name
