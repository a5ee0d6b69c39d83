"""Calibrating a classifier and choosing its decision rule, and saying what was done."""

from dataclasses import dataclass
from functools import partial

from testonce.config.decision import DecisionSettings
from testonce.config.schema import Config
from testonce.core.errors import InputError
from testonce.core.outputs import Sample
from testonce.core.section import Highlight, Section, Table
from testonce.metrics.classified import Classified
from testonce.metrics.metric import Metric
from testonce.runtime.decisions import ClassHead
from testonce.runtime.system import Head
from testonce.stats.estimates import estimate
from testonce.training.calibration import Method, method_of
from testonce.training.heads import HeadFitter, classify
from testonce.training.learner import Finished
from testonce.training.thresholds import Policy

_CALIBRATION_METRICS = ("log_loss", "brier", "ece")


@dataclass(frozen=True)
class Finisher:
    config: Config
    policy: Policy
    metrics: dict[str, Metric[Classified]]
    primary: Metric[Classified]

    def finish(self, fitter: HeadFitter, like: Head | None) -> Finished[Classified]:
        stated = self.config.calibration.method
        if fitter.kind == "labels":
            method: Method = "none"
        elif isinstance(like, ClassHead):
            method = method_of(like.calibrator)
        else:
            method = fitter.choose_method() if stated == "auto" else stated
        policy = self.policy
        if fitter.kind == "margins" and method == "none" and policy.costs is not None:
            raise InputError("A cost matrix needs probabilities. Set calibration.method=auto.")
        head, met = fitter.fit(method, policy)
        payload = fitter.cross_fit(method, policy)
        decision = _in_words(head, policy)
        return Finished(
            head,
            payload,
            calibration=method,
            decision=decision,
            threshold=head.rule.thresholds.get(1) if len(head.classes) == 2 else None,
            section=partial(self._section, fitter, payload, method, decision, met),
        )

    def rate(self, fitter: HeadFitter) -> float | None:
        stated = self.config.calibration.method
        needs_rule = "decisions" in self.primary.needs
        method: Method = "none" if stated == "auto" else stated
        if stated == "auto" and fitter.kind == "margins":
            method = "sigmoid" if len(fitter.classes) == 2 else "temperature"
        payload = fitter.cross_fit(method, self.policy if needs_rule else Policy(""))
        return self.primary.value(payload, fitter.weights)

    def _section(
        self,
        fitter: HeadFitter,
        after: Classified,
        method: Method,
        decision: str,
        met: bool,
        sample: Sample,
    ) -> Section:
        text = [
            f"Decision rule: {decision}.",
            "Validation scores are cross-fitted: no row is judged by a calibration or threshold "
            "that was fitted on it.",
        ]
        tables = []
        if method != "none":
            before = classify(
                ClassHead(fitter.classes, fitter.kind), fitter.response, fitter.target
            )
            metrics = {name: self.metrics[name] for name in _CALIBRATION_METRICS}
            sides = [estimate(metrics, [p], sample, self.config.metrics) for p in (before, after)]
            tables.append(
                Table(
                    name="calibration",
                    title=f"Before and after {method} calibration, first seed, on validation",
                    columns=["Metric", "Before", "After"],
                    rows=[[m.title, *(side[n] for side in sides)] for n, m in metrics.items()],
                )
            )
        elif self.config.calibration.method == "auto" and fitter.kind != "labels":
            text.append("No calibration clearly lowered the log loss, so none is applied.")
        warnings = []
        if not met:
            warnings.append("No threshold meets the decision constraints; the nearest was taken.")
        if fitter.kind == "labels" and self.config.decision != DecisionSettings():
            warnings.append("This model gives labels only, so the decision keys have no effect.")
        return Section(
            title="Calibration and decision rule",
            text=text,
            tables=tables,
            highlights=[Highlight(text=warning) for warning in warnings],
        )


def _in_words(head: ClassHead, policy: Policy) -> str:
    if head.kind == "labels":
        return "the model's own labels"
    reached = [
        f"{head.classes[c]!r} from a score of {t:.3g}" for c, t in head.rule.thresholds.items()
    ]
    if len(head.classes) == 2:
        return f"{reached[0]}, {policy.description}"
    return ", otherwise ".join(
        [", ".join(reached), policy.description] if reached else [policy.description]
    )
