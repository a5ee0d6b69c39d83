"""Whether the ledger recognises edited tables, and how often honest ones need a data.name.

    python -m benchmarks.recognition [--sequences N] [--first-seed N]

It reads real tables from the folder that TESTONCE_DATA names. Each is tested once as a DataFrame,
so that no path gives it away. It prints Markdown, and exits 1 if an old row passes as new.
"""

import argparse
import os
import sys
from collections import Counter, defaultdict
from pathlib import Path

import pandas as pd

from testonce.sealing.ledger import Ledger
from tests.sealing.edits import NAMES, edited, halves, partly_edited
from tests.sealing.ledgers import Memory, dataset_of, fresh_rows, look, verdict


def slide_twice(storage, old, grown):
    """Yield the fresh rows of two nights. As retraining does, record a table that is in doubt."""
    added = len(grown) - len(old.frame)
    for night in (1, 2):
        window = grown[night * len(old.frame) // 4 : len(old.frame) + night * added // 2]
        yield fresh_rows(storage, window, **old.keys)
        ledger = Ledger(storage, dataset_of(window, **old.keys), None)
        if not ledger.history().is_covered:
            ledger.pin_unsplit()


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--sequences", type=int, default=30, help="for each table and kind of id")
    parser.add_argument("--first-seed", type=int, default=0)
    options = parser.parse_args()
    folder, counts, faults = Path(os.environ["TESTONCE_DATA"]), defaultdict(Counter), 0
    seeds = iter(range(options.first_seed, sys.maxsize))
    for ids, words in ((False, "without ids"), (True, "with ids")):
        cases = {name: halves(folder, name, ids=ids) for name in NAMES}
        for name, (old, new) in cases.items():
            storage = Memory()
            look(storage, old.frame, "first", **old.keys)
            grown = old.of(pd.concat([old.frame, new.frame]))
            for number in range(options.sequences):
                seed = next(seeds)
                if number % 3 == 0:
                    case, edits = edited(old, seed)
                    found = verdict(storage, case.frame, **case.keys)
                    counts[f"Edited, {words}"][found] += 1
                    is_fault = found == "opens"
                else:
                    edit = edited if number % 3 == 1 else partly_edited
                    case, edits = edit(grown, seed)
                    is_old = fresh_rows(storage, case.frame, **case.keys).isin(old.frame.index)
                    stale, fresh = is_old.sum(), (~is_old).sum()
                    found = f"{stale} old rows are fresh"
                    kind = edit.__name__.replace("_", " ")
                    counts[f"Grown and {kind}, {words}"]["opens" if fresh else "doubt"] += 1
                    is_fault = stale > 0.02 * fresh
                if is_fault:
                    faults += 1
                    print(f"FAULT {name}, {words}, seed {seed}, {edits}: {found}", flush=True)
            window = grown.frame[len(old.frame) // 2 :]
            is_moving = len(fresh_rows(storage, window, **old.keys)) > len(new.frame) / 2
            counts[f"Rolling window, {words}"]["opens" if is_moving else "doubt"] += 1
            for night, fresh in enumerate(slide_twice(storage.copy(), old, grown.frame)):
                faults += bool(fresh.isin(old.frame.index).any())
                if night:
                    is_moving = len(fresh) > len(new.frame) / 4
                    counts[f"Rolling window, next night, {words}"][
                        "opens" if is_moving else "doubt"
                    ] += 1
            for other, (_, case) in cases.items():
                if other != name and ids:
                    continue
                found = verdict(storage, case.frame, **case.keys)
                if found == "doubt":
                    print(f"{other} after {name}, {words}, needs a name", flush=True)
                    is_open = verdict(storage, case.frame, name="other", **case.keys) == "opens"
                    found = found if is_open else "spent"
                counts[f"New rows, {words}" if other == name else "Unrelated"][found] += 1
                faults += found == "spent"

    print("\n| Table | Tried | Opens | In doubt | Spent |\n|---|---|---|---|---|")
    for kind, count in sorted(counts.items()):
        cells = [kind, count.total(), count["opens"], count["doubt"], count["spent"]]
        print("| " + " | ".join(map(str, cells)) + " |")
    return bool(faults)


if __name__ == "__main__":
    sys.exit(main())
