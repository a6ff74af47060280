"""Write measured figures into the manual, between a named mark and `<!-- end -->`."""

import os
import platform
import re
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    import pandas as pd

ROOT = Path(__file__).resolve().parents[1]


def read(page: str) -> str:
    return (ROOT / page).read_text(encoding="utf-8")


def fill(page: str, mark: str, text: str) -> None:
    opening = f"<!-- {mark} -->"
    filled, count = re.subn(
        f"{opening}.*?<!-- end -->",
        lambda _: f"{opening}\n\n{text}\n\n<!-- end -->",
        read(page),
        flags=re.DOTALL,
    )
    if count != 1:
        raise LookupError(f"{page} has the mark {opening} {count} times")
    (ROOT / page).write_text(filled, encoding="utf-8")


def fill_tables(page: str, name: str, frames: Iterable["pd.DataFrame"]) -> None:
    """Their marks are the name and a number from 1."""
    for place, frame in enumerate(frames, 1):
        fill(page, f"{name} {place}", frame_table(frame))


def across(rows: "pd.DataFrame", index: list[str], column: str, measure: str) -> "pd.DataFrame":
    """A measure with the levels of one column side by side, averaged over whatever is left."""
    wide = rows.pivot_table(measure, index, column, sort=False, observed=True)
    return wide.loc[wide.index.get_level_values(0).unique()]


def table_line(cells: Iterable[str]) -> str:
    return f"| {' | '.join(cells)} |"


def table(titles: Sequence[str], rows: Iterable[Sequence[str]], labels: int = 1) -> str:
    """A Markdown table whose first `labels` columns are words, and whose others are numbers."""
    rule = ["---"] * labels + ["--:"] * (len(titles) - labels)
    return "\n".join(map(table_line, [titles, rule, *rows]))


def frame_table(frame: "pd.DataFrame") -> str:
    """Numbers get two decimals. A level that heads a column has its factor's name, or is a word."""

    def label(level: object) -> str:
        return f"`{level}`".replace("|", r"\|") if isinstance(level, str) else f"{level:,g}"

    def cell(value: float | str) -> str:
        return value if isinstance(value, str) else f"{round(value, 2) + 0.0:.2f}"

    name, labels = frame.columns.name, frame.index.to_frame()
    heads = [head if isinstance(head, str) else f"{name} {head:g}" for head in frame.columns]
    rows = zip(labels.map(label).to_numpy(), frame.map(cell).to_numpy(), strict=True)
    return table([*labels.columns, *heads], ([*a, *b] for a, b in rows), labels.shape[1])


def duration(seconds: float) -> str:
    rounded = float(f"{seconds:.3g}")
    unit, scale = ("s", 1) if rounded >= 1 else ("ms", 1e3) if rounded >= 1e-3 else ("µs", 1e6)
    return f"{rounded * scale:g} {unit}"


def machine() -> str:
    facts = Path("/proc/cpuinfo").read_text(encoding="utf-8")
    processor = re.findall(r"model name.*: (.*)", facts) or [platform.machine()]
    vectors = "with" if "avx512f" in facts else "without"
    return (
        f"Measured on a {os.cpu_count()}-core {processor[0]} {vectors} AVX-512, "
        f"under Linux and Python {platform.python_version()}."
    )
