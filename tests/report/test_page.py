"""The page in a real browser, with no network."""

import json
import os
import shutil
from xml.etree import ElementTree

import numpy as np
import pytest
from made_up_runs import HOSTILE, record, write_group, write_run
from selenium import webdriver
from selenium.webdriver import ActionChains, Keys
from selenium.webdriver.support.select import Select
from support import eventually

import mava_like

_FLAGS = """--headless --disable-gpu --disable-quic --no-first-run --disable-background-networking
--disable-component-update --disable-sync --window-size=1200,1400"""
CHART = "document.querySelector('.chart')"


@pytest.fixture(scope="module")
def chromium(tmp_path_factory):
    chromium, driver = shutil.which("chromium"), shutil.which("chromedriver")
    if not chromium or not driver:
        pytest.skip("this needs chromium and chromedriver on the PATH")
    options = webdriver.ChromeOptions()
    options.binary_location = chromium
    flags = [*_FLAGS.split(), f"--user-data-dir={tmp_path_factory.mktemp('profile')}"]
    flags += ["--host-resolver-rules=MAP * ~NOTFOUND"] + ["--no-sandbox"] * (os.geteuid() == 0)
    for flag in flags:
        options.add_argument(flag)
    options.set_capability("goog:loggingPrefs", {"browser": "ALL", "performance": "ALL"})
    with webdriver.Chrome(options, webdriver.ChromeService(driver)) as browser:
        browser.set_network_conditions(offline=True, latency=0, throughput=0)
        yield browser


@pytest.fixture
def browser(chromium):
    yield chromium
    chromium.execute_cdp_cmd("Emulation.clearDeviceMetricsOverride", {})
    chromium.execute_cdp_cmd("Emulation.setTouchEmulationEnabled", {"enabled": False})
    assert [each for each in chromium.get_log("browser") if each["level"] == "SEVERE"] == []


def ask(browser, expression):
    return browser.execute_script(f"return {expression}")


def lines(browser, field):
    return ask(browser, f"{CHART}.data.filter(trace => trace.name).map(trace => trace.{field})")


def choose(browser, control, text):
    Select(browser.find_element("id", control)).select_by_visible_text(text)


def hover_label(browser, point):
    browser.execute_script(f"Plotly.Fx.hover({CHART}, [{{curveNumber: 0, pointNumber: {point}}}])")
    return eventually(lambda: ask(browser, "document.querySelector('.hovertext')?.textContent"), 10)


def write_page(folder):
    runs = folder / "runs"
    losses = [
        record("trainer", 4 * i, team=team, loss=99 if (i, team) == (501, "red") else 1)
        for i in range(1000)
        for team in ("red", HOSTILE)
    ]
    for env in "Task", HOSTILE:
        write_group(runs, [10, 11, 12], env=env, more=losses)
        write_group(runs, [1, 2, 3], env=env, system=HOSTILE, system_config={HOSTILE: HOSTILE})
    write_run(runs / "<b>broken", [0, 1], 5, "failed")
    return mava_like.report(runs, folder / "page.html")


