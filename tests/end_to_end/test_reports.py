"""The reports of real runs, as a browser, a Markdown reader and a spreadsheet see them."""

import csv
import json
import re
import shutil
from contextlib import contextmanager

import numpy as np
import pandas as pd
import pytest
import yaml
from markdown_it import MarkdownIt

import testonce
from tests.forking import command
from tests.projects import Project

pytestmark = pytest.mark.slow

CHEAP = ("seeds=2", "tune.trials=0", "metrics.resamples=200", "compute.jobs=1")
UNFOLD = "for (const details of document.querySelectorAll('details')) details.open = true"
SCRIPT, FORMULA, MARKUP, PIPE = AWKWARD = ("<script>f()</script>", "=1+1", "[red]", "a|b")
CONTACTS = ("jo@example.org", "07700 900123", "4111 1111 1111 1111")


@contextmanager
def opened(browser, load):
    """A page on which any console message, dialog or request for another file is a failure."""
    page, noise, requests = browser.new_page(), [], []
    for event in ("console", "pageerror", "dialog"):
        page.on(event, noise.append)
    page.on("request", lambda request: requests.append(request.url))
    load(page)
    page.evaluate(UNFOLD)
    yield page
    fetched = [url for url in requests if url != page.url and not url.startswith("data:")]
    page.close()
    assert not noise
    assert not fetched


def report_of(browser, folder):
    return opened(browser, lambda page: page.goto((folder / "report.html").as_uri()))


def statuses(folder):
    record = json.loads((folder / "record.json").read_bytes())
    parts = [record["development"], *(found["sections"] for found in record["evidence"].values())]
    return {key: section["status"] for part in parts for key, section in part.items()}


def real_data(name, request):
    if name == "support_intents":
        return ["experiment=support_intents", "data.loader.messages_per_month=150"]
    folder = request.getfixturevalue("shared_data") / name
    if name == "adult":
        return ["experiment=adult", {"data.path": str(folder / "adult.csv")}]
    files = {"path": str(folder / "train.csv"), "test_path": str(folder / "test.csv")}
    return [{"data": files | {"target": "category"}}, "preprocess.char_ngrams=0"]


@pytest.mark.parametrize("name", ["adult", "banking77", "support_intents"])
def test_a_real_report_opens_offline(name, browser, request, tmp_path, empty_store):
    shutil.copy(empty_store, tmp_path)
    store = {"tracking.uri": f"sqlite:///{tmp_path / 'mlflow.db'}", "out": str(tmp_path / "run")}
    result = testonce.run(*real_data(name, request), *CHEAP, store)

    found = statuses(result.folder)
    assert "failed" not in found.values()
    expected = {"performance", "calibration", "slices", "errors", "robustness", "explanations"}
    assert expected <= {key for key, status in found.items() if status == "done"}
    primary = result.summary["metrics"]["validation"][result.summary["primary"]]
    with report_of(browser, result.folder) as page:
        assert page.inner_text(".value") == f"{primary['deployed']['value']:.3f}"
        assert "Better than majority" in page.inner_text("header")
        assert page.locator("figure svg").count() >= 6
        assert not re.search(r"\b(nan|NaN|None|inf)\b", page.inner_text("header"))
        page.set_viewport_size({"width": 360, "height": 740})
        assert not page.evaluate("document.documentElement.scrollWidth > innerWidth")


def messages(rows=600):
    """Texts that start like a formula, each with a word of its own and somebody's details."""
    rng = np.random.default_rng(0)
    topic = rng.integers(4, size=rows)
    words = np.array(["bill", "router", "leave", "stolen", "please", "today", "help", "again"])
    texts = [
        f"{FORMULA} {words[own]} {' '.join(rng.choice(words[4:], 4))} {SCRIPT} {MARKUP} {PIPE} "
        f"canary{''.join(rng.choice(list('bcdfghjklm'), 30))} {rng.choice(CONTACTS)}"
        for own in topic
    ]
    label = np.where(rng.random(rows) < 0.25, rng.integers(4, size=rows), topic)
    return pd.DataFrame(
        {
            f"{FORMULA} text": texts,
            f"{MARKUP} {PIPE}": rng.choice(AWKWARD, rows),
            SCRIPT: np.array(AWKWARD)[label],
        }
    )


