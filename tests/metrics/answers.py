"""Random answers and verdicts, with independent references for their metrics."""

import numpy as np
import pandas as pd
from sklearn.metrics import cohen_kappa_score, f1_score

from testonce.metrics.text.answers import NO_ANSWER
from testonce.metrics.text.predictions import GenerationPredictions
from testonce.metrics.verdicts import JudgedVerdicts, VerdictScale
from tests.metrics.ratings import RATING_REFERENCES

WORDS = ["red", "Red!", "fox", "den", "the"]
PAIRS = VerdictScale(low=1, high=2, first_wins=1)


def random_answers(rng, rows=60):
    def text(least):
        return " ".join([*rng.choice(WORDS[:4], least), *rng.choice(WORDS, rng.integers(3))])

    golds = [[text(1), text(1)] if rng.random() < 0.8 else [NO_ANSWER] for _ in range(rows)]
    return GenerationPredictions.of(golds, [text(0) for _ in range(rows)])


def words_of(text):
    return [word for word in text.lower().replace("!", "").split() if word != "the"]


def bag_f1(answer, gold):
    """scikit-learn's F1 over the copies of each word."""
    bags = [
        {(word, words[:i].count(word)) for i, word in enumerate(words)} for words in (answer, gold)
    ]
    every = list(bags[0] | bags[1])
    return f1_score(*([each in bag for each in every] for bag in bags))


def contains(answer, gold):
    return any(answer[start : start + len(gold)] == gold for start in range(len(answer)))


def best_of(score, answerable=None):
    def reference(p):
        scores = [
            not words_of(text)
            if golds == [NO_ANSWER]
            else max(score(words_of(text), words_of(gold)) for gold in golds)
            for golds, text in zip(p.references, p.hypotheses, strict=True)
            if answerable in (None, golds != [NO_ANSWER])
        ]
        return np.mean(scores)

    return reference


def random_verdicts(rng, rows=120):
    truth = rng.integers(1, 3, rows)

    def copy(accuracy, given):
        verdicts = np.where(rng.random(rows) < accuracy, truth, 3 - truth)
        return np.where(rng.random(rows) < given, verdicts, np.nan)

    longer = rng.choice([-1.0, 0.0, 1.0], rows)
    return JudgedVerdicts(copy(1, 0.5), copy(0.8, 0.9), copy(0.7, 0.8), longer)


def table_of(p):
    table = pd.DataFrame({"y": p.human, "f": p.judge, "g": p.swapped, "longer": p.longer})
    return table.assign(both=table[["f", "g"]].mean(axis=1))


def regression_estimate(p):
    """A line through the rated rows, read at the judge's mean over all rows."""
    table = table_of(p)
    table["both"] = table["both"].fillna(table["both"].mean())
    rated = table.dropna(subset="y")
    return np.polyval(np.polyfit(rated["both"], rated["y"], 1), table["both"].mean())


def kappa(p):
    if not isinstance(p, JudgedVerdicts):
        return RATING_REFERENCES["cohen_kappa"](p)
    return cohen_kappa_score(p.human[p.rated], np.nan_to_num(p.judge[p.rated]))


def position_bias(p):
    table = table_of(p).dropna(subset=["f", "g"])
    for_first_shown = np.mean([table["f"] == 1, table["g"] == 2])
    return for_first_shown - (1 - for_first_shown)


def length_bias(p):
    table = table_of(p).query("longer != 0")
    excess_for_longer = (table["y"] - table["both"]) * table["longer"]
    return excess_for_longer.groupby(table["longer"]).mean().mean()


ANSWER_REFERENCES = {
    "exact_match": best_of(list.__eq__),
    "token_f1": best_of(bag_f1),
    "contains_answer": best_of(contains),
    "exact_match_answerable": best_of(list.__eq__, True),
    "token_f1_answerable": best_of(bag_f1, True),
    "abstention_recall": best_of(None, False),
    "false_abstention_rate": best_of(lambda answer, gold: not answer, True),
    "mean": regression_estimate,
    "judge_mean": lambda p: np.nanmean(p.judge),
    "human_mean": lambda p: np.nanmean(p.human),
    "agreement": lambda p: np.mean((p.human == p.judge)[p.rated]),
    "cohen_kappa": kappa,
    "correlation": lambda p: table_of(p).corr().loc["y", "f"],
    "judge_bias": lambda p: np.nanmean(p.judge - p.human),
    "no_verdict_rate": lambda p: np.isnan(p.judge).mean(),
    "position_consistency": lambda p: np.mean(np.nan_to_num(p.judge) == np.nan_to_num(p.swapped)),
    "position_bias": position_bias,
    "length_bias": length_bias,
}
