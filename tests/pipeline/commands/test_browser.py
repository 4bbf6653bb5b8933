"""Pages in a real browser, with markup wherever a user's text can be."""

import json
import shutil

import pytest
from playwright.sync_api import sync_playwright

import pipeline
from tests.audits import answered, corpus_rows, read_sheet, write_sheet
from tests.openai_server import openai_server
from tests.tiny import LABELS, tiny_dual, write_parquet

MARKUP = "\"'></q></td></title></script><img class=injected src=//x.invalid onerror=alert(1)>{{7*7}}"
WIDTHS = {"laptop": 1280, "phone": 375}
# With these it looks up no name and opens no connection of its own.
OFFLINE = [
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-sync",
    "--disable-quic",
    "--disable-gpu",
    "--no-first-run",
    "--host-resolver-rules=MAP * ~NOTFOUND",
]


@pytest.fixture(scope="module")
def browser():
    if not (program := shutil.which("chromium") or shutil.which("chromium-browser") or shutil.which("google-chrome")):
        pytest.skip("Chromium is not installed.")
    with sync_playwright() as playwright, playwright.chromium.launch(executable_path=program, args=OFFLINE) as running:
        yield running


@pytest.fixture
def visit(browser):
    """Open a file, and check what holds for every page: it fits any width, loads nothing, and keeps markup as text."""
    page = browser.new_page(offline=True)
    page.set_default_timeout(20_000)
    problems = []
    page.on("dialog", lambda dialog: (problems.append(dialog.message), dialog.dismiss()))
    page.on("pageerror", lambda error: problems.append(error))
    page.on("console", lambda message: message.type == "error" and problems.append(message.text))
    page.on("request", lambda request: request.url.startswith(("file:", "data:")) or problems.append(request.url))

    def opened(file):
        page.goto(file.as_uri())
        for name, width in WIDTHS.items():
            page.set_viewport_size({"width": width, "height": 800})
            assert page.evaluate("document.documentElement.scrollWidth") <= width, name
        assert MARKUP in page.inner_text("body")
        assert not page.locator(".injected").count()
        assert page.evaluate("[...document.images].every(image => image.naturalWidth)")
        return page

    yield opened
    page.close()
    assert problems == []


def test_the_report(visit, tmp_path, word_model):
    rows = corpus_rows(400)
    rows["text"] = [f"{text} {MARKUP}" for text in rows["text"]]
    rows[MARKUP] = [f"{MARKUP} {label}" for label in rows["truth"]]
    others = {f"{MARKUP}{word}": word for word in ("goal", "soup", "moon", "team", "oven", "star")}
    labels = {id_: id_ for id_ in LABELS} | others | {"unused": MARKUP}
    output = tmp_path / "out"
    corpus = write_parquet(tmp_path / "a.parquet", rows)
    pipeline.score(corpus, labels, output, model=word_model, keep_all=True, track=False, runner="local")
    pipeline.report(output, review=(sheet := tmp_path / "a.csv"), pick="audit")
    write_sheet(sheet, answered(read_sheet(sheet)))
    for column in (MARKUP, "opened"):
        pipeline.report(output, tmp_path / "a.html", title=MARKUP, checked=sheet, by=column)
        page = visit(tmp_path / "a.html")
        assert page.title() == page.inner_text("h1") == MARKUP
        assert column in page.inner_text("#trend h2")

    page.fill("#filter", "}}moon")
    [shown] = page.locator("#labels details:visible").all()
    shown.locator("summary").click()
    assert shown.locator("q").first.inner_text().endswith(MARKUP)
    page.emulate_media(media="print")
    assert page.locator(".trust").is_visible()
    assert not page.locator("nav").is_visible()


def test_the_map_of_groups(visit, tmp_path):
    encoder = tiny_dual(tmp_path / "encoder", max_length=128)  # with room for the markup as a label
    corpus = write_parquet(tmp_path / "a.parquet", {"text": [f"{text} {MARKUP}" for text in corpus_rows(90)["text"]]})
    name = MARKUP[:59]
    with openai_server(lambda question: json.dumps({"name": name, "labels": ["1"]})):  # such ids go by number
        options = {"encoder": encoder, "teacher": "openai:a", "teacher_sample": 10, "report": tmp_path / "map.html"}
        result = pipeline.discover(corpus, [MARKUP, f"{MARKUP}!"], tmp_path / "groups.csv", **options)
    page = visit(tmp_path / "map.html")
    assert page.locator("#map circle").count() == len(result.groups) > 5
    page.locator("#map a").last.click()
    card = page.locator(".card:target")
    assert card.locator("q").all_inner_texts() == result.groups[-1].texts
    assert name in card.locator(".hint").inner_text()
    assert MARKUP in card.locator("h3").inner_text()
