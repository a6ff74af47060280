import json
import pickle
from pathlib import Path

import pytest
from hydra import compose, initialize_config_dir
from omegaconf import OmegaConf

from simstudy.errors import InputError
from simstudy.study.condition import files
from simstudy.study.load import load_study
from tests.support.conditions import T_TEST, TEXT, changed


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    write("conditions/trial.yaml", TEXT)


def write(name, text, encoding="utf-8"):
    path = Path(name)
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(text.encode(encoding))
    return path


def edited(old, new):
    assert old in TEXT
    return TEXT.replace(old, new, 1)


def essence(study):
    return study.replications, [(cell.factors, cell.keys, cell.truths) for cell in study.cells]


SAME = {
    "mark and CRLF": "\ufeff" + TEXT.replace("\n", "\r\n"),
    "short numbers": edited("[-0.5, 0.001]", "[1e-3, -.5]").replace("x: 0.5", "x: .05e1"),
    "float count": edited("replications: 20", "replications: 2e1"),
    "header": "# @package _global_\n---\n" + TEXT,
    "commas in braces": edited(
        '\n    arm: allocate("no", "yes", per=id)\n    x: normal(0, 1)',
        ' {arm: allocate("no", "yes", per=id, weights=[1, 1]), x: normal(0, 1)}',
    ).replace(", weights=[1, 1]", ""),
    "references": edited(
        "    id: subjects\n    occasion: 3", "    {id: ${factors.subjects}, occasion: 3}"
    ).replace("    formula: y ~ arm + x + (1 | id)", "    formula: ${data.formula}"),
    "anchors": edited("  mixed:\n", "  mixed: &base\n").replace(
        "  small:\n", "  small:\n    <<: *base\n"
    ),
    "quoted numbers": edited("[10, 20]", '["20", "10"]').replace("s: 20", 's: "20"'),
    "no-break spaces": TEXT.replace("  ", "\xa0\xa0").replace(
        "replications: ", "replications:\xa0"
    ),
    "range": edited("[10, 20]", "range(10, 30, 10)"),
}


@pytest.mark.parametrize("case", SAME)
def test_a_file_as_people_type_it(case):
    path = write("mes études/essai (1).yml", SAME[case])
    assert essence(load_study(None, [f"condition={path}"])) == essence(load_study("trial"))


def test_utf16_is_read_and_another_encoding_is_named():
    text = edited("A small", "Un éssai")
    assert load_study(write("a.yaml", text, "utf-16")).description == "Un éssai trial"
    with pytest.raises(InputError, match="UTF-8"):
        load_study(write("b.yaml", text, "cp1252"))


def test_words_stay_words():
    text = edited("factors:", "factors:\n  answer: [yes, no, 1:30]").replace("small", "null")
    with pytest.warns(UserWarning, match="nothing uses the factor 'answer'"):
        study = load_study(write("a.yaml", text))
    assert study.factors["answer"] == ("yes", "no", "1:30")
    assert study.cells[0].tests["arms"].models == ("null", "mixed")


