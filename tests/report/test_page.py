"""The page in a real browser, with no network."""

import json
import os
import shutil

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


@pytest.fixture
def browser(tmp_path):
    chromium, driver = shutil.which("chromium"), shutil.which("chromedriver")
    if not chromium or not driver:
        pytest.skip("this needs chromium and chromedriver on the PATH")
    options = webdriver.ChromeOptions()
    options.binary_location = chromium
    flags = [*_FLAGS.split(), f"--user-data-dir={tmp_path / 'profile'}"]
    flags += ["--host-resolver-rules=MAP * ~NOTFOUND"] + ["--no-sandbox"] * (os.geteuid() == 0)
    for flag in flags:
        options.add_argument(flag)
    options.set_capability("goog:loggingPrefs", {"browser": "ALL", "performance": "ALL"})
    with webdriver.Chrome(options, webdriver.ChromeService(driver)) as browser:
        browser.set_network_conditions(offline=True, latency=0, throughput=0)
        yield browser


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


def test_each_control_works_offline_and_names_stay_text(browser, tmp_path):
    page = write_page(tmp_path)
    browser.get(page.as_uri())

    def find(selector):
        return browser.find_element("css selector", selector)

    def texts(selector):
        return [each.text for each in browser.find_elements("css selector", selector)]

    def ask(expression):
        return browser.execute_script(f"return {expression}")

    def drawn(field):
        return ask(f"{CHART}.data.filter(trace => trace.name).map(trace => trace.{field})")

    assert "ppo has a normalised score of 0.9091" in find(".finding").text
    assert f"It leads {HOSTILE} by 9 (95% interval" in texts(".finding")[1]
    assert "1 failed" in find(".cautions").text and "<b>broken" in find("#runs").text
    assert len(drawn("name")) == 4 + 1 + 3 + 1  # Each method's runs, and its own line.
    assert ask("document.querySelectorAll('#profile .scatterlayer .trace').length") == 4

    def point_at(x, y):
        """Returns actions that begin at a point of the first chart's data."""
        area = find(".chart .nsewdrag")
        browser.execute_script("arguments[0].scrollIntoView({block: 'center'})", area)
        across, down = (
            ask(f"{CHART}._fullLayout.{a}axis.d2p({v})") for a, v in (("x", x), ("y", y))
        )
        offset = across - area.size["width"] / 2, down - area.size["height"] / 2
        return ActionChains(browser, 20).move_to_element_with_offset(area, *offset)

    find("#each-run").click()
    assert len(drawn("name")) == 2
    point_at(3000, 1.5).perform()
    label = eventually(lambda: ask("document.querySelector('.hovertext')?.textContent"), 10)
    assert label == f"{HOSTILE}1.5 at 3,00095% interval 0.75 to 2.25"
    find("#each-run").click()

    point_at(1000, 9).click_and_hold().move_by_offset(60, 60).move_by_offset(
        60, 60
    ).release().perform()
    eventually(lambda: ask(f"{CHART}.layout.xaxis.range[0]") > 900, 10)
    find("input[data-method='1']").click()
    assert len(drawn("name")) == 5 and ask(f"{CHART}._fullLayout.xaxis.range[0]") > 900
    find(".chart [data-title='Autoscale']").click()
    eventually(lambda: ask(f"{CHART}.layout.xaxis.range[0]") < 100, 10)
    find("#runs input[data-run='0']").click()
    assert len(drawn("name")) == 4 and not any("broken" in name for name in drawn("name"))

    Select(find("#against")).select_by_visible_text("time")
    assert drawn("x")[-1] == [0, 10, 20, 30, 40]
    metric = Select(find("#metric"))
    metric.select_by_visible_text("trainer/red/loss")
    assert max(drawn("y")[0]) == 99
    find("#smoothing").send_keys(Keys.END)
    assert 1 < max(drawn("y")[0]) < 20
    find("#logarithmic").click()
    assert ask(f"{CHART}.layout.yaxis.type") == "log"
    metric.select_by_index([each.text for each in metric.options].index(f"trainer/{HOSTILE}/loss"))
    assert ask("document.querySelector('.ytitle').textContent") == f"trainer/{HOSTILE}/loss"

    for expected in ["2", "2", "11", "11"], ["11", "11", "2", "2"]:
        find("#ranking th:nth-child(4) button").click()
        assert texts("#ranking td:nth-child(4)") == expected
    find("summary").click()
    assert HOSTILE in find("pre").text

    browser.execute_cdp_cmd(
        "Emulation.setDeviceMetricsOverride",
        {"width": 375, "height": 800, "deviceScaleFactor": 1, "mobile": False},
    )
    eventually(lambda: ask("document.documentElement.scrollWidth") <= 375, 10)
    assert ask("[document.scripts.length, document.querySelectorAll('img, b').length]") == [3, 0]
    assert [each for each in browser.get_log("browser") if each["level"] == "SEVERE"] == []
    events = [json.loads(each["message"])["message"] for each in browser.get_log("performance")]
    sent = [each["params"] for each in events if each["method"] == "Network.requestWillBeSent"]
    ours = {each["request"]["url"] for each in sent if each["documentURL"] == page.as_uri()}
    assert ours == {page.as_uri()}
