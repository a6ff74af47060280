"""The benchmark's figures, on the terminal and in the manual."""

from collections import defaultdict

from scripts.benchmark.cases import SIZES, STAGES, AtLeast, Comparison
from scripts.pages import duration, fill, machine, table, table_line

# Each column's title and width.
COLUMNS = {"work": 29, "size": 34, "simstudy": 8, "peer": 8, "its time": 8, "ratio": 8}
COLUMNS |= {"target": 12, "draw": 4, "fit": 4, "store": 5, "rest": 4, "usable": 6}
MOSTLY_USABLE = 0.9


def print_header() -> None:
    _print_line(list(COLUMNS))
    _print_line(["-" * width for width in COLUMNS.values()])


def print_comparison(found: Comparison) -> None:
    beside = ["", "", "", ""]
    if found.peer:
        verdict = f"{found.row.target:g}x {'MISSED' if found.misses else 'met'}"
        theirs, ratio = duration(found.peer_seconds), f"{times(found.ratio)}x"
        beside = [found.peer, _over(found) + theirs, _over(found) + ratio, verdict]
    ours = [found.row.name, found.size.name, duration(found.ours.seconds)]
    _print_line([*ours, *beside, *_shares(found), f"{found.ours.usable:.1%}"])


def _print_line(cells: list[str]) -> None:
    print(table_line(map(str.ljust, cells, COLUMNS.values())), flush=True)


def publish(done: list[Comparison]) -> None:
    by_row: dict[str, dict[str, Comparison]] = defaultdict(dict)
    for found in done:
        by_row[found.row.name][found.size.name] = found
    usual = {name: by_size[SIZES[0].name] for name, by_size in by_row.items()}
    ratios = [
        [f"`{name}`", f"{usual[name].row.target:,g}"]
        + [_ratio(by_size.get(size.name)) for size in SIZES]
        for name, by_size in by_row.items()
    ]
    titles = [size.name if "+" not in size.name else "All at once" for size in SIZES]
    fill("docs/speed.md", "ratios", table(["Row", "Target", *titles], ratios) + _unusable(done))
    shares = [
        [f"`{name}`", f.peer, duration(f.peer_seconds), duration(f.ours.seconds), *_shares(f)]
        for name, f in usual.items()
    ]
    titles = ["Row", "Fastest peer", "Its time", "simstudy", "Drawing", "Fitting", "Storing"]
    fill("docs/speed.md", "shares", table([*titles, "The rest"], shares, labels=2))
    fill("docs/speed.md", "machine", machine())
    fill("README.md", "speed", _headline(usual["location_scale"], usual["random_intercept"]))


def _headline(scale: Comparison, mixed: Comparison) -> str:
    return (
        f"At 100 subjects by 10 occasions, a whole location-scale replication takes "
        f"{duration(scale.ours.seconds)}: {times(float(f'{scale.ratio:.2g}'))} times\n"
        f"as fast as glmmTMB's fit alone. A random-intercept one is {times(mixed.ratio)} times "
        f"as fast as in MCPower\n([speed](docs/speed.md))."
    )


def _unusable(done: list[Comparison]) -> str:
    """A fit that fails may take more time or less than one that succeeds."""
    few = [f for f in done if f.ours.usable < MOSTLY_USABLE]
    listed = [[f"`{f.row.name}`", f"`{f.size.name}`", f"{f.ours.usable:.0%}"] for f in few]
    opening = f"\n\nAt least {MOSTLY_USABLE:.0%} of our fits are usable in every case"
    if not listed:
        return f"{opening}."
    return f"{opening} but these:\n\n{table(['Row', 'Size', 'Usable'], listed, labels=2)}"


def _ratio(found: Comparison | None) -> str:
    if found is None or found.peer is None:
        return ""
    return f"**{times(found.ratio)}**" if found.misses else _over(found) + times(found.ratio)


def _over(found: Comparison) -> str:
    return ">" if isinstance(found.peer_seconds, AtLeast) else ""


def _shares(found: Comparison) -> list[str]:
    shares = [found.ours.shares[stage] for stage in STAGES]
    return [f"{share:.0%}" for share in (*shares, 1 - sum(shares))]


def times(ratio: float) -> str:
    return f"{ratio:.1f}" if ratio < 20 else f"{ratio:,.0f}"
