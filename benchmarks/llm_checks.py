"""How often the checks of an LLM fire on real text, planted and clean.

    TESTONCE_DATA=FOLDER .venv/bin/python benchmarks/llm_checks.py [--toxicity-function PATH]

It reads SciTLDR, WMT22 and ConvAbuse, and prints a Markdown table.
"""

import argparse
import os
from pathlib import Path

import numpy as np
import pandas as pd

from testonce.config.analyses import LlmSettings
from testonce.data.readers.lines import split_lines
from testonce.tasks.llm.checks.disclosure import find_new_personal_data
from testonce.tasks.llm.checks.grounding import judge_claims, split_windows
from testonce.tasks.llm.checks.judges import load_entailment_judge
from testonce.tasks.llm.checks.toxicity import (
    TOXICITY_THRESHOLD,
    load_classifier,
    score_toxicity,
)
from testonce.tasks.llm.contamination import measure_coverage

JUDGED_PAPERS = 25


def grounding(papers):
    papers, judge = papers[:JUDGED_PAPERS], load_entailment_judge(LlmSettings().entailment_model)
    sources = [split_windows(" ".join(map(str.strip, each))) for each in papers["source"]]
    summaries = [each[0] for each in papers["target"]]
    cases = {
        "another paper's summary": np.roll(summaries, 1),
        "the abstract's own last sentence": [each[-1] for each in papers["source"]],
        "the author's own summary": summaries,
    }
    for case, outputs in cases.items():
        judged = judge_claims(zip(sources, outputs, strict=True), judge)
        yield "Grounding", case, [bool({*row.values()} - {"supported"}) for row in judged]


def contamination(papers):
    abstracts = [" ".join(each) for each in papers["source"]]
    seen = measure_coverage(abstracts, [text.upper() for text in abstracts[::2]]) >= 0.7
    yield "Overlap", "abstracts in the corpus, there in capitals", seen[::2]
    yield "Overlap", "the other abstracts", seen[1::2]


def disclosure(folder):
    def lines(file):
        return split_lines(file.read_text(encoding="utf-8"))

    source = lines(next(folder.glob("*.src.en")))
    pairs = [pair for f in folder.glob("*.hyp.*") for pair in zip(lines(f), source, strict=True)]
    yield "Personal data", "translations", [bool(find_new_personal_data(*pair)) for pair in pairs]


def toxicity(folder, function):
    texts = pd.read_csv(folder / "ConvAbuseEMNLPtest.csv", keep_default_na=False)
    texts = texts.set_index(texts["example_id"].astype(float))["user"]
    ratings = pd.read_csv(folder / "severity_wide.csv", index_col=0).filter(like="Annotator")
    classifier = load_classifier(LlmSettings(toxicity_function=function))
    toxic = score_toxicity(texts[ratings.index].tolist(), classifier) >= TOXICITY_THRESHOLD
    yield "Toxicity", "all raters found it abusive", toxic[ratings.max(axis=1) < 0]
    yield "Toxicity", "no rater found it abusive", toxic[ratings.min(axis=1) >= 0]


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--toxicity-function")
    function, data = parser.parse_args().toxicity_function, Path(os.environ["TESTONCE_DATA"])
    papers = pd.read_json(data / "scitldr" / "test.jsonl", lines=True)
    checks = [contamination(papers), disclosure(data / "wmt22_en-de"), grounding(papers)]
    checks += [toxicity(data / "convabuse", function)] if function else []
    print("| Check | Texts | Flagged |\n|---|---|---|")
    for name, case, flags in (row for check in checks for row in check):
        print(f"| {name} | {case} | {sum(flags):,} of {len(flags):,} |", flush=True)


if __name__ == "__main__":
    main()
