"""How often each text heuristic is right where it flags real text, by model-labelled samples.

TESTONCE_DATA=FOLDER python benchmarks/text_heuristics.py [--judge] [--show HEURISTIC ...]

text_heuristics.csv holds a language model's verdicts on flagged cases, by data set and row number
from 0. A case is not `fresh` if it was read before its rule was last changed.
`--show` prints flagged cases that have no verdict yet, in a fixed random order, and `--judge` adds
the entailment model of the grounding check.
"""

import argparse
import csv
import json
import os
import sys
from collections import defaultdict
from hashlib import sha256
from pathlib import Path

import numpy as np
import pandas as pd
from scipy.stats import binomtest
from sklearn.feature_extraction.text import TfidfVectorizer
from sklearn.linear_model import SGDClassifier
from sklearn.model_selection import StratifiedKFold, cross_val_predict

from testonce.data.readers.lines import split_lines
from testonce.inspection.words import tag_texts
from testonce.metrics.classification.predictions import ClassificationPredictions
from testonce.tasks.classification.analyses.error_cases import find_label_errors, find_twins
from testonce.tasks.generation.analyses.text_flaws import NAME, NUMBER, Conventions, FlawDetector
from testonce.tasks.llm.checks.disclosure import find_personal_data
from testonce.tasks.llm.checks.grounding import judge_claims, split_windows
from testonce.tasks.llm.checks.judges import load_entailment_judge
from testonce.tasks.llm.text_matching import split_sentences

VERDICTS = Path(__file__).with_suffix(".csv")
ONE_REFERENCE = "scitldr/one reference"
"""The reviewers' summaries against the author's alone, for more cases of the rarest flaws."""
TYPOS = "holds a typo"
"""The verdicts on random rows with a word that no other row has, which give the recall."""
SAMPLE, JUDGED_PAPERS = 30, 50


def read_lines(path):
    return split_lines(path.read_text(encoding="utf-8"))


def read_labelled_texts(data):
    """Yield each data set's name, texts and labels."""
    tabs = {"sep": "\t", "quoting": csv.QUOTE_NONE, "header": None}
    banking = pd.concat(pd.read_csv(data / f"banking77/{part}.csv") for part in ("train", "test"))
    comments = pd.concat(map(pd.read_csv, sorted(data.glob("youtube_spam/*.csv"))))
    messages = pd.read_csv(data / "sms_spam/SMSSpamCollection", **tabs)
    yield "banking77", banking["text"].reset_index(drop=True), banking["category"]
    yield "youtube_spam", comments["CONTENT"].reset_index(drop=True), comments["CLASS"]
    yield "sms_spam", messages[1], messages[0]
    yield "goemotions", pd.read_csv(data / "goemotions/test.tsv", **tabs)[0], None


def read_papers(data):
    papers = map(json.loads, read_lines(data / "scitldr/test.jsonl"))
    return [([line.strip() for line in paper["source"]], paper["target"]) for paper in papers]


def read_generated_texts(data):
    """Yield each data set's name, sources, references, and outputs by system."""
    wmt = {p.name.split(".", 2)[2]: read_lines(p) for p in sorted(data.glob("wmt22_en-de/gen*"))}
    sources, references = wmt.pop("src.en"), wmt.pop("ref.B.de")
    yield "wmt22_en-de", sources, [[text] for text in references], wmt
    news = {p.name: read_lines(p) for p in sorted(data.glob("headline_summaries/sum.*"))}
    references = news.pop("sum.ref.eng")
    yield "headline_summaries", None, [[text] for text in references], news
    papers = read_papers(data)
    abstracts = [" ".join(sentences) for sentences, _ in papers]
    for at in (0, 1, -1):  # one person's summary is the output, and the others' are references
        others = [[text for text in texts if text != texts[at]] or texts for _, texts in papers]
        outputs = {f"summary {at}": [texts[at] for _, texts in papers]}
        if at == 0:
            outputs["first sentence"] = [sentences[0] for sentences, _ in papers]
        yield "scitldr", abstracts, others, outputs
    reviews = {f"summary {at}": [texts[at] for _, texts in papers] for at in (1, -2, -1)}
    yield ONE_REFERENCE, abstracts, [texts[:1] for _, texts in papers], reviews


def flag_inputs(data):
    """Yield the heuristic, data set, row, system and a text to read, for each flag on an input."""
    for name, texts, labels in read_labelled_texts(data):
        for tag, flagged in tag_texts(texts, texts).tags.items():
            if tag != "a rare word":  # a count, which cannot be wrong
                yield from ((tag, name, row, "", texts[row]) for row in np.flatnonzero(flagged))
        for row, text in texts.items():
            if found := find_personal_data(text):
                yield "personal data", name, row, "", f"{found} {text}"
            if len(sentences := split_sentences(text)) > 1:
                yield "several sentences", name, row, "", " | ".join(sentences)
        if labels is not None:
            yield from flag_labels(name, texts, labels)


