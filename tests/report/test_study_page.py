import pytest

from simstudy.report.study_plots.kinds import PLOTS
from simstudy.report.write import write_outputs
from tests.support.browser import opened, settle
from tests.support.made_up import HOSTILE, outcome, t_tests, write_folder

pytestmark = pytest.mark.browser
SIX = {"n": [10, 20, 40, 80, 160], "a": [0, 1, 2, 3, 4], "b": [0, 1], "c": ["p", "q"], "d": [0, 1]}


def page_of(folder, *arguments, **options):
    write_outputs(write_folder(folder, *arguments, **options))
    return opened(folder / "report.html")


def pick(page, where, name, label):
    page.select_option(f"#{where} select[name={name}]", label=label)
    settle(page)


def labels(page, plot):
    return set(page.locator(f"#{plot} svg text").all_text_contents())


def points(page, plot):
    return page.locator(f"#{plot} .mark-symbol.role-mark path").count()


def test_the_reader_picks_the_term_the_model_and_the_axes(tmp_path):
    factors = {"n": [25, 50, 100], "shape": ["flat", "skewed"], "effect": [0.0, 0.2, 0.4]}
    with page_of(tmp_path, t_tests(), factors) as page:
        assert page.locator("figure:visible svg").count() == len(PLOTS) - 1
        assert points(page, "power") == 24
        pick(page, "choice", "model", "hasty")
        assert points(page, "power") == 12
        pick(page, "power", "x", "shape")
        assert {"shape", "flat", "n = 25"} <= labels(page, "power")
        pick(page, "power", "column", "none")
        assert points(page, "power") == 4
        pick(page, "bias", "measure", "RMSE")
        pick(page, "choice", "term", "Intercept")
        assert {"Intercept", "RMSE"} <= labels(page, "bias")
        assert page.locator("#type1").is_hidden()


def test_every_option_of_every_control_draws(tmp_path):
    factors = {"n": [25, 50], "shape": ["flat", "skewed"], "effect": [0.0, 0.2, 0.4]}
    with page_of(tmp_path, t_tests(50), factors) as page:
        for figure in page.locator("figure:visible").all():
            for name in figure.locator("select").evaluate_all("all => all.map(s => s.name)"):
                menu = figure.locator(f"select[name={name}]")
                for index in range(menu.locator("option").count()):
                    menu.select_option(index=index)
                    settle(page)
                    assert figure.locator("svg").is_visible() or "empty" in figure.get_attribute(
                        "class"
                    )


def test_figures_are_saved_from_the_page(tmp_path):
    with page_of(tmp_path, t_tests(), {"n": [25, 50]}) as page:
        for text, start in {"SVG": b"<svg", "PNG": b"\x89PNG"}.items():
            with page.expect_download() as saved:
                page.click(f"#power button:text('{text}')")
            assert saved.value.path().read_bytes().startswith(start)
        page.evaluate("() => { window.print = () => {}; }")
        page.click("#power button:text('PDF')")
        assert b"/Count 1\n" in page.pdf(prefer_css_page_size=True)


def test_labels_stay_text(tmp_path):
    make = t_tests(term=HOSTILE[3], models=HOSTILE[:2])
    options = {"name": HOSTILE[3], "description": "<b>bold</b>"}
    with page_of(tmp_path, make, {"<b>": HOSTILE, "n": [9, 99]}, **options) as page:
        assert page.inner_text("h1") == HOSTILE[3]
        assert page.inner_text(".lead") == "<b>bold</b>"
        assert {HOSTILE[3], "<b>", "50%_a&b"} <= labels(page, "power")
        page.locator("#power .mark-symbol.role-mark path").last.hover(force=True)
        assert "<b> = " in page.inner_text("#vg-tooltip-element")
        assert page.locator("img").count() == 0


def test_one_cell_and_a_thousand(tmp_path):
    with page_of(tmp_path / "one", t_tests()) as page:
        assert points(page, "power") == 2
        assert page.locator("#heatmap").count() == 0
    with page_of(
        tmp_path / "many", t_tests(20), SIX | {"effect": [0.0, 0.2, 0.4, 0.6, 0.8]}
    ) as page:
        assert 10 <= points(page, "power") <= 250
        assert page.evaluate("document.body.scrollWidth") <= 1100


def test_a_single_replication(tmp_path):
    with page_of(tmp_path, t_tests(1)) as page:
        assert points(page, "bias") == 2
        assert page.locator("#distribution").is_hidden()


def test_a_view_with_no_values_says_so(tmp_path):
    with page_of(tmp_path, t_tests(), {"n": [25, 50], "effect": [0.0, 0.3]}) as page:
        pick(page, "type1", "held-1", "0.3")
        assert page.locator("#type1.empty svg").is_hidden()
        pick(page, "type1", "held-1", "0")
        assert page.locator("#type1 svg").is_visible()


def test_a_study_in_which_every_fit_failed(tmp_path):
    failed = {"m": ({"x": 1}, outcome(["x"], [0, 0], status=[3, 3]))}
    with page_of(tmp_path, lambda n: failed, {"n": [1, 2]}) as page:
        assert "rank deficient" in page.inner_text(".caution")
        assert page.locator("figure:visible").evaluate_all("all => all.map(f => f.id)") == [
            "convergence"
        ]
