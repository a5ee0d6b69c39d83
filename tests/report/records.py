"""Synthetic records, shaped like those of real runs. Their figures mean nothing."""

import numpy as np

from testonce.core.estimate import Comparison, Estimate
from testonce.core.finding import Finding
from testonce.core.record import (
    DataFacts,
    Evaluation,
    Goal,
    Look,
    MetricFacts,
    Record,
    SealFacts,
    SystemFacts,
)
from testonce.core.section import (
    Highlight,
    IntervalChart,
    Line,
    LineChart,
    MatrixChart,
    ResultTable,
    Section,
)
from testonce.tasks.classification.analyses.threshold_curves import trace_threshold_curves
from tests.inspection.contexts import binary

RUN_ID = "3f9c1a7be2d84c0f9a51d6e07b42c8aa"
AWKWARD = [
    "<script>alert(1)</script>", "=1+1", "[red]", "a|b", "$x$", "_label", "हिंदी", "中文",
    "$\\bad{$", "**b** `c`", "[a](b)", "a/b", "&amp;",
]  # fmt: skip
METRICS = {
    "accuracy": ("Accuracy", True, 0.871),
    "roc_auc": ("ROC-AUC", True, 0.925),
    "precision": ("Precision", True, 0.712),
    "recall": ("Recall", True, 0.764),
    "fpr": ("False positive rate", False, 0.097),
    "f1": ("F1", True, 0.737),
    "brier": ("Brier score", False, 0.088),
    "calibration_slope": ("Calibration slope", None, 0.98),
}


def estimate(value, spread=0.007, n=7327):
    seeds = [value + step for step in (-0.002, 0.001, 0.0, 0.002, -0.001)]
    ci = (value - spread, value + spread)
    sd = float(np.std(seeds, ddof=1))
    return Estimate(value=value, ci=ci, method="percentile bootstrap", n=n, sd=sd, per_seed=seeds)


def changed(value, **fields):
    return value.model_copy(update=fields)


def curve(name, title, labels, style="line", points=200, **fields):
    x = np.linspace(0.001, 1, points)
    lines = []
    for at, label in enumerate(labels):
        y = x ** (0.15 + 0.2 * at)
        band = {"low": list(y * 0.96), "high": list(np.minimum(y * 1.04, 1))} if at == 0 else {}
        lines.append(Line(label=label, x=list(x), y=list(y), style=style, **band))
    lines.append(Line(label="chance", x=[0.001, 1], y=[0, 1], style="reference"))
    axes = {"x_label": "False positive rate", "y_label": "True positive rate"}
    return LineChart(name=name, title=title, lines=lines, **axes, **fields)


def intervals(name, title, labels):
    rng = np.random.default_rng(0)
    estimates = [estimate(rng.uniform(0.6, 0.9), rng.uniform(0.01, 0.08)) for _ in labels]
    return IntervalChart(
        name=name, title=title, x_label="Recall", labels=labels, estimates=estimates, reference=0.76
    )


def matrix(labels):
    size, rng = len(labels), np.random.default_rng(0)
    counts = np.eye(size) * 36 + rng.integers(1, 6, (size, size)) * (
        rng.random((size, size)) < 2.5 / size
    )
    axes = {"x_label": "Predicted", "y_label": "True"}
    return MatrixChart(
        name="confusion", title="Confusion matrix", labels=labels, counts=counts.tolist(), **axes
    )


