"""The command that fits a user's data."""

import argparse
import json
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING, Any

from simstudy.cli.line import CommandLine
from simstudy.errors import InputError, located, unknown

if TYPE_CHECKING:
    from simstudy.analysis.fit import Fit

MODEL_KEYS = {
    "scale": 'the model of the log residual variance, as "~ x + (1 | id)"',
    "between": "the model of the log variance of the random intercept",
    "scale_between": "the model of the log variance of the scale's random intercept",
    "correlated": "true or false: whether location and scale effects covary",
    "family": "gaussian, binomial, poisson, negbin, ordinal or multinomial",
    "method": "ols, wls, reml, ml, agq, laplace, pql, mql, mcmc or two_step",
    "weights": "a column of precision weights",
    "se": "model, hc0 to hc4, cr0 or cr2",
    "cluster": "the column of clusters for cr0 and cr2",
    "df": "residual, satterthwaite, kenward_roger, between_within, containment or normal",
    "interval": "for variances: transformed, wald or profile",
}
COUNT_KEYS = {
    "nagq": "adaptive quadrature nodes",
    "chains": "mcmc: the number of chains",
    "draws": "mcmc: the draws to keep from each chain",
}
# The methods of a fit that `--show` offers, and their headings.
TABLES = {
    "anova": "Type III tests",
    "random_tests": "Dropping each random term",
    "wald_z": "Wald tests of variances and correlations",
    "profile": "Profile intervals",
    "effects": "Predicted random effects",
    "diagnostics": "Diagnostics",
    "vif": "Variance inflation",
    "autocorrelation": "Autocorrelation of the residuals",
    "influence": "Influence of each row",
    "residuals": "Fitted values and residuals",
    "rm_anova": "Repeated-measures ANOVA",
    "ems": "Expected mean squares",
}
REPEATED: dict[str, Any] = {"action": "append", "default": []}


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("data", help="the file")
    parser.add_argument("formula", help='in the syntax of lme4, as "y ~ x + (1 | id)"')
    add = parser.add_argument_group("the model").add_argument
    for key, meaning in (MODEL_KEYS | COUNT_KEYS).items():
        flags = dict.fromkeys([f"--{key.replace('_', '-')}", f"--{key}"])
        add(*flags, type=int if key in COUNT_KEYS else str, metavar="X", help=meaning)
    add("--residual", metavar="X", help="vc, cs, csh, ar1, arh1, toep, hf, un; or a mapping")
    add("--time", metavar="COLUMN", help="the occasions of --residual, and of --wide")
    add("--subject", metavar="COLUMN", help="the subjects of --residual, and of --wide")
    add("--levels", **REPEATED, metavar="[COLUMN=]A,B", help="the order of a column's categories")
    add("--prior", **REPEATED, metavar="NAME=PRIOR", help="mcmc: a parameter's prior")
    add("--seed", type=int, default=1, help="mcmc: the seed")
    add = parser.add_argument_group("the file").add_argument
    add("--wide", **REPEATED, metavar="NAME=COLUMNS", help="stack columns, as score='week_*'")
    add("--sheet", help="the sheet of a workbook")
    add("--decimal", help="the decimal mark, where the file leaves it in doubt")
    add("--no-value-labels", action="store_true", help="read SPSS and Stata codes as numbers")
    add = parser.add_argument_group("the output").add_argument
    add("--alpha", type=float, default=0.05, help="intervals cover 1 - alpha (default 0.05)")
    add("--show", **REPEATED, metavar="A,B", help=f"further tables: {', '.join(TABLES)}")
    add("--contrast", **REPEATED, metavar="SUM", help='as "a - b"; rows joined by ; give an F test')
    add("--means", **REPEATED, metavar="A,B", help="estimated marginal means by these predictors")
    add("--predict", **REPEATED, metavar="A,B", help="probabilities or counts by these predictors")
    add("--predict-scale", metavar="X", help="probability, odds or logit; for counts mean or log")
    add("--count", help="how the criteria count: all, sas or spss")
    add("--json", action="store_true", help="print JSON")
    add("--html", type=Path, metavar="FILE", help="write a page with the tables and the plots")
    add("--condition", metavar="NAME", help="write a condition with these estimates as its truths")
    add("--no-resample", action="store_true", help="--condition draws predictors, not the file's")


