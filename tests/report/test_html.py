from functools import cache

import pytest
from sklearn.metrics import confusion_matrix, precision_score, recall_score

from testonce.config.operations import CardSettings
from testonce.core.finding import Finding
from testonce.core.section import Highlight, Section
from testonce.report.html import render_comparison, render_report
from tests.report import records
from tests.report.records import AWKWARD, changed

DESKTOP, PHONE, PAPER = (1280, 720), (360, 740), (688, 1000)
UNFOLD = "for (const details of document.querySelectorAll('details')) details.open = true"


@cache
def report(kind):
    return render_report(getattr(records, kind)(), CardSettings())


@pytest.fixture
def page(browser):
    """A page that fails its test on any console message, dialog or request."""
    page, noise = browser.new_page(), []
    for event in ("console", "pageerror", "dialog"):
        page.on(event, noise.append)
    page.on("request", lambda r: r.url.startswith(("data:", "blob:")) or noise.append(r.url))
    yield page
    page.close()
    assert not noise


def show(page, html, size=DESKTOP):
    page.set_viewport_size({"width": size[0], "height": size[1]})
    page.set_content(html)


def overflows(page):
    return page.evaluate("document.documentElement.scrollWidth > innerWidth")


@pytest.mark.slow
def test_the_first_screen_gives_the_verdict(page):
    show(page, report("at_test"))
    for text in [
        "95% interval 0.918 to 0.932",
        "sd 0.002",
        "Better than majority",
        "The protocol held",
        "Recall is 0.14 lower",
    ]:
        box = page.locator("header").get_by_text(text).bounding_box()
        assert box["y"] + box["height"] < DESKTOP[1]
    first = page.locator("tbody tr").first.inner_text()
    assert first.index("0.925") < first.index("0.929")  # test, then validation beside it


@pytest.mark.slow
@pytest.mark.parametrize(
    ("kind", "said", "unsaid"),
    [
        ("at_freeze", f"testonce test {records.RUN_ID}", "7,327 test rows"),
        ("blocked", "Drop it with data.drop.", "testonce test"),
        ("scored", "No split was checked", "Frozen system"),
    ],
)
def test_each_stage_says_what_is_known(page, kind, said, unsaid):
    show(page, render_report(records.without_charts(getattr(records, kind)()), CardSettings()))
    assert said in page.inner_text("body")
    assert unsaid not in page.inner_text("body")


@pytest.mark.slow
def test_only_a_passed_check_looks_passed(page):
    statuses = ["passed", "warning", "failed", "allowed", "not_applicable", "error"]
    checks = {f"c{n}": Finding(status=status, message="Seen.") for n, status in enumerate(statuses)}
    show(page, render_report(changed(records.blocked(), checks=checks), CardSettings()))
    pills = page.locator(".check .status")
    colours = pills.evaluate_all("pills => pills.map(pill => getComputedStyle(pill).color)")
    passed = colours.pop(pills.all_text_contents().index("passed"))
    assert passed not in colours
    assert len(set(pills.all_inner_texts())) == len(statuses)


@pytest.mark.slow
def test_users_text_stays_text(page):
    show(page, report("awkward"))
    assert page.inner_text("h1") == " ".join(AWKWARD)
    assert page.locator("script").count() == 1
    assert set(page.locator("td").all_text_contents()) >= set(AWKWARD)
    assert set(page.locator("svg text").all_text_contents()) >= set(AWKWARD)


@pytest.mark.slow
@pytest.mark.parametrize("kind", ["many_classes", "awkward"])
def test_it_fits_a_phone_and_prints_what_is_folded(page, kind):
    show(page, report(kind), PAPER)
    folded = page.locator("details:not([open]) td").first
    assert not folded.is_visible()
    page.emulate_media(media="print")
    assert folded.is_visible()
    assert not overflows(page)

    page.emulate_media(media="screen")
    show(page, report(kind), PHONE)
    page.evaluate(UNFOLD)
    assert not overflows(page)


@pytest.mark.slow
def test_the_contents_work_in_a_sandboxed_frame_like_mlflows(page):
    page.set_content('<iframe sandbox="allow-scripts" width="1000" height="600"></iframe>')
    page.evaluate(
        """html => document.querySelector("iframe").src =
            URL.createObjectURL(new Blob([html], {type: "text/html"}))""",
        report("at_test"),
    )
    frame = page.frame_locator("iframe")
    frame.get_by_role("button", name="Contents").click()
    frame.get_by_role("link", name="Robustness", exact=True).click()
    heading = frame.get_by_role("heading", name="Robustness")
    assert 0 <= heading.evaluate("heading => heading.getBoundingClientRect().top") < 60
    root = frame.locator("html")
    root.evaluate("() => history.back()")
    page.frames[1].wait_for_function("() => scrollY === 0")
    assert frame.locator("h1").inner_text() == "churn (synthetic)"


def in_view(locator):
    """Return whether the whole element is on the screen, with nothing in front of its middle."""
    return locator.evaluate(
        """node => {
            const box = node.getBoundingClientRect();
            const front = document.elementFromPoint(box.x + box.width / 2, box.y + box.height / 2);
            return box.left >= 0 && box.top >= 0 && box.right <= innerWidth
                && box.bottom <= innerHeight && node.contains(front);
        }"""
    )


@cache
def screening_report():
    """The report of a classifier with a goal, costs and a threshold explorer."""
    return render_report(records.without_charts(records.screening()), CardSettings())


BOTH_WIDTHS = pytest.mark.parametrize("size", [DESKTOP, PHONE], ids=["desktop", "phone"])


