"""The HTML timeline, in a real browser, with real clicks and keys."""

import os
import shutil

import pytest
from log.events import HOSTILE, event, failed, lines

# The page is a file, and the browser has no business on the network.
FLAGS = """--headless --disable-gpu --disable-quic --no-first-run --disable-background-networking
--disable-component-update --disable-sync --disable-dev-shm-usage --window-size=1300,800""".split()  # noqa: SIM905

WAITS = {"dependency": 3000, "turn": 2000, "pipeline": 1000, "memory": 0}
STORY = [
    event(1, 0, 3000, name="load", kind="upload", queue="upload", request_id=7),
    event(2, 1000, 5000, name="hog", stream=2, request_id=77),
    event(3, 6000, 2000, queued=0, name="blur", after=[1, 99], wait_us=WAITS, request_id=7),
    failed(4, "DependencyError: skipped", "ShaderError: refused", stream=3),
]


@pytest.fixture(scope="module")
def browser():
    chromium = next(filter(None, map(shutil.which, ["chromium", "google-chrome"])), None)
    driver = shutil.which("chromedriver")
    if not (chromium and driver):
        give_up = pytest.fail if os.environ.get("GPUQ_TEST_BROWSER") == "required" else pytest.skip
        give_up("needs chromium and chromedriver on the PATH")
    from selenium import webdriver

    options = webdriver.ChromeOptions()
    options.binary_location = chromium
    options.set_capability("goog:loggingPrefs", {"browser": "SEVERE"})
    for flag in [*FLAGS, "--host-resolver-rules=MAP * ~NOTFOUND"]:
        options.add_argument(flag)
    if os.geteuid() == 0:  # Chromium refuses to start as root otherwise.
        options.add_argument("--no-sandbox")
    with webdriver.Chrome(options, webdriver.ChromeService(driver)) as browser:
        yield browser


class Page:
    def __init__(self, browser):
        self.browser = browser

    def find(self, selector):
        return self.browser.find_element("css selector", selector)

    def text(self, selector):
        return " ".join(self.find(selector).text.split())

    def ask(self, expression):
        """Its value once the next frame has been drawn."""
        script = f"requestAnimationFrame(() => arguments[0]({expression}))"
        return self.browser.execute_async_script(script)

    def actions(self):
        from selenium.webdriver import ActionChains

        return ActionChains(self.browser, duration=0)

    def spot(self, row, lanes="queueLane"):
        """The middle of a job, on the canvas."""
        x = f"xOf((jobs.start[{row}] + jobs.end[{row}]) / 2)"
        return self.ask(f"[{x}, {lanes}[{row}].top + 3 - scroller.scrollTop].map(Math.floor)")

    def color(self, x, y):
        return "#" + bytes(self.ask(f"[...pen.getImageData({x}, {y}, 1, 1).data]")[:3]).hex()

    def point_at(self, x, y):
        actions = self.actions()
        actions.w3c_actions.pointer_action.move_to_location(x, y + self.find("main").location["y"])
        return actions

    def search(self, query):
        self.find("#search").clear()
        self.find("#search").send_keys(query)
        return self.text("#found")

    def span(self):
        return self.ask("[view.from, view.to]")


@pytest.fixture
def open_page(browser, cli, path):
    def run(events):
        path.write_text(lines(events))
        assert cli("trace log.jsonl -o out.html").status == 0
        browser.get(path.with_name("out.html").as_uri())
        return Page(browser)

    yield run
    # Errors, and any attempt to load something, would show here.
    assert browser.get_log("browser") == []


def test_a_click_shows_what_a_job_waited_for(open_page):
    page = open_page(STORY)
    for lanes in "queueLane", "streamLane":
        assert page.color(*page.spot(2, lanes)) == page.ask("colorOf(2)")
        page.point_at(*page.spot(2, lanes)).click().perform()
        assert page.text("h2") == "#3 blur"
    assert "a dependency 3 ms its turn 2 ms its pipeline 1 ms memory 0 running 2 ms" in (
        page.text("#phases")
    )
    assert page.text("#ahead button") == "#2 hog 5 ms"
    assert page.text("#absent p") == "#99"
    assert page.text("#bound button") == "request_id 7"

    page.find("#producers button").click()
    assert page.text("h2") == "#1 load"
    assert page.text("#followers button") == "#3 blur ran 2 ms"


def test_a_failure_shows_its_cause(open_page):
    page = open_page(STORY)
    page.find("#failures button").click()
    assert "DependencyError: skipped Caused by ShaderError: refused" in page.text("#panel")


def test_search(open_page):
    page = open_page(STORY)
    counts = {"BLU": 1, "request_id=7": 2, "77": 1, "#2": 1, "refused": 1, "failed": 1, "(": 0}
    assert {query: page.search(query) for query in counts} == {
        query: f"{count} found" for query, count in counts.items()
    }
    page.search("request_id=7")
    assert page.color(*page.spot(1)) != page.ask("colorOf(1)")
    for title in "#1 load", "#3 blur", "#1 load":
        page.find("#search").send_keys("\n")
        assert page.text("h2") == title


def test_zoom_and_pan(open_page):
    page = open_page(STORY)
    whole, (x, y) = page.span(), page.spot(1)
    page.browser.execute_cdp_cmd(
        "Input.dispatchMouseEvent",
        {"type": "mouseWheel", "x": x, "y": 300, "deltaX": 0, "deltaY": -300},
    )
    page.ask("0")
    start, end = page.span()
    assert end - start < (whole[1] - whole[0]) / 2
    assert page.spot(1)[0] == pytest.approx(x, abs=3)

    page.point_at(x, y).click_and_hold().move_by_offset(-100, 0).release().perform()
    assert page.spot(1)[0] == pytest.approx(x - 100, abs=3)
    assert page.text("h2") == "4 jobs"
    page.actions().send_keys("0").perform()
    assert page.span() == whole


def test_names_stay_text(open_page):
    fields = dict.fromkeys(["name", "kind", "queue", "run", "error", HOSTILE, "__proto__"], HOSTILE)
    page = open_page([event(1, 0, 1000, **fields), event(1, 0, 1000)])
    assert page.search("</script><b>") == "1 found"
    page.point_at(*page.spot(0)).click().perform()
    assert page.text("h2") == "#1 </script><b>x\"'\\n\\u001b[2J\\u202e<!--${data}\\ud800"
    assert "__proto__ </script>" in page.text("#bound")
    assert page.ask("document.querySelectorAll('b, script').length") == 2


def test_a_hundred_thousand_jobs_in_many_streams(open_page):
    page = open_page(
        event(job, job * 10, after=[abs(job - 1)], stream=job // 20, request_id=job // 4)
        for job in range(100_000)
    )
    assert page.text("h2") == "100,000 jobs"
    page.find("#search").send_keys("request_id=24000\n")
    assert (page.text("#found"), page.text("h2")) == ("4 found", "#96000 inc")
    assert page.color(*page.spot(96_000, "streamLane")) == page.ask("colorOf(96000)")
    page.find("#producers button").click()
    assert page.text("h2") == "#95999 inc"
