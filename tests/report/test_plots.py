import xml.etree.ElementTree as ElementTree

import numpy as np
import pytest
from statsmodels.stats.proportion import proportion_confint

from simstudy.errors import InputError
from simstudy.report.study_plots.inputs import with_wilson_band
from simstudy.report.study_plots.kinds import PLOTS
from simstudy.report.write import write_figures
from simstudy.results.load import Results
from simstudy.store.reader import open_store
from tests.support.drawings import marks
from tests.support.made_up import HOSTILE, outcome, t_tests, write_folder

FACTORS = {"n": [25, 50, 100], "shape": ["flat", "skewed"], "effect": [0.0, 0.2, 0.4]}


@pytest.fixture(scope="module")
def report(tmp_path_factory):
    return Results(write_folder(tmp_path_factory.mktemp("plots"), t_tests(), FACTORS))


def texts(figure):
    return {node.text for node in ElementTree.fromstring(figure.to_svg()).iter()}


def test_a_power_curve_passes_through_the_summarys_values(report):
    hold = {"shape": "skewed", "effect": 0.4}
    figure = report.plot("power", "x", "honest", hold=hold)
    rows = report.table("power", "x", "honest").to_frame()
    rows = rows.query("shape == 'skewed' and effect == 0.4")
    [points], [band] = marks(figure, "symbol"), marks(figure, "area")
    height = figure.spec["spec"]["height"]
    assert [1 - point["y"] / height for point in points] == pytest.approx(list(rows.power))
    assert all(
        min(b["y"], b["y2"]) < p["y"] < max(b["y"], b["y2"])
        for b, p in zip(band, points, strict=True)
    )
    first, second, third = (point["x"] for point in points)
    assert third - second == pytest.approx(2 * (second - first))
    assert figure.spec["title"]["subtitle"] == "shape = skewed, effect = 0.4, honest"


def test_type_one_error_shows_only_null_cells_and_the_reader_picks_the_axes(report):
    figure = report.plot("type1", x="shape", color="n", column="model")
    assert sum(map(len, marks(figure, "symbol"))) == 12
    assert {"Type I error", "flat", "n = 50", "hasty", "effect = 0"} <= texts(figure)


def test_contours_of_a_plane_are_straight(tmp_path):
    def make(n, k):
        return {"m": ({"x": 1}, outcome(["x"], np.ones(100), p=np.arange(100) >= n + k))}

    figure = Results(write_folder(tmp_path, make, {"n": [0, 15, 45], "k": [0, 25, 45]})).plot(
        "contour"
    )
    dots = marks(figure, "symbol")[0]
    (left, right), (top, bottom) = (
        (min(d[a] for d in dots), max(d[a] for d in dots)) for a in "xy"
    )
    ends = [end for line in marks(figure, "line") for end in line if end["stroke"] == "#000000"]
    levels = [
        45 * ((e["x"] - left) / (right - left) + (bottom - e["y"]) / (bottom - top)) for e in ends
    ]
    assert levels == pytest.approx([80, 80])


def test_a_zip_plot_shows_the_share_of_intervals_that_miss(report):
    figure = report.plot("zip", "x", "hasty", hold={"n": 50, "shape": "flat", "effect": 0.2})
    rows = report.table("coverage", "x", "hasty").to_frame()
    [coverage] = rows.query("n == 50 and shape == 'flat' and effect == 0.2").coverage
    bars = sorted(max(marks(figure, "rule"), key=len), key=lambda bar: bar["y"])
    misses = [bar["stroke"] == "#d55e00" for bar in bars]
    assert misses == sorted(misses, reverse=True)
    assert np.mean(misses) == pytest.approx(1 - coverage, abs=0.006)


def test_figures_export_in_three_formats(report):
    for suffix, start in {"svg": b"<svg", "pdf": b"%PDF", "png": b"\x89PNG"}.items():
        report.plot("rmse").save(path := report.folder / f"figure.{suffix}")
        assert path.read_bytes().startswith(start)
    written = {path.stem for path in write_figures(open_store(report.folder), ["svg"])}
    assert written == set(PLOTS) - {"bias_split"}


def test_editing_a_figure_changes_no_other(report):
    first, before = report.plot("power"), report.plot("power").to_svg()
    first.spec["config"]["font"] = "serif"
    first.spec["spec"]["layer"].pop()
    assert report.plot("power").to_svg() == before != first.to_svg()


def test_labels_stay_text_in_a_figure(tmp_path):
    report = Results(write_folder(tmp_path, t_tests(20, term="<i>"), {"a.b['c']": HOSTILE[:3]}))
    assert {"<i>", "a.b['c']", *HOSTILE[:3]} <= texts(report.plot("bias", "<i>"))


@pytest.mark.parametrize(
    ("view", "message"),
    [
        ({"kind": "zipp"}, "Did you mean 'zip'"),
        ({"colour": "n"}, "Did you mean 'color'"),
        ({"x": "efect"}, "Did you mean 'effect'"),
        ({"hold": {"n": 30}}, "Valid: 25, 50, 100"),
        ({"kind": "type1", "term": "Intercept"}, "no values for Intercept"),
    ],
)
def test_a_view_that_cannot_be_drawn_says_why(report, view, message):
    with pytest.raises(InputError, match=message):
        report.plot(**view)


def test_wilson_intervals_agree_with_statsmodels():
    hits = np.array([0, 1, 25, 50])
    expected = proportion_confint(hits, 50, method="wilson")
    _, *band = with_wilson_band(hits / 50, np.full(4, 50))
    np.testing.assert_allclose(band, expected, atol=1e-12)
