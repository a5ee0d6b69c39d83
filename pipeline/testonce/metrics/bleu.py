"""BLEU, from each segment's counts of n-grams."""

from dataclasses import dataclass
from functools import partial

import numpy as np

from testonce.config.generation import BleuSettings, Tokenizer
from testonce.core.arrays import Floats
from testonce.metrics.bleu_tokens import bleu_tokens, tokenizer_signature
from testonce.metrics.generated import Generated, Pooled
from testonce.metrics.metric import About, Metric, Student
from testonce.metrics.tokens import Segments, ngram_totals

_SMOOTHING_VALUES = {"floor": 0.1, "add-k": 1.0}


@dataclass(frozen=True)
class BleuCount:
    """Both lengths, then the matched n-grams of each order, then all n-grams of each."""

    tokenize: Tokenizer
    order: int
    lowercase: bool

    @classmethod
    def of(cls, settings: BleuSettings, tokenize: Tokenizer) -> "BleuCount":
        return cls(tokenize, len(settings.shares), settings.lowercase)

    def __call__(self, payload: Generated) -> Floats:
        segments = Segments.of(payload)
        texts = list(map(str.lower, segments.texts)) if self.lowercase else segments.texts
        tokens = bleu_tokens(texts, self.tokenize)
        given, wanted = segments.lengths(tokens)
        # The reference of the closest length, and of two such the shorter.
        closest = segments.best(-2 * np.abs(wanted - given) - (wanted > given))
        matched = segments.shared_ngrams(tokens, self.order)[1]
        ngrams = ngram_totals(given[closest], self.order)
        return np.column_stack([given[closest], wanted[closest], matched, ngrams]).astype(float)


def precisions(totals: Floats) -> Floats:
    """Unsmoothed, from 0 to 1, with a row an order."""
    matched, ngrams = np.split(totals[2:], 2)
    return np.asarray(matched / ngrams)


def brevity_penalty(totals: Floats) -> Floats:
    return np.asarray(np.exp(np.minimum(0, 1 - totals[1] / totals[0])))


def bleu(settings: BleuSettings, totals: Floats, *, effective_order: bool = False) -> Floats:
    """With `effective_order`, orders that a text is too short for are left out."""
    matched, ngrams = np.split(totals[2:], 2)
    shares = np.array(settings.shares)[:, None]
    value = _smoothing_value(settings)
    match settings.smooth:
        case "exp":  # the k-th order without a match gets 1 / 2^k of one
            matched = np.where(matched > 0, matched, 0.5 ** np.cumsum(matched == 0, axis=0))
        case "floor":
            matched = np.where(matched > 0, matched, value)
        case "add-k":
            added = value * (np.arange(len(shares)) > 0)[:, None]
            matched, ngrams = matched + added, ngrams + added
    if effective_order:
        shares = shares * (ngrams > 0)
    logs = np.where(shares > 0, shares * np.log(np.where(ngrams > 0, matched / ngrams, np.nan)), 0)
    score = 100 * brevity_penalty(totals) * np.exp(logs.sum(axis=0) / shares.sum(axis=0))
    return np.where((totals[2] == 0) & (totals[1] > 0), 0.0, score)


def _smoothing_value(settings: BleuSettings) -> float:
    given = settings.smooth_value
    return _SMOOTHING_VALUES.get(settings.smooth, 0.0) if given is None else given


def bleu_signature(settings: BleuSettings, tokenize: Tokenizer) -> str:
    """In sacreBLEU's form, which has no field for the order or the weights."""
    fields = [f"case:{'lc' if settings.lowercase else 'mixed'}", "eff:no"]
    fields += [f"tok:{tokenizer_signature(tokenize)}", f"smooth:{settings.smooth}"]
    if settings.smooth in _SMOOTHING_VALUES:
        fields[-1] += f"[{_smoothing_value(settings):.2f}]"
    if len(set(settings.shares)) > 1:
        fields.append("weights:" + ",".join(f"{share:g}" for share in settings.shares))
    elif len(settings.shares) != 4:
        fields.append(f"order:{len(settings.shares)}")
    return "|".join(fields)


def bleu_metric(settings: BleuSettings, tokenize: Tokenizer = "13a") -> Metric[Generated]:
    order = max(n for n, share in enumerate(settings.shares, 1) if share)
    return Metric(
        name="bleu",
        title="BLEU",
        higher_is_better=True,
        bounds=(0.0, 100.0),
        tally=Pooled(
            BleuCount.of(settings, tokenize), partial(bleu, settings, effective_order=True)
        ),
        formula=partial(bleu, settings),
        undefined=f"no hypothesis is long enough to hold a {order}-gram",
        interval=Student(),
        about=About(
            "Corpus BLEU as sacreBLEU computes it: the geometric mean of the pooled 1- to 4-gram "
            "precisions, times the brevity penalty. `metrics.tokenize` names the tokenizer, and "
            "`generation.bleu` sets the order, weights, smoothing and case.",
            "To compare translation systems on one test set.",
            "It misses paraphrase and meaning, and does not compare across languages, tokenizers "
            "or numbers of references.",
        ),
    )
