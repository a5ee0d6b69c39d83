import numpy as np
import pytest

from testonce.core.errors import InputError
from testonce.metrics.bleu import Generated, generation_metrics

BLEU = generation_metrics()["bleu"]
RAIN = "rain fell on the quiet harbour all night"
BREAD = "we ate warm bread with soup and some cheese"
SHOP = ["the store opens at nine", "the shop opens at nine"]


@pytest.mark.parametrize(
    ("references", "hypotheses", "expected"),
    [
        ([[BREAD], SHOP], ["we ate warm bread", SHOP[1]], 57.3753),
        ([[BREAD, ""], SHOP], ["we ate warm bread", SHOP[1]], 57.3753),
        ([[RAIN], ["no boats left port today"]], [RAIN, "boats stayed in"], 71.6518),
        ([[RAIN], ["no boats left port today"]], [RAIN, ""], 53.5261),
        ([["the cat sat on the mat"]], ["the cat is on the mat"], 37.9918),
        ([[RAIN]], [""], 0),
        ([["good morning"]], ["good morning"], None),
    ],
    ids=["uneven", "blank reference", "pooled", "empty output", "smoothed", "silent", "too short"],
)
def test_corpus_bleu(references, hypotheses, expected, caplog):
    assert BLEU.value(Generated.of(references, hypotheses)) == pytest.approx(expected, abs=1e-4)
    assert not caplog.records


def test_a_row_without_a_reference_is_named():
    with pytest.raises(InputError, match="Row 2 has no reference"):
        Generated.of([[RAIN], [" "]], [RAIN, RAIN])


def test_unequal_lengths_give_both_counts():
    with pytest.raises(InputError, match="1 hypotheses for 2 rows"):
        Generated.of([[RAIN], [RAIN]], [RAIN])


def test_the_tokenizer_is_used():
    texts = [["今天下雨了吗"]], ["今天下雨了吗"]
    assert generation_metrics("zh")["bleu"].value(Generated.of(*texts)) == pytest.approx(100)
    assert BLEU.value(Generated.of(*texts)) is None


def test_a_subset_pools_its_own_rows():
    payload = Generated.of([[RAIN], [BREAD]], [RAIN, "soup"]).take(np.array([0]))
    assert BLEU.value(payload) == pytest.approx(100)
    assert payload.columns()["target"].tolist() == [[RAIN]]


def test_a_published_wmt22_score(shared_data):
    def lines(name):
        path = shared_data / "wmt22_en-de" / f"generaltest2022.en-de.{name}.de"
        return path.read_text(encoding="utf-8").removesuffix("\n").split("\n")

    references = list(zip(lines("ref.A"), lines("ref.B"), strict=True))
    payload = Generated.of(references, lines("hyp.Online-B"))
    assert BLEU.value(payload) == pytest.approx(52.3153, abs=1e-4)
