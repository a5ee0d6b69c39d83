import numpy as np
import pytest
from scipy.special import expit, softmax

from testonce.inspection.calibration import analyse_calibration
from tests.inspection.contexts import binary, context_of, multiclass, named, records


def forecast(seed=0, slope=1.0, shift=0.0, count=3000):
    rng = np.random.default_rng(seed)
    logits = rng.normal(0, 1.5, count)
    return binary(rng.random(count) < expit(logits), score=expit(slope * logits + shift))


@pytest.mark.parametrize(
    ("fault", "word"),
    [
        ({"slope": 2.5}, "overconfident"),
        ({"slope": 0.4}, "underconfident"),
        ({"shift": 0.8}, "too high"),
        ({"shift": -0.8}, "too low"),
    ],
)
def test_the_verdict_names_the_planted_fault(fault, word):
    section = analyse_calibration(context_of(forecast(**fault)))
    assert section.text[0].startswith(f"The probabilities are {word}:")
    assert word in section.highlights[0].text
    assert named(section.charts, "reliability").lines[1].style == "reference"


@pytest.mark.slow
def test_true_probabilities_are_seldom_accused():
    sections = [analyse_calibration(context_of(forecast(seed, count=300))) for seed in range(40)]
    assert sum(bool(section.highlights) for section in sections) <= 4


def test_a_subgroup_that_is_off_is_named_though_the_whole_looks_right():
    payload = forecast()
    group = np.where(np.arange(3000) < 200, "b", "a")
    score = np.where(group == "b", payload.scores[:, 1] / 2, payload.scores[:, 1])
    section = analyse_calibration(
        context_of(binary(payload.target, score=score), subgroups={"g": group})
    )
    a, b = records(section, "calibration_by_subgroup")
    assert (a["Verdict"], b["Verdict"]) == ("no clear gap", "too low")
    assert b["Mean probability"] == pytest.approx(score[:200].mean())
    assert b["Observed rate"].value == pytest.approx(payload.target[:200].mean())
    assert "g = b" in section.text[1]


def test_one_band_that_is_off_does_not_name_the_whole_model():
    # Five bands of 1,000 rows. The second is right 6 points more often than it says.
    confidence = np.repeat([0.5, 0.6, 0.7, 0.8, 0.9], 1000)
    right = np.tile(np.arange(1000), 5) < np.repeat([490, 660, 690, 790, 895], 1000)
    scores = np.column_stack([confidence, *[(1 - confidence) / 2] * 2])
    section = analyse_calibration(context_of(multiclass(np.where(right, 0, 2), scores=scores)))
    assert section.text[0].startswith("The probabilities are too low in 1 of 5 bands, though not")
    assert "underconfident" not in " ".join([*section.text, section.highlights[0].text])


def test_no_all_clear_stands_above_classes_that_are_off():
    predicted = np.arange(2000) % 2
    right = np.arange(2000) < np.where(predicted, 1200, 1600)
    scores = np.where(np.arange(3) == predicted[:, None], 0.7, 0.15)
    section = analyse_calibration(
        context_of(multiclass(np.where(right, predicted, 2), scores=scores))
    )
    verdicts = {row["Verdict"] for row in records(section, "calibration_by_class")}
    assert verdicts == {"too low", "too high"}
    assert section.text[0].startswith(
        "The probabilities hold on average, but not within all classes"
    )
    assert "its confidence is too" in section.text[1]


def test_many_classes_are_judged_by_their_confidence():
    rng = np.random.default_rng(0)
    logits = rng.normal(size=(1500, 4))
    target = (logits + rng.gumbel(size=logits.shape)).argmax(axis=1)
    payload = multiclass(target, scores=softmax(3 * logits, axis=1))
    section = analyse_calibration(context_of(payload))
    assert "overconfident" in section.text[0]
    for row in records(section, "calibration_by_class"):
        index = payload.classes.index(row["Predicted class"])
        chosen = payload.prediction == index
        assert row["Mean confidence"] == pytest.approx(payload.scores[chosen, index].mean())
        assert row["Share correct"].value == pytest.approx((target[chosen] == index).mean())


@pytest.mark.parametrize(
    ("payload", "reason"),
    [
        (binary([0, 1], [0, 1]), "only decisions"),
        (binary([0, 1], score=[-2.0, 3.0], probabilistic=False), "not probabilities"),
    ],
)
def test_it_needs_probabilities(payload, reason):
    section = analyse_calibration(context_of(payload))
    assert section.status == "not_applicable"
    assert reason in section.text[0]