def sections(classes, groups):
    texts = [
        f"I was charged twice for {label} and nobody has answered me since May" for label in classes
    ]
    quoted = [[at, texts[at % len(texts)], classes[at % len(classes)], 0.97] for at in range(130)]
    columns = ["Row", "Text", "Label", "Confidence"]
    rules = ["age < 25 and hours_per_week > 50", "marital_status = Married-civ-spouse and age > 40"]
    return {
        "performance": Section(
            title="Performance",
            text=["The model finds 76% of the positive rows, and 71% of those it flags are right."],
            charts=[
                matrix(classes),
                curve("roc", "ROC curve", ["model", "small model"], y_range=(0, 1)),
                curve("pr", "Precision and recall", classes, "step", note="First seed."),
            ],
        ),
        "decisions": Section(
            title="Decisions",
            text=["Of 1,000 rows, 74 are flagged wrongly and 56 are missed."],
            charts=[
                curve("threshold", "By threshold", ["precision", "recall", "F1"]),
                curve("benefit", "Decision curve", ["model"]),
            ],
            tables=[
                ResultTable(
                    name="errors",
                    title="Errors per 1,000 rows",
                    columns=["Outcome", "Rows"],
                    rows=[["flagged wrongly", estimate(74.0, 6)], ["missed", estimate(56.0, 5)]],
                )
            ],
        ),
        "calibration": Section(
            title="Calibration",
            text=["Stated probabilities are within 0.01 of the observed rates."],
            charts=[curve("reliability", "Reliability", ["model"], "marked", 10)],
        ),
        "overlap": Section(
            title="Overlap", status="not_applicable", text=["No row has a near copy."]
        ),
        "subgroups": Section(
            title="Subgroups",
            text=["Recall differs by up to 0.14 between groups."],
            highlights=[
                Highlight(text=f"Recall is 0.14 lower for {groups[0]} than for {groups[1]}."),
                Highlight(text="Two groups have under 30 rows.", level="note"),
            ],
            charts=[
                intervals("recall", "Recall by group", groups),
                intervals("fpr", "Errors by group", groups),
            ],
            tables=[
                ResultTable(
                    name="groups",
                    title="By group",
                    columns=["Group", "Rows", *(t for t, _, _ in METRICS.values())],
                    rows=[
                        [g, 1200, *(estimate(v) for _, _, v in METRICS.values())] for g in groups
                    ],
                )
            ],
        ),
        "slices": Section(
            title="Weak slices",
            highlights=[
                Highlight(text=f"Errors are 2.9 times as common where {r}.") for r in rules
            ],
            charts=[intervals("slices", "Error rate by slice", rules)],
        ),
        "errors": Section(
            title="Errors",
            text=["One error in eight is made with a confidence above 0.9."],
            charts=[intervals("classes", "Recall by class", classes)],
            tables=[
                ResultTable(
                    name="confident",
                    title="Confident errors",
                    columns=columns,
                    rows=quoted[:6],
                    quotes_rows=True,
                ),
                ResultTable(
                    name="suspects",
                    title="Likely label errors",
                    columns=columns,
                    rows=quoted,
                    quotes_rows=True,
                ),
                ResultTable(
                    name="review",
                    title="Review sheet",
                    columns=["Text", "Cause"],
                    rows=[[label, None] for label in classes],
                    quotes_rows=True,
                    sheet=True,
                ),
            ],
        ),
        "robustness": Section(
            title="Robustness",
            text=["With a tenth of the fields missing, 94% of predictions stay the same."],
            highlights=[Highlight(text="Missing fields cost 0.03 of ROC-AUC.")],
            charts=[
                curve("strength", "By strength", ["noise", "missing"], "marked", 4),
                intervals("change", "Unchanged predictions", ["noise", "missing"]),
            ],
        ),
        "shift": Section(title="Shift", status="failed", text=["MemoryError: out of memory"]),
        "explanations": Section(
            title="Explanations",
            text=["None of these explanations is causal."],
            charts=[
                intervals(
                    "importance", "Permutation importance", [f"feature_{n}" for n in range(12)]
                ),
                curve("deletion", "Faithfulness", ["top", "random"], "marked", 6),
            ],
        ),
    }


def evidence(classes, groups, shift=0.0):
    metrics = {name: estimate(value + shift) for name, (_, _, value) in METRICS.items()}
    metrics["mcc"] = Estimate(value=None, n=7327, reason="only one class was predicted")
    for label in classes:
        metrics |= {
            f"{name}/{label}": estimate(0.8, 0.05, 40) for name in ("precision", "recall", "f1")
        }
    by_group = {
        group: {
            name: estimate(METRICS[name][2] - 0.01 * at, 0.02, 1200 - at)
            for name in ("roc_auc", "recall", "fpr")
        }
        for at, group in enumerate(groups)
    }
    baselines = {"majority": 0.5, "small model": 0.903}
    return Evaluation(
        n=7327,
        metrics=metrics,
        subgroups={"region": by_group},
        systems={
            name: {"roc_auc": estimate(value), "accuracy": estimate(0.76)}
            for name, value in baselines.items()
        },
        comparisons=[
            Comparison(
                a="model",
                b=name,
                metric="roc_auc",
                difference=0.925 - value,
                ci=(0.92 - value, 0.93 - value),
                p=0.0005,
                p_adjusted=0.001,
                method="paired bootstrap",
                verdict="better",
            )
            for name, value in baselines.items()
        ],
        sections=sections(classes, groups),
    )


