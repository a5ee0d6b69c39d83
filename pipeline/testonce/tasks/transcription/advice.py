"""Warnings where a word error rate measures how the texts are written, more than what was heard."""

import regex

from testonce.metrics.alignment import count_edits
from testonce.metrics.transcription import EDITS, INSERTIONS, WORDS, Transcribed
from testonce.metrics.transcripts import normalize
from testonce.metrics.words import UNSPACED

_UNSPACED = regex.compile(UNSPACED)
_LONGEST_WORDS = 4
"""Text that was cut into words has fewer such characters to a word."""
_JOINING_SPACE = regex.compile(r"[^\S\x00-\x7f]")
_MANY_JOINERS = 0.05
_FORMATTING = 0.2
"""The share of the errors from which it is worth saying that they are only formatting."""


def advice(payload: Transcribed, primary: str) -> list[str]:
    totals = payload.counts.sum(axis=0)
    if not totals[WORDS]:
        return [f"Every reference is empty, and {totals[INSERTIONS]:,} words were inserted."]
    unspaced = sum(len(_UNSPACED.findall(text)) for text in payload.closest)
    if primary == "wer" and unspaced > _LONGEST_WORDS * totals[WORDS]:
        return [
            "The references have few spaces between words, so WER takes whole phrases for words. "
            "Use metric=cer."
        ]
    if payload.normalization == "basic":
        return []
    joiners = sum(len(_JOINING_SPACE.findall(text)) for text in payload.closest)
    if joiners > _MANY_JOINERS * totals[WORDS]:
        return [
            f"The references have {joiners:,} no-break or other special spaces, which do not "
            "divide words. transcription.normalize=basic makes them ordinary spaces."
        ]
    if not (errors := totals[EDITS].sum()):
        return []
    said, heard = (
        [normalize(text, "basic") for text in texts]
        for texts in (payload.closest, payload.hypotheses)
    )
    spared = 1 - count_edits(said, heard)[:, EDITS].sum() / errors
    if spared < _FORMATTING:
        return []
    return [
        f"{spared:.0%} of the word errors are only differences of case, punctuation or spacing. "
        "transcription.normalize=basic leaves those out."
    ]
