"""The page in a real browser. It opens local files only."""

import shutil

import numpy as np
import pytest

import mpgraph as mp

pytestmark = pytest.mark.slow
G = mp.Graph([(0, 2), (1, 2), (2, 0)])
H = np.array([1.0, 5.0, 3.0])


def two_rounds():
    return mp.walkthrough(G, lambda src, dst, edge: src, "sum", H, rounds=2, gradients=True)


@pytest.fixture(scope="module")
def browser():
    chromium = shutil.which("chromium")
    if chromium is None:
        pytest.skip("There is no chromium on PATH.")
    with pytest.importorskip("playwright.sync_api").sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=chromium)


@pytest.fixture
def show(browser, tmp_path):
    """Opens a walkthrough or some HTML. The page may raise no error, and load no other file."""
    path, errors, loaded = tmp_path / "round.html", [], set()

    def show(content, **options):
        path.write_text(content, "utf-8") if isinstance(content, str) else content.save(path)
        page = browser.new_page(offline=True, **options)
        page.on("pageerror", lambda error: errors.append(error))
        page.on("request", lambda request: loaded.add(request.url))
        page.goto(path.as_uri())
        return page

    yield show
    assert not errors and loaded == {path.as_uri()}


def working(page):
    return page.locator(".working").inner_text()


def test_the_pointer_chooses_steps_rounds_and_nodes(show):
    page = show(two_rounds())
    page.locator(".forward").get_by_role("button", name="Sum").click()
    assert working(page) == "sum = 1 + 5 = 6"
    assert page.locator(".of-edge.on").all_text_contents() == ["1", "5"]
    page.locator(".node").nth(0).hover()
    assert working(page) == "sum = 3"
    page.get_by_role("button", name="2").click()
    assert working(page) == "sum = 6"
    assert page.locator(".of-node").all_text_contents() == ["6", "", "3"]


def test_the_keyboard_goes_forward_and_then_backward(show):
    page = show(two_rounds())
    page.keyboard.press("Tab")
    seen = []
    for _ in range(14):
        seen.append(" ".join(page.locator("[aria-current=true]").all_inner_texts()))
        page.keyboard.press("ArrowRight")
    forward, backward = ["Features", "Send", "Sum", "Result"], ["Sum", "Send", "Features"]
    order = [(1, forward), (2, forward), (2, backward), (1, backward)]
    assert seen == [f"{round} {name}" for round, names in order for name in names]
    page.keyboard.press("ArrowUp")
    assert page.locator(".node.on").text_content() == "1" and working(page) == "grad x = 1"
    page.keyboard.press("Home")
    assert page.locator("h4").inner_text() == "Features"


def test_several_on_one_page_are_independent(show):
    page = show('<meta charset="utf-8">' + two_rounds()._repr_html_() * 2)
    page.get_by_label("Next step").nth(1).click()
    assert page.locator("h4").all_inner_texts() == ["Features", "Send: a message on each edge"]


def test_a_phone_scrolls_only_the_drawing_sideways(show):
    club = mp.dataset.KarateDataset()
    with mp.backend("numpy"):
        walk = mp.walkthrough(club.graph, mp.nn.GATConv(34, 8, num_heads=2), club.features)
    page = show(walk, viewport={"width": 360, "height": 640}, has_touch=True)
    assert page.locator(".node").count() == 34
    page.locator(".node").nth(16).tap()
    for _ in range(5):
        page.get_by_label("Next step").tap()
        assert page.evaluate("document.documentElement.scrollWidth") == 360
        assert page.locator("section").evaluate("x => x.scrollWidth === x.clientWidth")
    assert page.locator("select").input_value() == "16"


def test_names_stay_text(show):
    name = "</script><!--<img src=x>$data"
    walk = mp.walkthrough(G, lambda src, dst, edge: src, "sum", {name: H}, gradients=True)
    page = show(walk)
    for _ in range(7):
        assert page.locator("img").count() == 0
        page.get_by_label("Next step").click(force=True)
    assert working(page) == f"grad {name} = 1"


def test_a_graph_without_nodes(show):
    page = show(mp.walkthrough(mp.Graph([], 0), lambda src, dst, edge: src, "sum", H[:0]))
    page.get_by_label("Next step").press("End")
    assert page.locator("h4").inner_text() == "Result"


def test_without_scripts_the_tables_show(show):
    page = show(two_rounds(), java_script_enabled=False)
    assert page.locator("table:visible").count() == 14
