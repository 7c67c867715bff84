"""Finding one's way in the HTML timeline, with real clicks and keys."""

import pytest
from log.events import event, failed

ESCAPE, SHIFT = "\ue00c", "\ue008"  # as WebDriver has them

# Sixty requests, each in a stream of its own. Job 2n + 1 follows job 2n, and that job 2n - 1.
REQUESTS = [
    event(
        job,
        job * 1000,
        20,
        queued=max(0, job * 1000 - 5000),
        name=("demo_blur", "demo_sum")[job % 2],
        device=job // 100,
        stream=job // 2,
        after=[job - 1] if job else [],
        request_id=job // 2 + 100,
    )
    for job in range(120)
]


@pytest.fixture
def page(open_page):
    return open_page(REQUESTS)


def length(span):
    return span[1] - span[0]


def test_search_takes_what_people_type_and_paste(open_page):
    page = open_page(
        [
            *REQUESTS,
            failed(200, "ShaderError: refused on device 1", request_id=1130, user="Ann Lee"),
            event(201, name="batched", request_id=[113, 2**60 + 1], gpuq_tenant="acme"),
        ]
    )
    expected = {
        "request_id: 113": [26, 27, 201],
        '"request_id":113': [26, 27, 201],
        '{"request_id": 113, "name": "demo_sum"}': [27],
        "request_id=113 blur": [26],
        f"request_id {2**60 + 1}": [201],
        f"request_id={2**60}": [],
        "request_id=11": [],
        "#85 demo_sum": [85],
        "#84 demo_sum": [],
        "device 1": list(range(100, 120)),
        "device 7": [],
        "queue: compute 0 stream 3": [6, 7],
        "tenant: acme": [201],
        "user=Ann Lee": [200],
        **{query: [200] for query in ("failed", "job.failed", "outcome: failed")},
        '"event":"job.failed"': [200],
        "ShaderError: refused on device 1": [200],
        "SUM 157": [115],
        "(": [],
        '"': [],
    }
    ids = "search(query).map((row) => jobs.job[row]).sort((a, b) => a - b)"
    assert (
        page.ask(f"Object.fromEntries({list(expected)}.map((query) => [query, {ids}]))") == expected
    )

    assert page.search('"request_id":113') == "3 found"
    assert page.texts("#matches button")[1:] == [
        "#26 demo_blur 5.02 ms done, request_id=113",
        "#27 demo_sum 5.02 ms done, request_id=113",
    ]
    page.search("refused")
    assert page.text("#matches button") == "#200 inc 10 µs failed, request_id=1130, user=Ann Lee"


def test_enter_leaves_the_search_box_and_steps_through_the_matches(page):
    page.press("/request_id=113\n")
    framed = page.span()
    page.press("w")
    assert page.find("#search").get_attribute("value") == "request_id=113"
    assert length(page.span()) == pytest.approx(length(framed) / 2)
    for title in "#26 demo_blur", "#27 demo_sum", "#26 demo_blur":
        assert page.text("h2") == title
        page.press("\n")
    page.actions().key_down(SHIFT).send_keys("\n").key_up(SHIFT).perform()
    assert page.text("h2") == "#26 demo_blur"


def test_escape_leaves_the_box_then_the_job_then_the_search(page):
    page.press(f"/sum{ESCAPE}w\n")
    assert (page.find("#search").get_attribute("value"), page.text("h2")) == ("sum", "#1 demo_sum")
    for heading in "60 jobs found", "120 jobs":
        page.press(ESCAPE)
        assert page.text("h2") == heading
    assert page.find("#search").get_attribute("value") == ""


def test_zoom_and_pan(page):
    whole, (x, y) = page.span(), page.spot(60)
    page.wheel(x, y, -300)
    assert length(page.span()) < length(whole) / 2
    assert page.spot(60)[0] == pytest.approx(x, abs=3)

    page.point_at(x, y).click_and_hold().move_by_offset(-100, 0).release().perform()
    assert page.spot(60)[0] == pytest.approx(x - 100, abs=3)
    assert page.text("h2") == "120 jobs"
    page.press("0")
    assert page.span() == whole


def test_the_devices_stay_in_view_and_fit_shows_all(page):
    whole, place = page.span(), page.spot(110)
    assert page.spot(110, "streamLane") is None
    page.search("#110\n")
    assert page.spot(110, "streamLane") and page.spot(110)[1] == place[1]
    assert {"device 0", "device 1", "streams", "stream 55"} <= set(page.drawn())
    page.find("#fit").click()
    assert page.span() == whole and page.spot(0, "streamLane")
    assert page.spot(0) and page.spot(119)


def test_a_job_on_the_last_of_many_devices_is_brought_into_view(open_page):
    page = open_page(event(job, job * 10, device=job, stream=job) for job in range(30))
    page.search("#29\n")
    assert page.spot(29) and page.spot(29, "streamLane")


def test_the_selected_job_stays_in_view(page):
    page.point_at(*page.spot(7)).click().perform()
    assert page.text("h2") == "#7 demo_sum"
    for keys in "w", "www", "f", "w", "w" * 25, "sss":
        page.press(keys)
        assert page.spot(7) and page.spot(7, "streamLane"), keys


def test_a_double_click_keeps_its_job_in_view(page):
    page.search("#110\n")
    page.press(f"wwww{ESCAPE}{ESCAPE}")
    for lanes in "queueLane", "streamLane":
        page.point_at(*page.spot(110, lanes)).double_click().perform()
        assert page.text("h2") == "#110 demo_blur"
        assert page.spot(110) and page.spot(110, "streamLane")
        assert length(page.span()) == pytest.approx(1.3 * 5.02e6, rel=0.01)
        page.press("www")


def test_back_and_reload_restore_the_view(page):
    def seen():
        return page.text("h2"), page.text("#found"), page.span(), page.spot(108, "streamLane")

    trail = [seen()]
    page.search("request_id: 155")
    trail.append(seen())
    page.press("\nw")
    for _ in range(3):
        trail.append(seen())
        page.find("#producers button").click()
    page.press("wa")
    last = seen()
    assert last[0] == "#107 demo_sum"
    page.browser.refresh()
    assert seen() == last
    for earlier in reversed(trail):
        page.browser.back()
        assert seen() == earlier
    page.browser.forward()
    assert seen() == trail[1]


@pytest.mark.parametrize(
    ("address", "heading"),
    [("job=85", "#85 demo_sum"), ("job=85&run=other", "120 jobs"), ("t=9_x&y=_&job=", "120 jobs")],
)
def test_an_address_may_be_edited(page, address, heading):
    page.browser.get(f"{page.browser.current_url.partition('#')[0]}#{address}")
    assert page.spot(85) and page.text("h2") == heading
