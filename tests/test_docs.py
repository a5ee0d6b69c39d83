import re
from importlib.util import find_spec
from pathlib import Path

import pytest
import yaml

import testonce
from testonce.config.keys import all_keys, types_at
from testonce.tasks.registry import TASKS
from tests.conftest import missing
from tools import commands_reference, config_reference, site_hooks
from tools.key_descriptions import describe_keys

ROOT = Path(__file__).parents[1]
MANUAL = sorted((ROOT / "docs").rglob("*.md"))
PAGES = [*sorted(ROOT.glob("*.md")), *MANUAL]


def read(name):
    return (ROOT / "docs" / name).read_text(encoding="utf-8")


def prose_of(text):
    return re.sub(r"(?ms)^ *```.*?^ *```$", "", text)


def anchors_of(page):
    headings = re.findall(r"(?m)^#+ (.*)", prose_of(page.read_text(encoding="utf-8")))
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


def test_the_config_reference_is_up_to_date():
    assert read("reference/config.md") == config_reference.render_page(), "run make docs"


def test_the_reference_of_commands_is_up_to_date():
    assert read("reference/commands.md") == commands_reference.render_page(), "run make docs"


@pytest.mark.slow
def test_the_python_reference_is_up_to_date_and_has_every_public_name():
    if find_spec("griffe") is None:
        missing("the site's tools: make .venv/installed-site")
    from tools import python_reference

    page = read("reference/python.md")
    assert page == python_reference.render_page(), "run make docs"
    assert [name for name in testonce.__all__ if f"### `{name}`" not in page] == []


def test_each_error_is_listed_with_its_exit_code():
    rows = dict(re.findall(r"(?m)^\| (\d+) \|(.*)", read("reference/exit-codes.md")))
    for name in (name for name in testonce.__all__ if name.endswith("Error")):
        assert f"`{name}`" in rows[str(getattr(testonce, name).exit_code)]


def test_every_key_says_what_it_means():
    assert [key for key, _ in all_keys() if not describe_keys().get(key)] == []


def test_the_index_lists_every_page():
    index = (ROOT / "docs/index.md").read_text(encoding="utf-8")
    names = {page.relative_to(ROOT / "docs").as_posix() for page in MANUAL} - {"index.md"}
    assert [name for name in names if f"({name})" not in index] == []


def test_each_task_has_one_page_on_the_template():
    pages = [path.read_text(encoding="utf-8") for path in (ROOT / "docs/tasks").glob("*.md")]
    assert sorted(re.search(r"`task=(\w+)`", page)[1] for page in pages) == sorted(TASKS)
    for page in pages:
        headings = re.findall(r"(?m)^## (.*)", prose_of(page))
        assert headings == ["Input", "Command", "Metrics", "Report", "Limits"], page[:40]


def test_getting_started_and_the_guide_stay_short():
    pages = [page for page in MANUAL if page.parent.name in ("getting-started", "guide")]
    text = " ".join(page.read_text(encoding="utf-8") for page in pages)
    assert sum(any(map(str.isalnum, word)) for word in text.split()) < 9000


def test_the_site_is_searchable_and_fetches_no_fonts_or_scripts():
    settings = yaml.safe_load((ROOT / "mkdocs.yml").read_text(encoding="utf-8"))
    assert "search" in settings["plugins"]
    assert settings["theme"]["font"] is False
    assert not settings.keys() & {"extra_css", "extra_javascript", "repo_url"}
    assert [page.name for page in MANUAL if re.search(r"!\[.*\]\(http", read(page))] == []


def test_the_site_keeps_a_block_inside_its_list_item_and_leaves_code_alone():
    page = "1. Run:\n\n   ```sh\n   ls\n   ```\n\n```yaml\ndata:\n  id: id\n```\n"
    expected = "1. Run:\n\n    ```sh\n    ls\n    ```\n\n```yaml\ndata:\n  id: id\n```\n"
    assert site_hooks.on_page_markdown(page) == expected


def test_the_pages_that_the_code_and_the_configs_name_exist():
    files = [*(ROOT / "pipeline").rglob("*.py"), *(ROOT / "conf").rglob("*.yaml")]
    text = "".join(file.read_text(encoding="utf-8") for file in files)
    named = re.findall(r"docs/[\w/-]+\.md", text)
    assert named
    assert [name for name in named if not (ROOT / name).exists()] == []


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.relative_to(ROOT).as_posix())
def test_links_lead_somewhere_and_settings_exist(page):
    text = page.read_text(encoding="utf-8")
    links = re.findall(r"\]\((?!http)([^)#]+)", text)
    assert [link for link in links if not (page.parent / link).exists()] == []
    for link, anchor in re.findall(r"\]\((?!http)([^)#]*)#([^)]+)", text):
        assert anchor in anchors_of(page.parent / link if link else page), f"{link}#{anchor}"
    sections = "|".join({key.split(".")[0] for key, _ in all_keys() if "." in key})
    settings = re.findall(rf"(?<![\w./])((?:{sections})\.[a-z_]+)[\w.]*=", text)
    assert [key for key in settings if not types_at(key.split("."))] == []
