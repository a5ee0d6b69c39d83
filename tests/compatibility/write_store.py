"""Write a small store with the installed testonce, for later versions to open.

    python tests/compatibility/write_store.py tests/compatibility/stores/NAME.tar.xz [TASK ...]

Add one whenever a stored format changes, and never replace one. All its data is synthetic.
"""

import os
import re
import sqlite3
import sys
import tarfile
import tempfile
from contextlib import chdir, closing
from pathlib import Path

import numpy as np
import pandas as pd

import testonce

HOME = "/project"
"""Stands for the folder that held the store."""
ENDPOINT = "http://endpoint.invalid/v1"
"""Stands for the address of a stand-in server."""
QUICK = {"preset": "quick", "validation": "holdout", "metrics.resamples": 100, "seeds": 2}
SETTINGS = {
    "classification": {"data.target": "bought", "data.drop": "amount", "model": "linear"},
    "regression": {"data.target": "amount", "data.drop": "bought", "model": "linear"},
    "clustering": {"data.drop": ["bought", "plan"], "model.params.n_clusters": 3},
    "ranking": {
        "data.query": "user",
        "data.item": "item",
        "data.target": "stars",
        "model": "linear",
    },
    "recommendation": {"data.query": "user", "data.item": "item", "data.time": "day"},
}


def table(rows=240, seed=0):
    rng = np.random.default_rng(seed)
    age, visits = rng.integers(18, 80, rows), rng.poisson(4, rows)
    amount = (age / 4 + 3 * visits + rng.normal(0, 6, rows)).round(2)
    return pd.DataFrame(
        {
            "age": age,
            "visits": visits,
            "score": np.where(rng.random(rows) < 0.1, np.nan, rng.normal(size=rows).round(3)),
            "plan": rng.choice(["basic", "plus", "pro"], rows),
            "amount": amount,
            "bought": np.where(amount + rng.normal(0, 9, rows) > 25, "yes", "no"),
        }
    )


def pairs(users=60, items=30, seed=1):
    rng = np.random.default_rng(seed)
    user, item = np.divmod(np.sort(rng.choice(users * items, 900, replace=False)), items)
    fit = rng.normal(size=len(user)).round(3)
    stars = np.clip(fit + rng.normal(1, 1, len(user)), 0, 3).astype(int)
    day = rng.integers(300, size=len(user))
    return pd.DataFrame({"user": user, "item": item, "day": day, "fit": fit, "stars": stars})


def write(tasks):
    for task in tasks:
        (pairs if "data.query" in SETTINGS[task] else table)().to_csv(f"{task}.csv", index=False)
        settings = {"task": task, "data.path": f"{task}.csv", "data.name": task, "out": task}
        result = testonce.run(QUICK, settings, SETTINGS[task], stop_after="test")
        if task == "classification":
            testonce.retrain({"registry.name": "buyers", "retrain.champion": result.run_id})
            testonce.monitor(
                {"registry.name": "buyers", "data.path": table(seed=2).eval("age = age + 30")}
            )


def pack(folder, archive, *more):
    """The store, the summaries and `more` globs, with nothing of the machine that wrote them."""
    database = folder / "outputs/mlflow.db"
    with closing(sqlite3.connect(database)) as connection:
        database.with_suffix(".sql").write_text("\n".join(connection.iterdump()), encoding="utf-8")
    patterns = ("*.csv", "*/summary.json", "outputs/mlflow.sql", "outputs/mlartifacts/**/*")
    files = [path for each in (*patterns, *more) for path in folder.glob(each) if path.is_file()]
    with tarfile.open(archive, "w:xz") as packed:
        for path in sorted({*files}):
            if path.suffix in (".png", ".html"):
                path.write_bytes(b"")  # most of the size, and no version reads them back
            if path.suffix in (".sql", ".json", ".yaml", ".md", ""):
                path.write_text(_without_paths(path.read_text("utf-8"), folder), "utf-8")
            packed.add(path, path.relative_to(folder), filter=_anonymous)


def unpack(archive, folder):
    with tarfile.open(archive) as packed:
        packed.extractall(folder, filter="data")
    for path in [
        folder / "outputs/mlflow.sql",
        *folder.rglob("*.yaml"),
        *folder.rglob("sweep.json"),
    ]:
        written = path.stat().st_mtime
        path.write_text(path.read_text("utf-8").replace(HOME, folder.as_posix()), "utf-8")
        os.utime(path, (written, written))
    (folder / "outputs/mlflow.db").unlink(missing_ok=True)
    with closing(sqlite3.connect(folder / "outputs/mlflow.db")) as connection:
        connection.execute("PRAGMA synchronous = OFF")
        connection.executescript((folder / "outputs/mlflow.sql").read_text("utf-8"))


def _without_paths(text, folder):
    text = text.replace(str(folder), HOME).replace(str(Path(testonce.__file__).parent), "/testonce")
    text = re.sub(r"http://127\.0\.0\.1:\d+/v1", ENDPOINT, text)
    return re.sub(rf"{re.escape(tempfile.gettempdir())}/tmp\w+", "/scratch", text)


def _anonymous(member):
    member.mtime = 1_700_000_000
    member.uid, member.gid, member.uname, member.gname = 0, 0, "", ""
    return member


if __name__ == "__main__":
    os.environ["LOGNAME"] = "fixture"
    destination = Path(sys.argv[1]).resolve()
    with tempfile.TemporaryDirectory() as scratch, chdir(scratch):
        write(sys.argv[2:] or SETTINGS)
        pack(Path.cwd(), destination)
