from collections import Counter

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from sklearn.metrics import cohen_kappa_score

from testonce.core.errors import InputError
from testonce.core.estimate import Estimate
from testonce.inspection.review_results import cohen_kappa
from testonce.report.files import to_csv
from testonce.tasks.classification.analyses.errors import analyse_errors
from tests.inspection.contexts import binary, context_of, named, records

rng = np.random.default_rng(0)
PAYLOAD = binary(rng.integers(2, size=1000), score=rng.random(1000))
FRAME = pd.DataFrame({"text": "=1+1", "Category": "x"}, index=np.arange(1000) * 7)
GROUPS = np.where(np.arange(1000) < 10, "rare", "usual")


def analysed(partition="validation", **settings):
    return analyse_errors(
        context_of(
            PAYLOAD,
            frame=FRAME,
            texts=["text"],
            subgroups={"g": GROUPS},
            ids=np.array([f"{index:04}" for index in range(1000)]),
            partition=partition,
            settings={"errors": settings},
        )
    )


def filled(path, categories, **others):
    """The sheet as the report writes it, with its first lines filled in."""
    path.write_bytes(to_csv(named(analysed(sample=10).tables, "review_sheet")))
    sheet = pd.read_csv(path, dtype=str, keep_default_na=False)
    for column, cells in {"category": categories, **others}.items():
        sheet.loc[: len(cells) - 1, column] = cells
    sheet.to_csv(path, index=False)
    return str(path)


def counts(section, sheet="a.csv"):
    return {row["Category"]: row[sheet] for row in records(section, "review_categories")}


def test_the_sheet_samples_errors_in_each_way():
    section = analysed(suspect_labels=True)
    table, rows = named(section.tables, "review_sheet"), records(section, "review_sheet")
    assert table.sheet
    assert table.quotes_rows
    assert len({row["row"] for row in rows}) == 100
    assert all(row["label"] != row["prediction"] for row in rows)
    assert all(int(row["row"]) == 7 * int(row["id"]) for row in rows)
    assert {(row["category"], row["Category (data)"]) for row in rows} == {("", "x")}
    reasons = Counter(row["sampled"].split(":")[0] for row in rows)
    assert reasons == {
        "at random": 50,
        "by confidence": 20,
        "to check the label": 10,
        "by subgroup": 20,
    }
    rare = np.flatnonzero(PAYLOAD.target[:10] != PAYLOAD.prediction[:10])
    assert set(rare) <= {int(row["id"]) for row in rows}


def test_two_sheets_are_counted_and_compared(tmp_path):
    first = ["negation", "negation", "spelling", "Code switching.", "typo"]
    second = ["negation", "spelling", "spelling", "code-switching"]
    a = filled(tmp_path / "a.csv", first, remedy=["'=1+1", "'tis", "NA"])
    section = analysed(reviewed=[a, filled(tmp_path / "b.csv", second)])
    assert counts(section) == {
        "negation": 2,
        "spelling": 1,
        "code-switching": 1,
        "typo (not in the scheme)": 1,
    }
    assert "Not in the coding scheme: 'typo'" in section.text[0]
    assert "11 lines have no category" in section.text[0]
    (agreement,) = records(section, "review_agreement")
    assert (agreement["Coded in both"], agreement["Raw agreement"].value) == (4, 0.75)
    assert agreement["Cohen's kappa"].value == pytest.approx(7 / 11)
    assert [row["Remedy"] for row in records(section, "review_remarks")] == ["=1+1", "'tis", "NA"]


def test_the_scheme_can_be_replaced(tmp_path):
    path = filled(tmp_path / "a.csv", ["blurry", "negation"])
    section = analysed(reviewed=path, categories=["Blurry"])
    assert counts(section) == {"Blurry": 1, "negation (not in the scheme)": 1}
    assert named(section.tables, "review_sheet").note.endswith(": Blurry.")


@pytest.mark.parametrize(
    ("name", "save"),
    [
        ("a.csv", lambda sheet, path: sheet.to_csv(path, sep=";", encoding="cp1252", index=False)),
        ("a.txt", lambda sheet, path: sheet.to_csv(path, sep="\t", encoding="utf-16", index=False)),
        ("a.xlsx", lambda sheet, path: sheet.to_excel(path, index=False)),
        ("a.csv", lambda sheet, path: sheet[::-1].rename(columns=str.upper).to_csv(path)),
        ("a.csv", lambda sheet, path: sheet.assign(row=sheet.row.map("{:,}".format)).to_csv(path)),
        ("a.csv", lambda sheet, path: sheet.astype({"row": float}).to_csv(path, index=False)),
    ],
)
def test_sheets_are_read_as_spreadsheets_save_them(tmp_path, name, save):
    plain = filled(tmp_path / "plain.csv", ["sarcasm", "other"], cause=["déjà vu; twice"])
    save(pd.read_csv(plain), tmp_path / name)
    section = analysed(reviewed=[plain, str(tmp_path / name)])
    assert counts(section, name) == {"other": 1, "sarcasm": 1}
    assert records(section, "review_agreement")[0]["Raw agreement"].value == 1
    assert {row["Cause"] for row in records(section, "review_remarks")} == {"déjà vu; twice"}


def test_a_sheet_counts_only_for_its_own_partition(tmp_path):
    section = analysed("test", reviewed=filled(tmp_path / "a.csv", ["other"]))
    assert section.text[0] == "The reviewed sheets give no category to any test row."


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("row,partition,catgory\n7,validation,other", "no column 'category'.*'catgory'"),
        (
            "row,partition,category\n7,validation,a\nx7,validation,a",
            "line 3: 'x7' is no row number",
        ),
        ("row,partition,category\n7,validation,a\n7,validation,b", "line 3: row 7 is listed twice"),
        ("row,partition,category\n8,validation,a", "'8' is not among the validation rows"),
        ("row,partition,category\n7,,a", "line 2: the partition is ''"),
        ("", "analyses.errors.reviewed: a.csv is empty"),
    ],
)
def test_a_bad_sheet_is_refused(tmp_path, text, message):
    (tmp_path / "a.csv").write_text(text)
    with pytest.raises(InputError, match=message):
        analysed(reviewed=str(tmp_path / "a.csv"))


def test_a_missing_or_repeated_file_is_refused(tmp_path):
    path = filled(tmp_path / "a.csv", ["other"])
    with pytest.raises(InputError, match="twice"):
        analysed(reviewed=[path, path])
    with pytest.raises(InputError, match=r"^analyses\.errors\.reviewed: .*b\.csv") as refusal:
        analysed(reviewed=str(tmp_path / "b.csv"))
    assert "data.path" not in str(refusal.value)


@given(st.lists(st.tuples(*[st.sampled_from("abc")] * 2), min_size=1, max_size=30))
def test_kappa_equals_scikit_learns_and_is_undefined_for_one_category(pairs):
    first, second = map(list, zip(*pairs, strict=True))
    raw = Estimate(value=np.mean([a == b for a, b in pairs]), n=len(pairs))
    kappa = cohen_kappa(first, second, raw)
    if len({*first, *second}) == 1:
        assert (kappa.value, bool(kappa.reason)) == (None, True)
    else:
        assert kappa.value == pytest.approx(cohen_kappa_score(first, second))
