"""The dashboard in a real Chromium, over the real API."""

import json
import os
import re
import shutil
from contextlib import ExitStack
from urllib.parse import urlencode

import numpy as np
import pytest
from playwright.sync_api import expect, sync_playwright
from scipy import stats
from starlette.routing import Mount, Router

from priorflow.stream.columns.texts import Texts
from priorflow.stream.config import parse
from priorflow.stream.serve.app import create_app
from priorflow.stream.serve.backends.cluster import KafkaBackend
from priorflow.stream.serve.backends.memory import MemoryBackend
from priorflow.stream.serve.backends.standings import Standing
from priorflow.stream.serve.http.server import listening
from tests.stream.live import foreign
from tests.stream.serve.troubled import Troubled

pytestmark = pytest.mark.slow

MODELS = {
    "ctr": {"kind": "binary", "topic": "views", "key": "item", "value": "clicks", "trials": "n",
            "time": "ts"},
    "status": {"kind": "categorical", "topic": "requests", "key": ["service", "region"],
               "value": "status", "max_categories": 4096},
    "headline": {"kind": "bandit", "topic": "shown", "key": "story", "arm": "arm",
                 "value": "clicks", "trials": "n", "prior": [1, 1], "max_arms": 4096},
    "errors": {"kind": "binary", "topic": "calls", "value": "failed"},
}  # fmt: skip
START = 1_700_000_000
HOSTILE = [
    "<img src=x onerror=alert(1)>",
    "__proto__",
    "a#b&key=c?d/e+f%20",
    "\u202eשלום עולם",
    "w" * 1000,
]
FLAGS = ["--disable-gpu", "--disable-quic", "--no-first-run", "--disable-background-networking",
         "--disable-component-update", "--disable-sync"]  # fmt: skip
TOKEN = "a-token-for-the-tests"
PATIENCE_MS = 20_000


@pytest.fixture(scope="module")
def browser():
    chromium = shutil.which("chromium")
    if not chromium:
        (pytest.fail if os.environ.get("CI") == "true" else pytest.skip)("no chromium on PATH")
    expect.set_options(timeout=PATIENCE_MS)
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=chromium, args=FLAGS)


class Site:
    """A server with no Kafka, and a page that records what it asks for and complains of."""

    def __init__(self, page, server):
        self.page, self.server = page, server
        self.backend = MemoryBackend(parse({"name": "shop", "models": MODELS}))
        self.url = None
        self.requests, self.errors, self.allowed = [], [], []
        page.on("request", lambda request: self.requests.append(request.url))
        page.on("pageerror", lambda error: self.errors.append(str(error)))
        # Chromium reports breaches of the content security policy here too.
        page.on("console", lambda line: line.type == "error" and self.errors.append(line.text))

    def send(self, topic, *events):
        self.backend.send(topic, Texts.of([json.dumps(event).encode() for event in events]))

    def views(self, item, clicks, n, second=0):
        self.send("views", {"item": item, "clicks": clicks, "n": n, "ts": START + second})

    def open(self, model=None, *key, prefix=""):
        if not self.url:
            app = create_app(self.backend)
            served = Router([Mount(prefix, app)]) if prefix else app
            self.url = self.server.enter_context(listening(served, "127.0.0.1", 0)) + prefix + "/"
        query = urlencode({"model": model, "key": key}, doseq=True)
        self.page.goto(f"{self.url}#{query}" if model else self.url)

    def amend(self, path, **fields):
        """Changes the server's answers, for states that take a broker or many events to reach."""
        self.page.unroute_all(behavior="wait")
        self.page.route(
            re.compile(rf"/v1/{path}(\?|$)"),
            lambda route: route.fulfill(json=route.fetch().json() | fields),
        )

    def __call__(self, selector):
        return self.page.locator(selector)

    def fits(self):
        return self.page.evaluate("document.documentElement.scrollWidth <= innerWidth")

    def paints(self, figure, colour):
        """Whether a chart has pixels of one of the stylesheet's colours."""
        return self(f"#{figure} canvas").evaluate(
            """(canvas, name) => {
                const hex = getComputedStyle(canvas).getPropertyValue(name).trim().slice(1);
                const rgba = [...hex.match(/../g).map((byte) => parseInt(byte, 16)), 255];
                const {data} = canvas.getContext("2d")
                    .getImageData(0, 0, canvas.width, canvas.height);
                return data.some((_, at) => at % 4 == 0 && rgba.every((v, i) => data[at + i] == v));
            }""",
            f"--{colour}",
        )


