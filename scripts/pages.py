"""Write measured figures into the manual, between a named mark and `<!-- end -->`."""

import re
from collections.abc import Iterable, Sequence
from pathlib import Path

ROOT = Path(__file__).resolve().parents[1]


def table_line(cells: Iterable[str]) -> str:
    return f"| {' | '.join(cells)} |"


def table(titles: Sequence[str], rows: Iterable[Sequence[str]], labels: int = 1) -> str:
    """A Markdown table whose first `labels` columns are words, and whose others are numbers."""
    rule = ["---"] * labels + ["--:"] * (len(titles) - labels)
    return "\n".join(map(table_line, [titles, rule, *rows]))


def fill(page: str, mark: str, text: str) -> None:
    path, opening = ROOT / page, f"<!-- {mark} -->"
    filled, count = re.subn(
        f"{opening}.*?<!-- end -->",
        lambda _: f"{opening}\n\n{text}\n\n<!-- end -->",
        path.read_text(encoding="utf-8"),
        flags=re.DOTALL,
    )
    if count != 1:
        raise LookupError(f"{page} has the mark {opening} {count} times")
    path.write_text(filled, encoding="utf-8")
