"""The HTML timeline in a real browser, as its tests see and work it."""

import os
import shutil

import pytest

# The page is a file, and the browser has no business on the network.
FLAGS = """--headless --disable-gpu --disable-quic --no-first-run --disable-background-networking
--disable-component-update --disable-sync --disable-dev-shm-usage""".split()  # noqa: SIM905


def launch():
    chromium = next(filter(None, map(shutil.which, ["chromium", "google-chrome"])), None)
    driver = shutil.which("chromedriver")
    if not (chromium and driver):
        give_up = pytest.fail if os.environ.get("GPUQ_TEST_BROWSER") == "required" else pytest.skip
        give_up("needs chromium and chromedriver on the PATH")
    from selenium import webdriver

    options = webdriver.ChromeOptions()
    options.binary_location = chromium
    options.set_capability("goog:loggingPrefs", {"browser": "SEVERE"})
    for flag in [*FLAGS, "--window-size=1300,900", "--host-resolver-rules=MAP * ~NOTFOUND"]:
        options.add_argument(flag)
    if os.geteuid() == 0:  # Chromium refuses to start as root otherwise.
        options.add_argument("--no-sandbox")
    return webdriver.Chrome(options, webdriver.ChromeService(driver))


class Page:
    """A job is known by its row: its place among the log's lines."""

    def __init__(self, browser, path, width=1300, scheme="light"):
        self.browser = browser
        screen = {"width": width, "height": 700, "deviceScaleFactor": 1, "mobile": False}
        browser.execute_cdp_cmd("Emulation.setDeviceMetricsOverride", screen)
        media = {"features": [{"name": "prefers-color-scheme", "value": scheme}]}
        browser.execute_cdp_cmd("Emulation.setEmulatedMedia", media)
        browser.get(path.as_uri())

    def find(self, selector):
        return self.browser.find_element("css selector", selector)

    def text(self, selector):
        return " ".join(self.find(selector).text.split())

    def texts(self, selector):
        found = self.ask(f"[...document.querySelectorAll('{selector}')].map((e) => e.innerText)")
        return [" ".join(text.split()) for text in found]

    def ask(self, expression):
        """Its value once the next frame has been drawn."""
        script = f"requestAnimationFrame(() => setTimeout(() => arguments[0]({expression})))"
        return self.browser.execute_async_script(script)

    def actions(self):
        from selenium.webdriver import ActionChains

        return ActionChains(self.browser, duration=0)

    def press(self, keys):
        self.actions().send_keys(keys).perform()

    def point_at(self, x, y):
        actions = self.actions()
        actions.w3c_actions.pointer_action.move_to_location(x, y)
        return actions

    def wheel(self, x, y, delta):
        turn = {"type": "mouseWheel", "x": x, "y": y, "deltaX": 0, "deltaY": delta}
        self.browser.execute_cdp_cmd("Input.dispatchMouseEvent", turn)
        self.ask("0")

    def search(self, query):
        self.find("#search").clear()
        self.find("#search").send_keys(query)
        return self.text("#found")

    def span(self):
        return self.ask("[view.from, view.to]")

    def spot(self, row, lanes="queueLane"):
        """Where in the window the middle of a job is, or None if it is out of sight."""
        return self.ask(f"""(() => {{
            const {{ top, track: {{ pane: {{ scroller }} }} }} = {lanes}[{row}];
            const left = Math.max(xOf(jobs.start[{row}]), view.gutter);
            const right = Math.min(xOf(jobs.end[{row}]), view.width);
            const y = top + 2 - scroller.scrollTop;
            if (left > right || y < HEADING || y >= scroller.clientHeight) return null;
            const above = scroller.offsetTop + scroller.clientTop;
            return [(left + right) / 2, above + y].map(Math.floor);
        }})()""")

    def pixels(self, x, y, width=1, height=1):
        """The colours of a rectangle of the window, which must lie on one canvas."""
        data = self.ask(f"""(() => {{
            const canvas = document.elementFromPoint({x}, {y});
            const {{ left, top }} = canvas.getBoundingClientRect();
            const pen = canvas.getContext("2d");
            return [...pen.getImageData({x} - left, {y} - top, {width}, {height}).data];
        }})()""")
        return ["#" + bytes(data[at : at + 3]).hex() for at in range(0, len(data), 4)]

    def color(self, x, y):
        return self.pixels(x, y)[0]

    def drawn(self):
        """All the text on the canvases."""
        return self.ask("""(() => {
            const pens = CanvasRenderingContext2D.prototype, { fillText } = pens, found = [];
            pens.fillText = function (words, ...place) {
                found.push(words);
                fillText.call(this, words, ...place);
            };
            draw();
            pens.fillText = fillText;
            return found;
        })()""")
