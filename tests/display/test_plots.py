import sys
from pathlib import Path
from xml.etree import ElementTree

import numpy as np
import pytest
from PIL import Image

from tcalc.display.plots.charts import error_map, errors_along, figure_of, histogram_of
from tcalc.display.plots.figure import axis_over
from tcalc.display.plots.terminal import figure_lines
from tcalc.repl.loop import transcript
from tcalc.storage import ArrayStore
from tests.support import run


def figure(*arrays):
    return figure_of("title", [(f"v{number}", ArrayStore(np.asarray(array))) for number, array in enumerate(arrays)])


def values(axis, shares):
    return axis.low + shares * (axis.high - axis.low)


def words_in(svg):
    """Matplotlib draws text as paths, and repeats it in comments."""
    parser = ElementTree.XMLParser(target=ElementTree.TreeBuilder(insert_comments=True))
    return [node.text.strip() for node in ElementTree.parse(svg, parser).iter(ElementTree.Comment)]


@pytest.mark.parametrize(
    ("low", "high", "labels"),
    [
        (0, 0.1, "0 0.02 0.04 0.06 0.08 0.1"),
        (-0.77, 1, "-1 -0.5 0 0.5 1"),
        (0, 3e-9, "0 5e-10 1e-9 1.5e-9 2e-9 2.5e-9 3e-9"),
        (1000.0001, 1000.0004, "1000.0001 1000.00015 1000.0002 1000.00025 1000.0003 1000.00035 1000.0004"),
        (-1.7e308, 1.7e308, "-1e308 0 1e308"),
    ],
)
def test_ticks_are_round(low, high, labels):
    axis = axis_over(low, high, snapped=True)
    assert [label for _, label in axis.ticks] == labels.split()
    for share, label in axis.ticks:
        assert axis.shares(np.float64(label)) == pytest.approx(share, abs=1e-6)


def test_lines_are_drawn_against_the_first_of_a_tuple():
    t = np.geomspace(1, 100, 30)
    chart = figure(t, np.log(t), -t).chart
    assert (chart.x.label, [series.label for series in chart.series]) == ("v0", ["v1", "v2"])
    np.testing.assert_allclose(values(chart.x, chart.series[0].x), t)
    np.testing.assert_allclose(values(chart.y, chart.series[1].y), -t)


def test_a_spike_and_a_nan_survive_in_a_long_vector():
    y = np.zeros((1, 400_000, 1), "float32")
    y[0, 300_000], y[0, 100_000] = 7, np.nan
    drawn = figure(y)
    (series,) = drawn.chart.series
    assert values(drawn.chart.y, series.y.max()) == pytest.approx(7)
    assert series.x[series.y.argmax()] == pytest.approx(0.75, abs=1e-3)
    assert drawn.chart.flagged == [pytest.approx(0.25, abs=1e-3)]
    assert drawn.alarms == ["1 NaN at [0, 100000, 0]"]


def test_measurements_in_no_order_are_points():
    x = np.random.default_rng(0).random(5000)
    chart = figure(x, x**2).chart
    (series,) = chart.series
    assert not series.joined
    np.testing.assert_allclose(values(chart.y, series.y), values(chart.x, series.x) ** 2, atol=5e-3)


def test_a_large_matrix_shows_means_and_an_error_map_peaks():
    x = np.random.default_rng(0).random((2048, 3))
    np.testing.assert_allclose(figure(x).chart.pixels, x.reshape(1024, 2, 3).mean(1))
    np.testing.assert_array_equal(error_map("", "", ArrayStore(x)).chart.pixels, x.reshape(1024, 2, 3).max(1))


def test_a_histogram_of_integers_has_a_bar_for_each():
    chart = histogram_of("", ArrayStore(np.int8([-2, -2, 0, 1]))).chart
    assert values(chart.y, chart.heights).tolist() == [2, 0, 1, 1]


def test_errors_along_a_model_are_logarithmic():
    drawn = errors_along("", "rel_l2", {"a": 0, "b": 1e-7, "c": 1e-2, "d": np.nan}, "c", "the error jumps at")
    np.testing.assert_allclose(values(drawn.chart.y, drawn.chart.series[0].y), [-8, -7, -2, np.nan])
    assert drawn.alarms == ["the error jumps at tensor 2, c"]


@pytest.mark.parametrize("colored", [False, True])
@pytest.mark.parametrize("shape", [(2,), (3, 500), (500, 2), (5, 7, 4), (90, 300, 3)])
@pytest.mark.parametrize("scale", [0, 5e-324, 1, 1.7e308, np.nan])
def test_any_values_fit_the_terminal(shape, scale, colored):
    x = np.random.default_rng(0).uniform(-1, 1, shape) * scale
    for drawn in (figure(x), histogram_of("title", ArrayStore(x))):
        lines = figure_lines(drawn, 50, colored)
        assert len(lines) > 1 and max(line.cell_len for line in lines) <= 50


def test_an_image_keeps_its_colours():
    np.save("x.npy", np.broadcast_to(np.uint8([200, 30, 90]), (4, 6, 3)))
    assert run("x", "x=x.npy", "--plot", "new/a.PNG").stdout == ""
    assert max(Image.open("new/a.PNG").convert("RGB").getcolors(1 << 24))[1] == (200, 30, 90)


