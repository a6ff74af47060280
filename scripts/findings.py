"""Run the location-scale studies, and write what docs/findings.md shows of them.

    python -m scripts.findings [CONDITION ...]

Each study's summary goes to results/findings/, its plot to docs/findings/, and its tables between
the marks in the page. The runs themselves stay in results/, and resume.
"""

import sys
from collections.abc import Callable

import pandas as pd

import simstudy
from scripts.pages import ROOT, across, fill_tables
from simstudy.report.figure import GUIDE, THEME, Figure, layer, number, records
from simstudy.study.condition.scalars import as_text

PAGE = "docs/findings.md"
PLOTS, TABLES = ROOT / "docs/findings", ROOT / "results/findings"
MEASURES = ("bias", "coverage", "power", "limit")
KEPT = ["model", "term", "truth", "usable", *(m + end for m in MEASURES for end in ("", "_mcse"))]

Shown = tuple[Figure | None, list[pd.DataFrame]]


def curves(rows: pd.DataFrame, x: str, color: str, panel: str, title: str, guide: float) -> Figure:
    """Rejection rates, with a panel for each level of one column."""
    rows = rows.assign(panel=rows[panel], line=rows[color].map(as_text), guide=guide)
    y = number("power", title=title, scale={"domain": [0, 1]})
    sizes = number(x, scale={"type": "log", "nice": False}, axis={"values": sorted({*rows[x]})})
    lines = {"field": "line", "title": color, "sort": list(dict.fromkeys(rows.line))}
    lines["type"] = "nominal" if color == "term" else "ordinal"
    layers = [
        layer({"type": "line", "point": True}, x=sizes, y=y, color=lines),
        layer(GUIDE, y=number("guide", title=title)),
    ]
    return Figure(
        THEME
        | {
            "data": records(rows[[x, "line", "panel", "power", "guide"]].round(4)),
            "facet": {"column": {"field": "panel", "sort": list(dict.fromkeys(rows.panel))}},
            "spec": {"width": 170, "height": 190, "layer": layers},
        }
    )


def scale_detection(summary: pd.DataFrame) -> Shown:
    tests = summary[summary.term.isin(["likelihood_ratio", "aic", "bic"])]
    ratio = tests.query("term == 'likelihood_ratio'")
    ratio = ratio.assign(panel=ratio.occasions.astype(str) + " occasions")
    figure = curves(ratio, "subjects", "scale_var", "panel", "Rejection rate", 0.8)
    return figure, [
        across(tests.query("subjects == 100 and occasions == 10"), ["term"], "scale_var", "power")
    ]


def scale_detection_dic(summary: pd.DataFrame) -> Shown:
    tests = summary[summary.term.isin(["likelihood_ratio", "aic", "bic", "dic"])]
    return None, [across(tests, ["subjects", "term"], "scale_var", "power")]


def scale_prediction(summary: pd.DataFrame) -> Shown:
    rows = summary.query("model == 'predicted' and term in ['scale.trait', 'scale.state']")
    rows = rows.assign(panel=rows.term + ", " + rows.occasions.astype(str) + " occasions")
    shown = rows.query("occasions != 10").sort_values("term", ascending=False, kind="stable")
    explained = summary.query("term == 'explained' and occasions == 10 and r2 == 0.15")
    return curves(shown, "subjects", "r2", "panel", "Rejection rate", 0.8), [
        across(rows.query("r2 == 0.15"), ["term", "occasions"], "subjects", "power"),
        explained.set_index("subjects")[["truth", "mean", "median_bias", "empirical_se"]],
    ]


def omissions(summary: pd.DataFrame, wrong: list[str], right: list[str]) -> Shown:
    """The first list names the terms of the misspecified model, the second those of the right."""
    summary = summary.assign(name=summary.model + ": " + summary.term)
    rows = pd.concat([summary[summary.name == name] for name in [*wrong, *right]])
    middle = rows.query("occasions == 10")
    coefficients = middle[middle.name.isin(wrong) & middle.bias.notna()]
    figure = curves(
        rows[rows.name.isin(wrong)], "occasions", "term", "omitted", "False discoveries", 0.05
    )
    return figure, [
        across(middle, ["model", "term"], "omitted", "power"),
        pd.concat(
            {m: across(coefficients, ["term"], "omitted", m) for m in ("bias", "coverage")},
            names=["measure"],
        ),
    ]


def misspecified_location(summary: pd.DataFrame) -> Shown:
    def terms(model: str) -> list[str]:
        return [f"{model}: {t}" for t in ("scale.group", "scale.time2", f"{model}_random_scale")]

    return omissions(summary, terms("simple"), terms("full"))


def misspecified_scale(summary: pd.DataFrame) -> Shown:
    def terms(model: str) -> list[str]:
        slope = f"{model}_with_slope: {model}_random_slope"
        return [*(f"{model}: {term}" for term in ("group", "event", "group:time")), slope]

    return omissions(summary, terms("constant"), terms("full"))


def misspecified_both(summary: pd.DataFrame) -> Shown:
    rows = summary.query(
        "term in ['group', 'event', 'scale.group', 'scale.time2'] and strength == 1"
    )
    middle = rows.query("subjects == 100").set_index(["model", "term"])
    table = middle[["bias", "coverage", "power"]].rename(columns={"power": "false discoveries"})
    return curves(rows, "subjects", "term", "model", "False discoveries", 0.05), [table]


def activity(summary: pd.DataFrame) -> Shown:
    mean = summary.query("term == 'group[probable]' and variability < 0 and readings == 12")
    spread = summary.query("term == 'scale.group[probable]'")
    return None, [
        mean.set_index("model")[["bias", "empirical_se", "model_se", "coverage", "power"]],
        across(spread, ["variability", "model"], "readings", "power"),
    ]


STUDIES: dict[str, Callable[[pd.DataFrame], Shown]] = {
    show.__name__: show
    for show in (
        scale_detection,
        scale_detection_dic,
        scale_prediction,
        misspecified_location,
        misspecified_scale,
        misspecified_both,
        activity,
    )
}


def main(names: list[str]) -> None:
    for folder in (PLOTS, TABLES):
        folder.mkdir(parents=True, exist_ok=True)
    for name in names or STUDIES:
        results = simstudy.run(name, output=ROOT / "results" / name)
        kept = results.summary[[*results.study["factors"], *KEPT]]
        kept.to_csv(TABLES / f"{name}.csv", index=False, float_format="%.4g")
        figure, tables = STUDIES[name](results.summary)
        if figure:
            figure.save(PLOTS / f"{name}.svg")
        fill_tables(PAGE, name, tables)


if __name__ == "__main__":
    main(sys.argv[1:])