def main(line: CommandLine) -> None:
    """Fit one model to a CSV, TSV, Excel, Parquet, SPSS, SAS or Stata file.

    simstudy fit sleep.csv "reaction ~ days + (1 + days | subject)" --show anova,random_tests
    simstudy fit mood.sav "mood ~ alone + (1 | id)" --scale "~ alone + (1 | id)" --json

    The exit code is 0 whenever a result is printed: its status says whether the fit converged.
    """
    add_arguments(line)
    args = line.parse()
    shown = [name.replace("-", "_") for names in args.show for name in _names(names)]
    for name in set(shown) - TABLES.keys():
        raise unknown("table", name, TABLES)
    if args.html and args.html.suffix.lower() not in (".html", ".htm"):
        raise InputError(f"--html: expected a name that ends in .html, not '{args.html}'")
    from simstudy.analysis.description import Description, plain
    from simstudy.analysis.fit import fit

    result = fit(args.data, args.formula, **_keys(args))
    tables = [(name, TABLES[name], getattr(result, name)()) for name in shown]
    tables += _further_tables(result, args)
    by_heading = {heading: table for _, heading, table in tables}
    if args.html:
        from simstudy.analysis.plots.kinds import page

        args.html.write_text(page(result, by_heading), encoding="utf-8")
        print(f"wrote {args.html}", file=sys.stderr)
    if args.condition:
        from simstudy.planning.pilot import pilot

        path = pilot(result, args.condition, resample=not args.no_resample)
        print(f"wrote {path}", file=sys.stderr)
    if args.json:
        by_key = {key: plain(table) for key, _, table in tables}
        print(json.dumps(result.to_dict() | by_key, indent=2, default=str))
    else:
        print(Description(result, by_heading))


def _further_tables(result: "Fit", args: argparse.Namespace) -> Iterator[tuple[str, str, Any]]:
    """Each one's key in JSON, its heading, and the table."""
    if single := [row for row in args.contrast if ";" not in row]:
        yield "contrasts", "Contrasts", result.contrast(*single)
    for rows in (rows for rows in args.contrast if ";" in rows):
        yield f"joint_test({rows})", f"Joint test of {rows}", result.joint_test(*rows.split(";"))
    for by in args.means:
        yield f"means({by})", f"Marginal means by {by}", result.means(*_names(by))
    for by in args.predict or ([""] if args.predict_scale else []):
        table = result.predict(*_names(by), scale=args.predict_scale)
        yield f"predict({by})", f"Predictions by {by}" if by else "Predictions", table
    if args.count:
        yield "criteria", f"Criteria, counted as {args.count}", result.criteria(args.count)


def _names(text: str) -> list[str]:
    return [name.strip() for name in text.split(",") if name.strip()]


def _keys(args: argparse.Namespace) -> dict[str, Any]:
    passed = (*MODEL_KEYS, *COUNT_KEYS, "alpha", "seed", "sheet", "decimal")
    keys = {key: getattr(args, key) for key in passed} | {"value_labels": not args.no_value_labels}
    layout = {key: getattr(args, key) for key in ("time", "subject") if getattr(args, key)}
    if layout and not (args.residual or args.wide):
        raise InputError(f"--{next(iter(layout))} goes with --residual or --wide")
    if args.wide:
        layout = {"time": "time", "subject": "id"} | layout
        keys["wide"] = _pairs("--wide", args.wide) | layout
    if args.residual:
        keys["residual"] = layout | _residual(args.residual)
    if args.levels:
        outcome = args.formula.partition("~")[0].strip().strip("`")
        named = [item if "=" in item.split(",")[0] else f"{outcome}={item}" for item in args.levels]
        keys["levels"] = _pairs("--levels", named)
    return keys | {"priors": _pairs("--prior", args.prior) or None}


def _residual(text: str) -> dict[str, Any]:
    """A structure's name, or the mapping that a condition would hold."""
    if not text.lstrip().startswith("{"):
        return {"structure": text}
    from simstudy.model.keys import mapping
    from simstudy.study.condition.yaml_text import read_text

    with located("--residual"):
        return mapping(read_text(text))


def _pairs(option: str, items: list[str]) -> dict[str, str]:
    for item in items:
        if "=" not in item:
            raise InputError(f"{option}: expected NAME=VALUE, not '{item}'")
    return {name.strip(): value for name, _, value in (item.partition("=") for item in items)}
