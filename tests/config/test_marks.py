"""The keys that bear each mark.

Stored fingerprints, cache keys and run names depend on these lists, so they are written out here. A
new task's own section may bear any mark without a change to this file.
"""

import pytest

from testonce.config.base import Mark
from testonce.config.keys import has_mark, keys_marked, select_marked, task_restrictions
from testonce.tasks.registry import TASKS

SECTIONS = {
    *("task", "experiment", "preset", "metric", "seeds", "resample", "stop_after", "out", "data"),
    *("split", "validation", "leakage", "preprocess", "model", "inference", "endpoint", "tune"),
    *("objective", "costs", "decision", "calibration", "baselines", "diagnostics", "metrics"),
    *("regression", "clustering", "ranking", "recommendation", "generation", "transcription"),
    *("language_model", "multiple_choice", "ratings", "analyses", "report", "card", "test"),
    *("gates", "sweep", "registry", "retrain", "monitor", "tracking", "compute"),
}
EXPECTED = {
    Mark.SHAPES_FIT: "preprocess seeds resample",
    Mark.SHAPES_DECISIONS: """
        decision calibration costs regression objective.costs data.positive metrics.prevalence
    """,
    Mark.TABLE_PATH: "data.path data.test_path",
    Mark.PATH: """
        data.references data.systems generation.source recommendation.history ratings.key
        monitor.labels analyses.errors.reviewed analyses.robustness.pairs analyses.shift.sets
        analyses.llm.corpus
    """,
    Mark.PATH_OR_NAME: """
        generation.bertscore.baseline generation.bertscore.model generation.moverscore.model
        analyses.robustness.paraphraser analyses.robustness.paraphrase_judge
        analyses.llm.entailment_model analyses.llm.toxicity_model analyses.llm.stereotypes
        analyses.llm.red_team
    """,
    Mark.DEFINES_MEASURE: """
        task metric split validation.kind validation.folds validation.repeats costs
        regression.quantile regression.predictors objective.costs metrics clustering ranking
        generation.bleu generation.chrf generation.rouge generation.bertscore generation.moverscore
        generation.checker generation.rules recommendation data.group data.time data.query data.item
        data.partition data.test_path data.weight data.positive data.rare transcription.normalize
        data.series data.weight_for
    """,
    Mark.IDENTIFIES_TABLE: "data.path data.loader data.target data.name",
    Mark.OPEN_AFTER_FREEZE: """
        test tracking out report card gates analyses data.name data.path data.test_path data.loader
        data.subgroups
    """,
    Mark.NOT_IN_CACHE_KEY: """
        out tracking test sweep compute.kind compute.jobs compute.address compute.timeout
    """,
    Mark.NEVER_SWEPT: "out stop_after tracking sweep test card",
    Mark.INCIDENTAL: """
        analyses baselines card compute diagnostics gates monitor out registry report retrain
        stop_after sweep test tracking
    """,
}


@pytest.mark.parametrize("mark", Mark, ids=lambda mark: mark.name)
def test_the_marked_keys_are_the_expected_ones(mark):
    marked = [key for key in keys_marked(mark) if key.split(".")[0] in SECTIONS]
    assert sorted(marked) == sorted(EXPECTED[mark].split())


def test_a_selection_is_nested_for_model_dump():
    selection = select_marked(Mark.SHAPES_DECISIONS)
    assert selection["decision"] is True
    assert (selection["data"], selection["objective"]) == ({"positive": True}, {"costs": True})


def test_a_mark_on_a_section_holds_for_its_keys_and_for_no_namesake():
    assert has_mark("test.reopen", Mark.NEVER_SWEPT)
    assert not has_mark("test_path", Mark.NEVER_SWEPT)
    assert not has_mark("data", Mark.OPEN_AFTER_FREEZE)


def test_restrictions_name_only_tasks_that_exist():
    named = {task for _, mark in task_restrictions() for task in (*mark.tasks, *mark.checked_by)}
    assert named <= set(TASKS)
