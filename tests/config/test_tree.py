"""A user's own config tree, composed as in any Hydra application."""

import sys
from pathlib import Path

import hydra
import pytest
import yaml
from hydra.core.config_store import ConfigStore
from omegaconf import OmegaConf

from testonce.api import read_sources
from testonce.cli.commands import read_layers, read_sweep
from testonce.cli.hydra_flags import complete
from testonce.cli.main import main, parse_command_line
from testonce.config.compose import Composition, compose, compose_changes
from testonce.config.parse import parse_mapping
from testonce.core.errors import InputError
from testonce.operations.sweep.launcher import Launcher
from testonce.recording.stored_config import describe_overrides, to_yaml
from tests.manual.settings import config_of

GLOBAL = "# @package _global_\n"
TREE = {
    "config": """
        defaults: [{data: churn}, {model: bayes}, {paths: default}, _self_, {experiment: null}]
        tracking: {experiment: mine}
        gates: {metrics: {recall: 0.5}}
        preprocess: {steps: [{_target_: a.A, k: 1}, {_target_: b.B}]}
    """,
    "late": "defaults: [_self_, {data: churn}]\ndata: {target: lost, id: kept}",
    "open": "defaults:\n  - data: ???",
    "paths/default": "data: ${hydra:runtime.cwd}/data\nunused: ${hydra:runtime.output_dir}",
    "data/churn": "path: ${paths.data}/churn.csv\ntarget: Churn\ngroup: customer\npositive: 007",
    "data/007": "path: bond.csv\ntarget: y",
    "model/bayes": "_target_: sklearn.naive_bayes.GaussianNB\nvar_smoothing: 0.1",
    "model/forest": "params: {n_estimators: 7}",
    "model/weak": "defaults: [linear]\nparams: {C: 0.01}",
    "split/recent": "kind: time\ntest: 0.1",
    "gates/strict": "margin: 0.01",
    "experiment/adult": GLOBAL + "seeds: [9]",
    "experiment/mine": GLOBAL
    + "defaults: [{override /model: weak}, {override /split: recent}, _self_]\n"
    + "model: {params: {tol: 0.1}}\nseeds: [3]",
    "experiment/plain": "preset: quick\nmodel: {_target_: a.B}\nsplit: {kind: group}\nseeds: 2",
    "search/models": GLOBAL
    + """
        defaults: [{override /hydra/launcher: joblib}]
        vars: {jobs: 2}
        hydra:
          mode: MULTIRUN
          launcher: {n_jobs: '${vars.jobs}'}
          sweep: {dir: 'sweeps/${data.target}'}
          sweeper:
            params:
              model: bayes,linear
              data.positive: 1.10,no
    """,
    "search/optuna": GLOBAL + "defaults: [{override /hydra/sweeper: optuna}]",
    "hydra/launcher/pair": "defaults: [joblib]\nn_jobs: 2",
    "data/bad": "pth: a.csv",
    "loop/a": "defaults: [a]",
}


