"""A sweep's pages, and MLflow's real UI as `testonce ui` serves it, in a browser."""

import contextlib
import shutil
import socket

import pytest

import testonce
from testonce.cli.main import main
from tests.operations.sweep.sweeps import prepare, sweep
from tests.projects import Project

pytestmark = pytest.mark.slow

PATIENCE_MS = 120_000
DESKTOP, PHONE = {"width": 1600, "height": 1000}, {"width": 390, "height": 844}
DATA = "customers_who_left_in_2024"
SWEEP = f"{DATA} sweep over model"
NAMES = "[role='gridcell'][col-id='attributes.`Run Name`'] a"
SHOWS_LETTERS = """(link, count) => {
    const text = document.createTreeWalker(link, NodeFilter.SHOW_TEXT).nextNode();
    const letters = new Range();
    letters.setStart(text, 0);
    letters.setEnd(text, count);
    const edge = link.closest("[role='gridcell']").getBoundingClientRect().right;
    return letters.getBoundingClientRect().right < edge - 20;
}"""


@pytest.fixture(scope="module")
def project(tmp_path_factory, empty_store):
    """A single run, a sweep that was then tested, and a comparison of all three systems."""
    project = Project(tmp_path_factory.mktemp("ui"))
    (project.folder / "outputs").mkdir()
    shutil.copy(empty_store, project.folder / "outputs" / "mlflow.db")
    with pytest.MonkeyPatch.context() as patch, contextlib.chdir(project.folder):
        patch.delenv("MLFLOW_TRACKING_URI", raising=False)
        patch.setattr("testonce.report.files.to_png", lambda chart: b"")
        prepare(project)
        name = f"data.name={DATA}"
        assert main(["quick.yaml", name, "model.params.C=0.001", "out=one #1"]) == 0
        assert sweep(project, name, "model=linear,boosting", "seeds=2") == 0
        summary = project.summary("sweep")
        jobs = [job["run_id"] for job in summary["jobs"]]
        testonce.compare(project.summary("one #1")["run_id"], *jobs, out="compared")
        shutil.copytree("sweep", "untested")
        assert main(["test", summary["sweep_id"]]) == 0
    return project


@pytest.fixture(scope="module")
def address(project):
    """The bare address of the one server that the tests share."""
    with socket.socket() as free:
        free.bind(("127.0.0.1", 0))
        port = free.getsockname()[1]
    with pytest.MonkeyPatch.context() as patch:
        patch.delenv("MLFLOW_TRACKING_URI", raising=False)
        server = project.start("ui", "--port", str(port))
    with server:
        try:
            printed = next(line for line in server.stdout if "http://" in line).split()[-1]
            assert printed == f"http://127.0.0.1:{port}/"
            yield printed
        finally:
            server.terminate()
    assert server.returncode == 0
    with socket.socket() as probe:
        assert probe.connect_ex(("127.0.0.1", port)) != 0, "the server outlived the command"


@pytest.fixture
def page(browser, address):
    with browser.new_context(viewport=DESKTOP) as context:
        context.set_default_timeout(PATIENCE_MS)
        own = (address, "blob:", "data:")
        context.route(lambda url: not url.startswith(own), lambda route: route.abort())
        yield context.new_page()


@pytest.fixture(params=[DESKTOP, PHONE], ids=["desktop", "phone"])
def offline_page(browser, request):
    with browser.new_context(viewport=request.param, offline=True) as context:
        yield context.new_page()


def find_experiment(project):
    return project.client.get_experiment_by_name("testonce").experiment_id


def name_single_run(project):
    return project.client.get_run(project.summary("one #1")["run_id"]).info.run_name


def row(page, name):
    return page.get_by_role("row").filter(has=page.get_by_role("link", name=name, exact=True))


def cell(page, name, column):
    """MLflow keeps the name and the rest of a row in two elements, which share an index."""
    index = row(page, name).get_attribute("row-index")
    return page.locator(f"[row-index='{index}'] [col-id='{column}']")


def wait_for_names(page, names):
    """Wait until the table lists these runs, from the top down."""
    page.wait_for_function(
        """([selector, names]) => [...document.querySelectorAll(selector)]
            .sort((a, b) => a.getBoundingClientRect().top - b.getBoundingClientRect().top)
            .map((link) => link.textContent).join() === names.join()""",
        arg=[NAMES, names],
    )


def is_inside(element, page):
    box = element.bounding_box()
    return box["x"] >= 0 and box["x"] + box["width"] <= page.viewport_size["width"]


def test_the_sweeps_page_names_the_winner_and_links_each_report(offline_page, project):
    page, summary = offline_page, project.summary("untested")
    best, second = sorted(summary["jobs"], key=lambda job: -job["validation"]["value"])
    page.goto((project.folder / "untested" / "report.html").as_uri())
    assert page.locator(".winner").inner_text() == f"model={best['overrides']['model']}"
    lead = best["validation"]["value"] - second["validation"]["value"]
    assert f"model={second['overrides']['model']}, by {lead:.3f}" in page.inner_text(".verdict")
    assert page.inner_text(".next code") == f"testonce test {summary['sweep_id']}"
    assert page.evaluate("document.documentElement.scrollWidth <= innerWidth")
    for shown in (".next code", "figure svg", "tbody td:nth-child(2)"):
        assert is_inside(page.locator(shown).first, page)
    for job in summary["jobs"]:
        label = f"model={job['overrides']['model']}"
        assert label in page.locator("figure svg").text_content()
        page.locator("table").get_by_role("link", name=label).click()
        page.wait_for_url(f"**/untested/{job['job']}/report.html")
        assert job["run_id"] in page.text_content("body")
        page.go_back()

    page.goto((project.folder / "sweep" / "report.html").as_uri())
    tested = project.summary("sweep")["winners"][0]["test"]["value"]
    assert f"On the test set: {tested:.3f}" in page.inner_text(".verdict")
    assert page.locator(".next").count() == 0