BOMB = "a: &a [1, 1, 1, 1, 1, 1, 1, 1, 1]\n" + "".join(
    f"{b}: &{b} [{', '.join([f'*{a}'] * 9)}]\n" for a, b in zip("abcdefgh", "bcdefghi", strict=True)
)
BAD = {
    "key": (edited("replications", "replicatons"), "replicatons", "mean 'replications'"),
    "data key": (edited("variables", "varables"), "data: ", "mean 'variables'"),
    "model key": (edited("  small:\n", "  small:\n    methd: ml\n"), "models.small", "'method'"),
    "term": (edited("arm[yes]:", "arm[yse]:"), "data.truth", "mean 'arm[yes]'"),
    "model": (edited("[small,", "[smal,"), "tests.arms", "mean 'small'"),
    "group": (edited("y ~ x + (1 | id)", "y ~ x + (1 | idd)"), "models.small", "mean 'id'"),
    "factor": (edited("id: subjects", "id: ${factors.subject}"), "units.id", "mean 'subjects'"),
    "stated term": (edited("  small:\n", "  small:\n    truth: {xx: 1}\n"), "truth", "mean 'x'"),
    "missing truth": (edited("    x: 0.5\n", ""), "data.truth", "no true value for x"),
    "variance": (edited("id): 1", "id): effect"), "negative", "effect=-0.5"),
    "count": (edited("[10, 20]", "[10, 20.5]"), "units.id", "20.5"),
    "late rows": (edited("[10, 20]", "[10, 9000000]"), "27,000,000", "limit"),
    "replications": (edited(": 20\n", ": 2.5\n"), "replications", "2.5"),
    "alpha": (TEXT + "alpha: 5\n", "alpha", "5"),
    "twice": (edited("x: 0.5", "x: 0.5\n    x: 1"), "line 18", "'x' is given twice"),
    "two spellings": (edited("x: 0.5", "x: 0.5\n    var(Intercept|id): 1"), "same parameter"),
    "level twice": (edited("[10, 20]", "[10, 10.0]"), "factors.subjects", "twice"),
    "decimal comma": (edited("[-0.5, 0.001]", "0,5"), "factors.effect", "'0,5'"),
    "no levels": (edited("[10, 20]", "[]"), "factors.subjects", "at least one"),
    "column's name": (edited("factors:", "factors:\n  Power: 1"), "factors.Power", "column"),
    "shared name": (edited("arms:", "small:"), "tests.small", "rename"),
    "tabs": (edited("  units", "\tunits"), "line 7", "tabs"),
    "empty": ("", "key: value"),
    "code": (edited("normal(0, 1)", "__import__('os').mkdir('ran')"), "variables.x"),
    "code in a formula": (edited("y ~ x +", "y ~ I(open('ran', 'w')) +"), "models.small", "open"),
    "tag": (TEXT + "seed: !!python/object/apply:os.mkdir [ran]\n", "seed", "tag"),
    "target": (TEXT + "hydra: {callbacks: {a: {_target_: os.mkdir, path: ran}}}\n", "'hydra'"),
    "environment": (edited("x: 0.5", "x: ${oc.env:HOME}"), "data.truth.x", "never run"),
    "environment in a path": (TEXT + "output: ${oc.env:HOME}/a\n", "output", "never run"),
    "environment in defaults": ("defaults: ['${oc.env:HOME}']\n", "defaults", "oc.env:HOME"),
    "cluster": (TEXT + "cluster: {setup: [mkdir ran]}\n", "cannot choose or change the cluster"),
    "cluster in defaults": ("defaults: [{override /cluster: slurm}]\n", "cannot choose"),
    "own code": (edited("  small:\n", "  small:\n    fitter: os.mkdir\n"), "--methods"),
    "circular reference": (edited("x: 0.5", "x: ${data.truth.x}"), "itself"),
    "circular defaults": ("defaults: [bad]\n", "builds on itself"),
    "base": ("defaults: [trail]\n", "defaults", "mean 'trial'"),
    "aliases": (BOMB, "limit", "aliases"),
    "circular alias": ("data: &a {units: *a}\n", "limit"),
    "nesting": ("data: " + "[" * 100_000, "limit"),
    "nested lists": ("data:\n" + "- " * 100_000, "limit"),
    "cells": (edited("[10, 20]", "range(10, 60000)"), "119,980 cells", "limit"),
    "levels": (edited("[10, 20]", "range(10, 1000000000000)"), "limit"),
}


@pytest.mark.parametrize("case", BAD)
def test_bad_input_names_the_file_and_the_fault(case):
    text, *expected = BAD[case]
    with pytest.raises(InputError) as caught:
        load_study(write("bad.yaml", text))
    for part in ["bad.yaml: ", *expected]:
        assert part in str(caught.value)
    assert sorted(path.name for path in Path().iterdir()) == ["bad.yaml", "conditions"]


@pytest.mark.parametrize(
    ("word", "levels"),
    [
        ("1,2", (1, 2)),
        ("[55, 62, 7]", (7, 55, 62)),
        ("-.5", (-0.5,)),
        ("0,1e-3", (0.0, 0.001)),
        ("range(1,4)", (1, 2, 3)),
        ("range(0,0.4,0.1)", (0.0, 0.1, 0.2, 0.3)),
        ("range(0.7,1,0.1)", (0.7, 0.8, 0.9)),
        ("range(-0.3,0.2,0.1)", (-0.3, -0.2, -0.1, 0.0, 0.1)),
    ],
)
def test_levels_on_the_command_line(word, levels):
    found = load_study("trial", [f"factors.effect={word}"]).factors["effect"]
    assert repr(found) == repr(levels)


def test_other_overrides():
    words = [
        "replications=1e3",
        "output=~/résultats (a,b)",
        "data.truth.var(Intercept|id)=2",
        "+factors.shape=t(5),chisq(3)",
        "data.errors=shape",
        "models.mixed.formula=y ~ arm + x + (x | id)",
        "models.mixed.scale=~ x",
        "models.mixed.truth.scale.x=7",
        "+models.ols={formula: y ~ poly(x, 2)}",
        "~tests.arms",
        "cluster=slurm",
        "cluster.walltime=1:30:00",
    ]
    study = load_study("trial", words)
    cell = study.cells[0]
    assert (study.replications, study.output) == (1000, Path.home() / "résultats (a,b)")
    assert study.factors["shape"] == ("t(5)", "chisq(3)")
    assert (list(cell.keys), cell.data.truth["var(Intercept|id)"]) == (["mixed", "small", "ols"], 2)
    assert cell.truths["mixed"]["scale.x"].value == 7
    assert (study.cluster["name"], study.cluster["walltime"]) == ("slurm", "1:30:00")


