"""The --html page, in Chromium."""

import json
import shutil

import pytest
from selenium import webdriver
from selenium.webdriver.common.by import By
from selenium.webdriver.common.keys import Keys


@pytest.fixture(scope="module")
def browser():
    driver, chromium = shutil.which("chromedriver"), shutil.which("chromium")
    assert driver and chromium, "install chromium and chromium-driver"
    options = webdriver.ChromeOptions()
    options.binary_location = chromium
    for flag in ["headless", "no-sandbox", "disable-dev-shm-usage", "no-proxy-server"]:
        options.add_argument(f"--{flag}")
    options.add_argument("--host-resolver-rules=MAP * ~NOTFOUND")
    options.set_capability("goog:loggingPrefs", {"browser": "ALL"})
    with webdriver.Chrome(options, webdriver.ChromeService(driver)) as opened:
        yield opened


@pytest.fixture
def show(replay, browser, tmp_path):
    """Opens the page of a replay, and returns the same replay's JSON."""

    def open_page(content, *options, width=1200, **settings):
        if "--suggest" in options:
            words = [replay.write("in", content), "--json", "--html", "page.html", *options]
            reports = json.loads(replay.run(*words).stdout)
        else:
            reports = replay.json(content, "--html", "page.html", *options, **settings)
        screen = {"width": width, "height": 800, "deviceScaleFactor": 1, "mobile": False}
        browser.execute_cdp_cmd("Emulation.setDeviceMetricsOverride", screen)
        browser.get((tmp_path / "page.html").as_uri())
        assert browser.get_log("browser") == []
        assert browser.execute_script("return performance.getEntriesByType('resource')") == []
        return reports

    return open_page


def texts(browser, selector):
    """Of the elements that are shown."""
    return browser.execute_script(
        "return [...document.querySelectorAll(arguments[0])]"
        ".filter(e => e.checkVisibility()).map(e => e.textContent)",
        selector,
    )


def drawn(browser, selector):
    """The summed heights of the bars of each path that is shown."""
    return browser.execute_script(
        "return [...document.querySelectorAll(arguments[0])]"
        ".filter(e => e.getBoundingClientRect().height)"
        ".map(e => [...e.getAttribute('d').matchAll(/v-(\\d+)/g)].reduce((s, m) => s + +m[1], 0))",
        selector,
    )


def test_choosing_an_algorithm_changes_the_figures_and_charts(show, browser, demo_log):
    reports = show(demo_log, "--compare", limit="10/minute")
    assert browser.title == "What 10/minute would have done"
    assert texts(browser, ".outcomes td:nth-child(3)") == [f"{r['denied']:,}" for r in reports]
    for label, report in zip(browser.find_elements(By.TAG_NAME, "label"), reports, strict=True):
        label.click()
        assert label.text == report["algorithm"]
        names = ["allowed", "denied", "keys_denied", "peak"]
        assert texts(browser, "dd b") == [f"{report[name]:,}" for name in names]
        assert drawn(browser, ".wide .denied[d]") == [report["requests"]]
        assert drawn(browser, ".wide .admitted[d]") == [report["allowed"]]
        worst = report["hardest_hit"][0]
        assert texts(browser, "h3")[0] == worst["key"]
        assert drawn(browser, "article .admitted[d]")[0] == worst["requests"] - worst["denied"]


def test_the_keyboard_chooses_too(show, browser, demo_log):
    reports = show(demo_log, "--compare")
    webdriver.ActionChains(browser).send_keys(Keys.TAB, Keys.RIGHT).perform()
    assert texts(browser, "dd b")[0] == f"{reports[1]['allowed']:,}"


def test_a_single_run_has_its_charts_and_no_choice(show, browser):
    show("time,key\n" + "600,a\n" * 3, limit="2/minute leaky_bucket")
    assert texts(browser, "label") == []
    assert texts(browser, "dd b") == ["2", "1", "1", "2"]
    assert drawn(browser, ".line") == [3, 2]


def test_a_policy_has_a_section_for_each_rule(show, browser, replay, demo_log):
    replay.write(
        "c.yaml",
        "rules: [{name: login, match: {path: /login}, limit: 5/minute},"
        " {name: idle, match: {path: /none}, limit: 1/second}]",
    )
    login, _ = show(demo_log, "--config", "c.yaml")
    assert texts(browser, "h2.rule") == ["Rule login 5/minute", "Rule idle 1/second"]
    assert drawn(browser, ".wide .admitted[d]") == [login["policy"]["allowed"], login["allowed"]]


def test_keys_file_names_and_notes_stay_text(show, browser, replay):
    key = "</h3></title><img src=x onerror=alert(1)>&amp;'é"
    other = replay.write("<b id=x>.csv", "time,key\n1,b\n<img src=y>,b\n")
    show("time,key\n" + f"1,{key}\n" * 3, other)
    assert texts(browser, "h3")[0] == texts(browser, ".keys td")[0] == key
    assert texts(browser, "bdi") == ["in", "<b id=x>.csv"]
    assert '"<img src=y>"' in texts(browser, "aside li")[0]
    assert browser.find_elements(By.CSS_SELECTOR, "img, #x, script") == []


