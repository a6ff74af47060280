"""Writes a data set where a command was told to."""

import sys
from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING

from simstudy.errors import unknown
from simstudy.store.atomic import write_atomically

if TYPE_CHECKING:
    import pandas as pd

WRITERS: dict[str, Callable[["pd.DataFrame"], bytes]] = {
    ".csv": lambda frame: _text(frame, ",").encode(),
    ".tsv": lambda frame: _text(frame, "\t").encode(),
    ".parquet": lambda frame: frame.to_parquet(index=False),
}


def write_table(frame: "pd.DataFrame", target: str | None) -> None:
    """By the file's ending; with no file, as CSV on standard output."""
    if not target:
        print(_text(frame, ","), end="")
        return
    path = Path(target).expanduser()
    if path.suffix.lower() not in WRITERS:
        raise unknown("file ending", path.suffix, WRITERS)
    write_atomically(path, WRITERS[path.suffix.lower()](frame))
    print(f"Wrote {len(frame):,} rows to {path}", file=sys.stderr)


def _text(frame: "pd.DataFrame", separator: str) -> str:
    """Whole numbers lose their ".0", and the others keep every digit."""
    return frame.to_csv(
        index=False, sep=separator, float_format=lambda x: repr(float(x)).removesuffix(".0")
    )
