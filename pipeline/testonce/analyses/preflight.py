"""Refusing bad analysis settings before anything is fitted, or a look at the test set is spent."""

from testonce.analyses.explanations.analysis import fixed_features
from testonce.analyses.explanations.methods import import_shap
from testonce.analyses.probing.outside import features_of
from testonce.analyses.review_reader import read_sheets
from testonce.analyses.robustness.analysis import applicable
from testonce.analyses.robustness.own import own_perturbation, read_pairs
from testonce.analyses.robustness.paraphrasing import Paraphraser
from testonce.analyses.shift import read_set
from testonce.config.analyses import AnalysesSettings
from testonce.config.reading import ReadSettings
from testonce.data.rows import Roles


def preflight(settings: AnalysesSettings, reading: ReadSettings, roles: Roles) -> None:
    """Raise each InputError that needs no model. An analysis that is off is not checked."""
    if settings.errors.enabled:
        read_sheets(settings.errors)
    if settings.robustness.enabled:
        applicable(settings.robustness.skip, roles)
        for name, node in settings.robustness.custom.items():
            own_perturbation(name, node)
        if settings.robustness.pairs is not None:
            read_pairs(settings.robustness.pairs, roles)
        Paraphraser.of(settings.robustness, roles)
    if settings.shift.enabled:
        for name, path in settings.shift.sets.items():
            table, key = read_set(name, path, reading)
            features_of(table, roles, key)
    if settings.explanations.enabled:
        fixed_features(settings.explanations.fixed, roles)
        if settings.explanations.shap:
            import_shap()