@pytest.fixture
def site(browser, monkeypatch):
    monkeypatch.delenv("PRIORFLOW_TOKEN", raising=False)
    with ExitStack() as server, browser.new_context(timezone_id="UTC") as context:
        context.set_default_timeout(PATIENCE_MS)
        site = Site(context.new_page(), server)
        yield site
        site.page.unroute_all(behavior="ignoreErrors")
    assert site.requests
    assert [url for url in site.requests if not url.startswith(site.url)] == []
    assert [line for line in site.errors if not any(part in line for part in site.allowed)] == []


def test_it_opens_on_the_first_key_behind_a_path_prefix(site):
    site.views("boots", 3, 10)
    site.views("scarf", 5, 10)
    site.views("boots", "maybe", 10)
    site.open(prefix="/team/stats")
    expect(site("#status")).to_have_text("Live")
    expect(site("#summary h2")).to_have_text("boots")
    lower, upper = stats.beta(4, 8).interval(0.95)
    expect(site(".headline")).to_have_text(f"{4 / 12:.1%}95% interval {lower:.1%} – {upper:.1%}")
    assert site.page.url == site.url + "#model=ctr&key=boots"
    expect(site(".model strong")).to_have_text(list(MODELS))
    expect(site(".model[aria-current]")).to_contain_text("Keys2Rejected1")
    expect(site("#rejections li")).to_contain_text(["clicks"])
    assert "maybe" not in site("body").inner_text()

    # The bars' scale ends at 80%, the first round rate past scarf's interval.
    track = site(".row .bar").first.bounding_box()
    bar = site(".row .interval").first.bounding_box()
    ends = np.array([bar["x"], bar["x"] + bar["width"]]) - track["x"]
    assert ends / track["width"] == pytest.approx([lower / 0.8, upper / 0.8], abs=0.005)

    site("#density .u-over").hover()
    expect(site("#density .hint")).to_contain_text("Density")
    height, rate = map(float, re.findall(r"[\d.]+", site("#density .hint").inner_text()))
    assert height == pytest.approx(stats.beta(4, 8).pdf(rate / 100), rel=0.01)


def test_it_updates_live_and_leaves_the_reader_alone(site):
    for item, clicks in [("hat a", 1), ("hat b", 2), ("hat c", 3)]:
        site.views(item, clicks, 10)
    site.page.set_viewport_size({"width": 1280, "height": 500})
    site.open("ctr", "hat c")
    expect(site("#course .empty")).to_be_visible()
    site("#sort").select_option(label="Highest rate")
    site("#search").fill("hat")
    expect(site(".row .key")).to_have_text(["hat c", "hat b", "hat a"])
    site(".row").last.focus()
    site("#summary h2 bdi").evaluate("node => getSelection().selectAllChildren(node)")
    site.page.evaluate("scrollTo(0, 40)")

    site.views("hat a", 90, 90, second=1)
    site.views("hat c", 0, 90, second=1)
    expect(site(".row .key")).to_have_text(["hat a", "hat b", "hat c"])
    expect(site(".headline b")).to_have_text(f"{4 / 102:.1%}")
    expect(site("#course canvas")).to_be_visible()
    expect(site(".row").first).to_be_focused()
    expect(site("#search")).to_have_value("hat")
    assert site.page.evaluate("[getSelection().toString(), scrollY]") == ["hat c", 40]


