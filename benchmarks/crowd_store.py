"""For speed_of_runs.py: bring the store in ./outputs to 2,000 runs and 16 datasets."""

import sqlite3
import uuid
from contextlib import closing

import testonce

RUNS = 2000
TABLES = ("runs", "tags", "params", "metrics", "latest_metrics")


def copy_runs(connection):
    """Copies of the first run and its seeds, with all their parameters and metrics."""
    query = "SELECT run_uuid FROM runs JOIN experiments e USING (experiment_id) WHERE e.name = ?"
    originals = [run_id for (run_id,) in connection.execute(query, ["testonce"])]
    rows = {
        table: [
            row
            for run_id in originals
            for row in connection.execute(f"SELECT * FROM {table} WHERE run_uuid = ?", [run_id])
        ]
        for table in TABLES
    }
    query = "SELECT value FROM tags WHERE key = 'testonce.development'"
    (development,) = connection.execute(query).fetchone()
    for _ in range(RUNS // len(originals)):
        new = {old: uuid.uuid4().hex for old in [*originals, development]}
        for table, held in rows.items():
            marks = ", ".join("?" * len(held[0]))
            copies = ([new.get(cell, cell) for cell in row] for row in held)
            connection.executemany(f"INSERT INTO {table} VALUES ({marks})", copies)


with closing(sqlite3.connect("outputs/mlflow.db")) as database, database:
    copy_runs(database)
for path in ["../large.parquet", *(f"../{number}.csv" for number in range(1, 15))]:
    testonce.run({"data.path": path, "data.target": "label"}, stop_after="split")
