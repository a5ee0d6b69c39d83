"""What the tests have to know of a page beyond its fenced blocks."""

import testonce
from tests.manual.files import new_subscribers
from tests.manual.pages import PATHS, commands_of

STANDALONE_PAGES = ["getting-started/tutorial", "operations/hydra", "operations/retraining"]
"""These are followed word for word, with no file that they do not make and no setting added."""

MODEL_PAGES = [
    *("guide/text-models", "methods/llm-checks", "methods/robustness", "operations/own-system"),
    *("operations/prompts", "tasks/generation", "tasks/multiple-choice", "tasks/perplexity"),
]
TASK_PAGES = [page for page in PATHS if page.startswith("tasks/") and page not in MODEL_PAGES]
OTHER_PAGES = [page for page in PATHS if page not in STANDALONE_PAGES + MODEL_PAGES + TASK_PAGES]

_UI = (
    "It serves until Ctrl-C.",
    "end_to_end/test_mlflow_ui.py::test_compare_two_runs_and_open_a_report",
)
_REPEATED = (
    "The tutorial or the Hydra page runs the same command on another table.",
    "manual/test_pages_that_stand_alone.py::test_the_page_works_word_for_word",
)
ELSEWHERE = {
    ("README", "data.path=churn.csv"): _REPEATED,
    ("README", "testonce test"): _REPEATED,
    ("guide/models", "-m model="): _REPEATED,
    ("README", "testonce ui"): _UI,
    ("operations/mlflow", "testonce ui"): _UI,
    ("operations/faults", "testonce log"): (
        "It needs a store that failed midway.",
        "end_to_end/test_faults.py::test_results_outlast_a_server_that_goes_away",
    ),
    ("operations/language-models", "model=endpoint"): (
        "It names a server.",
        "tasks/llm/test_endpoint.py::test_echoed_tokens_give_texts_and_continuations_their_probability",
    ),
    ("operations/scale-out", "compute=dask"): (
        "It names a cluster.",
        "training/test_dask.py::test_a_cluster_gives_the_numbers_of_a_local_run",
    ),
    ("operations/scale-out", "testonce status"): (
        "The lines before it name a server.",
        "tracking/test_shared_server.py::test_one_colleague_freezes_and_another_tests",
    ),
    ("operations/sweeps", "submitit_slurm"): (
        "It needs Slurm, which no test has. submitit's local launcher is tested.",
        "operations/sweep/test_launcher.py::test_six_jobs_on_adult_leave_one_look_though_one_fails",
    ),
}
"""Commands that do not run here, by page and a part of their text: why, and the nearest test."""

OTHER_PROGRAMS = {
    "make": "CI runs `make test`. The testonce command of `make demo` runs here.",
    "pip": "Tests install nothing.",
    "python": "Benchmarks take minutes.",
    "source": "The tests run in the environment already.",
    **dict.fromkeys(["mkdir", "cp", "cd", "curl"], "The tutorial's own test runs them."),
    "export": "The variables name servers.",
    "dask": "tests/servers.py starts a cluster.",
    "mlflow": "tests/servers.py starts a server.",
    "sudo": "tests/servers.py starts PostgreSQL.",
}
"""Why the pages' other shell commands do not run here."""

EXIT_CODES = {
    "testonce experiment=support_intents data.loader.months=15 split=random": 3,
    "testonce task=regression data.path=hour.csv data.target=cnt": 3,
    "testonce test LINEAR_ID": 4,
}
"""Every other command has to exit 0."""

_SCORED = "testonce score data.path=predictions.csv data.target=label data.score="
TAKEN_FOR_GRANTED = {
    ("operations/monitoring", "testonce monitor"): [
        "testonce retrain data.path=churn.csv data.target=Churn data.id=id registry.name=churn"
    ],
    ("tasks/ratings", "data.path=filled"): ["testonce score experiment=notices"],
    ("methods/errors", "analyses.errors.reviewed"): [
        "testonce data.path=tickets.csv data.target=queue"
    ],
    ("operations/scorecard", "testonce compare"): [
        _SCORED + name for name in ("probability", "old", "p")
    ],
}
"""The runs that a page assumes, made before its first command with that text."""

GIVEN_NAMES = {
    "operations/monitoring": {"testonce": testonce, "frame": new_subscribers()},
}
"""What a page's Python uses without defining it."""

OWN_CODE = {
    "methods/checks": (
        "my_checks",
        "testonce block_1.yaml data.path=adult.csv data.target=income stop_after=split",
    ),
    "methods/llm-checks": (
        "checks",
        "testonce score task=generation data.path=answers.jsonl data.prediction=guess "
        "generation.checker=checks.is_right",
    ),
    "methods/robustness": (
        "checks",
        "testonce block_1.yaml block_2.yaml data.path=tickets.csv data.target=queue",
    ),
}
"""Where a page's Python only defines functions: their module, and a command that calls them."""


def reason_not_to_run(page, command):
    """None for a command that this page's test runs."""
    for (named, part), (reason, test) in ELSEWHERE.items():
        if named == page and part in command:
            return f"{reason} See tests/{test}."
    showing = [other for other in PATHS if command in commands_of(other)]
    needing = [other for other in showing if "RUN_ID" in " ".join(commands_of(other))]
    runners = needing or showing[:1]
    return None if page in runners else f"The test of {runners[0]} runs it."