@pytest.mark.parametrize(
    ("word", "message"),
    [
        ("factors.subject=5", "mean 'subjects'"),
        ("subjects=5", "mean 'factors.subjects'"),
        ("models.mixd.method=ml", "mean 'mixed'"),
        ("~tests.arm", "mean 'arms'"),
        ("condition=scale_powr", "mean 'scale_power'"),
        ("cluster=slrum", "mean 'slurm'"),
        ("hydra.searchpath=[pkg://os]", "unknown key"),
        ("factors.effect=range(1,1)", "no levels"),
        ("factors.effect=range(0,1,0)", "range"),
        ("20", "KEY=VALUE"),
    ],
)
def test_bad_overrides(word, message):
    with pytest.raises(InputError, match=message):
        load_study("trial", [word])


def test_a_file_builds_on_others():
    child = "defaults: [scale_power]\nfactors: {subjects: 9}\ntests: {detect: null}\n"
    write("conditions/scale_power.yaml", child + "data: {truth: {var(Intercept|id): 3}}\n")
    study = load_study(write("elsewhere/mine.yaml", "defaults: [scale_power, _self_]\nseed: 4\n"))
    assert (study.name, study.seed, study.output) == ("mine", 4, Path("results/mine"))
    assert (study.factors["subjects"], len(study.cells)) == ((9,), 24)
    assert (study.cells[0].tests, study.cells[0].data.truth["var(Intercept|id)"]) == ({}, 3)


def test_an_override_beats_every_spelling_of_a_models_truth():
    small = "models: {small: {truth: {%s: 5}}}"
    write("conditions/base.yaml", "defaults: [trial]\n" + small % "var(Intercept|id)")
    write("conditions/child.yaml", "defaults: [base]\n" + small % "var(Intercept | id)")
    study = load_study("child", ["models.small.truth.var(Intercept|id)=7"])
    assert study.cells[0].truths["small"]["var(Intercept|id)"].value == 7


def test_a_site_file_keeps_its_shell_variables():
    write("cluster/site.yaml", "defaults: [slurm]\nsetup: ['cd ${HOME%/*}']\n")
    cluster = load_study("trial", {"cluster": {"name": "site", "workers": 3}}).cluster
    assert (cluster["name"], cluster["setup"], cluster["workers"]) == (
        "slurm",
        ["cd ${HOME%/*}"],
        3,
    )


def test_the_record_gives_the_study_again():
    study = load_study("trial", {"factors": {"subjects": range(8, 11)}, "seed": 5})
    stored = json.loads(json.dumps(study.record()))
    assert essence(load_study(stored["condition"])) == essence(study)
    assert essence(pickle.loads(pickle.dumps(study))) == essence(study)


def test_a_mapping_is_left_as_it_was():
    condition = changed(T_TEST)
    load_study(condition, ["data.truth.arm=d / 2", "factors.n=8,10"])
    assert condition == T_TEST


@pytest.mark.parametrize(
    ("word", "outdated"),
    [
        ("replications=99", ""),
        ("alpha=0.01", ""),
        ("description=Another", ""),
        ("factors.effect=-0.5,3", ""),
        ("factors.subjects=10.0,20", ""),
        ("models.mixed.truth.x=9", ""),
        ("models.small.formula=y~x+(1|id)", ""),
        ("models.small.method=ml", "small arms"),
        ("seed=2", "mixed small arms"),
        ("data.truth.x=0.6", "mixed small arms"),
    ],
)
def test_keys_change_with_the_numbers_alone(word, outdated):
    before, after = (load_study("trial", words).cells[0].keys for words in ([], [word]))
    assert [name for name in before if before[name] != after[name]] == outdated.split()


def test_alpha_is_in_the_key_of_a_profile():
    words = ["models.small.interval=profile"]
    first, second = (load_study("trial", [*words, f"alpha={a}"]).cells[0].keys for a in (0.05, 0.1))
    assert (first["mixed"] == second["mixed"], first["small"] == second["small"]) == (True, False)


def test_joint_measures_are_checked():
    joint = {"both": {"model": "mixed", "terms": ["arm [yes]", "arms"]}}
    study = load_study("trial", {"together": joint, "focus": "arm [yes]"})
    assert study.together["both"]["terms"] == ["arm[yes]", "arms"]
    assert study.focus == {"term": "arm[yes]", "measure": "power"}
    with pytest.raises(InputError, match=r"differences\.gap: unknown model 'mixd'"):
        load_study("trial", {"differences": {"gap": ["small", "mixd"]}})


def test_it_leaves_a_hydra_application_alone():
    write("app/own.yaml", "rate: 3\n")
    with initialize_config_dir(str(Path("app").absolute()), version_base="1.3"):
        load_study("trial")
        assert OmegaConf.to_container(compose("own")) == {"rate": 3}


@pytest.mark.filterwarnings("error::UserWarning")
@pytest.mark.parametrize(
    "path", sorted(files.BUILT_IN["condition"].glob("*.yaml")), ids=lambda p: p.stem
)
def test_built_in_conditions_load(path):
    study = load_study(path.stem)
    assert study.description
    assert study.cells