def test_keys_are_searched_sorted_and_paged(site):
    items = [f"item-{number:02}" for number in range(25)]
    for number, item in enumerate(items):
        site.views(item, 1, 10 + number)
    site.open()
    keys = site(".row .key")
    expect(keys).to_have_text(items[:10])
    for button, start in [("next", 10), ("next", 20), ("previous", 10)]:
        site(f"#{button}").press("Enter")
        expect(keys).to_have_text(items[start : start + 10])
        expect(site("#range")).to_have_text(f"{start + 1}–{min(start + 10, 25)} of 25")
        expect(site("#next")).to_be_enabled(enabled=start < 20)
    site("#sort").select_option(label="Most trials")
    expect(keys).to_have_text(items[::-1][:10])
    site("#search").fill("ITEM-2")
    expect(keys).to_have_text(items[:19:-1])
    site("#search").fill("socks")
    expect(site("#no-keys")).to_contain_text("No key contains “socks”")
    expect(site("#summary h2")).to_have_text("item-00")


def test_links_and_back_reach_list_keys_and_null_keys(site):
    site.views("boots", 3, 10)
    site.send("requests", {"service": "search", "region": "eu/1", "status": 200})
    site.send("calls", {"failed": True})
    site.open()
    title = site("#summary h2")
    expect(title).to_have_text("boots")
    site(".model[data-id=status]").press("Enter")
    expect(title).to_have_text("search / eu/1")
    site(".model[data-id=errors]").click()
    expect(title).to_have_text("All events")
    expect(site(".headline b")).to_have_text("66.7%")
    site.page.go_back()
    site.page.reload()
    expect(title).to_have_text("search / eu/1")
    site.page.go_back()
    expect(title).to_have_text("boots")


def test_a_slow_round_is_awaited_or_abandoned_and_a_hidden_tab_asks_nothing(site):
    for item in "abc":
        site.views(item, 1, 10)
    site.page.clock.install()
    site.open()
    expect(site("#summary h2")).to_have_text("a")
    site.page.route("**/posterior?key=b", lambda route: None)  # never answered
    with site.page.expect_request("**/posterior?key=b"):
        site(".row").nth(1).click()
    rounds = site.requests.count(site.url + "v1/models")
    site.page.clock.run_for(3000)
    assert site.requests.count(site.url + "v1/models") == rounds

    with site.page.expect_event(
        "requestfailed", lambda request: request.url.endswith("/posterior?key=b")
    ):
        site(".row").nth(2).click()
    expect(site("#summary h2")).to_have_text("c")

    hide = """hidden => {
        Object.defineProperty(document, "hidden", {value: hidden, configurable: true});
        document.dispatchEvent(new Event("visibilitychange"));
    }"""
    site.page.evaluate(hide, True)
    site.views("c", 10, 10, second=1)
    rounds = site.requests.count(site.url + "v1/models")
    site.page.clock.run_for(5000)
    expect(site(".headline b")).to_have_text(f"{2 / 12:.1%}")
    assert site.requests.count(site.url + "v1/models") == rounds
    site.page.evaluate(hide, False)
    expect(site(".headline b")).to_have_text(f"{12 / 22:.1%}")


@pytest.mark.parametrize("width", [1280, 375])
def test_users_text_stays_text_and_fits(site, width):
    site.page.set_viewport_size({"width": width, "height": 700})
    for text in HOSTILE:
        site.views(text, 1, 10)
        site.send("requests", {"service": HOSTILE[0], "region": HOSTILE[-1], "status": text})
        site.send("shown", {"story": HOSTILE[-1], "arm": text, "clicks": 1, "n": 10})
    alert = {"model": "headline", "key": HOSTILE[-1], "type": "winner", "time": None, "n": 1}
    site.amend("alerts", alerts=[alert | {"arm": text} for text in HOSTILE])
    site.open()
    for text in HOSTILE:
        site(".row").filter(has_text=text).click()
        expect(site("#summary h2")).to_have_text(text)
        expect(site("#summary h2")).to_be_in_viewport()
        expect(site("#summary dl")).to_contain_text("Trials10")
        assert site.fits()
    for model, names in [("status", ".mix bdi"), ("headline", ".arms bdi")]:
        site.open(model)
        expect(site(names)).to_have_count(len(HOSTILE))
        assert sorted(site(names).all_text_contents()) == sorted(HOSTILE)
        assert site.fits()
        assert site(".row .key bdi").first.bounding_box()["width"] > 50
    expect(site(".alert p bdi")).to_have_text(HOSTILE)
    expect(site("main img")).to_have_count(0)


