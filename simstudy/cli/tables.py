"""Writes a data set where a command was told to."""

import sys
from pathlib import Path
from typing import TYPE_CHECKING

from simstudy.errors import unknown
from simstudy.store.atomic import write_atomically

if TYPE_CHECKING:
    import pandas as pd

SEPARATORS = {".csv": ",", ".tsv": "\t"}


def write_table(frame: "pd.DataFrame", target: str | None) -> None:
    """By the file's ending; with no file, as CSV on standard output."""
    path = Path(target or "-.csv").expanduser()
    suffix = path.suffix.lower()
    if suffix not in (*SEPARATORS, ".parquet"):
        raise unknown("file ending", path.suffix, [*SEPARATORS, ".parquet"])
    if suffix == ".parquet":
        content = frame.to_parquet(index=False)
    else:
        # Whole numbers lose their ".0", and the others keep every digit.
        text = frame.to_csv(
            index=False,
            sep=SEPARATORS[suffix],
            float_format=lambda x: repr(float(x)).removesuffix(".0"),
        )
        if target is None:
            sys.stdout.write(text)
            return
        content = text.encode()
    write_atomically(path, content)
    print(f"Wrote {len(frame):,} rows to {path}", file=sys.stderr)
