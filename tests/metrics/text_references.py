"""Independent values of the metrics of generated text, and random texts that strain them."""

from collections import Counter
from functools import partial
from itertools import combinations

import numpy as np
from hypothesis import strategies as st
from rouge_score.rouge_scorer import RougeScorer
from sacrebleu.metrics import BLEU, CHRF

PIECES = [
    *"aabb  12.,-'\n\t&(!A",
    *["the ", "cat ", "sat ", "running ", "runs ", "3.5", "1,000", "9-", "..", "&amp;", "&quot;"],
    *[
        "<skipped>",
        "-\n",
        "\xa0",
        "\u2028",
        "\x1c",
        "é",
        "e\u0301",
        "ß",
        "İ",
        "ΟΣ ",
        "„",
        "雨",
        "今天",
    ],
    "😀",
]
ENGLISH = [piece for piece in PIECES if piece.isascii()] + ["\n", "the ", "cat "]


def corpora(pieces=PIECES, longest=25):
    """References by row, and hypotheses."""
    texts = st.lists(st.sampled_from(pieces), max_size=longest).map("".join)
    references = st.lists(texts.filter(str.strip), min_size=1, max_size=3)
    rows = st.lists(st.tuples(references, texts), min_size=1, max_size=5)
    return rows.map(lambda listed: tuple(map(list, zip(*listed, strict=True))))


def by_sacrebleu(metric, payload):
    most = max(map(len, payload.references))
    padded = [[*row, *[None] * (most - len(row))] for row in payload.references]
    streams = list(zip(*padded, strict=True))
    return metric.corpus_score(list(payload.hypotheses), streams)


def by_rouge_score(variant, payload, stem=False):
    """Each row's F, precision and recall."""
    scorer = RougeScorer([variant], use_stemmer=stem)
    scores = map(scorer.score_multi, payload.references, payload.hypotheses)
    return np.array(
        [[s[variant].fmeasure, s[variant].precision, s[variant].recall] for s in scores]
    )


def by_listing_pairs(variant, payload):
    """ROUGE-S and -SU from their definition, for words between spaces."""
    gap = int(variant.lstrip("rougeSU") or 10**6)

    def units(text):
        words = text.split()
        places = combinations(range(len(words)), 2)
        pairs = [(words[i], words[j]) for i, j in places if j - i - 1 <= gap]
        return Counter(pairs + words * ("U" in variant))

    def score(reference, hypothesis):
        if not (shared := (reference & hypothesis).total()):
            return 0, 0, 0
        precision, recall = shared / hypothesis.total(), shared / reference.total()
        return 2 * precision * recall / (precision + recall), precision, recall

    return np.array(
        [
            max((score(units(text), units(output)) for text in texts), key=lambda s: s[0])
            for texts, output in zip(payload.references, payload.hypotheses, strict=True)
        ]
    )


def _mean_rouge(variant, column, payload):
    by_row = by_listing_pairs if variant.startswith("rougeS") else by_rouge_score
    return by_row(variant, payload)[:, column].mean()


TEXT_REFERENCES = {
    "bleu": lambda payload: by_sacrebleu(BLEU(), payload).score,
    "chrf": lambda payload: by_sacrebleu(CHRF(), payload).score,
    "chrf_pp": lambda payload: by_sacrebleu(CHRF(word_order=2), payload).score,
    **{
        f"rouge{variant}{ending}": partial(_mean_rouge, f"rouge{variant}", column)
        for variant in ("1", "2", "L", "Lsum", "S", "SU4")
        for column, ending in enumerate(("", "_precision", "_recall"))
    },
}