def test_a_wide_mix_shows_its_top_and_the_unseen(site):
    statuses = ["ok"] * 6000 + [f"code {number}" for number in range(1999)]
    site.send("requests", *({"service": "s", "region": "r", "status": s} for s in statuses))
    site.open("status")
    expect(site(".mix li")).to_have_count(21)
    # 7,999 events, 2,000 categories and the unseen.
    lower, upper = stats.beta(6001, 3999).interval(0.95)
    expect(site(".mix li").first).to_have_text(f"ok{lower:.1%} – {upper:.1%}60.0%")
    expect(site(".mix li").last).to_contain_text(re.compile(r"Unseen.*0\.010%$"))
    expect(site("#parts")).to_contain_text("The top 20 of 2,000 categories")


def test_a_bandit_shows_its_arms_and_its_winner(site):
    arms = [{"story": "s", "arm": f"arm {i}", "clicks": 10, "n": 100} for i in range(2000)]
    site.send("shown", *arms[:2])
    site.open("headline")
    expect(site(".headline")).to_contain_text("No winner yet")
    expect(site("[data-label='P(best)']")).to_have_text(["50.0%", "50.0%"])
    assert [site.paints("density", f"series-{slot}") for slot in (1, 2)] == [True, False]

    site.send("shown", *[{"story": "s", "arm": "bold", "clicks": 50, "n": 100}, *arms[:2]] * 200)
    expect(site(".headline")).to_have_text("Winnerbold")
    expect(site("[data-label=Share]")).to_have_text(["99.3%", "0.3%", "0.3%"])
    expect(site(".alert").filter(has_text="bold is the best arm")).to_have_count(1)

    site.send("shown", *arms)
    expect(site("#parts")).to_contain_text("Of 2,001 arms, the chart shows the top 6")
    expect(site(".arms tbody tr")).to_have_count(20)


def test_alerts_are_worded_linked_and_marked_on_the_course(site):
    site.views("anorak", 1, 10)
    for second in range(60):
        site.views("boots", 10 if second < 50 else 60, 100, second)
    site.open()
    expect(site(".alert")).to_contain_text([re.compile("Drift up.*ctr · boots.*rose from 10")])
    site("#own-alerts").check()
    expect(site("#no-alerts")).to_contain_text("No alerts for this key")
    site("#own-alerts").uncheck()
    site(".alert").click()
    expect(site("#summary h2")).to_have_text("boots")
    expect(site("#course .hint")).to_contain_text("1 alert")
    assert site.paints("course", "warn")
    assert site.paints("course", "series-0")

    moves = {"200": {"before": 0.9, "after": 0.8}, "503": {"before": 0.0, "after": 0.15}}
    resolved = {"type": "resolved", "closes": "drift", "peak": None}
    closed = "is closed, as the key was removed or its settings changed."
    sentences = {
        "The rate of b fell from 20.0% to roughly 0.50%.": {
            "type": "drift", "direction": "down", "arm": "b", "before": 0.2, "after": 0.005},
        "503 rose from 0.0% to roughly 15.0%. 200 fell from 90.0% to roughly 80.0%.": {
            "type": "drift", "categories": moves},
        "418 appeared for the first time.": {"type": "new_category", "category": "418"},
        "At 4.0%, the recent rate is past its alert line.": {
            "type": "threshold", "probability": 0.04},
        "At 0.00012%, the recent rate is back within its alert line.": {
            "type": "recovered", "probability": 1.2e-6},
        "Backfill: At 4.0%, the recent share of 500 is past its alert line of 2.0%.": {
            "type": "threshold", "probability": 0.04, "line": 0.02, "category": "500",
            "backfill": True},
        "The recent rate is back within its alert line of 2.0%. At its worst it was 9.0%.": {
            "type": "recovered", "probability": None, "line": 0.02, "peak": 0.09},
        f"The incident of the rate past its alert line of 2.0% {closed}": {
            "type": "recovered", "probability": None, "line": 0.02, "outcome": "unwatched"},
        "The rate of b is back to what is expected. At its worst it was 0.0%.": {
            **resolved, "outcome": "back", "arm": "b", "peak": 0},
        "The rate has stayed at a new level, which is now expected.": {
            **resolved, "outcome": "new_level"},
        f"The drift in the share of 500 {closed}": {
            **resolved, "outcome": "unwatched", "category": "500"},
        "No event has come since 3 Feb 2020, 04:00:00.": {
            "type": "silence", "since": "2020-02-03T04:00:00Z"},
        "Events are coming again.": {**resolved, "closes": "silence", "outcome": "back"},
        f"The silence {closed}": {**resolved, "closes": "silence", "outcome": "unwatched"},
    }  # fmt: skip
    alert = {"model": "errors", "key": None, "time": "2020-02-03T04:05:06Z", "n": 1}
    site.amend("alerts", alerts=[alert | fields for fields in sentences.values()])
    expect(site(".alert p")).to_have_text(list(sentences))
    expect(site(".alert time").first).to_have_text("3 Feb 2020, 04:05:06")


