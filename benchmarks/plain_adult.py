"""For speed_of_runs.py: testonce's fits on Adult in a plain script, and MLflow's evaluator.

`list` runs testonce and notes each fit's estimator and rows. `default` repeats those fits, and
evaluates each seed's model on the test rows; `unexplained` switches the evaluator's SHAP off.
"""

import pickle
import sys
from pathlib import Path

FITS = Path("fits.pickle")


def list_fits(words):
    from sklearn.base import clone

    from testonce.cli.main import main
    from testonce.training import trainer

    fits, fit = [], trainer.fit

    def noted(recipe, params, inputs, seed):
        fits.append((clone(recipe.configured(params, seed)[1]), len(inputs.target), seed))
        return fit(recipe, params, inputs, seed)

    trainer.fit = noted
    assert main(words) == 0
    FITS.write_bytes(pickle.dumps(fits))


def repeat_fits(path, *, explain):
    import mlflow
    import pandas as pd

    table = pd.read_csv(path, index_col=0).sample(frac=1, random_state=0)
    target = (table.pop("income").str.strip() == ">50K").astype(int)
    categories = list(table.select_dtypes("str"))
    table[categories] = table[categories].apply(lambda column: pd.factorize(column)[0])
    table = table.astype(float)
    validation, test = table[-len(table) * 30 // 100 :], table[-len(table) * 15 // 100 :]
    validation = validation.drop(test.index)

    fits, models = pickle.loads(FITS.read_bytes()), {}
    for estimator, rows, seed in fits:
        is_boosting = hasattr(estimator, "categorical_features")
        if is_boosting:
            estimator.set_params(categorical_features=categories)
        estimator.fit(table[:rows], target[:rows]).predict_proba(validation)
        if is_boosting and rows >= models.get(seed, (0,))[0]:
            models[seed] = rows, estimator

    mlflow.set_tracking_uri(f"sqlite:///explain-{explain}.db")
    for _, model in models.values():
        with mlflow.start_run():
            logged = mlflow.sklearn.log_model(
                model, name="model", pip_requirements=[], serialization_format="cloudpickle"
            )
            mlflow.models.evaluate(
                logged.model_uri,
                test.assign(income=target),
                targets="income",
                model_type="classifier",
                evaluator_config=None if explain else {"log_model_explainability": False},
            )
    assert len(models) == 5
    print(len(fits))


if __name__ == "__main__":
    mode, *arguments = sys.argv[1:]
    if mode == "list":
        list_fits(arguments)
    else:
        repeat_fits(arguments[0], explain=mode == "default")
