"""The case study, month by month, with labels that take 30 days to arrive."""

import pandas as pd
import pytest
from sklearn.dummy import DummyClassifier

from testonce.api import retrain
from testonce.data.examples.support_intents import START, generate
from tests.operations.retrain.helpers import champion, looks
from tests.projects import QUICK

MESSAGES = generate(months=12, messages_per_month=500)
ROLES = {"target": "intent", "id": "message_id", "group": "customer_id", "time": "time"}
ALWAYS_BILLING = {"model": DummyClassifier(), "decision.threshold": {"billing": 0.01}}
LINEAR = {"model": "linear"}


def extract(month):
    """The last seven months. Until it is settled, a message stands in the default queue."""
    now = START + pd.DateOffset(months=month)
    known = MESSAGES[MESSAGES["time"].between(now - pd.DateOffset(months=7), now)]
    unsettled = known["time"] > now - pd.Timedelta(days=30)
    return known.assign(intent=known["intent"].mask(unsettled, "billing"))


@pytest.mark.usefixtures("shared_data", "no_reports", "project")
@pytest.mark.slow
def test_replay():
    tested = []

    def month(number, challenger, delay="30d"):
        settings = {"registry.name": "intents", "metric": "accuracy", "gates.margin": 0.15}
        settings |= {"split.label_delay": delay, "preprocess.char_ngrams": 0}
        data = {"path": extract(number), "text": "text", **ROLES}
        result = retrain(QUICK, settings, challenger, data=data)
        if result.run_id is not None:
            predictions = pd.read_parquet(result.folder / "predictions.parquet")
            tested.append(predictions.query("partition == 'test' and system == 'model'"))
        against = [c["difference"] for c in result.summary["comparisons"] if c["b"] == "champion"]
        return result.summary["decision"], *against

    assert month(6, ALWAYS_BILLING) == ("kept",)
    assert (month(7, LINEAR), champion("intents")) == (("promoted",), "1")
    assert month(7, LINEAR) == ("nothing_new",)

    decision, gain = month(8, ALWAYS_BILLING)
    assert decision == "kept"
    assert gain < -0.3

    # The same recipe on as many rows of the same kind can be ahead only by luck.
    decisions, gains = zip(month(9, LINEAR), month(10, LINEAR), month(11, LINEAR), strict=True)
    assert set(decisions) == {"kept"}
    assert max(gains) > 0
    assert champion("intents") == "1"

    rows = pd.concat(tested)
    assert len(tested) == len(looks()) == 6
    assert rows["id"].is_unique
    settled = MESSAGES.set_index("message_id")["intent"]
    assert rows["target"].tolist() == settled[rows["id"]].tolist()

    # The late labels are a real trap: with no delay declared, the worst model wins on them, and
    # only the floors keep it out.
    decision, gain = month(12, ALWAYS_BILLING, delay=None)
    assert decision == "kept"
    assert gain > 0