def test_a_key_shows_its_incidents_and_its_recent_rate_beside_the_all_time_one(site):
    troubled = Troubled()
    troubled.break_each_kind()
    site.backend = troubled.backend
    site.open("errors", "a")
    expect(site(".incidents li")).to_have_text([
        re.compile(r"Drift up The rate has been higher than expected since 14 Nov 2023.*worst"),
        re.compile(r"Past the line The rate has been past its alert line of 30.0% since"),
    ])  # fmt: skip
    recent = site.backend.view.posterior("errors", "a")["recent"]
    expect(site(".recent")).to_have_text(
        f"Recent rate: {recent['probability']:.1%} in the latest {recent['n']:,} trials, "
        f"against {recent['expected']:.1%} expected."
    )
    expect(site("#summary .span")).to_have_text("All-time estimate")
    expect(site(".headline b")).to_have_text("18.3%")

    troubled.calls({"a": 10}, 600)
    expect(site(".incidents")).to_have_count(0)
    expect(site(".alert").filter(has_text="is back to what is expected")).to_have_count(1)
    site.open("status")
    expect(site(".incidents li")).to_contain_text(["Mix changed The share of"])
    expect(site(".recent")).to_contain_text("Recent share of")
    site.open("routes")
    expect(site(".incidents li")).to_contain_text(["The rate of new has been higher"])
    expect(site(".recent")).to_contain_text("Recent rate of all arms")


def test_empty_states_say_what_to_do(site):
    site.open()
    expect(site("#no-keys")).to_have_text("No events yet. Send some to the topic views.")
    expect(site("#summary")).to_contain_text("priorflow send -c CONFIG views FILE")
    expect(site("#no-alerts")).to_contain_text("No alerts yet")
    site.open("ctr", "unheard of")
    expect(site("#summary")).to_contain_text("this is the prior")
    site.open("headline", "unheard of")
    expect(site("#summary")).to_contain_text("No arms yet")
    site.open("gone")
    expect(site("#summary")).to_contain_text("no model gone")
    site.allowed = ["status of 4"]
    site.open("status", "one part of two")
    expect(site("#summary")).to_contain_text("This key cannot be shown")
    expect(site("#status")).to_have_text("Live")