def at_test(classes=("stays", "leaves"), groups=("North", "South", "East", "(missing)")):
    classes, groups = list(classes), list(groups)
    return Record(
        run_id=RUN_ID,
        name="churn (synthetic)",
        task="classification",
        created="2026-03-02T09:30:00+00:00",
        stage="test",
        primary="roc_auc",
        primary_reason="the classes are about balanced and no costs were given",
        problem={"classes": classes},
        context={"Positive class": classes[1], "Prevalence": "0.239"},
        metrics={
            name: MetricFacts(title=t, higher_is_better=up) for name, (t, up, _) in METRICS.items()
        },
        data=DataFacts(
            source="data/churn.csv",
            target="Churn",
            rows={"read": 48842, "train": 34188, "validation": 7327, "test": 7327},
            columns={"age": "numeric", "hours": "numeric", "region": "categorical", "id": "id"},
            notes=["The column 'id' looks like an identifier, so it is no feature."],
            split="stratified by the target, 70/15/15",
            fingerprints={"train": "9d1c0b6a41f2", "test": "77ab03e5c9d8"},
        ),
        checks={
            "duplicate_overlap": Finding(status="passed", message="No row is in two partitions."),
            "group_overlap": Finding(status="not_applicable", message="No group is declared."),
            "target_proxy": Finding(status="passed", message="No column gives the label away."),
        },
        system=SystemFacts(
            fingerprint="5be1f00c7a93",
            model="gradient boosting, picked for a table of this size",
            params={"learning_rate": 0.0731234, "max_leaf_nodes": 31},
            seeds=[0, 1, 2, 3, 4],
            validation="a holdout",
            systems_tried=20,
            decision="flag a row from 0.38, which gave the best F1 on validation",
            threshold=0.38,
            model_uri="models:/m-41c7",
            latency_ms={"single": 6.2, "batched": 0.011},
        ),
        test_set=SealFacts(fingerprint="77ab03e5c9d8", looks=[look()]),
        development={
            "tuning": Section(
                title="Tuning",
                text=["Twenty trials gained 0.004."],
                charts=[
                    curve("trials", "Trials", ["trial"], "points", 20),
                    intervals("params", "Best trials", ["3", "11", "17"]),
                ],
            ),
            "learning_curve": Section(
                title="Learning curve",
                charts=[
                    curve("rows", "By rows", ["train", "validation"], "marked", 6, log_x=True),
                    curve("depth", "By depth", ["train", "validation"], "marked", 6),
                ],
            ),
        },
        evidence={
            "validation": evidence(classes, groups, 0.004),
            "test": evidence(classes, groups),
        },
        environment={"hardware": "2 cores, 8 GiB", "python": "3.11.2", "scikit-learn": "1.9.1"},
    )


def look(reason=None, run_id=RUN_ID):
    return Look(
        run_id=run_id, system="5be1f00c7a93", who="ci", when="2026-03-02 09:31", reason=reason
    )


def at_freeze():
    record = at_test()
    return changed(
        record,
        stage="freeze",
        evidence={"validation": record.evidence["validation"]},
        test_set=changed(record.test_set, looks=[]),
    )


def blocked():
    leak = Finding(
        status="failed",
        message="One column predicts the label.",
        columns=["refund"],
        remedy="Drop it with data.drop.",
    )
    record = at_freeze()
    return changed(
        record,
        stage="split",
        stopped="The check target_proxy failed.",
        checks=record.checks | {"target_proxy": leak},
        system=None,
        evidence={},
        development={},
    )


def scored():
    record = at_test()
    data = changed(record.data, split=None, rows={"read": 7327})
    return changed(
        record,
        command="score",
        data=data,
        checks={},
        system=None,
        test_set=None,
        development={},
        evidence={"test": record.evidence["test"]},
    )


def screening_rows():
    """Return the labels and scores behind the threshold explorer of `screening`."""
    rng = np.random.default_rng(0)
    score = rng.beta(1, 3, 600)
    return rng.random(600) < score, score


def screening():
    """A tested classifier with a goal, and a threshold explorer in which a miss costs 4."""
    target, score = screening_rows()
    costs = np.array([[0.0, 1.0], [4.0, 0.0]])
    curves = trace_threshold_curves(binary(target, score >= 0.38, score), None, costs)
    record = at_test(classes=("no", "yes"))
    test = record.evidence["test"]
    found = test.sections | {"decisions": changed(test.sections["decisions"], thresholds=curves)}
    evidence = record.evidence | {"test": changed(test, sections=found)}
    return changed(record, goal=Goal(text="Miss few who leave."), evidence=evidence)


def many_classes():
    return at_test(
        classes=[f"card_payment_{'not_recognised_' * (n % 3 == 0)}{n}" for n in range(77)]
    )


def awkward():
    """Text that means something in HTML, Markdown, CSV or matplotlib, wherever users can put it."""
    record, everything = at_test(AWKWARD, AWKWARD), " ".join(AWKWARD)
    return changed(
        record,
        name=everything,
        data=changed(
            record.data,
            source=everything,
            target=everything,
            notes=AWKWARD,
            columns=dict.fromkeys(AWKWARD, "text"),
        ),
        checks={"target_proxy": Finding(status="allowed", message=everything, columns=AWKWARD)},
        test_set=changed(record.test_set, looks=[look(run_id="earlier"), look(everything)]),
        warnings=AWKWARD,
    )


def without_charts(record):
    """The same record, quicker to render."""

    def bare(found):
        return {key: changed(section, charts=[]) for key, section in found.items()}

    evidence = {p: changed(e, sections=bare(e.sections)) for p, e in record.evidence.items()}
    return changed(record, evidence=evidence, development=bare(record.development))