def test_it_fits_a_phone(show, browser):
    show("time,key\n" + f"1,{'k' * 3000}\n" * 3 + "90000,a\n", "--compare", width=360)
    assert browser.execute_script("return document.documentElement.scrollWidth") <= 360


def test_only_a_page_is_overwritten(replay, line, tmp_path):
    log = replay.write("other.log", line())
    assert "will not overwrite" in replay.on(line(), "--html", log, status=2).stderr
    assert log.read_text() == line()
    replay.on(line(), "--html", "page.html")
    replay.on(line(), "--html", "page.html", limit="7/day")
    assert "7/day" in (tmp_path / "page.html").read_text()


def test_a_dash_is_not_taken_for_a_file_s_name(replay, line):
    assert "needs a file's name" in replay.on(line(), "--html", "-", status=2).stderr


@pytest.mark.parametrize("path", ["absent/page.html", "/dev/full"])
def test_a_page_that_cannot_be_written_is_an_error(replay, line, path):
    assert f"cannot write {path}" in replay.on(line(), "--html", path, status=2).stderr


def test_the_worst_burst_has_a_name_a_time_and_a_chart(show, browser):
    steady = "".join(f"{60 * minute},busy{n}\n" for minute in range(900) for n in range(7))
    burst = "".join(f"{49245 + n / 4},brief\n" for n in range(131))
    show("time,key\n9,brief\n" + steady + burst, limit="10/minute")
    assert "131/minute, by brief from 13:40:45" in texts(browser, ".burst")[0]
    assert browser.find_element(By.CLASS_NAME, "burst").location["y"] < 500
    assert texts(browser, "article h3")[0] == "brief"


def test_each_algorithm_lists_its_own_clients(show, browser):
    pairs = "".join(f"{second},pair{n}\n" * 2 for second in range(9) for n in range(12))
    log = "time,key\n" + pairs + "".join(f"1,six{n}\n" * 6 for n in range(7))
    reports = show(log, "--compare", limit="5/second")
    for label, report in zip(browser.find_elements(By.TAG_NAME, "label"), reports, strict=True):
        label.click()
        assert texts(browser, ".keys td.label") == [row["key"] for row in report["hardest_hit"]]
        more = report["keys_denied"] - 10
        assert texts(browser, ".more") == [f"and {more} more"] * (more > 0)


def test_words_do_not_mislead(show, browser, replay):
    rule = "{name: trial, limit: 5/minute, shadow: true, overrides: {192.0.2.1: 9/minute}}"
    replay.write("c.yaml", f"rules: [{rule}]")
    trace = "time,key,cost\n2026-03-01,a,1\n" + "2026-03-07T12:00:01Z,192.0.2.1,4\n" * 3
    show(trace, "--config", "c.yaml")
    assert texts(browser, ".summary p") == [
        "trial would deny 192.0.2.1 (1 time)."
        "With no limit, the highest peak of one client was 12 units/minute, by 192.0.2.1 "
        "from 2026-03-07 12:00:01. All clients together were busiest from 2026-03-07 12:00:01, "
        "with 3 requests/minute."
    ]
    assert texts(browser, ".keys td.label") == ["192.0.2.1", "9/minute"]
    section = browser.find_elements(By.TAG_NAME, "section")[1]
    assert "denied" not in section.get_attribute("textContent").lower()
    assert all("from 2026-0" in caption for caption in texts(browser, "figcaption"))


def test_all_can_be_read_on_a_phone_and_by_keyboard(show, browser, replay):
    keys = ["k" * 90 + end for end in "ab"]
    trace = "time,key\n" + "".join(f"1,{key}\n" * 3 for key in keys)
    show(trace, "--compare", width=390)
    assert browser.execute_script(
        "document.querySelectorAll('.scroll').forEach(e => e.scrollLeft = 999);"
        "return [...document.querySelectorAll('.scroll td:first-child')]"
        ".filter(e => e.getClientRects().length)"
        ".every(e => e.getBoundingClientRect().left >= 0 && e.scrollWidth <= e.clientWidth)"
    )
    assert texts(browser, ".keys td.label") == keys
    for _ in range(3):
        webdriver.ActionChains(browser).send_keys(Keys.TAB).perform()
    webdriver.ActionChains(browser).send_keys(Keys.ENTER).perform()
    assert browser.find_element(By.CSS_SELECTOR, "details[open] table").text.split()[-2:] == [
        "6",
        "2",
    ]
    assert all(f"k{end}  " in replay.on(trace).stdout for end in "ab")