def test_it_says_when_the_figures_are_not_live(site):
    site.views("boots", 3, 10)
    site.amend("models", ready=False, staleness=None, problem="no broker answers")
    site.open()
    expect(site("#status")).to_have_text("Not ready")
    expect(site("#notice")).to_contain_text("no broker answers")
    site.amend("models", staleness=42.0)
    expect(site("#status")).to_have_text("Stale")
    expect(site("#notice")).to_contain_text("42 s old")
    site.amend("models", problem="a record in shop.control is damaged")
    expect(site("#status")).to_have_text("Problem")
    expect(site("#notice")).to_contain_text("a record in shop.control is damaged")
    site.page.unroute_all(behavior="wait")
    expect(site("#notice")).to_be_hidden()

    site.allowed = ["net::ERR_"]
    site.server.close()
    expect(site("#status")).to_have_text("Disconnected")
    expect(site(".headline b")).to_have_text("33.3%")
    port = int(site.url.rstrip("/").rpartition(":")[2])
    site.server.enter_context(listening(create_app(site.backend), "127.0.0.1", port))
    expect(site("#status")).to_have_text("Live")


def test_it_says_when_no_worker_reads_the_events(site):
    site.views("boots", 3, 10)
    for _ in range(2):
        site.backend.standings.add(dict.fromkeys(MODELS, Standing(read=0, lag=7)))
    site.open()
    expect(site("#status")).to_have_text("Not learning")
    expect(site("#notice")).to_contain_text("priorflow run")
    site.views("boots", 3, 10)
    expect(site("#status")).to_have_text("Live")


def test_a_paused_model_says_why_and_no_worker_is_blamed_for_it(site):
    reason, stuck = f"the topic {HOSTILE[0]}{HOSTILE[-1]} does not exist", Standing(read=0, lag=7)
    standings = dict.fromkeys(MODELS, Standing(0, 0)) | {"ctr": stuck._replace(paused=reason)}
    for _ in range(2):
        site.backend.standings.add(standings | {"errors": stuck})
    site.page.set_viewport_size({"width": 375, "height": 700})
    site.open("ctr")
    expect(site(".model .paused")).to_have_text([f"Paused: {reason}"])
    expect(site(".model[data-id=ctr]")).to_contain_text("Paused")
    expect(site("#paused")).to_contain_text(f"ctr is pausedIt learns nothing for now: {reason}")
    expect(site("main img")).to_have_count(0)
    assert site.fits()
    # The notice names the first model that lacks a worker, and `ctr` comes before `errors`.
    expect(site("#notice")).to_contain_text("errors has events that no worker is reading")
    site.backend.standings.add(standings)
    expect(site("#status")).to_have_text("Live")
    site(".model[data-id=status]").click()
    expect(site("#paused")).to_be_hidden()
    site.views("boots", 3, 10)
    expect(site(".model .paused")).to_have_count(0)


def test_foreign_messages_leave_the_page_whole(site, service):
    service.emit("k1")
    service.flush()
    service.drain()
    foreign.scatter(service)
    novel = foreign.ALERT | {"type": "novel", "probability": {"valueOf": 0, "toString": 0}}
    service.peer.put(service.topic("alerts"), json.dumps(novel))
    site.backend = site.server.enter_context(KafkaBackend(service.config()))
    site.allowed = ["status of 503"]  # until the server has read the alerts
    site.open()
    expect(site(".alert")).to_have_text([re.compile("^novel.*rate · k1$")])
    expect(site(".row .key")).to_have_text(["k1"])
    expect(site(".headline b")).to_have_text(f"{2 / 3:.1%}")
    expect(site(".model")).to_contain_text("Keys1Rejected0")
    expect(site("#status")).to_have_text("Live")


def test_it_asks_for_the_token_once_a_tab(site, monkeypatch):
    monkeypatch.setenv("PRIORFLOW_TOKEN", TOKEN)
    site.allowed = ["status of 401"]
    site.views("boots", 3, 10)
    site.open()
    expect(site("#token")).to_be_focused()
    expect(site("#refused")).to_be_hidden()
    site.page.keyboard.type("wrong\n")
    expect(site("#refused")).to_be_visible()
    site.page.keyboard.type(TOKEN + "\n")
    expect(site("#summary h2")).to_have_text("boots")
    site.page.reload()
    expect(site("#summary h2")).to_have_text("boots")
    assert not any(TOKEN in url for url in [*site.requests, site.page.url])
    assert site.page.evaluate("[localStorage.length, document.cookie]") == [0, ""]


