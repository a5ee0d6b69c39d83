"""What the tasks share whose rows are answered by requests, any of which may fail."""

import numpy as np

from testonce.analyses.phrases import counted
from testonce.core.outputs import Outputs
from testonce.core.record import Evidence
from testonce.metrics.requests import R
from testonce.stats.systems import compare_all
from testonce.tasks.task import Task


class RequestingTask(Task[R]):
    skipped_checks = dict.fromkeys(
        (
            "target_proxy",
            "identifier_feature",
            "prescaled_features",
            "undeclared_group",
            "undeclared_time",
        ),
        "It looks for what a fit could exploit, and a prompted model is not fitted.",
    )

    @property
    def fits_one_at_a_time(self) -> bool:
        return True

    def amended(self, evidence: Evidence, outputs: Outputs[R]) -> Evidence:
        """Test on the rows that all answered, or a system would gain by failing the hard ones."""
        failed = np.array([p.failed for seeds in outputs.systems.values() for p in seeds.values()])
        warnings, comparisons = list(evidence.warnings), evidence.comparisons
        if more := int((failed.any(axis=0) & ~failed[0]).sum()):
            warnings.append(
                f"Under another seed or system, the request failed for {counted(more, 'more row')}."
            )
        # One that answered nothing has no value to compare, and takes no rows from the others.
        shared = np.flatnonzero(~failed[~failed.all(axis=1)].any(axis=0))
        if 0 < len(shared) < len(outputs.sample):
            tested = compare_all(
                self.metrics[self.primary[0]],
                outputs.take(shared),
                self.config.metrics,
                every_pair=outputs.name in evidence.systems,
            )
            rows = f"on the {counted(len(shared), 'row')} that every system answered"
            comparisons = [
                each.model_copy(update={"method": each.method and f"{each.method}, {rows}"})
                for each in tested
            ]
        return evidence.model_copy(update={"warnings": warnings, "comparisons": comparisons})
