"""What the model's decisions rest on, and whether each kind of explanation can be believed."""

from testonce.analyses.explanations.analysis import explanations

__all__ = ["explanations"]
