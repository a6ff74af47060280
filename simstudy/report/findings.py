"""The findings in plain sentences: what to beware of, and the sizes that reach 80% power."""

from collections import defaultdict
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from simstudy.numeric.arrays import Ints
from simstudy.report.layout import Layout
from simstudy.report.markup import Cells
from simstudy.report.words import counted, listed
from simstudy.summarize.measures import TARGET_POWER

LISTED_DESIGNS = 200


class Finding(NamedTuple):
    """A sentence that starts with its subject, and perhaps the cells behind it."""

    subject: str
    text: str
    cells: Cells | None = None
    warns: bool = False


def cautions(layout: Layout) -> Iterator[str]:
    """What a reader must know before trusting any number."""
    summary = layout.summary
    if summary.done < summary.wanted:
        yield (
            f"Partial results: {summary.done:,} of {summary.wanted:,} fits and tests are on disk. "
            "Run the same command again to finish."
        )
    alike = defaultdict(list)
    for name, reasons in summary.reasons.items():
        if reasons:
            why = "; ".join(f"{reason} ({count:,})" for reason, count in reasons.most_common(3))
            alike[counted(reasons.total(), "replication"), why].append(name)
    for (total, why), names in alike.items():
        yield f"{listed(names)}: not usable in {total}, left out of every measure: {why}."
    for term in layout.terms:
        if (infinite := term["n_infinite"]).any():
            yield (
                f"{term} is infinite in {infinite.sum():,} of {term['usable'].sum():,} usable "
                "fits. Its means, such as bias, leave them out; its median and rates count them."
            )


def power_findings(layout: Layout, inflated: set[str]) -> Iterator[Finding]:
    """`inflated` are the subjects whose Type I error is too high."""
    for term in layout.by_interest:
        rows = term.rows[(term["null"] == 0) & ~np.isnan(term["power"])]
        if not len(rows) or term.name in ("Intercept", "scale.Intercept"):
            continue
        span, cells = layout.span("power", rows), None
        if term.criterion:
            text = f": {term.criterion.upper()} picks the true, larger model at a rate of {span}."
        elif layout.sizes:
            text, cells = _size_needed(layout, rows)
        elif len(rows) == 1:
            text = f" has power {layout.text('power', rows[0])}."
        else:
            reached = (layout.columns["power"][rows] >= TARGET_POWER).sum()
            text = f" has power {span}, and reaches 80% in {reached} of {len(rows)} cells."
        if flattered := str(term) in inflated:
            text += " Its Type I error is inflated, so this flatters it."
        yield Finding(str(term), text, cells, warns=flattered)


def _size_needed(layout: Layout, rows: Ints) -> tuple[str, Cells | None]:
    """The smallest size that was run from which power stays at the target, in each design."""
    size, power = layout.sizes[0], layout.columns["power"]
    others = [f for f in layout.varied if f is not size and np.ptp(f.codes[rows])]
    # The row of each design's answer, or of its largest size. Sizes rise with the rows.
    answers: dict[tuple[int, ...], int] = {}
    for row, *design in zip(rows.tolist(), *(f.codes[rows].tolist() for f in others), strict=True):
        earlier = answers.setdefault(tuple(design), row)
        if min(power[earlier], power[row]) < TARGET_POWER:
            answers[tuple(design)] = row
    needed = [size.codes[row] for row in answers.values() if power[row] >= TARGET_POWER]
    shown = np.array(list(answers.values())[:LISTED_DESIGNS])
    table = layout.listing([*others, size], shown, "power")
    for line, is_short in zip(table, power[shown] < TARGET_POWER, strict=True):
        line[-2] = f"over {line[-2]}" if is_short else line[-2]
    largest = f"{size.name} = {size.labels[size.codes[rows].max()]}"
    if needed:
        sizes = dict.fromkeys([size.labels[min(needed)], size.labels[max(needed)]])
        text = f" reaches 80% power at {size.name} = {' to '.join(sizes)}"
        if not others:
            text += f", where it is {table[0][-1]}"
        elif len(sizes) > 1:
            text += f", across {listed(factor.name for factor in others)}"
        if short := len(answers) - len(needed):
            text += f"; in {short} of {len(answers)} designs it is still short at {largest}"
    else:
        best = layout.text("power", rows[power[rows].argmax()], error=False)
        text = f" does not reach 80% power by {largest}; its highest power is {best}"
    header = [*(factor.name for factor in others), f"{size.name} needed", "power there"]
    return f"{text}.", (header, table, len(others)) if others else None
