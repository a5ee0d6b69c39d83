"""A model that came fitted may have seen any row."""

from testonce.core.finding import Finding
from testonce.leakage.subject import Subject


def fitted_elsewhere(subject: Subject) -> Finding:
    if subject.kind == "given":
        message = "The model was fitted elsewhere. That it saw training rows only is not checked."
        return Finding(status="not_applicable", message=message)
    return Finding(
        status="warning",
        message="The model was fitted elsewhere, and may have seen the validation and test rows.",
        remedy="Fit it on the training rows of stop_after=split, or give its own split in "
        "data.partition. If it saw none of them, set leakage.allow=[fitted_elsewhere].",
    )
