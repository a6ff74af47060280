"""The findings in plain sentences: what to beware of, and the sizes that reach 80% power."""

from collections import defaultdict
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from simstudy.report.layout import Layout, Rows
from simstudy.report.markup import Grid
from simstudy.report.words import counted, listed
from simstudy.summarize.measures import TARGET_POWER

LISTED_DESIGNS = 200


class Finding(NamedTuple):
    """A sentence that starts with its subject, and perhaps the cells behind it."""

    subject: str
    text: str
    cells: Grid | None = None
    # Above 0, it is a warning.
    harm: float = 0


def cautions(layout: Layout) -> Iterator[str]:
    """What a reader must know before trusting any number."""
    if layout.done < layout.wanted:
        yield (
            f"Partial results: {layout.done:,} of {layout.wanted:,} fits and tests are on disk. "
            "Run the same command again to finish."
        )
    alike = defaultdict(list)
    for name, reasons in layout.reasons.items():
        if reasons:
            why = "; ".join(f"{reason} ({count:,})" for reason, count in reasons.most_common(3))
            alike[counted(reasons.total(), "replication"), why].append(name)
    for (total, why), names in alike.items():
        yield f"{listed(names)}: not usable in {total}, left out of every measure: {why}."
    for term in layout.terms:
        if infinite := term["n_infinite"].sum():
            yield (
                f"{term} is infinite in {infinite:,} of {term['usable'].sum():,} usable fits. "
                "Its means, such as bias, leave them out; its median and rates count them."
            )


def power_findings(layout: Layout, inflated: set[str]) -> Iterator[Finding]:
    """`inflated` are the subjects whose Type I error is too high."""
    for term in layout.by_interest:
        rows = term.where((term["null"] == 0) & ~np.isnan(term["power"]))
        if not rows or term.name in ("Intercept", "scale.Intercept"):
            continue
        span, cells = rows.span("power"), None
        if term.criterion:
            text = f": {term.criterion.upper()} picks the true, larger model at a rate of {span}."
        elif layout.sizes:
            text, cells = _size_needed(layout, rows)
        elif len(rows) == 1:
            text = f" has power {rows.texts('power')[0]}."
        else:
            reached = (rows["power"] >= TARGET_POWER).sum()
            text = f" has power {span}, and reaches 80% in {reached} of {len(rows)} cells."
        if flattered := str(term) in inflated:
            text += " Its Type I error is inflated, so this flatters it."
        yield Finding(str(term), text, cells, harm=flattered)


def _size_needed(layout: Layout, rows: Rows) -> tuple[str, Grid | None]:
    """The smallest size that was run from which power stays at the target, in each design."""
    size, cells, power = layout.sizes[0], rows["cell"], rows["power"]
    others = [f for f in layout.varied if f is not size and np.ptp(f.codes[cells])]
    # The place of each design's answer, or of its largest size. Sizes rise with the rows.
    places: dict[tuple[int, ...], int] = {}
    for place, *design in zip(range(len(rows)), *(f.codes[cells] for f in others), strict=True):
        if min(power[places.setdefault(tuple(design), place)], power[place]) < TARGET_POWER:
            places[tuple(design)] = place
    answers = rows.where(list(places.values()))
    reaches, codes = answers["power"] >= TARGET_POWER, size.codes[answers["cell"]]
    largest = f"{size.name} = {size.labels[size.codes[cells].max()]}"
    if reaches.any():
        ends = dict.fromkeys(size.labels[end(codes[reaches])] for end in (min, max))
        text = f" reaches 80% power at {size.name} = {' to '.join(ends)}"
        if not others:
            text += f", where it is {answers.texts('power')[0]}"
        elif len(ends) > 1:
            text += f", across {listed(factor.name for factor in others)}"
        if short := (~reaches).sum():
            text += f"; in {short} of {len(answers)} designs it is still short at {largest}"
    else:
        [best] = rows.where([power.argmax()]).texts("power", error=False)
        text = f" does not reach 80% power by {largest}; its highest power is {best}"
    shown = answers.where(slice(LISTED_DESIGNS))
    needed = map(str.__add__, np.where(reaches, "", "over "), size.column(shown)[1:])
    numbers = [[f"{size.name} needed", *needed], ["power there", *shown.texts("power")]]
    return f"{text}.", Grid([f.column(shown) for f in others], numbers) if others else None
