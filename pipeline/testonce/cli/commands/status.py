"""testonce status"""

from testonce.cli.arguments import read_layers
from testonce.config.compose import compose


def main(words: list[str]) -> int:
    settings = compose(read_layers(words)).tracking
    from testonce.cli.results import show_status
    from testonce.operations.status import datasets
    from testonce.tracking.store import Store, database_file, store_uri

    database = database_file(store_uri(settings))
    is_new = database is not None and not database.exists()
    show_status([] if is_new else datasets(Store.open(settings)))
    return 0