@pytest.fixture(autouse=True)
def tree(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", list(sys.path))
    for name, text in TREE.items():
        write(f"conf/{name}.yaml", text)


def write(name, text):
    Path(name).parent.mkdir(parents=True, exist_ok=True)
    Path(name).write_text(text, encoding="utf-8")


def words(line):
    return [*line.split(), "--config-dir", "conf"]


def typed(line=""):
    return config_of(words(line))


@pytest.mark.slow
def test_the_primary_config_chooses_options_and_labels_stay_as_typed():
    config = typed()
    assert (config.data.path, config.data.positive) == (f"{Path.cwd()}/data/churn.csv", "007")
    assert (config.model.kind, config.model.params) == ("custom", {"var_smoothing": 0.1})
    assert typed("data=007").data.path == "bond.csv"
    assert config_of(["seeds=1"]).data.path is None, "conf is read only if it is asked for"


@pytest.mark.parametrize(
    ("name", "overrides"), [("late", []), ("late", ["data=007"]), ("open", ["data=007"])]
)
def test_the_order_of_merging_is_that_of_plain_hydra(name, overrides):
    write("conf/data/007.yaml", "path: bond.csv\ntarget: y")
    write("conf/data/churn.yaml", "path: churn.csv\ntarget: Churn")
    with hydra.initialize_config_dir(str(Path("conf").resolve()), version_base="1.3"):
        quoted = [word.replace("007", "'007'") for word in overrides]
        expected = OmegaConf.to_container(hydra.compose(name, quoted))
    arguments = parse_command_line(["--config-name", name, *overrides])
    assert Composition(read_layers(arguments)).stated == expected


@pytest.mark.slow
def test_an_experiment_overrides_groups_and_words_override_it():
    config = typed("experiment=mine")
    assert (config.experiment, config.seeds, config.split.test) == ("mine", [3], 0.1)
    assert config.model.params == {"C": 0.01, "tol": 0.1, "max_iter": 1000}
    config = typed("experiment=mine model=svm split=group")
    assert (config.model, config.split) == (
        config_of(["model=svm"]).model,
        typed("split=group").split,
    )


@pytest.mark.slow
def test_plain_values_in_an_experiment_yield_to_words():
    config = typed("experiment=plain")
    assert (config.model.target, config.model.params) == ("a.B", {})
    assert (config.preset, config.tune.trials, config.seeds) == ("quick", 0, [0, 1])
    config = typed("experiment=plain model=forest split=recent")
    assert (config.model.kind, config.split.kind) == ("forest", "time")


@pytest.mark.slow
def test_a_users_file_beats_a_packaged_one_of_its_name():
    assert (typed("experiment=adult").seeds, typed("experiment=adult").data.name) == ([9], None)
    assert typed("model=forest").model.params["n_estimators"] == 7
    write("conf/model/classification/linear.yaml", "params: {C: 2}")
    with pytest.raises(InputError, match=r"move .* to conf/model/linear\.yaml"):
        typed()


@pytest.mark.slow
def test_an_option_and_a_key_of_its_section_both_count():
    write("mine.yaml", "data: '007'\ndata.target: z")
    python = read_sources([], {"config_dir": "conf", "data": "007", "data.target": "z"})[0]
    space = read_sweep(parse_command_line(words("-m data=007,churn data.target=z")))
    for config in (
        typed("data=007 data.target=z"),
        typed("data.target=z data=churn data=007"),
        typed("mine.yaml"),
        compose(python),
        space.compose_config(space.grid()[0]),
    ):
        assert (config.data.path, config.data.target) == ("bond.csv", "z")
    with pytest.raises(InputError, match="needs --config-dir"):
        config_of(["data=007", "data.target=z"])


@pytest.mark.slow
def test_removing_the_last_key_of_a_section_clears_nothing_else():
    write("mine.yaml", "model.params.var_smoothing: 0.5")
    assert typed("mine.yaml model=forest").model == typed("model=forest").model
    assert typed("data.time=day ~data.time") == typed()


@pytest.mark.slow
def test_a_models_argument_is_one_key_under_both_spellings():
    write("conf/model/trees.yaml", "_target_: a.B\nparams: {depth: 1}\nsize: 2")
    assert typed("model=trees model.depth=3").model.params == {"depth": 3, "size": 2}
    assert typed("model=trees ~model.depth ~model.params.size").model.params == {}


def test_a_model_keeps_its_kind_beside_a_uri():
    assert config_of(["model=custom", "model.uri=models:/a@b"]).model.kind == "custom"


def test_a_file_with_a_built_in_splits_name_keeps_its_kind():
    write("conf/split/time.yaml", "test: 0.1")
    split = typed("split=time").split
    assert (split.kind, split.test) == ("time", 0.1)


@pytest.mark.parametrize(
    ("name", "line"),
    [("conf/preset/quick", "preset=quick"), ("conf/model/svm", "model=svm"), ("conf/a", "-cn a")],
)
def test_a_yml_file_is_never_passed_over(name, line):
    write(f"{name}.yml", "{}")
    with pytest.raises(InputError, match=f"Rename .*{name}.yml"):
        typed(line)


@pytest.mark.slow
def test_no_credential_names_a_folder_or_is_printed(capsys, monkeypatch):
    monkeypatch.setenv("MY_TOKEN", "hunter2hunter2")
    monkeypatch.setenv("STORE", "postgresql://me:hunter2@db/shop")
    secrets = "model.api_key=hunter2 vars.x=${oc.env:MY_TOKEN} tracking.uri=${oc.env:STORE}"
    assert (
        typed(f"{secrets} seeds=2 hydra.run.dir=${{hydra.job.override_dirname}}").out == "seeds=2"
    )
    assert main(words(f"{secrets} --cfg job --resolve -p vars.x")) == 0
    assert capsys.readouterr().out == "***\n"
    assert main(words(f"{secrets} --cfg job --resolve")) == 0
    assert yaml.safe_load(capsys.readouterr().out)["vars"] == {"x": "***"}


@pytest.mark.slow
def test_python_and_files_reach_the_tree_too():
    write("mine.yaml", "experiment: mine\npreprocess.steps.0.k: 3")
    settings = {"config_dir": Path("conf"), "experiment": "mine", "preprocess.steps.0.k": 3}
    expected = typed("+experiment=mine ++preprocess.steps.0.k=3")
    assert expected.preprocess.steps == [{"_target_": "a.A", "k": 3}, {"_target_": "b.B"}]
    assert compose([parse_mapping(settings)]) == typed("mine.yaml") == expected
    assert config_of(["conf/config.yaml"]) == typed()


def test_python_removes_keys_and_ignores_the_callers_config_store():
    store = ConfigStore.instance()
    store.store(group="model", name="svm", node={"theirs": 1})
    try:
        layers, _, _ = read_sources(["~data.group"], {"config_dir": "conf", "model": "svm"})
        config = compose(layers)
    finally:
        del store.repo["model"]
    assert (config.data.target, config.data.group, config.model.kind) == ("Churn", None, "svm")


@pytest.mark.slow
def test_a_search_path_adds_options():
    write("shared/split/time.yaml", "kind: time\ngap: 7d")
    assert typed("hydra.searchpath=[file://shared] split=time").split.gap == "7d"


@pytest.mark.slow
def test_a_tilde_removes_a_key_an_item_or_a_group():
    assert typed("~data.group").data.group is None
    assert typed("~data.group=customer ~data.time data.group=shop").data.group == "shop"
    assert typed("~preprocess.steps.0").preprocess.steps == [{"_target_": "b.B"}]
    assert typed("~model").model.kind == "auto"
    assert typed("model=linear ~model.search.C").model.search == {}
    assert typed("seeds.0=7").seeds == [7, 1, 2, 3, 4]


def test_a_list_and_a_range_replace_each_other():
    write("mine.yaml", "model.search.C: {low: 1, high: 2}")
    assert typed("mine.yaml model.search.C=[3,4]").model.search == {"C": [3, 4]}


@pytest.mark.slow
def test_interpolations_reach_defaults_helpers_and_hydra():
    config = typed("model=linear model.params.tol=${model.params.C} vars.n=3 seeds=${vars.n}")
    assert (config.model.params["tol"], config.seeds) == (1.0, [0, 1, 2])
    config = typed("hydra.run.dir=runs/${split.seed} card.owner=${hydra:runtime.output_dir}")
    assert (config.out, config.card.owner) == ("runs/0", f"{Path.cwd()}/runs/0")
    assert "refit" not in config.validation.model_fields_set, "tasks tell stated from default"
    assert typed("hydra.run.dir=a out=${paths.unused}/b").out == f"{Path.cwd()}/a/b"
    assert typed("seeds=2 hydra.run.dir=${hydra.job.override_dirname}").out == "seeds=2"


@pytest.mark.slow
def test_a_stored_config_needs_no_tree():
    config = typed("experiment=mine")
    write("stored.yaml", to_yaml(config, Path()))
    again = config_of(["stored.yaml"])
    assert (again.experiment, again.split, again.model.params) == (
        "mine",
        config.split,
        config.model.params,
    )
    assert "C=0.01" in describe_overrides(config)


@pytest.mark.slow
def test_a_stored_run_takes_only_the_store_from_the_primary_config():
    def changes(line):
        return compose_changes(read_layers(parse_command_line(words(f"test ID {line}"))))

    store = {"tracking": {"experiment": "mine"}}
    assert changes("") == changes("--config-name config") == store
    assert changes("gates=strict hydra.run.dir=x") == store | {
        "gates": {"margin": 0.01},
        "out": "x",
    }
    write("conf/strict.yaml", "defaults: [{gates: strict}]")
    assert changes("-cn strict gates=strict") == {"gates": {"margin": 0.01}}
    assert changes("~gates.margin") == store | {"gates": {"margin": None}}


@pytest.mark.slow
def test_a_sweep_lives_in_a_file_and_words_override_it():
    space = read_sweep(parse_command_line(words("search=models")))
    assert space.axes == {"model": ["bayes", "linear"], "data.positive": ["1.10", "no"]}
    first = space.compose(space.grid()[0])
    assert (first.config.out, Launcher.read(first).parallel_jobs) == ("sweeps/Churn", 2)
    space = read_sweep(parse_command_line(words("search=models model=svm data=glob(*)")))
    assert space.axes == {"data.positive": ["1.10", "no"], "data": ["007", "bad", "churn"]}
    space = read_sweep(parse_command_line(words("-m -cn open data=007,churn hydra/launcher=pair")))
    launcher = Launcher.read(space.compose(space.grid()[0]))
    assert (launcher.name, launcher.parallel_jobs) == ("joblib", 2)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("data=chrun", "There is no data=chrun. Did you mean 'churn'"),
        ("model=baies", "There is no model=baies. Did you mean 'bayes'"),
        ("-cn confg", "There is no confg.yaml in conf. Did you mean 'config'"),
        ("-cn open", "You must specify 'data'"),
        ("serch=models", "There is no key serch"),
        ("~data.grop", "Did you mean 'data.group'"),
        ("~data.group=shop", "has another value"),
        ("preprocess.steps.2.k=1", "steps has no item 2"),
        ("out=${vars.absent}", "out: "),
        ("data.time=???", "data.time: Missing mandatory value"),
        ("out=${hydra:job.num}", "out: hydra.job.num has no value"),
        ("mine.x=1", "Values of your own go under vars"),
        ("-m hydra.run.dir=x", "folder is hydra.sweep.dir"),
        ("test ID hydra/launcher=joblib", "for the jobs of a sweep"),
        ("data=bad", "data/bad.yaml: There is no key data.pth. Did you mean 'data.path'"),
        ("-cn config status", "The command comes first"),
        ("model=[bayes,linear]", "model takes one option"),
        ("vars.m=forest model=${vars.m}", "Write model=forest"),
        ("vars.e=mine experiment=${vars.e}", "experiment takes a name"),
        ("loop=a", "refers to itself"),
        ("search=optuna", "set sweep.trials"),
        ("-m hydra/sweeper=optuna", "set sweep.trials"),
        ("hydra.job.chdir=true", "stays in the working directory"),
        ("hydra.run.dri=x", "Did you mean 'hydra.run.dir'"),
        ("hydra.callbacks.a._target_=absent.Callback data.path=a.csv", "hydra.callbacks: "),
        ("-m hydra/launcher=joblib hydra.launcher.jobs=2", "jobs"),
        ("--cfg jbo", "--cfg: invalid choice"),
        ("--cfg job tune.trails=1", "Did you mean 'tune.trials'"),
        ("--resolve", "Add --cfg job"),
    ],
)
def test_bad_input_exits_2_with_one_line(line, message, capsys):
    assert main(words(line)) == 2
    error = capsys.readouterr().err
    assert message in error
    assert error.count("\n") == 1