def test_a_link_may_bring_the_token_which_then_leaves_the_address(site, monkeypatch):
    monkeypatch.setenv("PRIORFLOW_TOKEN", "the-token-for-writing")
    monkeypatch.setenv("PRIORFLOW_READ_TOKEN", TOKEN)
    site.views("boots", 3, 10)
    site.url = site.server.enter_context(listening(create_app(site.backend), "127.0.0.1", 0)) + "/"
    site.page.goto(f"{site.url}#token={TOKEN}")
    expect(site("#summary h2")).to_have_text("boots")
    assert TOKEN not in site.page.url


def test_the_docs_page_tries_a_request_with_nothing_from_outside(site):
    site.open()
    site.page.goto(f"{site.url}docs")
    site(".opblock-summary-path[data-path='/v1/models']").click()
    site.page.get_by_role("button", name="Try it out").click()
    site.page.get_by_role("button", name="Execute").click()
    expect(site(".live-responses-table")).to_contain_text('"name": "shop"')


def test_text_has_contrast_and_charts_follow_the_colour_scheme(site):
    def luminance(name):
        script = "(node, name) => getComputedStyle(node).getPropertyValue(name)"
        rgb = np.array(list(bytes.fromhex(site("body").evaluate(script, f"--{name}")[1:]))) / 255
        linear = np.where(rgb <= 0.04045, rgb / 12.92, ((rgb + 0.055) / 1.055) ** 2.4)
        return linear @ [0.2126, 0.7152, 0.0722]

    site.views("boots", 3, 10)
    site.open()
    for scheme, trials in [("light", 20), ("dark", 30)]:
        site.page.emulate_media(color_scheme=scheme)
        site.views("boots", 3, 10)
        expect(site("#summary dl")).to_contain_text(f"Trials{trials}")
        assert (luminance("page") < 0.5) == (scheme == "dark")
        assert site.paints("density", "series-0")
        for ink in ["text", "muted", "accent", "good", "warn", "bad"]:
            for paper in ["page", "panel"]:
                darker, lighter = sorted([luminance(ink), luminance(paper)])
                assert (lighter + 0.05) / (darker + 0.05) >= 4.5, (scheme, ink, paper)


def test_the_density_is_scipys_and_its_chart_covers_the_posterior(site):
    site.open()
    for alpha, beta in [(1, 1), (4, 8), (1, 50), (0.5, 0.5), (0.01, 300), (2000, 0.3), (1.01, 2),
                        (3e8, 7e8), (1200, 1e9), (1, 1e6), (1e9, 1200), (1e12, 1e12)]:  # fmt: skip
        peer = stats.beta(alpha, beta)
        posterior = {"alpha": alpha, "beta": beta, "probability": peer.mean(),
                     "interval": list(peer.interval(0.95))}  # fmt: skip
        rates, heights, peak = site.page.evaluate(
            """async (posterior) => {
                const {density, grid, peak} = await import("./static/beta.js");
                return [grid(posterior), grid(posterior).map(density(posterior)), peak(posterior)];
            }""",
            posterior,
        )
        assert heights == pytest.approx(peer.pdf(rates), rel=1e-7, abs=0), (alpha, beta)
        assert peer.cdf(rates[-1]) - peer.cdf(rates[0]) > 0.97
        assert 0 < peak < np.inf


def test_extreme_posteriors_are_drawn_and_read(site):
    for second in range(2):
        site.views("rare", 500, 5 * 10**8, second)
        site.views("sure", 2 * 10**8, 2 * 10**8, second)
        site.views("huge", 15 * 10**10, 5 * 10**11, second)
    for item, mean in [("rare", "0.000100%"), ("sure", "99.99999975%"), ("huge", "30.00000%")]:
        site.open("ctr", item)
        expect(site(".headline b")).to_have_text(mean)
        assert site.paints("density", "series-0")
        assert site.paints("course", "series-0")