def test_a_comparison_of_three_runs_is_ranked_and_linked(offline_page, project):
    page, systems = offline_page, project.summary("compared")["systems"]
    scores = {run: metrics["roc_auc"]["value"] for run, metrics in systems.items()}
    order = sorted(scores, key=scores.get, reverse=True)
    page.goto((project.folder / "compared" / "report.html").as_uri())
    assert order[0][:8] in page.inner_text(".winner")
    assert f"by {scores[order[0]] - scores[order[1]]:.3f}" in page.inner_text(".verdict")
    assert page.inner_text(".next code") == f"testonce test {order[0]}"
    assert "linear C=0.001" in page.locator("figure svg").text_content()
    assert page.evaluate("document.documentElement.scrollWidth <= innerWidth")
    for place, run in enumerate(order):
        page.locator(".ranking table a").nth(place).click()
        page.wait_for_url(lambda url: "/compared/" not in url)
        assert run in page.text_content("body")
        page.go_back()


def test_the_table_sorts_without_seeds_and_survives_back(page, project, address):
    summary = project.summary("sweep")
    (winner,) = summary["winners"]
    score, won = "metrics.`validation/roc_auc`", "tags.`testonce.winner`"

    def check_the_sweeps_row():
        assert cell(page, SWEEP, won).inner_text() == winner["overrides"]["model"]
        for column, field in ((score, "value"), ("metrics.`validation/roc_auc_sd`", "sd")):
            shown = float(cell(page, SWEEP, column).inner_text().rstrip(".…"))
            assert shown == pytest.approx(winner["validation"][field], abs=1e-3)

    page.goto(address)
    wait_for_names(page, [SWEEP, "boosting", "linear", name_single_run(project)])
    check_the_sweeps_row()
    for name, shown in ((SWEEP, SWEEP), (name_single_run(project), f"{DATA} linear C=0.001")):
        assert name.startswith(shown)
        assert page.get_by_role("link", name=name, exact=True).evaluate(SHOWS_LETTERS, len(shown))

    found = project.client.search_runs([find_experiment(project)], order_by=[f"{score} DESC"])
    ranked = [run.info.run_name for run in found]
    assert "seed 0" in ranked, "there are seeds for the view to leave out"
    ranked = [name for name in ranked if not name.startswith("seed")]
    page.locator(f"[role='columnheader'][col-id='{score}']").get_by_text("roc_auc").click()
    wait_for_names(page, ranked)

    page.get_by_role("link", name="boosting", exact=True).click()
    page.get_by_role("tab", name="Artifacts").wait_for()
    page.go_back()
    wait_for_names(page, ranked)
    check_the_sweeps_row()
    page.goto(address)
    wait_for_names(page, ranked)  # the reader's own order is kept


def test_the_shared_view_needs_nothing_of_our_server(page, project, address):
    page.set_viewport_size(DESKTOP | {"width": 2000})  # MLflow opens a panel beside the table
    page.route(address, lambda route: route.continue_(url=f"{address}static-files/index.html"))
    page.goto(f"{address}#/experiments/{find_experiment(project)}/runs?viewStateShareKey=testonce")
    page.get_by_role("columnheader", name="validation/roc_auc_sd").first.wait_for()
    wait_for_names(page, [SWEEP, name_single_run(project)])
    assert not any(key.startswith("testonce") for key in page.evaluate("Object.keys(localStorage)"))


def test_compare_two_runs_and_open_a_report(page, project, address):
    (winner,) = project.summary("sweep")["winners"]
    name = winner["overrides"]["model"]
    page.goto(address)
    for model in ("linear", "boosting"):
        row(page, model).get_by_role("checkbox").click()
    page.get_by_role("button", name="Compare", exact=True).click()

    page.get_by_text("Comparing 2 Runs").wait_for()
    differing = page.locator("tr", has=page.get_by_text("model", exact=True)).first
    assert sorted(differing.inner_text().split()) == ["boosting", "linear", "model"]
    page.get_by_text("test/accuracy", exact=True).first.wait_for()

    curve = "&metric=%22validation_curves/roc%22&plot_metric_keys=[%22validation_curves/roc%22]"
    page.goto(page.url.replace("/compare-runs?", "/metric?") + curve + "&x_axis=step")
    for model in ("linear", "boosting"):
        page.get_by_text(f"{model} (validation_curves/roc)").first.wait_for()
    page.locator(".scatterlayer .trace .js-line").nth(1).wait_for(state="attached")

    page.get_by_role("link", name=name, exact=True).first.click()
    page.get_by_role("tab", name="Artifacts").click()
    page.get_by_text("model_card.md").first.click()
    page.get_by_text(f"Model card: {DATA} {name}").first.wait_for()
    page.get_by_text("report.html").first.click()
    report = page.frame_locator("iframe")
    assert report.locator("h1").inner_text() == f"{DATA} {name}"
    assert f"{winner['test']['value']:.3f}" in report.locator("body").inner_text()