@pytest.mark.parametrize("command", ["run", "status", "test"])
def test_cfg_prints_the_config_and_runs_nothing(command, capsys):
    assert main(words(f"{command} --cfg job")) == 0
    shown = yaml.safe_load(capsys.readouterr().out)
    assert (shown["data"]["path"], shown["split"]["seed"]) == ("${paths.data}/churn.csv", 0)
    assert [path.name for path in Path().iterdir()] == ["conf"]


@pytest.mark.slow
def test_what_cfg_resolves_is_the_config_without_credentials(capsys, monkeypatch):
    assert main(words("experiment=mine model=bayes --cfg job --resolve")) == 0
    write("shown.yaml", capsys.readouterr().out)
    shown = yaml.safe_load(Path("shown.yaml").read_text(encoding="utf-8"))
    assert shown.pop("paths")["data"] == f"{Path.cwd()}/data"
    assert shown == typed("experiment=mine model=bayes").model_dump(mode="json", by_alias=True)
    monkeypatch.setenv("DB", "hunter2")
    secret = "data.path=postgresql://me:${oc.env:DB}@db/shop model.params.api_key=hunter2"
    for flags in ("--cfg all --resolve", "--info", "--cfg job -p data"):
        assert main(words(f"{secret} {flags}")) == 0
        assert "hunter2" not in (out := capsys.readouterr().out)
        assert "db/shop" in out


def test_info_shows_hydras_defaults_tree(capsys):
    assert main(words("experiment=mine --info defaults-tree")) == 0
    assert "split: recent" in capsys.readouterr().out


@pytest.mark.parametrize(
    ("line", "expected"),
    [
        ("sco", ["score"]),
        ("score data.ta", ["data.target="]),
        ("tun", ["tune."]),
        ("--config-dir conf model=b", ["model=bayes", "model=boosting"]),
        ("--config-dir=conf +sea", ["+search="]),
        ("hydra/launcher=j", ["hydra/launcher=joblib"]),
        ("stop_after=", ["stop_after=freeze", "stop_after=split", "stop_after=test"]),
        ("a.yaml --res", ["--resolve"]),
    ],
)
def test_keys_and_options_are_completed(line, expected):
    assert complete(f"testonce {line}", ["score", "--resolve"]) == expected


def test_the_shell_gets_hydras_script_and_its_answers(capsys, monkeypatch):
    assert main(["-sc", "install=bash"]) == 0
    assert "-sc query=bash" in capsys.readouterr().out
    monkeypatch.setenv("COMP_LINE", "testonce preset=")
    assert main(["-sc", "query=bash"]) == 0
    assert capsys.readouterr().out == "preset=quick\n"