def values(browser, figure):
    """The columns of a chart's table of values, by their headings."""
    rows = browser.execute_script(
        "return [...arguments[0].querySelectorAll('tr')]"
        ".map(row => [...row.cells].map(cell => cell.textContent.trim()))",
        figure,
    )
    return {heading: cells for heading, *cells in zip(*rows, strict=True)}


def test_a_suggestion_s_page_says_what_is_proposed_and_whom_each_rule_hits(show, browser, demo_log):
    levels = show(demo_log, "--suggest")
    paths = levels[1]["paths"]
    assert browser.title == "Suggested rate limits"
    assert texts(browser, ".levels td:nth-child(2)") == [each["rule"] for each in paths + levels]
    assert texts(browser, ".proposal b") == [levels[1]["rule"]]
    assert texts(browser, "pre") == [levels[1]["paths_policy"]]
    assert texts(browser, ".suggested .keys td.label") == [
        row["key"] for each in paths + levels for row in each["hardest_hit"]
    ]


def test_the_deny_list_is_named(show, browser, replay, line):
    replay.write("c.yaml", "deny: [203.0.113.0/24]\nrules: [{name: any, limit: 9/minute}]")
    show(line() * 3 + line("192.0.2.1"), "--config", "c.yaml")
    assert texts(browser, ".summary p")[0].startswith("The deny list refused 3 requests")


def test_what_another_rule_refused_has_its_own_colour_and_column(show, browser, replay, line):
    replay.write("c.yaml", "rules: [{name: a, limit: 2/minute}, {name: b, limit: 9/minute}]")
    show(line() * 7, "--config", "c.yaml")
    figure = browser.find_elements(By.CSS_SELECTOR, ".wide figure")[-1]
    bars = figure.find_elements(By.CSS_SELECTOR, "path.refused, path.admitted, path.denied")
    assert len({bar.value_of_css_property("fill") for bar in bars}) == len(bars) > 1
    assert drawn(browser, ".wide .admitted[d]") == [2, 2, 2]
    columns = {name.lower(): cells for name, cells in values(browser, figure).items()}
    assert columns[figure.find_element(By.CSS_SELECTOR, "i.refused").text.lower()] == ["5"]
    assert (columns["requests offered"], columns["denied"]) == (["7"], ["0"])


def test_the_peak_is_by_the_limit_that_denies(show, browser):
    steady = "".join(f"{second * 4},steady\n" for second in range(800))
    show("time,key\n" + steady + "50,brief\n" * 20, limit="1000/hour; 5/second")
    assert "20/second, by brief" in texts(browser, ".burst")[0]


def test_a_burst_of_many_clients_is_named_beside_one_client_s_peak(show, browser):
    crowd = "".join(f"7200,c{n}\n" for n in range(300))
    show("time,key\n" + "60,one\n" * 3 + crowd, limit="2/minute")
    (said,) = texts(browser, ".burst")
    assert "peak of one client was 3/minute, by one" in said
    assert "together were busiest from 02:00:00, with 300 requests/minute" in said


def test_the_rest_of_the_clients_open(show, browser):
    show("time,key\n" + "".join(f"1,c{n}\n" * 3 for n in range(180)))
    more = browser.find_element(By.CSS_SELECTOR, "summary.more")
    assert more.text == "and 170 more"
    more.click()
    listed = [cell.text for cell in browser.find_elements(By.CSS_SELECTOR, ".keys td.label")]
    assert sorted(listed) == sorted(f"c{n}" for n in range(180))


def test_the_values_of_the_burst_chart_are_its_running_totals(show, browser):
    show("time,key\n" + "".join(f"{600 + 10 * n},a\n" for n in range(6)), limit="2/minute")
    columns = values(browser, browser.find_elements(By.CSS_SELECTOR, "article figure")[1])
    assert columns["requests offered so far"] == ["1", "2", "3", "4", "5", "6"]
    assert [int(cells[-1]) for cells in list(columns.values())[1:]] == drawn(browser, ".line")


def test_denials_are_in_view_on_a_phone(show, browser, demo_log):
    show(demo_log, "--compare", width=390)
    edges = browser.execute_script(
        "return [...document.querySelectorAll('th')]"
        ".filter(e => e.textContent == 'Denied' && e.checkVisibility() && !e.closest('details'))"
        ".map(e => e.getBoundingClientRect().right)"
    )
    assert len(edges) > 1
    assert max(edges) <= 390


@pytest.mark.parametrize("width", [390, 1200])
def test_focus_does_not_hide_under_the_bar(show, browser, demo_log, width):
    show(demo_log, "--compare", width=width)
    browser.execute_script("[...document.querySelectorAll('article summary')].pop().focus()")
    for _ in range(8):
        keys = webdriver.ActionChains(browser).key_down(Keys.SHIFT).send_keys(Keys.TAB)
        keys.key_up(Keys.SHIFT).perform()
        assert browser.execute_script(
            "return document.activeElement.getBoundingClientRect().top"
            " >= document.querySelector('nav').getBoundingClientRect().bottom"
        )
