"""Answers to MMLU, and the time for them, beside lm-evaluation-harness.

Each side is a process of its own on the same model, prompts and precision. Ours is a whole run to
the test set with an empty cache and a new store: it also validates, freezes, logs and reports.

    TESTONCE_DATA=FOLDER .venv/bin/python benchmarks/mmlu.py [--shots 5] [--model NAME]
"""

import argparse
import csv
import json
import os
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np
import pandas as pd

SUBJECTS = ["abstract_algebra", "computer_security"]
BATCH = 8
NEAR_TIE = 1e-3


def copy_subjects(source, folder, questions=None):
    """MMLU's layout in `folder`, with the first `questions` test rows of each subject."""
    for part, most in (("dev", None), ("test", questions)):
        (folder / part).mkdir(parents=True)
        for name in (f"{part}/{subject}_{part}.csv" for subject in SUBJECTS):
            with (folder / name).open("w", encoding="utf-8", newline="") as file:
                csv.writer(file).writerows(_rows(source / name)[:most])
    return folder


def _rows(path):
    with path.open(encoding="utf-8", newline="") as file:
        return list(csv.reader(file))


def harness_scores(folder, model, shots):
    """Each test question's four log-probabilities, by the harness's own task files."""
    import datasets
    import lm_eval
    import yaml
    from lm_eval.api.task import ConfigurableTask
    from lm_eval.models.huggingface import HFLM

    def settings(name):
        path = Path(lm_eval.__file__).parent / "tasks" / "mmlu" / "default" / name
        return yaml.safe_load(path.read_text(encoding="utf-8"))

    def part_of(subject, part):
        return datasets.Dataset.from_list(
            [
                {"question": row[0], "choices": row[1:5], "answer": "ABCD".index(row[5])}
                for row in _rows(folder / part / f"{subject}_{part}.csv")
            ]
        )

    tasks = {}
    for subject in SUBJECTS:
        data = datasets.DatasetDict({part: part_of(subject, part) for part in ("dev", "test")})
        config = settings("_default_template_yaml") | settings(f"mmlu_{subject}.yaml")
        del config["include"]
        config |= {"num_fewshot": shots, "custom_dataset": lambda data=data, **_: data}
        tasks[config["task"]] = ConfigurableTask(config=config)
    peer = HFLM(model, dtype="float32", device="cpu", batch_size=BATCH)
    samples = lm_eval.evaluate(peer, tasks, log_samples=True, bootstrap_iters=0)["samples"]
    return [
        [float(logprob) for logprob, _ in sample["filtered_resps"]]
        for task in tasks
        for sample in sorted(samples[task], key=lambda each: each["doc_id"])
    ]


def cpu_seconds(command, folder):
    before = sum(os.times()[2:4])
    done = subprocess.run([sys.executable, *command], cwd=folder, capture_output=True, text=True)
    if done.returncode:
        sys.exit(done.stdout + done.stderr)
    return sum(os.times()[2:4]) - before


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--model", default="HuggingFaceTB/SmolLM2-135M-Instruct")
    parser.add_argument("--shots", type=int, default=5)
    parser.add_argument("--peer", action="store_true", help=argparse.SUPPRESS)
    given = parser.parse_args()
    if given.peer:
        scores = harness_scores(Path("mmlu"), given.model, given.shots)
        Path("peer.json").write_text(json.dumps(scores))
        return

    os.environ |= {"OMP_NUM_THREADS": "1", "CUDA_VISIBLE_DEVICES": ""}
    os.environ.pop("MLFLOW_TRACKING_URI", None)
    run = (
        "-m testonce task=multiple_choice data.path=mmlu preset=quick stop_after=test out=run "
        f"model.params.shots={given.shots} model.params.examples=first compute.jobs=1 "
        f"inference.batch_size={BATCH}"
    )
    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(scratch)
        copy_subjects(Path(os.environ["TESTONCE_DATA"], "mmlu"), folder / "mmlu")
        ours = cpu_seconds([*run.split(), f"model.name={given.model}"], folder)
        theirs = cpu_seconds([Path(__file__).resolve(), *sys.argv[1:], "--peer"], folder)
        table = pd.read_parquet(folder / "run" / "predictions.parquet")
        peer = np.exp(json.loads((folder / "peer.json").read_text()))
    table = table.query("partition == 'test' and system == 'model'").sort_values("row")
    own, peer = table.filter(like="score_").to_numpy(), peer / peer.sum(axis=1, keepdims=True)
    differs = own.argmax(axis=1) != peer.argmax(axis=1)
    is_tie = np.diff(np.sort(peer)[:, -2:]).ravel() < NEAR_TIE
    print(f"{given.model}, {given.shots} examples, {len(own)} questions")
    print(f"answers given       {table['prediction'].value_counts().sort_index().to_dict()}")
    print(f"other answers       {differs.sum()}, of which near ties {(differs & is_tie).sum()}")
    print(f"largest gap         {np.abs(own - peer).max():.1e} in an option's probability")
    print(f"CPU seconds         {ours:.0f} against {theirs:.0f}: {theirs / ours:.2f} times as fast")


if __name__ == "__main__":
    main()
