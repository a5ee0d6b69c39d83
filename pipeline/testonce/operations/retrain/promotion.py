"""Change the champion: first in the ledger, which decides races, and then in the registry."""

from typing import Literal

from testonce.config.schema import Config
from testonce.core.errors import InputError
from testonce.core.record import PromotionDecision, Record
from testonce.operations.logged import find_runs
from testonce.operations.retrain import versions
from testonce.operations.retrain.floors import check_baseline, select_trivial_baselines
from testonce.operations.retrain.reference_models import CHAMPION, ReferenceModel, require_tested
from testonce.operations.retrain.settings import describe_recipe
from testonce.recording.stored_config import load_config
from testonce.sealing.entries import PromotionEntry
from testonce.sealing.promotions import PromotionHistory
from testonce.splitting.base import TEST
from testonce.tasks.registry import get_task_class
from testonce.tracking import registry
from testonce.tracking.ledger_storage import MlflowLedger
from testonce.tracking.store import Store

_RUN_ID_LENGTH = 32


def reconcile_history(store: Store, name: str) -> PromotionHistory:
    """Read the promotions from the ledger, and apply the last one if its run died before that."""
    history = PromotionHistory.read(MlflowLedger(store), name)
    for entry in history.promotions[-1:]:
        assert entry.ruling.champion is not None
        number = str(len(history.promotions))
        if registry.is_promotion_pending(store, name, number):
            registry.apply_promotion(store, name, entry.ruling.champion, number)
    return history


def promote(
    store: Store, history: PromotionHistory, record: Record, champion: str | None
) -> str | None:
    """Register the run as the champion. Return its version, or None if another run was first."""
    version = registry.register(store, history.name, record)
    if _replace_champion(store, history, "promoted", version, champion, record.run_id):
        return version
    recorded = PromotionHistory.read(history.storage, history.name).find_decision(record.run_id)
    if recorded is None or recorded.champion != version:
        registry.delete_version(store, history.name, version)
    return None


def keep_champion(history: PromotionHistory, run_id: str, champion: str | None) -> bool:
    """Record that the champion stays. Return False if another run decided on this challenger."""
    promotion = PromotionDecision(
        decision="kept", name=history.name, champion=champion, previous=champion
    )
    return history.claim(PromotionEntry(run_id=run_id, ruling=promotion))


def appoint_champion(store: Store, history: PromotionHistory, requested: str) -> PromotionDecision:
    """Make a version, a run or `previous` the champion, without a comparison."""
    name = history.name
    champion = registry.find_champion_version(store, name)
    if requested == "previous":
        version = _find_previous_champion(history, champion)
    elif requested.isdecimal() and len(requested) < _RUN_ID_LENGTH:
        version = ReferenceModel.find(store, name, CHAMPION, str(int(requested))).version
    else:
        run, *others = find_runs(store, [requested])
        if others:
            raise InputError(f"Sweep {requested} has several winners. Name one by its run_id.")
        version = registry.register(store, name, require_tested(run.record()))
    if not _replace_champion(store, history, "appointed", version, champion, None):
        raise InputError(f"The champion of {name!r} changed just now. See testonce status.")
    is_rollback = champion in history.list_withdrawn(version)
    reasons = [
        f"Version {champion} is rolled back." if is_rollback else "retrain.champion named it.",
        *_warn_if_trivial(store, name, version),
    ]
    decision = PromotionDecision(
        decision="appointed", name=name, champion=version, previous=champion, reasons=reasons
    )
    versions.describe_champion(store, decision, is_compared=True)
    if is_rollback and champion is not None:
        versions.describe_rollback(store, name, champion, version)
    return decision


def find_withdrawn_version(
    store: Store, history: PromotionHistory, champion: str, config: Config | None
) -> str | None:
    """Return a version that was rolled back and has the recipe of `config`, or with None, any."""
    for version in reversed(history.list_withdrawn(champion)):
        try:
            stored = load_config(registry.fetch_source_run(store, history.name, version))
        except InputError:  # it was deleted, so its recipe may be this one
            return version
        if config is None or describe_recipe(stored) == describe_recipe(config):
            return version
    return None


def _warn_if_trivial(store: Store, name: str, version: str) -> list[str]:
    """Say if an appointed version did not beat the trivial baseline on its own test rows."""
    record = registry.fetch_source_run(store, name, version).record()
    tested, primary = record.evidence[TEST], str(record.primary)
    named = get_task_class(record.task).traits.trivial_baselines
    sign = 1 if record.metrics[primary].higher_is_better else -1
    gate = check_baseline(tested, primary, select_trivial_baselines(named, tested), sign)
    return [] if gate is None or gate.passed else [f"It would not be promoted. {gate.message}"]


def _find_previous_champion(history: PromotionHistory, champion: str | None) -> str:
    # The first time that it came in, so that asking again goes further back.
    first = next((e.ruling for e in history.promotions if e.ruling.champion == champion), None)
    if first is None or first.previous is None:
        raise InputError(
            f"{history.name!r} has no previous champion. Name a version in retrain.champion."
        )
    return first.previous


def _replace_champion(
    store: Store,
    history: PromotionHistory,
    decision: Literal["promoted", "appointed"],
    version: str,
    champion: str | None,
    run_id: str | None,
) -> bool:
    """Record and apply a change of champion. Return False if another run was first."""
    promotion = PromotionDecision(
        decision=decision, name=history.name, champion=version, previous=champion
    )
    if not history.claim(PromotionEntry(run_id=run_id, ruling=promotion)):
        return False
    reconcile_history(store, history.name)
    return True
