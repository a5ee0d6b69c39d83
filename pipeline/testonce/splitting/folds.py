"""Make folds and holdouts among the development rows, by the same method as the split."""

import numpy as np

from testonce.config.data import SplitSettings
from testonce.core.errors import InputError
from testonce.core.types import Array, Bools, Hashes, Ints
from testonce.data.hashing import hash_text, mix
from testonce.data.rows import Rows
from testonce.splitting.base import BY_TIME, Fold, SplitKind, SplitMethod, choose_method_for_kind
from testonce.splitting.codes import ClassCodes, compute_row_keys, hash_groups, sort_components
from testonce.splitting.feasibility import require_class_spread, require_components
from testonce.splitting.stratify import assign_parts
from testonce.splitting.temporal import Timeline, separate_groups

_MAX_LOO_CELLS = 10_000**2  # folds times rows: their positions alone take 800 MB


def make_folds(
    development: Rows,
    components: Ints,
    strata: Array | None,
    kind: SplitKind,
    settings: SplitSettings,
    *,
    folds: int | None,
    repeats: int = 1,
) -> list[Fold]:
    """Make cross-validation folds; with `folds=None`, leave out one component at a time.

    Leave-one-out and folds in time involve no chance, so they are not repeated.
    """
    method = choose_method_for_kind(kind, development, settings, has_classes=strata is not None)
    classes = ClassCodes.of(strata, len(development))
    if method in BY_TIME:
        if folds is None:
            raise InputError("validation=loo would fit on the future. Use validation=kfold.")
        return _forward_folds(development, classes, method, settings, folds)

    unit = "group" if method == "group" else "row"
    purpose = "Leave-one-out" if folds is None else f"Cross-validation with {folds} folds"
    remedy = "Add more, or lower validation.folds or validation.inner_folds."
    require_components(components, folds or 2, purpose, remedy, unit)
    if kind != "given":
        # These rows are only a part of the data, so the remedy asks for more than they need.
        purpose = "cross-validation on the development rows"
        require_class_spread(classes, components, 2, purpose, unit, min_rows=5)

    keys = _assignment_keys(development, method)
    if folds is None:
        if len(np.unique(components)) * len(components) > _MAX_LOO_CELLS:
            raise InputError(
                f"validation=loo is for small data, and there are {len(components):,} rows to fit "
                "again and again. Use validation=kfold."
            )
        codes, draw_keys = sort_components(components, keys)
        return [_make_fold(codes != code, codes == code) for code in range(len(draw_keys))]
    labels = np.zeros_like(classes.codes) if method == "random" else classes.strata
    shares, result = np.full(folds, 1 / folds), []
    for repeat in range(repeats):
        draw_keys = mix(keys, hash_text(f"folds {repeat}"))
        parts = assign_parts(
            components, draw_keys, labels, shares, settings.seed, train_first=False
        )
        result += [_make_fold(parts != part, parts == part, repeat) for part in range(folds)]
    return result


def make_holdout(
    rows: Rows,
    components: Ints,
    strata: Array | None,
    kind: SplitKind,
    settings: SplitSettings,
    share: float,
) -> Fold | None:
    """Hold out about `share` of the rows, or return None if no holdout is usable.

    Every class stays among the rows to fit, and the held rows have at least two classes.
    """
    method = choose_method_for_kind(kind, rows, settings, has_classes=strata is not None)
    classes = ClassCodes.of(strata, len(rows))
    if len(rows) * share < 1:
        return None
    if method in BY_TIME:
        timeline = Timeline.of(rows, settings)
        cut = timeline.find_cut(np.ones(len(rows), dtype=bool), share * len(rows))
        if cut is None:
            return None
        fit, held = _drop_shared_groups(
            rows, method, settings, timeline.before(cut), timeline.times >= cut
        )
    else:
        keys = mix(_assignment_keys(rows, method), hash_text("carve"))
        shares = np.array([1 - share, share])
        held = assign_parts(components, keys, classes.strata, shares, settings.seed) == 1
        fit = ~held
    varied = np.count_nonzero(classes.counts(held)) >= min(2, len(classes.names))
    return _make_fold(fit, held) if varied and classes.counts(fit).all() else None


def make_naive_holdout(rows: Rows, strata: Array | None, share: float, seed: int) -> Fold:
    """Make a stratified random holdout that ignores groups, time and duplicates."""
    keys = mix(compute_row_keys(rows), hash_text("naive"))
    classes = ClassCodes.of(strata, len(rows)).strata
    held = (
        assign_parts(np.arange(len(rows)), keys, classes, np.array([1 - share, share]), seed) == 1
    )
    return _make_fold(~held, held)


def _forward_folds(
    rows: Rows, classes: ClassCodes, method: SplitMethod, settings: SplitSettings, folds: int
) -> list[Fold]:
    """Cut the time into `folds` + 1 periods, and hold out each after a fit on those before."""
    timeline = Timeline.of(rows, settings)
    first_times = np.full(len(classes.names), timeline.times.max())
    np.minimum.at(first_times, classes.codes, timeline.times)
    two_classes_from = np.sort(first_times)[:2][-1]
    cuts, later = timeline.possible_cuts(np.ones(len(rows), dtype=bool), after=two_classes_from)
    if len(cuts) < folds:
        raise InputError(
            f"{folds} folds in time need {folds} distinct times with enough rows to fit before "
            f"them, and the data has {len(cuts)}. Lower validation.folds or "
            "validation.inner_folds, or use validation=holdout."
        )

    chosen, first, left = [], 0, len(rows)
    for remaining in range(folds, 0, -1):
        candidates = later[first : len(cuts) - remaining + 1]
        chosen.append(first + int(np.abs(candidates - left * remaining / (remaining + 1)).argmin()))
        first, left = chosen[-1] + 1, later[chosen[-1]]
    stretch = np.searchsorted(cuts[chosen], timeline.times, side="right") - 1

    result = []
    for number, cut in enumerate(cuts[chosen]):
        fit, held = _drop_shared_groups(
            rows, method, settings, timeline.before(cut), stretch == number
        )
        if not held.any() or np.count_nonzero(classes.counts(fit)) < min(2, len(classes.names)):
            raise InputError(
                f"The fold from {timeline.format_time(cut)} has too few groups to score unseen "
                "ones. Lower validation.folds, or set split.keep_returning_groups=true or "
                "validation=holdout."
            )
        result.append(_make_fold(fit, held))
    return result


def _drop_shared_groups(
    rows: Rows, method: SplitMethod, settings: SplitSettings, fit: Bools, held: Bools
) -> tuple[Bools, Bools]:
    """Narrow `fit` and `held` until they share no group, if the method asks for that."""
    groups = hash_groups(rows) if method == "group_time" else None
    if groups is None or settings.keep_returning_groups:
        return fit, held
    return separate_groups(groups, fit, held, settings.seed)


def _assignment_keys(rows: Rows, method: SplitMethod) -> Hashes:
    """Return the hashes from which rows are assigned: their group's, or else their own."""
    groups = hash_groups(rows) if method == "group" else None
    return compute_row_keys(rows) if groups is None else groups


def _make_fold(fit: Bools, held: Bools, repeat: int = 0) -> Fold:
    return Fold(np.flatnonzero(fit), np.flatnonzero(held), repeat)