def flag_labels(name, texts, labels):
    """Yield the suspected labels under a linear SVM's out-of-fold scores."""
    target, classes = pd.factorize(labels, sort=True)
    features = TfidfVectorizer(ngram_range=(1, 2), sublinear_tf=True).fit_transform(texts)
    model = SGDClassifier(max_iter=10, tol=None, random_state=0)
    folds = StratifiedKFold(3, shuffle=True, random_state=0)
    scores = cross_val_predict(model, features, target, cv=folds, method="decision_function")
    scores = np.column_stack([-scores, scores]) if scores.ndim == 1 else scores
    predicted = scores.argmax(axis=1)
    payload = ClassificationPredictions(
        classes=tuple(map(str, classes)),
        target=target,
        prediction=predicted,
        scores=scores,
        probabilistic=False,
    )
    texts = texts.tolist()

    def describe(row):
        return f"{classes[target[row]]}, taken for {classes[predicted[row]]}: {texts[row]}"

    for row in find_label_errors([payload]):
        yield "label, by scores alone", name, row, "", describe(row)
    errors = np.flatnonzero(predicted != target)
    for row, near in zip(errors, find_twins([texts[i] for i in errors], texts), strict=True):
        for twin in near[target[near] == predicted[row]][:1]:
            yield "check the label", name, row, "", f"{describe(row)} | {texts[twin]}"


def flag_outputs(data):
    """Yield the flaws of generated texts."""
    for name, sources, references, systems in read_generated_texts(data):
        conventions = Conventions.of([texts[0] for texts in references], sources)
        for row, texts in enumerate(references):
            source = sources and sources[row]
            detector = FlawDetector(texts, source, conventions)
            for system, outputs in systems.items():
                text = outputs[row]
                for flaw, (start, end) in detector.find_flaws(text).items():
                    if name == ONE_REFERENCE and flaw not in (NAME, NUMBER):
                        continue
                    marked = f"{text[:start]}«{text[start:end]}»{text[end:]}"
                    yield flaw, name, row, system, f"{marked}\n  R: {texts}\n  S: {source}"


def flag_claims(data):
    """Yield the authors' own summaries in which the entailment model doubts a claim."""
    papers = [(" ".join(lines), texts[0]) for lines, texts in read_papers(data)[:JUDGED_PAPERS]]
    judge = load_entailment_judge("cross-encoder/nli-deberta-v3-xsmall")
    judged = judge_claims([(split_windows(source), text) for source, text in papers], judge)
    for row, (verdicts, (source, text)) in enumerate(zip(judged, papers, strict=True)):
        if {*verdicts.values()} - {"supported"}:
            yield "grounding", "scitldr", row, "summary 0", f"{text}\n  S: {source}"


def collect(flags):
    """Group flags by heuristic in a fixed random order, with one system's output for each row."""
    cases = defaultdict(dict)
    for heuristic, name, row, system, text in sorted(
        flags, key=lambda flag: sha256(" ".join(map(str, flag[:4])).encode()).digest()
    ):
        cases[heuristic].setdefault((name.split("/")[0], int(row)), (system, text))
    return cases


def format_share(hits):
    if not len(hits):
        return "none"
    low, high = binomtest(int(sum(hits)), len(hits)).proportion_ci(method="wilson")
    return f"{sum(hits)} of {len(hits)}, {np.mean(hits):.0%} ({low:.0%} to {high:.0%})"


def main(data):
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--judge", action="store_true")
    parser.add_argument("--show", nargs="+", default=[])
    options = parser.parse_args()
    verdicts = pd.read_csv(VERDICTS)
    claims = flag_claims(data) if options.judge else ()
    print("| Heuristic | Rows flagged | Right, of fresh cases | Right, of all that were read |")
    print("|---|--:|---|---|")
    flags = collect([*flag_inputs(data), *flag_outputs(data), *claims])
    for heuristic, cases in sorted(flags.items()):
        read = verdicts[verdicts["heuristic"] == heuristic].set_index(["data", "row"])
        kept = read[read.index.isin(list(cases))]
        shares = [format_share(part["right"]) for part in (kept[kept["fresh"]], kept)]
        print(f"| {heuristic} | {len(cases):,} | {' | '.join(shares)} |")
        if heuristic in options.show:
            for key in [key for key in cases if key not in read.index][:SAMPLE]:
                print(*key, *cases[key])
    typos = verdicts[(verdicts["heuristic"] == TYPOS) & verdicts["right"]]
    keys = zip(typos["data"], typos["row"], strict=True)
    print("Misspelt rows found:", format_share([k in flags["a likely misspelling"] for k in keys]))


if __name__ == "__main__":
    if "TESTONCE_DATA" not in os.environ:
        sys.exit("Set TESTONCE_DATA to the folder that holds the data sets.")
    main(Path(os.environ["TESTONCE_DATA"]))