@pytest.mark.slow
def test_each_control_works_offline_and_names_stay_text(browser, tmp_path):
    page = write_page(tmp_path)
    browser.get(page.as_uri())

    def find(selector):
        return browser.find_element("css selector", selector)

    def texts(selector):
        return [each.text for each in browser.find_elements("css selector", selector)]

    assert "ppo has a normalised score of 0.9091" in find(".finding").text
    assert f"{HOSTILE} with 2 (seeds scored 1; 2; 3). The gap of 9 may be" in texts(".finding")[1]
    assert "1 failed" in find(".cautions").text and "<b>broken" in find("#runs").text
    assert len(lines(browser, "name")) == 4 + 1 + 3 + 1  # Each method's runs, and its own line.
    assert ask(browser, "document.querySelectorAll('#profile .scatterlayer .trace').length") == 4

    def point_at(x, y):
        """Returns actions that begin at a point of the first chart's data."""
        area = find(".chart .nsewdrag")
        browser.execute_script("arguments[0].scrollIntoView({block: 'center'})", area)
        across, down = (
            ask(browser, f"{CHART}._fullLayout.{a}axis.d2p({v})") for a, v in (("x", x), ("y", y))
        )
        offset = across - area.size["width"] / 2, down - area.size["height"] / 2
        return ActionChains(browser, 20).move_to_element_with_offset(area, *offset)

    find("#each-run").click()
    assert len(lines(browser, "name")) == 2
    point_at(3000, 1.5).perform()
    label = eventually(
        lambda: ask(browser, "document.querySelector('.hovertext')?.textContent"), 10
    )
    assert label == f"{HOSTILE}1.5 at 3,000"
    find("#each-run").click()

    point_at(1000, 9).click_and_hold().move_by_offset(60, 60).move_by_offset(
        60, 60
    ).release().perform()
    eventually(lambda: ask(browser, f"{CHART}.layout.xaxis.range[0]") > 900, 10)
    find("input[data-method='1']").click()
    assert (
        len(lines(browser, "name")) == 5
        and ask(browser, f"{CHART}._fullLayout.xaxis.range[0]") > 900
    )
    find(".chart [data-title='Autoscale']").click()
    eventually(lambda: ask(browser, f"{CHART}.layout.xaxis.range[0]") < 100, 10)
    find("#runs input[data-run='0']").click()
    assert len(lines(browser, "name")) == 4 and not any(
        "broken" in name for name in lines(browser, "name")
    )

    Select(find("#against")).select_by_visible_text("time")
    assert lines(browser, "x")[-1] == [0, 10, 20, 30, 40]
    metric = Select(find("#metric"))
    metric.select_by_visible_text("trainer/red/loss")
    assert max(lines(browser, "y")[0]) == 99
    find("#smoothing").send_keys(Keys.END)
    assert 1 < max(lines(browser, "y")[0]) < 20
    find("#logarithmic").click()
    assert ask(browser, f"{CHART}.layout.yaxis.type") == "log"
    metric.select_by_index([each.text for each in metric.options].index(f"trainer/{HOSTILE}/loss"))
    assert (
        ask(browser, "document.querySelector('.ytitle').textContent") == f"trainer/{HOSTILE}/loss"
    )

    for expected in ["2", "2", "11", "11"], ["11", "11", "2", "2"]:
        find("#ranking th:nth-child(4) button").click()
        assert texts("#ranking td:nth-child(4)") == expected
    find("summary").click()
    assert HOSTILE in find("pre").text

    browser.execute_cdp_cmd(
        "Emulation.setDeviceMetricsOverride",
        {"width": 375, "height": 800, "deviceScaleFactor": 1, "mobile": False},
    )
    eventually(lambda: ask(browser, "document.documentElement.scrollWidth") <= 375, 10)
    assert ask(
        browser, "[document.scripts.length, document.querySelectorAll('img, b').length]"
    ) == [3, 0]
    events = [json.loads(each["message"])["message"] for each in browser.get_log("performance")]
    sent = [each["params"] for each in events if each["method"] == "Network.requestWillBeSent"]
    ours = {each["request"]["url"] for each in sent if each["documentURL"] == page.as_uri()}
    assert ours == {page.as_uri()}


def test_against_time_the_thick_line_is_the_iqm_of_runs_that_began_apart(browser, tmp_path):
    for seed in range(10):
        late = [
            record("evaluator", n, mean_return=seed, seconds=99 * seed + n / 100, final=True)
            for n in (0, 1000, 2000)
        ]
        write_run(tmp_path / "runs" / str(seed), [], seed, more=late)
    browser.get(
        mava_like.report(tmp_path / "runs", tmp_path / "a.html", against="seconds").as_uri()
    )
    browser.find_element("id", "each-run").click()
    assert (lines(browser, "x"), lines(browser, "y")) == ([[0, 10, 20]], [[4.5] * 3])
    _, _, low, high = lines(browser, "customdata")[0][-1]
    assert f"{low:.4g} to {high:.4g}" in browser.find_element("id", "ranking").text


def test_smoothing_is_over_x_and_hovering_shows_what_was_recorded(browser, tmp_path):
    uneven = [1000 * burst + index for burst in range(20) for index in range(10)]
    more = [record("trainer", n, rising=n, spiked=100 * (n == 9005)) for n in uneven]
    more += [record("executor", n, rare=100 * (n % 50 == 0)) for n in range(20_000)]
    run = write_run(tmp_path / "run", [1], more=more)
    browser.get(mava_like.report(run, tmp_path / "page.html").as_uri())
    browser.find_element("id", "smoothing").send_keys(Keys.END)
    choose(browser, "metric", "trainer/rising")
    np.testing.assert_allclose(lines(browser, "y")[0], uneven)  # A straight line stays straight.
    choose(browser, "metric", "trainer/spiked")
    assert hover_label(browser, 95).startswith("runRecorded 100 at 9,005Smoothed 0.026")
    choose(browser, "metric", "executor/rare")  # The page holds only the extremes of so many.
    assert np.median(lines(browser, "y")[0]) == pytest.approx(2, abs=0.1)