def test_source_stays_text_in_a_file():
    np.savez("m.npz", other=1, **{r"$\oops$": np.arange(3.0)})
    run(r'_y = [1, 0, 1]; ([0, 1, 2], _y, m["$\oops$"])', "m=m.npz", "--plot", "a.svg")
    assert {"_y", r'm["$\oops$"]'} <= set(words_in("a.svg"))


def test_the_repl_saves_its_last_plot():
    assert "no plot to save" in run(stdin=":save a.pdf", status=2).stderr
    run(stdin=":plot eye(2)\n:hist arange(5)\n:save a.svg\n:save a.pdf")
    assert "arange(5)" in words_in("a.svg") and Path("a.pdf").read_bytes().startswith(b"%PDF")


def test_a_plot_stands_for_the_value_alone():
    shown = run("x^2", "x=[1, 2, 3]", "--grad", "x", "--plot", "-").stdout
    assert "┤" in shown and shown.endswith("grad_x = [2, 4, 6]\n") and "out =" not in shown


@pytest.mark.parametrize(
    ("words", "cause"),
    [
        (["ones(3)", "--plot", "a.gif"], "no format for a plot"),
        (["ones((2, 2, 2))", "--plot", "a.png"], "take a slice"),
        (["(ones(3), ones(4))", "--plot", "a.png"], "against the first"),
        (["ones(0)", "--plot", "a.png"], "nothing to plot"),
        (["ones(3)", "--plot", "-", "--format", "json"], "nowhere to draw"),
    ],
)
def test_what_has_no_picture_is_refused_and_writes_nothing(words, cause):
    assert cause in run(*words, "-o", "out.npz", status=2).stderr
    assert not list(Path().iterdir())


def test_without_matplotlib_the_error_says_what_to_install(monkeypatch):
    monkeypatch.setitem(sys.modules, "matplotlib", None)
    assert "pip install matplotlib" in run("ones(3)", "--plot", "a.png", status=2).stderr


def test_a_batch_is_a_line_over_its_items():
    np.savez("m.npz", **{f"step{step}": np.full(3, step) for step in (100, 200, 400)})
    shown = run("(max(w), sum(w), w)", "w=m.npz:step{n}", "--plot", "a.svg", "--format", "json").stdout
    assert len(shown.splitlines()) == 3
    assert {"n", "400", "1200", "out_0", "out_1"} <= set(words := words_in("a.svg")) and "out_2" not in words
    assert ["step100", "step200", "step400"] in map(str.split, drawn("max(w)", "w=m.npz:{key}").splitlines())
    np.savez("many.npz", **{f"step{step}": np.full(3, step) for step in range(30)})
    assert "item" in drawn("max(w)", "w=many.npz:{key}")
    assert "add --stack" in run("w", "w=many.npz:{key}", "--plot", "b.svg", status=2).stderr


def test_a_name_with_an_underscore_is_no_number_on_the_axis():
    np.savez("m.npz", **{"0_1": 1.0, "0_2": 2.0, "1_3": 4.0})
    assert ["0_1", "0_2", "1_3"] in map(str.split, drawn("w", "w=m.npz:{id}").splitlines())


def test_each_vector_of_a_batch_is_a_line():
    np.savez("m.npz", **{"owl/1": [1.0, 2, 3], "owl/2": [3.0, 4, 5], "wren/1": [70.0, 80, 90]})
    grouped = ("w=m.npz:{bird}/{take}", "--stack", "-o", "rows.csv:{bird}", "--plot", "a.svg")
    run("mean(w, axis=0)", *grouped)
    assert {"bird=owl", "bird=wren", "index", "80"} <= set(words_in("a.svg"))
    assert "one length" in run("flatten(w)", *grouped, status=2).stderr
    assert "reduce it" in run("outer(w[0], w[0])", *grouped, status=2).stderr
    assert "give both" in run("w[:, 0]", *grouped, status=2).stderr


def drawn(*words):
    return run(*words, "--plot", "-").stdout


def test_labels_markers_and_a_logarithmic_axis():
    picture = drawn("[1, 0.1, 0, 0.001]", "--log", "y", "--markers", "--xlabel", "step", "--ylabel", "loss\x1b")
    rows = {line.split()[0]: line for line in picture.splitlines()}
    assert all("●" in rows[tick] for tick in ("1e0", "1e-1", "1e-3")) and picture.count("●") == 3
    assert {"step", "loss\\x1b"} <= rows.keys() and "1 not above 0, left out" in picture
    assert "1e3" in drawn("arange(1000)", "--log", "x")
    assert "is for lines" in run("eye(3)", "--plot", "-", "--log", "y", status=2).stderr


def test_a_dict_labels_the_lines_in_a_file():
    run('{"epoch": [1, 2], "train": [3, 4]}', "--plot", "a.svg", "--ylabel", "cost in $", "--markers")
    assert all(f"<!-- {text} -->" in Path("a.svg").read_text() for text in ("epoch", "train", "cost in $"))


def test_the_repl_takes_the_same_flags():
    shown = transcript([':hist 10^linspace(0, 4, 500) --log xy --xlabel "size in kB"', ":plot [1, 2] --log z"])
    assert "size in kB\n" in shown and "1e+04" in shown and "1e1 ┤" in shown and "--log takes one of" in shown
