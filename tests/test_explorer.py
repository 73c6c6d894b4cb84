"""The explorer in a real headless Chromium. Set $PGL_HIN_SCREENSHOTS to a folder to see it."""

import json
import os
import re
import shutil
from contextlib import ExitStack
from pathlib import Path

import pytest
import served
from served import CHINESE, MARKUP, MARKUP_KIND, TOKEN, running

import pgl_hin as hin
from pgl_hin.serving.http.app import create_app

if not (CHROMIUM := shutil.which("chromium") or shutil.which("chromium-browser")):
    pytest.skip("the explorer's browser tests need chromium on the PATH", allow_module_level=True)
playwright = pytest.importorskip("playwright.sync_api")
expect = playwright.expect
expect.set_options(timeout=60_000)

OFFLINE = ["--disable-gpu", "--disable-quic", "--disable-background-networking", "--disable-sync"]
DESKTOP, PHONE = {"width": 1280, "height": 800}, {"width": 360, "height": 740}


@pytest.fixture(scope="module")
def browser():
    with playwright.sync_playwright() as driver:
        yield driver.chromium.launch(executable_path=CHROMIUM, args=OFFLINE)


@pytest.fixture
def explore(browser, tmp_path, request):
    """Opens a model's page. No script may fail, break the policy, or call another server."""
    faults, pages = [], []

    def explore(model, files=None, token=None, **looks):
        model.save(tmp_path / "run", files)
        address = stack.enter_context(running(create_app(tmp_path / "run", token=token)))
        pages.append(page := stack.enter_context(browser.new_page(**looks)))
        page.set_default_timeout(60_000)
        page.on("pageerror", lambda error: faults.append(error))
        page.on("console", lambda m: "Content Security" in m.text and faults.append(m.text))
        page.on("request", lambda r: r.url.startswith(address) or faults.append(r.url))
        page.on("response", lambda r: r.status >= 500 and faults.append(r.url))
        page.goto(address)
        return page

    with ExitStack() as stack:
        yield explore
        for page in pages:
            if folder := os.environ.get("PGL_HIN_SCREENSHOTS"):
                page.screenshot(path=Path(folder, f"{request.node.name}.png"), full_page=True)
            assert page.evaluate("window.ran") is None
            assert page.locator("main img, main b, main i, #matches img").count() == 0
    assert faults == []


def search(page, words, name):
    page.get_by_role("combobox", name="Search").fill(words)
    expect(page.locator("#matches [aria-selected=true] .name")).to_have_text(name)
    page.keyboard.press("Enter")
    expect(page.locator("#node h2")).to_have_text(name)


def listed(page, title):
    return page.get_by_role("region", name=title).locator(".answers .row > .name")


def hover_over(page, node_id, name):
    """Zoom in, since dots overlap, and try again if the map is redrawn meanwhile."""
    zoom_to = """async (id) => {
        const plot = document.querySelector("#plot"), box = plot.getBoundingClientRect();
        const { x, y } = plot.data.flatMap((trace) => trace.customdata).find((n) => n?.id === id);
        const near = (value) => [value - 0.01, value + 0.01];
        await Plotly.relayout(plot, { "xaxis.range": near(x), "yaxis.range": near(y) });
        return [box.x + plot._fullLayout.xaxis.l2p(x), box.y + plot._fullLayout.yaxis.l2p(y)];
    }"""
    for _ in range(20):
        x, y = page.evaluate(zoom_to, node_id)
        page.mouse.move(x + 60, y)
        page.mouse.move(x, y, steps=3)
        page.wait_for_timeout(300)
        if page.locator("#tooltip:visible .name").all_text_contents() == [name]:
            return x, y
    pytest.fail(f"The map shows no tooltip for {node_id}")