def test_a_log_scale_shows_negative_values_and_the_controls_hold_after_back(browser, tmp_path):
    more = [record("trainer", n, loss=loss) for n, loss in enumerate([-1000, -10, 0, 10])]
    run = write_run(tmp_path / "run", [1, 2], more=more)
    browser.get(mava_like.report(run, tmp_path / "page.html").as_uri())
    choose(browser, "metric", "trainer/loss")
    choose(browser, "against", "time")
    browser.find_element("id", "logarithmic").click()
    (y,) = lines(browser, "y")
    assert y[0] < y[1] < y[2] == 0 < y[3] and y[0] > 10 * y[1]
    assert "-1000" in hover_label(browser, 0).replace("\N{MINUS SIGN}", "-")
    (other := tmp_path / "other.html").write_text("<p>Another page</p>")
    # This keeps the browser from freezing the page whole, so that Back loads the page again.
    browser.execute_script("addEventListener('unload', () => {})")
    browser.get(other.as_uri())
    browser.back()
    controls = "[metric.selectedOptions[0].text, against.value, logarithmic.checked]"
    assert ask(browser, controls) == ["trainer/loss", "seconds", True]
    titles = ask(browser, f"['xaxis', 'yaxis'].map(axis => {CHART}.layout[axis].title.text)")
    assert titles == ["Seconds", "trainer/loss (symmetric log)"]


def test_on_a_phone_scores_stay_by_their_names_and_a_swipe_scrolls(browser, tmp_path):
    for env in "mpe2.simple_speaker_listener_v4", "Task":
        for rate in 1, 2:
            config = {"learning_rate": rate / 1000} | {f"setting_{i}": env for i in range(39)}
            write_group(tmp_path / "runs", [rate, 3000], env=env, system_config=config)
    phone = {"width": 390, "height": 800, "deviceScaleFactor": 1, "mobile": True}
    browser.execute_cdp_cmd("Emulation.setDeviceMetricsOverride", phone)
    browser.execute_cdp_cmd("Emulation.setTouchEmulationEnabled", {"enabled": True})
    browser.get(mava_like.report(tmp_path / "runs", tmp_path / "page.html").as_uri())

    def boxes(selector):
        found = f"[...document.querySelectorAll('{selector}')]"
        return ask(browser, f"{found}.map(each => each.getBoundingClientRect().toJSON())")

    assert max(box["right"] for box in boxes(".sortable td, #differing td, .graph")) <= 390
    names, scores = boxes(".sortable .subject"), boxes(".sortable .score")
    assert len(names) >= 12 and [box["top"] for box in names] == [box["top"] for box in scores]
    clipped = "each => each.scrollHeight > each.clientHeight + 1"
    assert len(boxes("#differing tbody tr")) >= 40
    assert not ask(browser, f"[...document.querySelectorAll('div:has(> table)')].some({clipped})")

    browser.execute_script(f"{CHART}.scrollIntoView({{block: 'center'}})")
    before, span = ask(browser, f"[scrollY, {CHART}._fullLayout.xaxis.range]")
    moves = [("touchMove", [{"x": 200 + step, "y": 480 - 20 * step}]) for step in range(1, 9)]
    for kind, points in [("touchStart", [{"x": 200, "y": 480}]), *moves, ("touchEnd", [])]:
        browser.execute_cdp_cmd("Input.dispatchTouchEvent", {"type": kind, "touchPoints": points})
    eventually(lambda: ask(browser, "scrollY") > before + 100, 10)
    assert ask(browser, f"{CHART}._fullLayout.xaxis.range") == span


def test_a_downloaded_chart_names_its_task_and_its_methods(browser, tmp_path):
    write_group(tmp_path / "runs", [1, 2])
    write_group(tmp_path / "runs", [3], system=HOSTILE)
    browser.get(mava_like.report(tmp_path / "runs", tmp_path / "page.html").as_uri())
    where = {"behavior": "allow", "downloadPath": str(tmp_path)}
    browser.execute_cdp_cmd("Browser.setDownloadBehavior", where)
    browser.execute_script(f"{CHART}.querySelector('[data-title^=Download]').click()")
    eventually((tmp_path / "chart.svg").exists, 20)
    texts = list(ElementTree.parse(tmp_path / "chart.svg").getroot().itertext())
    assert [texts.count(name) for name in ("Task", "ppo", HOSTILE)] == [1, 1, 1]
