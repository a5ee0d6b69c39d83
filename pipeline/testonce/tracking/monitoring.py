"""Monitoring's time series: a run for each call, with a step for each period."""

from collections.abc import Mapping, Sequence

from testonce.tracking.runs import Run
from testonce.tracking.store import Store


def start_monitoring(store: Store, experiment: str, model: str, version: str) -> Run:
    """In an experiment of its own, so that its keys do not crowd the table of developed runs."""
    run = Run.start(store, f"{experiment} monitoring", f"{model} version {version}")
    tags = {"command": "monitor", "model": model, "version": version}
    for key, value in tags.items():
        store.client.set_tag(run.id, f"testonce.{key}", value)
    return run


def log_series(
    run: Run, steps: Sequence[Mapping[str, float]], milliseconds: Sequence[int], alerts: int
) -> None:
    from mlflow.entities import Metric, RunTag

    metrics = [
        Metric(key, value, when, step)
        for step, (values, when) in enumerate(zip(steps, milliseconds, strict=True), start=1)
        for key, value in values.items()
    ]
    run.store.client.log_batch(run.id, metrics, tags=[RunTag("testonce.alerts", str(alerts))])