@pytest.fixture(scope="module")
def project(tmp_path_factory, empty_store):
    """Two runs of the command on those messages, the second without examples."""
    project, table = Project(tmp_path_factory.mktemp("awkward")), messages()
    (project.folder / "outputs").mkdir()
    shutil.copy(empty_store, project.folder / "outputs")
    text, group, target = table.columns
    data = {"path": project.save(table), "target": target, "text": text, "subgroups": group}
    config = {"data": data | {"name": MARKUP + SCRIPT}, "validation": "holdout"}
    config |= {"metric": f"recall/{MARKUP}", "split": {"near_duplicate_threshold": None}}
    (project.folder / "run.yaml").write_text(yaml.safe_dump(config))
    runs = {"quoted": [], "private": ["report.examples=false"]}
    for out, words in runs.items():
        settings = [*CHEAP, "stop_after=test", f"out={out}", *words]
        ended = command(project.folder, "run.yaml", *settings, charts=True)
        printed = ended.out + ended.err
        assert ended.code == 0, printed
        assert "failed" not in statuses(project.folder / out).values()
        (project.folder / f"{out}.log").write_text(printed, encoding="utf-8")
    return project


def contents(folder):
    """Every file of a run as text, tables unpacked."""
    return {
        path.name: pd.read_parquet(path).to_csv()
        if path.suffix == ".parquet"
        else path.read_bytes().decode(errors="replace")
        for path in folder.rglob("*")
        if path.is_file()
    }


def test_awkward_text_stays_text_in_the_report(project, browser):
    with report_of(browser, project.folder / "quoted") as page:
        assert page.inner_text("h1").startswith(MARKUP + SCRIPT)
        assert page.locator("script").count() == 1
        cells = page.locator("td").all_text_contents()
        assert set(AWKWARD) <= set(cells)
        assert any(f"{SCRIPT} {MARKUP} {PIPE} canary" in cell for cell in cells)
        assert set(AWKWARD) <= set(page.locator("svg text").all_text_contents())
        assert f"{MARKUP} {PIPE}" in page.locator("th").all_text_contents()


def test_awkward_text_stays_text_in_the_card(project, browser):
    card = (project.folder / "quoted" / "model_card.md").read_text(encoding="utf-8")
    _, metadata, body = card.split("---\n", 2)
    assert yaml.safe_load(metadata)["model-index"][0]["name"].startswith(MARKUP + SCRIPT)
    html = MarkdownIt("commonmark").enable("table").render(body)
    with opened(browser, lambda page: page.set_content(html)) as page:
        assert page.locator("script, a, img").count() == 0
        assert set(AWKWARD) <= set(page.locator("td").all_text_contents())
        assert f"{MARKUP} {PIPE}" in page.locator("th").all_text_contents()
        assert f"Target: {SCRIPT}" in page.locator("li").all_text_contents()


def test_no_cell_of_a_sheet_is_a_formula(project):
    sheets = list((project.folder / "quoted" / "tables").glob("*.csv"))
    assert any("review_sheet" in sheet.name for sheet in sheets)
    for sheet in sheets:
        with sheet.open(encoding="utf-8-sig", newline="") as lines:
            cells = {cell for row in csv.reader(lines) for cell in row}
        assert not [cell for cell in cells if cell.startswith("=")]
        assert {SCRIPT, f"'{FORMULA}", MARKUP, PIPE} <= cells


def test_awkward_text_stays_text_in_the_terminal(project):
    printed = (project.folder / "quoted.log").read_text(encoding="utf-8")
    for text in (f"target: '{SCRIPT}'", f"'{MARKUP} {PIPE}'", f"'{FORMULA} text'"):
        assert text in printed
    assert re.search(rf"recall/{re.escape(MARKUP)} +\d\.\d", printed)


def test_awkward_text_stays_text_in_mlflow(project):
    summary = project.summary("quoted")
    logged = project.client.get_run(summary["run_id"]).data
    assert logged.params["data.target"] == SCRIPT
    assert logged.tags["mlflow.runName"].startswith(MARKUP + SCRIPT)
    recalls = [
        value
        for key, value in logged.metrics.items()
        if re.fullmatch(r"test/recall/.*\.[0-9a-f]{6}", key)
    ]
    expected = [summary["metrics"]["test"][f"recall/{label}"]["value"] for label in AWKWARD]
    assert sorted(recalls) == pytest.approx(sorted(expected))


def test_contact_details_are_masked_by_default(project):
    files = contents(project.folder / "quoted")
    for name in ("report.html", "record.json", "test_errors_review_sheet.csv"):
        assert all(word in files[name] for word in ("canary", "[e-mail]", "[phone]", "[card]"))
    # Pieces too: a perturbed or shortened quotation must not bring a part of them back.
    pieces = re.compile(r"(?i)@example|\b(07700|900123)\b|1111 1111|[“'](jo|example|4111)[”']")
    assert not {name: found[0] for name, text in files.items() if (found := pieces.search(text))}


def test_without_examples_no_file_quotes_a_row(project):
    files = contents(project.folder / "private")
    assert {"report.html", "model_card.md", "predictions.parquet"} <= files.keys()
    files["terminal"] = (project.folder / "private.log").read_text(encoding="utf-8")
    for text in ("canary", *CONTACTS):
        assert not [name for name, content in files.items() if text in content.lower()]
