"""Rows of text as Markdown, HTML and aligned lines. Users' labels stay text in each."""

import re
from collections.abc import Sequence
from functools import lru_cache
from html import escape

Rows = Sequence[Sequence[str]]
# A header, the rows, and how many of the columns are labels. The others hold numbers.
Cells = tuple[Sequence[str], Rows, int]


def one_line(text: str) -> str:
    """Without line breaks or the control characters that steer a terminal."""
    return text if text.isprintable() else "".join(c if c.isprintable() else " " for c in text)


@lru_cache(4096)
def _markdown_text(text: str) -> str:
    # An underscore inside a word is no markup.
    return re.sub(r"[\\`*\[\]<>|&~$]|(?<![^\W_])_|_(?![^\W_])", r"\\\g<0>", one_line(text))


def markdown(caption: str, header: Sequence[str], rows: Rows, labels: int) -> str:
    rule = ["---"] * labels + ["--:"] * (len(header) - labels)
    columns = enumerate(zip(*rows, strict=True))
    body = zip(*(map(_markdown_text, c) if at < labels else c for at, c in columns), strict=True)
    lines = [f"| {' | '.join(row)} |\n" for row in (map(_markdown_text, header), rule, *body)]
    return f"{_markdown_text(caption)}\n\n{''.join(lines)}"


def html(caption: str, header: Sequence[str], rows: Rows, labels: int) -> str:
    def line(tag: str, row: Sequence[str]) -> str:
        sides = ["left"] * labels + ["right"] * (len(row) - labels)
        cells = zip(sides, map(escape, row), strict=True)
        inner = "".join(f'<{tag} style="text-align:{side}">{text}</{tag}>' for side, text in cells)
        return f"<tr>{inner}</tr>"

    head = f"<caption>{escape(caption)}</caption>" if caption else ""
    body = "".join(line("td", row) for row in rows)
    return f"<table>{head}<thead>{line('th', header)}</thead><tbody>{body}</tbody></table>"


def aligned(header: Sequence[str], rows: Rows, labels: int) -> str:
    lines = [[one_line(text) for text in row] for row in (header, *rows)]
    widths = [max(map(len, column)) for column in zip(*lines, strict=True)]
    lines.insert(1, ["-" * width for width in widths])
    return "\n".join(
        "  ".join(
            text.ljust(width) if column < labels else text.rjust(width)
            for column, (text, width) in enumerate(zip(line, widths, strict=True))
        ).rstrip()
        for line in lines
    )