def test_a_tour_of_a_recommender(explore, monkeypatch):
    monkeypatch.setattr("pgl_hin.base.registry._registered", {"name_reader": served.NameReader})
    training, test = hin.hold_out(served.shop(), ("user", "buy", "item"), ratio=0.1)
    model = served.NameReader(embed_size=8, threads=1, verbose=False).fit(training)
    links = hin.evaluate_links(model, test)
    page = explore(model, {"metrics.json": json.dumps({"links": links}).encode()}, viewport=DESKTOP)
    python = hin.Recommender(model)
    expect(page.locator("#map-status")).to_contain_text("t-SNE of")

    search(page, "龙井", CHINESE)
    similar = python.most_similar("i0", 8, node_type="item")
    expect(listed(page, "Similar")).to_have_text(list(similar.names[0]))
    expect(page.get_by_role("region", name="Neighbours").get_by_role("link").first).to_be_visible()
    page.get_by_role("button", name=f"Add {CHINESE}").first.click()
    search(page, "<b>", MARKUP)
    expect(page.locator("#plot .annotation-text")).to_have_text(MARKUP[:32] + "…")
    page.get_by_role("button", name=f"Add {MARKUP}").first.click()

    page.get_by_role("tab", name="Visitor").click()
    answers = listed(page, "Recommended")
    expect(answers).to_have_text(list(python.for_history([["i0", "i1"]], 8).names[0]))
    expect(page.locator("#visitor .reasons").first).to_contain_text(re.compile("龙井|<b>mug"))
    page.locator("#visitor").get_by_text("Why", exact=True).nth(1).click()
    expect(page.locator("#visitor .reasons").nth(1)).to_contain_text("add up")
    page.get_by_text("Filters").click()
    page.get_by_label("kind", exact=True).select_option(MARKUP_KIND)
    page.get_by_label("price max").fill("30")
    where = {"kind": MARKUP_KIND, "price": {"max": 30}}
    expect(answers).to_have_text(list(python.for_history([["i0", "i1"]], 7, where=where).names[0]))
    page.get_by_role("button", name="Clear").click()
    page.get_by_label("Query", exact=True).and_(page.locator("input")).fill("thing 9")
    expect(answers).to_have_text(list(python.for_text(["thing 9"], 8, where=where).names[0]))

    page.get_by_role("tab", name="Scores").click()
    for name, scores in links["scores"].items():
        row = page.get_by_role("row").filter(has_text=model.name if name == "model" else name)
        expect(row.first).to_contain_text(f"{scores['ndcg']:.3f}")

    page.get_by_label("Colour").select_option("price")
    expect(page.locator("#legend button").first).to_contain_text("0 to ")
    page.get_by_label("Colour").select_option("kind")
    page.get_by_label("Show", exact=True).select_option("item")
    expect(page.locator("#legend button")).to_have_text(sorted(served.KINDS))
    search(page, "u0", "u0")
    expect(answers).to_have_text(list(python.recommend(["u0"], 8, where=where).names[0]))
    point = hover_over(page, "i1", MARKUP)
    page.mouse.click(*point)
    expect(page.locator("#node h2")).to_have_text(MARKUP)
    page.go_back()
    expect(page.locator("#node h2")).to_have_text("u0")


def test_the_keyboard_alone_on_a_phone_with_a_token(explore):
    page = explore(served.vectors(), token=TOKEN, viewport=PHONE, color_scheme="dark")
    keyboard = page.keyboard

    def tab_to(selector):
        for _ in range(200):
            keyboard.press("Tab")
            if page.evaluate("(s) => document.activeElement.matches(s)", selector):
                return
        pytest.fail(f"Tab does not reach {selector}")

    expect(page.get_by_label("Token")).to_be_focused()
    keyboard.type("wrong\n")
    expect(page.get_by_text("That token was refused.")).to_be_visible()
    keyboard.press("ControlOrMeta+a")
    keyboard.type(TOKEN + "\n")
    expect(page.locator("#map-status")).to_contain_text(re.compile("^t-SNE of"))

    keyboard.type("/mug\n")
    expect(page.locator("#node h2")).to_be_focused()
    expect(page.locator("#node h2")).to_have_text(MARKUP)
    assert page.evaluate("document.documentElement.scrollWidth") == PHONE["width"]
    tab_to("button.add")
    keyboard.press("Enter")

    tab_to("#plot")
    view = "document.querySelector('#plot').layout.xaxis.range"
    left, right = page.evaluate(view)
    keyboard.press("+")
    keyboard.press("ArrowRight")
    new_left, new_right = page.evaluate(view)
    assert new_right - new_left == pytest.approx((right - left) / 1.5)
    assert new_left + new_right > left + right

    tab_to("#node-tab")
    keyboard.press("ArrowRight")
    expect(page.get_by_role("button", name=f"Remove {MARKUP}")).to_be_visible()
    expect(listed(page, "Recommended")).to_have_count(8)
    tab_to("#visitor button.add")
    keyboard.press("Enter")
    expect(page.locator("#history-count")).to_have_text("2")
    expect(page.locator("#visitor button.add").first).to_be_focused()
    assert page.evaluate(view) == [new_left, new_right]
    assert page.evaluate("document.documentElement.scrollWidth") == PHONE["width"]


def test_label_probabilities(explore):
    model = hin.GNetMine().fit(served.shop())
    page = explore(model, viewport=DESKTOP)
    search(page, "u13", "u13")
    best = page.locator(".probabilities li").first
    expect(best).to_contain_text(MARKUP_KIND)
    expect(best).to_contain_text(f"{model.probabilities('user')[13].max():.1%}")
    expect(page.get_by_role("tab", name="Visitor")).to_be_hidden()
    expect(page.locator("#legend button")).to_have_count(4)
