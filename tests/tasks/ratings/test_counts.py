import krippendorff
import numpy as np
import pandas as pd
import pytest

from testonce.core.errors import InputError
from tests.tasks.scoring import read_for_score, values_of

NAMES = ["hate", "rude", "fine"]


def votes(totals, seed=0):
    rng = np.random.default_rng(seed)
    return pd.DataFrame(
        [rng.multinomial(n, rng.dirichlet([0.4] * 3)) for n in totals], columns=NAMES
    )


def read(table, columns=NAMES, scale=None, **ratings):
    data = {"target": columns, "scale": scale}
    return read_for_score(table, {"task": "ratings", "data": data, "ratings": ratings})


def alpha(*arguments, **settings):
    return values_of(*read(*arguments, **settings))["krippendorff_alpha"]


def expected(table, level="nominal"):
    found = krippendorff.alpha(value_counts=table.to_numpy(), level_of_measurement=level)
    return pytest.approx(found)


def test_fleiss_table_of_counts_gives_his_kappa(shared_data):
    wide = pd.read_csv(shared_data / "fleiss1971" / "diagnoses.csv")
    counts = wide.apply(pd.Series.value_counts, axis=1)  # with empty cells for no vote
    task, context = read(counts, list(counts))
    found = values_of(task, context)
    assert [found["fleiss_kappa"], found["krippendorff_alpha"]] == pytest.approx(
        [0.4302445, 0.4334098]
    )
    assert "cohen_kappa" not in found
    assert task.analyses["raters"](context).status == "not_applicable"


def test_real_raters_are_not_taken_for_counts_and_their_counts_give_their_alpha(shared_data):
    wide = pd.read_csv(shared_data / "convabuse" / "severity_wide.csv").filter(like="Annotator")
    assert alpha(1 - wide, list(wide), "interval") == pytest.approx(0.738467, abs=1e-6)
    counts = (
        wide.apply(pd.Series.value_counts, axis=1).fillna(0).rename(columns="votes_{:g}".format)
    )
    assert alpha(counts, "votes_", "interval", counts=True) == pytest.approx(0.738467, abs=1e-6)


def test_real_counts_are_asked_about_with_zeros_or_with_empty_cells(shared_data):
    wide = pd.read_csv(shared_data / "convabuse" / "severity_wide.csv").filter(like="Annotator")
    counts = wide.apply(pd.Series.value_counts, axis=1).set_axis(list("vwxyz"), axis=1)
    for table in (counts, counts.fillna(0)):
        with pytest.raises(InputError, match="may count the votes"):
            read(table, list(table))
    assert not read(2 - wide, list(wide))[0].problem.counts


def test_unequal_totals_are_asked_about_unless_a_column_gives_them():
    table = votes([3] * 50 + [6, 1, 4, 5])
    with pytest.raises(InputError, match=r"may count the votes.*ratings\.counts=true"):
        read(table)
    assert alpha(table, counts=True) == expected(table)
    assert alpha(table.assign(count=table.sum(axis=1))) == expected(table)
    assert alpha(table, scale="ordinal", counts=True) == expected(table, "ordinal")
    assert alpha(table, counts=False) < 0


@pytest.mark.parametrize("seed", range(3))
def test_raters_who_answer_at_random_are_still_raters(seed):
    table = pd.DataFrame(np.random.default_rng(seed).integers(3, size=(60, 3)), columns=NAMES)
    assert not read(table)[0].problem.counts


def test_a_cell_that_is_no_count_is_named():
    with pytest.raises(InputError, match=r"row 1: 'rude' is '0\.5', which is no count"):
        read(votes([3] * 9).assign(rude=0.5), counts=True)


@pytest.mark.parametrize(("cell", "message"), [(None, "may count"), ("n/a", "is no count")])
def test_one_odd_cell_does_not_make_raters_of_counts(cell, message):
    table = votes([3] * 20).astype(object)
    table.loc[table["hate"].astype(int).idxmax(), "hate"] = cell
    with pytest.raises(InputError, match=message):
        read(table)


def test_an_empty_column_does_not_make_raters_of_counts():
    with pytest.raises(InputError, match="may count the votes"):
        read(votes([3] * 12).assign(fine=None))
    agreeing = pd.DataFrame({"hate": [0, 1, 2] * 4, "rude": [0, 1, 2, 0, 2, 2] * 2, "fine": None})
    assert not read(agreeing)[0].problem.counts


def test_counts_whose_totals_vary_widely_are_asked_about():
    table = votes(np.resize([2, 2, 3, 3, 3, 10], 600))
    assert table.sum(axis=1).var() > 0.5 * table.var().sum()
    with pytest.raises(InputError, match="may count the votes"):
        read(table)
