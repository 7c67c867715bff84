"""What the HTML timeline shows, in a real browser."""

import random

import pytest
from log.events import HOSTILE, event, failed, shared_replay, span, waits

WAITS = waits(dependency=3000, turn=2000, pipeline=1000)
STORY = [
    event(1, 0, 3000, name="load", kind="upload", queue="upload", request_id=7),
    event(2, 1000, 5000, name="hog", stream=2, request_id=77),
    event(3, 6000, 2000, queued=0, name="blur", after=[1, 99], wait_us=WAITS, request_id=7),
    failed(4, "DependencyError: skipped", "ShaderError: refused", stream=3),
]


def test_a_click_shows_what_a_job_waited_for(open_page):
    page = open_page(STORY)
    for lanes in "queueLane", "streamLane":
        assert page.color(*page.spot(2, lanes)) == page.ask("colorOf(2)")
        page.point_at(*page.spot(2, lanes)).click().perform()
        assert page.text("h2") == "#3 blur"
    assert "a dependency 3 ms its turn 2 ms its pipeline 1 ms memory 0 running 2 ms" in (
        page.text("#phases")
    )
    assert page.text("#ahead button") == "#2 hog 2 ms"
    assert page.texts("#turn") == []
    assert page.text("#absent p") == "#99"
    assert page.text("#bound button") == "request_id 7"

    page.find("#producers button").click()
    assert page.text("h2") == "#1 load"
    assert page.text("#followers button") == "#3 blur ran 2 ms"


def test_a_failure_shows_its_cause(open_page):
    page = open_page(STORY)
    page.find("#failures button").click()
    assert "DependencyError: skipped Caused by ShaderError: refused" in page.text("#panel")


def test_a_device_with_a_few_tiny_jobs_looks_idle(open_page):
    rng = random.Random(0)
    tiny = [event(job, rng.uniform(0, 20e6), 20) for job in range(2000)]
    dense = [event(2000 + job, job * 10_000, 10_000, device=1) for job in range(2000)]
    page = open_page([*tiny, *dense])

    def painted(row):
        pixels = page.pixels(200, page.spot(row)[1] - 2, 600, 17)
        return pixels.count(page.ask(f"colorOf({row})")) / len(pixels)

    assert 0.02 < painted(0) < 0.12 and painted(2000) > 0.95
    assert {"0.2% busy, 99.8% idle, 0.0% waiting", "0.2%", "100.0%"} <= set(page.drawn())


@pytest.fixture
def mishap(open_page):
    """In the log, the consequences come first. All 38 end within a pixel of one another."""
    root, dropped = "ShaderError: refused", {"event": "job.cancelled"}
    return open_page(
        [
            *(failed(job, "JobCancelledError: late", length=job, **dropped) for job in range(32)),
            *(
                failed(job, f"DependencyError: {job}", root, length=job - 12)
                for job in range(32, 37)
            ),
            failed(37, root, length=15, request_id=9),
            event(38, 20e6),
        ]
    )


def test_failures_are_totalled_with_first_causes_first(mishap):
    assert mishap.text("#totals") == "1 done, 6 failed, 32 cancelled"
    assert mishap.texts("#failures .error") == [
        "1 failed: ShaderError: refused",
        "32 cancelled: JobCancelledError: late",
        "5 failed, because of ShaderError: refused",
    ]
    assert mishap.text("#failures .row") == "#37 inc failed request_id=9"
    assert mishap.texts("#failures .more") == ["and 30 more", "and 3 more"]
    for _ in range(2):
        mishap.find("#failures .more").click()
    assert len(set(mishap.texts("#failures .row"))) == 38
    mishap.find("#totals .failed").click()
    assert mishap.text("h2") == "6 jobs found"


def test_failures_are_red_at_any_zoom(mishap):
    red = mishap.ask("theme.failed")
    for _ in range(4):
        for lanes in "queueLane", "streamLane":
            assert mishap.color(*mishap.spot(37, lanes)) == red
        x, _ = mishap.spot(37)
        assert mishap.color(x, mishap.find("#ruler").location["y"] + 22) == red
        mishap.ask("(zoom(1 / 100, jobs.start[37]), draw())")
    assert mishap.text("#range") != "20.8 s in view"
    mishap.press("0")
    mishap.point_at(*mishap.spot(37)).click().perform()
    assert mishap.text("#panel .note").endswith(": failed")


@pytest.mark.parametrize(
    ("sent", "words"), [(11_000, "The host had not yet sent"), (0, "The job was on its way")]
)
def test_a_wait_for_an_idle_queue_is_explained(open_page, sent, words):
    late = event(1, 11_000, 500, queued=0, submitted_at=event(0, sent)["started_at"])
    page = open_page([late, span(2, 1000, 9000), event(3, 0, 11_000, device=1)])
    page.search("#1\n")
    (reason,) = page.texts("#turn p")
    assert reason.startswith(f"Its queue ran nothing for 11 ms of that wait. {words}")
    assert (page.texts("#spans button"), page.texts("#ahead")) == (["#2 decode 9 ms"], [])


