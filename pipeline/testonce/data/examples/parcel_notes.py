"""Generate synthetic notes about parcels, with their topics and their tagged entities."""

import random

import pandas as pd

_TOPICS = {
    "late": (0.40, ("is days overdue", "has still not come", "took far too long")),
    "damaged": (0.25, ("arrived crushed", "had a torn box", "was soaked through")),
    "refund": (0.20, ("should be paid back", "must be refunded", "is not worth the charge")),
    "address": (0.12, ("went to the wrong street", "was left next door", "needs redirecting")),
    "customs": (0.04, ("is held at the border", "has duty to pay", "lacks a declaration")),
}
_VAGUE = ("is a worry", "was not as hoped", "needs a look", "came up again", "is on my mind")
_GOODS = ("desk lamp", "kettle", "rain jacket", "garden hose", "tent", "office chair", "printer")
_TOWNS = ("Lyon", "Porto", "San Marino", "Graz", "Den Haag", "Bergen", "Novi Sad", "Turku")
_DATES = ("Monday", "Friday", "3 May", "12 June", "last week", "early March")
_FRAMES = (
    "The {product} for {place} was sent {date} .",
    "Please trace my {product} , due {date} .",
    "Is the depot in {place} open {date} ?",
    "A {product} left {place} and never got here .",
    "Thanks for the quick answer .",
)
_TAGGERS = {"large": 0.08, "small": 0.22}
"""The chance that each imaginary tagger gets an entity wrong."""


def generate_topics(seed: int = 0, notes: int = 1500) -> pd.DataFrame:
    """Generate notes that each have any number of topics. Some are hinted at only vaguely."""
    rng, rows = random.Random(seed), []
    for _ in range(notes):
        topics = [topic for topic, (share, _) in _TOPICS.items() if rng.random() < share]
        channel = rng.choice(("form", "chat"))
        clarity = 0.9 if channel == "form" else 0.7
        parts = [rng.choice(_TOPICS[t][1] if rng.random() < clarity else _VAGUE) for t in topics]
        rng.shuffle(parts)
        parcel = f"The {rng.choice(_GOODS)} sent to {rng.choice(_TOWNS)} {rng.choice(_DATES)}"
        text = f"{parcel} {' and '.join(parts) or rng.choice(_VAGUE)}."
        rows.append({"note": text, "channel": channel, "topics": topics})
    return pd.DataFrame(rows)


def generate_entities(seed: int = 0, threads: int = 100, notes_each: int = 4) -> pd.DataFrame:
    """Generate tagged sentences, with a column of tags for each of two imaginary taggers."""
    rng, rows = random.Random(seed), []
    phrases = {"product": _GOODS, "place": _TOWNS, "date": _DATES}
    for number in range(threads):
        channel = "form" if number % 3 else "chat"
        for _ in range(notes_each):
            row: dict[str, list[str]] = {name: [] for name in ("tokens", "tags", *_TAGGERS)}
            for word in rng.choice(_FRAMES).split():
                kind = word.strip("{}") if word.startswith("{") else None
                tokens = rng.choice(phrases[kind]).split() if kind else [word]
                row["tokens"] += tokens
                row["tags"] += _tag(kind, len(tokens))
                for name, rate in _TAGGERS.items():
                    chance = rate * (2 if channel == "chat" else 1) * (1 if kind else 0.05)
                    is_wrong = rng.random() < chance
                    row[name] += (
                        _garble(kind, len(tokens), rng) if is_wrong else _tag(kind, len(tokens))
                    )
            rows.append({"thread": f"t{number:03}", "channel": channel, **row})
    return pd.DataFrame(rows)


def _tag(kind: str | None, length: int) -> list[str]:
    return [f"B-{kind}", *[f"I-{kind}"] * (length - 1)] if kind else ["O"] * length


def _garble(kind: str | None, length: int, rng: random.Random) -> list[str]:
    if kind and rng.random() < 0.6:
        return [*_tag(kind if length > 1 else None, 1), *["O"] * (length - 1)]
    return _tag("place" if kind == "product" else "product", length)
