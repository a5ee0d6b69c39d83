"""Real processes that race."""

from concurrent.futures import ProcessPoolExecutor

import testonce
from testonce.config.compose import compose
from testonce.config.parse import parse_mapping
from testonce.config.schema import TrackingSettings
from testonce.core.errors import SpentTestSetError
from testonce.recording.values import RunRequest
from testonce.stages.read import read_data
from testonce.stages.split import split_data
from testonce.tracking.ledger_storage import MlflowLedger
from testonce.tracking.store import Store
from tests import forking
from tests.projects import QUICK, churn

_line = None


def race(racer, count, *arguments):
    """What `racer(number, *arguments)` returns in each of `count` processes."""
    context = forking.context()
    with ProcessPoolExecutor(count, context, _draw_line, [context.Barrier(count)]) as pool:
        started = [pool.submit(_start, racer, number, *arguments) for number in range(count)]
        return [future.result() for future in started]


def _draw_line(barrier):
    global _line
    _line = barrier


def _line_up():
    _line.wait(timeout=180)


def _start(racer, *arguments):
    _line_up()
    try:
        return racer(*arguments)
    except Exception:
        _line.abort()
        raise


def claim_numbers(number, uri, count):
    """Which of the first `count` numbers this process wins. All offer the same entry."""
    ledger = MlflowLedger(Store.open(TrackingSettings(uri=uri)))
    won = []
    for claimed in range(count):
        _line_up()
        won.append(ledger.claim(claimed, f"entry {claimed}"))
    return won


def extract(number):
    """Any two share 95% of their 600 rows, and each has its own order."""
    table = churn(570 + 30 * 8)
    rows = [*range(570), *range(570 + 30 * number, 600 + 30 * number)]
    return table.iloc[rows].sample(frac=1, random_state=number).reset_index(drop=True)


def sealed_test_set(table, uri):
    config = compose([parse_mapping({"data.target": "churned", "tracking.uri": uri})])
    request = RunRequest("run", config, table)
    return split_data(request, read_data(request), MlflowLedger(Store.open(config.tracking))).sealed


def open_test_set(number, uri, together):
    """Whether this process gets the test rows. It looks when all are ready, or at once."""
    sealed = sealed_test_set(extract(number), uri)
    if together:
        _line_up()
    try:
        return len(sealed.open(f"system {number}", f"run {number}", None)) > 0
    except SpentTestSetError:
        return False


def run_to_the_test(number, uri, folder):
    """The exit code of a whole run."""
    forking.skip_charts()
    settings = {"data.path": extract(number), "data.target": "churned", "tracking.uri": uri}
    try:
        testonce.run(QUICK, settings, stop_after="test", out=str(folder / str(number)))
    except SpentTestSetError as error:
        return error.exit_code
    return 0
