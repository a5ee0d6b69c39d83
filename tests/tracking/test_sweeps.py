"""What a sweep's own row shows in MLflow."""

import math

from testonce.config.schema import TrackingSettings
from testonce.tracking.runs import Run
from testonce.tracking.store import Store
from testonce.tracking.sweeps import SweepRun


def test_the_row_follows_the_winner_and_holds_no_test_score(project):
    store = Store.open(TrackingSettings())
    sweep = SweepRun.start(store, "testonce", "sweep")
    jobs = []
    for number, (name, score) in enumerate({"linear": 9.0, "forest": 7.0}.items()):
        job = Run.start(store, "testonce", name, sweep.job_tags(number, name))
        job.add(metrics={"validation/rmse": score, "test/rmse": 8.0}, params={"metric": "rmse"})
        job.end("FINISHED")
        jobs.append(job.id)
    sweep.run.end("FINISHED")

    def show(winners):
        sweep.mark_winners(winners)
        data = store.client.get_run(sweep.run.id).data
        return data.tags["testonce.winner"], data.metrics

    assert show([]) == ("none", {})
    assert show(jobs[:1]) == ("linear", {"validation/rmse": 9.0})
    assert show(jobs[1:]) == ("forest", {"validation/rmse": 7.0})
    names, metrics = show(jobs)  # the winners of two datasets
    assert names == "linear; forest"
    assert math.isnan(metrics["validation/rmse"])