@pytest.mark.slow
@BOTH_WIDTHS
def test_the_worst_problem_is_on_the_first_screen_and_links_to_its_evidence(page, size):
    show(page, screening_report(), size)
    worst = page.locator(".worst")
    assert "misses 23.6% of the 'yes' cases (95% interval 22.9% to 24.3%)" in worst.inner_text()
    assert in_view(worst)
    assert in_view(page.locator(".score .value"))
    assert in_view(page.get_by_text("Miss few who leave."))
    worst.get_by_role("link").click()
    assert in_view(page.get_by_role("heading", name="Metrics"))
    page.go_back()
    page.wait_for_function("() => scrollY === 0")
    targets = page.locator("a").evaluate_all("all => all.map(a => a.getAttribute('href'))")
    assert [target for target in targets if page.locator(target).count() != 1] == []
    assert page.locator("header li:not(:has(a))").count() == 0


@pytest.mark.slow
@BOTH_WIDTHS
def test_the_contents_stay_in_reach_and_back_returns(page, size):
    show(page, screening_report(), size)
    for title in ("Robustness", "Leakage checks"):
        left_at = page.evaluate("scrollY")
        if size == PHONE:
            assert in_view(page.locator("nav button"))
            page.locator("nav button").click()
        page.locator("nav").get_by_role("link", name=title).click()
        assert in_view(page.get_by_role("heading", name=title))
    page.go_back()
    page.wait_for_function("y => Math.abs(scrollY - y) < 2", arg=left_at)
    assert in_view(page.get_by_role("heading", name="Robustness"))


@pytest.mark.slow
@BOTH_WIDTHS
def test_the_explorer_shows_what_each_threshold_gives_on_validation_rows(page, size):
    show(page, screening_report(), size)
    target, score = records.screening_rows()
    explorer = page.locator("#test-decisions .explorer")

    def assert_shows(threshold):
        flagged = score >= threshold
        (_, alarms), (misses, _) = confusion_matrix(target, flagged, normalize="all") * 1000
        shown = explorer.locator("output").all_inner_texts()
        rates = [100 * rate(target, flagged) for rate in (precision_score, recall_score)]
        expected = [threshold, *rates, alarms, misses, alarms + misses, alarms + 4 * misses]
        assert [float(each.strip("%")) for each in shown] == pytest.approx(expected, abs=0.051)

    assert_shows(0.38)
    assert explorer.get_by_text("This is the rule in use.").is_visible()
    for _ in range(5):
        explorer.get_by_role("slider").press("ArrowLeft")
    lower = float(explorer.locator("code").inner_text().removeprefix("decision.threshold="))
    assert lower < 0.38
    assert_shows(lower)
    assert not overflows(page)
    explorer.get_by_role("button", name="Reset").click()
    assert_shows(0.38)

    assert not explorer.locator("table").is_visible()
    page.emulate_media(media="print")
    assert not explorer.locator("input").is_visible()
    assert 10 <= explorer.locator("tbody tr:visible").count() <= 12
    assert explorer.locator("tr.chosen:visible td").first.inner_text() == "0.38"


@pytest.mark.slow
def test_on_a_phone_a_table_keeps_its_first_column_and_shows_the_one_that_matters(page):
    show(page, screening_report(), PHONE)
    table = page.locator("#test-systems table").first
    table.scroll_into_view_if_needed()
    for title in ("Systems", "Difference", "Verdict"):
        assert in_view(table.get_by_role("columnheader", name=title)), title
    table.evaluate("table => table.parentNode.scrollLeft = 1000")
    assert in_view(table.get_by_role("columnheader", name="Adjusted p"))
    assert in_view(table.locator("td").first)
    page.set_viewport_size({"width": DESKTOP[0], "height": DESKTOP[1]})
    table.locator("th:last-child", has_text="Verdict").wait_for()


@pytest.mark.slow
def test_on_a_phone_a_large_confusion_matrix_scrolls_and_stays_legible(page):
    widths = []
    for size in (DESKTOP, PHONE):
        show(page, report("many_classes"), size)
        widths.append(page.locator(".matrix svg").bounding_box()["width"])
    assert widths[1] >= widths[0] > 2 * PHONE[0]
    assert page.locator(".matrix").evaluate("box => (box.scrollLeft = 200, box.scrollLeft)") == 200


@pytest.mark.slow
def test_a_comparison_shows_its_tables_whole(page):
    errors = records.sections(["a", "b"], ["c", "d"])["errors"]
    show(page, render_comparison("<b>one</b> against two", {"errors": errors}))
    assert page.inner_text("h1") == "<b>one</b> against two"
    assert page.locator("tbody tr:visible").count() == sum(len(t.rows) for t in errors.tables)
    assert page.locator("svg").count() == 1


@pytest.mark.parametrize(
    ("text", "highlight"),
    [("A < b.", "A < b."), ("A < b.", "A < b. More."), ("A < b. More.", "A < b.")],
)
def test_a_sentence_in_both_a_paragraph_and_a_highlight_is_shown_once(text, highlight):
    section = Section(title="Slices", text=[text], highlights=[Highlight(text=highlight)])
    html = render_comparison("Title", {"slices": section})
    assert html.count("A &lt; b.") == 1
    assert ("More." in html) == (text != highlight)


@pytest.mark.slow
def test_a_long_link_to_the_evidence_fits_a_phone(page):
    title = "The judge's bias for position and length, in each of the systems"
    found = [Highlight(text="It favours long replies."), Highlight(text="It favours the first.")]
    record = records.at_test()
    sections = {"bias": Section(title=title, highlights=found)}
    record = changed(record, evidence={"test": changed(record.evidence["test"], sections=sections)})
    show(page, render_report(records.without_charts(record), CardSettings()), PHONE)
    assert page.locator("header").get_by_role("link", name=title).count() == 2
    assert not overflows(page)
