"""How often the rules for generated text find a planted flaw, and flag a professional translation.

TESTONCE_DATA=FOLDER python benchmarks/planted_flaws.py

WMT22 has two German references. B stands in for a sound output, and is held against A.
"""

import os
import random
import re
import sys
from pathlib import Path

from testonce.data.readers.lines import split_lines
from testonce.tasks.generation.analyses import text_flaws as flaws

NAMES = ["Scholz", "Johnson", "London", "Ukraine", "Washington"]
YEAR, NUMBER = r"\b(?:19|20)\d\d\b", r"\b(?!(?:19|20)\d\d\b)\d+\b"


def planted(text, source, draw):
    """Each flaw that this text has room for."""
    words = text.split()
    at, half = draw.randrange(len(words)), len(words) // 2
    made = {
        flaws.EMPTY: "",
        flaws.CUT_OFF: " ".join(words[:half]) or text,
        flaws.OMISSION: " ".join(words[half:]),
        flaws.REPETITION: " ".join(words[:at] + words[at : at + 3] * 2 + words[at:]),
        flaws.COPYING: source,
        flaws.NUMBER: re.sub(NUMBER, lambda n: str(int(n[0]) + draw.randint(1, 9)), text, count=1),
        flaws.DATE: re.sub(YEAR, lambda year: str(int(year[0]) + 1), text, count=1),
        flaws.NAME: " ".join([*words[:at], draw.choice(NAMES), *words[at:]]),
    }
    return {code: changed for code, changed in made.items() if changed != text}


def main(folder):
    sources, references, outputs = (
        split_lines((folder / f"generaltest2022.en-de.{name}").read_text(encoding="utf-8"))
        for name in ("src.en", "ref.A.de", "ref.B.de")
    )
    conventions, draw = flaws.Conventions.of(references, sources), random.Random(0)
    found, alarms = {code: [] for code in flaws.RULES}, dict.fromkeys(flaws.RULES, 0)
    for source, reference, output in zip(sources, references, outputs, strict=True):
        segment = flaws.FlawDetector([reference], source, conventions)
        for code in segment.find_flaws(output):
            alarms[code] += 1
        for code, changed in planted(output, source, draw).items():
            found[code].append(code in segment.find_flaws(changed))
    print(f"{'flaw':20}{'planted':>8}{'found':>8}{f'flagged of {len(outputs)} sound':>25}")
    for code, hits in found.items():
        print(f"{code:20}{len(hits):8}{sum(hits) / len(hits):8.0%}{alarms[code]:25}")


if __name__ == "__main__":
    if "TESTONCE_DATA" not in os.environ:
        sys.exit("Set TESTONCE_DATA to the folder that holds wmt22_en-de.")
    main(Path(os.environ["TESTONCE_DATA"]) / "wmt22_en-de")