def test_spans_that_overlap_each_show_their_names(open_page):
    spans = [span(job, job * 10, 5000, f"decode {job}", stream=job) for job in range(12)]
    page = open_page([*spans, event(12, 5000, 100)])
    assert {"host work", *(each["name"] for each in spans)} <= set(page.drawn())
    assert len({page.spot(row)[1] for row in range(12)}) == 12
    assert "Most of the time went to the host" in page.text("#verdict")
    page.point_at(*page.spot(7)).click().perform()
    assert page.text("#panel").startswith("#7 decode 7 host work: done took 5 ms")


def test_a_sample_is_not_taken_for_an_idle_device(open_page):
    page = open_page(
        event(job, 1000 * job + 900, 100, queued=1000 * job, gpuq_sample=0.1) for job in range(10)
    )
    assert page.text("#summary") == "a sample of 10 jobs in 10 ms"
    assert "This log is a sample: it kept 10% of jobs" in page.text("#verdict")
    assert [words for words in page.drawn() if "%" in words] == ["sampled, about 100.0% busy"]
    page.search("#3\n")
    assert "sample" in page.text("#turn") and "ran nothing" not in page.text("#panel")


def test_a_phone_shows_the_whole_run_and_breaks_no_figure(open_page):
    long = event(5, 8000, 1234, name="a_kernel_with_a_very_long_name_" * 3, device=1)
    page = open_page([*STORY, long], width=375)
    assert all(page.spot(row) for row in range(5))
    assert page.ask("xOf(lastTime) < panes[0].scroller.getBoundingClientRect().right")
    assert {"compute 0", "upload", "stream 1", "hog"} <= set(page.drawn())
    for query in "", "long", "#3\n":
        page.search(query)
        boxes = "[...document.querySelectorAll('header *, footer *, #panel *')]"
        assert page.ask(f"{boxes}.every((e) => e.getBoundingClientRect().right <= 375)")
        figures = "[...document.querySelectorAll('.figure > :nth-child(2), #summary, #range')]"
        lines = "(range.selectNodeContents(e), range.getBoundingClientRect().height)"
        heights = page.ask(f"{figures}.map((e) => ((range) => {lines})(new Range()))")
        assert len(heights) > 2 and max(heights) < 20


@pytest.mark.parametrize("scheme", ["light", "dark"])
def test_names_stay_readable_beside_a_search(open_page, scheme):
    page = open_page(STORY, scheme=scheme)
    page.search("request_id=7")
    for row in 1, 2:  # one that is dimmed, and a match
        left = page.ask(f"Math.ceil(xOf(jobs.start[{row}]))")
        pixels = page.pixels(left + 2, page.spot(row)[1], 30, 13)
        levels = [sum(bytes.fromhex(pixel[1:])) / 3 for pixel in pixels]
        assert max(levels) - min(levels) > 100
    assert page.color(*page.spot(1)) != page.ask("colorOf(1)")
    assert page.color(*page.spot(2)) == page.ask("colorOf(2)")


def test_a_replay_is_drawn_on_each_of_its_devices_and_counted_once(open_page):
    page = open_page([shared_replay()])
    figures = {"10.0% busy, 0.0% idle, 90.0% waiting", "80.0% busy, 10.0% idle, 10.0% waiting"}
    assert figures <= set(page.drawn())
    assert (page.text("h2"), page.text("#totals")) == ("1 job", "1 done")
    assert page.search("replay") == page.search("device 1") == "1 found"
    page.find("#matches button").click()
    assert "the rest of the replay" in page.text("#phases")
    assert page.text("#bound button") == "request_id 7"


def test_messages_keep_their_lines_and_lose_their_backticks(open_page):
    page = open_page([event(1, 0, 10), event(2, 900, 10), failed(3, "KernelError: a\n  x[i] = 1")])
    assert page.text("#verdict code") == "gpuq.span(name)" and "`" not in page.text("#verdict")
    shown = "document.querySelector('.error').innerText"
    assert page.ask(shown) == "1 failed: KernelError: a\n  x[i] = 1"
    page.find("#failures button").click()
    assert page.ask(shown) == "KernelError: a\n  x[i] = 1"


def test_names_stay_text(open_page):
    fields = dict.fromkeys(["name", "kind", "queue", "run", "error", HOSTILE, "__proto__"], HOSTILE)
    fields |= {"gpuq_tenant": HOSTILE, "gpuq_worker": HOSTILE, "event": "job.failed"}
    page = open_page([event(1, 0, 1000, **fields), event(1, 0, 1000), span(2, 0, 9000, HOSTILE)])
    assert "</script><b>" in page.text("#verdict") and "</script><b>" in page.text("#failures")
    assert page.ask("document.querySelectorAll('b, script').length") == 2
    assert page.search("</script><b>") == "2 found"
    page.point_at(*page.spot(0)).click().perform()
    assert page.text("h2") == "#1 </script><b>x\"'\\n\\u001b[2J\\u202e<!--${data}\\ud800"
    assert "__proto__ </script>" in page.text("#bound")
    page.find("#bound button").click()
    assert page.text("#found") == "1 found"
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
