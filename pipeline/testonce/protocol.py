"""The stages in order.

read → split → check → fit → tune → freeze → validate ║ open the test set → evaluate
"""

from dataclasses import replace

from testonce.core.record import Record
from testonce.stages import looking, validating
from testonce.stages.adopting import adopt
from testonce.stages.developing import develop_model
from testonce.stages.journal import Journal
from testonce.stages.reading import read
from testonce.stages.request import Request
from testonce.stages.scoring import score_alone
from testonce.stages.splitting import split
from testonce.tracking.ledger_storage import MlflowLedger
from testonce.tracking.models import fetch_model
from testonce.tracking.runs import Run
from testonce.tracking.store import Store


def run(request: Request) -> Journal:
    """Develop and freeze a system, or adopt predictions made elsewhere, and validate it."""
    config = request.config
    found = read(request)
    store = Store.open(config.tracking)
    if found.made is not None and found.dataset.rows.given is None:
        return score_alone(request, found, store)
    if config.model.uri is not None:
        request = replace(request, model=fetch_model(store, config.model.uri))

    prepared = split(request, found, MlflowLedger(store))
    journal = Journal.start(request, store, prepared.task, prepared.facts)
    with journal.recording():
        validating.check(request, prepared, journal)
        if config.stop_after == "split":
            return journal
        candidate = (adopt if prepared.made else develop_model)(request, prepared)
        validating.store(request, prepared, candidate, journal)
        validating.validate(request, prepared, candidate, journal)
        if config.stop_after == "test":
            journal.save(with_report=False)  # after a crash, `test` can take it from here
            looking.look(request, prepared, looking.load(prepared, journal, unpickle=True), journal)
        elif prepared.sealed.refusal(candidate.facts.fingerprint):
            journal.warn("Another system was tested on these rows: a look needs test.reopen.")
    return journal


def test(request: Request, stored: Run, record: Record, *, new_out: bool) -> Journal:
    """Evaluate a stored frozen system on the test set."""
    looking.require_frozen(record)
    prepared = split(request, read(request), MlflowLedger(stored.store))
    looking.require_same_data(request, prepared, record)
    journal = Journal.resume(stored, record, request.config, new_out=new_out)
    journal.renumber(prepared.assignment)
    predictors = looking.load(prepared, journal, unpickle=request.config.test.unpickle)
    with journal.recording():
        looking.look(request, prepared, predictors, journal)
    return journal
