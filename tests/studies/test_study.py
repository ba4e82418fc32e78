import json
import random
import shutil
from xml.etree import ElementTree

import pytest
import yaml
from filelock import FileLock
from scipy.stats import ttest_rel

from sentiheads.studies import runner
from sentiheads.studies.grid import read_grid
from sentiheads.studies.tables import compute_paired_test, render_tables
from sentiheads.training import defaults
from tests.tiny import make_separable_reviews, write_csv


@pytest.fixture
def write_grid(tiny_backbone, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    write_csv(tmp_path / "reviews.csv", make_separable_reviews(100))

    def write(**grid):
        shared = {"backbone": tiny_backbone(), "train_file": "reviews.csv", "max_steps": 2}
        grid = {"sizes": [8], "seeds": [1]} | grid | {"settings": shared | grid.get("settings", {})}
        (tmp_path / "grid.yaml").write_text(yaml.safe_dump(grid, sort_keys=False), encoding="utf-8")
        return tmp_path / "grid.yaml"

    return write


@pytest.fixture
def fitted_data(monkeypatch):
    """The data of each run that was trained."""
    calls, fit = [], runner.fit
    monkeypatch.setattr(
        runner, "fit", lambda config, base, data, *rest: calls.append(data) or fit(config, base, data, *rest)
    )
    return calls


def test_study_trains_each_run_once(write_grid, fitted_data, run_cli, tmp_path):
    variants = {"plain": {"method": "plain", "sizes": [8, 16]}, "<b>ours|$x": {}}
    run_cli("study", write_grid(variants=variants, seeds=[1, 2]))
    assert [len(data.train) for data in fitted_data] == [8, 16, 8] * 2
    assert fitted_data[0].train == fitted_data[2].train != fitted_data[3].train
    assert not any(data.calibration_indices for data in fitted_data)
    page = (tmp_path / "sentiheads-study" / "grid.md").read_text(encoding="utf-8")
    assert "6 of 6 runs" in page and "| `<b>ours\\|$x` | 8 | 16 |" in page
    assert "<b>ours|$x" in "".join(ElementTree.parse(tmp_path / "sentiheads-study" / "grid.svg").getroot().itertext())
    results = (tmp_path / "results.jsonl").read_text(encoding="utf-8")
    assert str(tmp_path) not in results and not list(tmp_path.rglob("*.safetensors"))

    run_cli("study", write_grid(variants={"renamed": {}, "other": {"fusion": "sum"}}, seeds=[2]))
    assert len(fitted_data) == 7
    write_csv(tmp_path / "reviews.csv", make_separable_reviews(100, seed=5))
    run_cli("study", write_grid(seeds=[2]))
    assert len(fitted_data) == 8


def test_null_resets_shared_setting(write_grid, tmp_path):
    shared = {"early_stopping_patience": 2, "test_file": "reviews.csv"}
    variants, search = {"own split": {"test_file": None}}, {"early_stopping_patience": [None, 3]}
    runs = read_grid(write_grid(settings=shared, variants=variants, search=search), tmp_path).runs
    assert [run.config.model.early_stopping_patience for run in runs] == [None, 3]
    [never_set] = read_grid(write_grid(), tmp_path).runs
    assert runs[0].key == never_set.key


def test_study_resumes_and_skips_locked_run(write_grid, fitted_data, run_cli, tmp_path, monkeypatch):
    path = write_grid(seeds=[1, 2, 3])
    with monkeypatch.context() as patch, pytest.raises(SystemExit):
        patch.setattr(runner, "score_rows", lambda *_: (_ for _ in ()).throw(KeyboardInterrupt()))
        run_cli("study", path)
    with FileLock(tmp_path / "sentiheads-study" / "_private" / f"{read_grid(path, tmp_path).runs[1].key}.lock"):
        run_cli("study", path)
    run_cli("study", path, "--tables_only")
    lines = (tmp_path / "results.jsonl").read_text(encoding="utf-8").splitlines()
    assert [json.loads(line)["run"][-6:] for line in lines] == ["seed 1", "seed 3"]
    assert "(2 of 3 seeds)" in (tmp_path / "sentiheads-study" / "grid.md").read_text(encoding="utf-8")


def test_search_expands_supported_settings(write_grid, tmp_path):
    search = {"max_length": [32, 64], "fusion": ["sum", "attention"], "kernel_sizes": [[3], [1, 3]]}
    variants = {"ours": {"preset": ["cisea_mrfe"]}, "plain": {"method": "plain"}}
    grid = read_grid(write_grid(search=search, variants=variants, settings={"augment": False}), tmp_path)
    custom_pipeline = [run.config for run in grid.runs if run.variant.startswith("ours")]
    assert (
        len({repr((each.model.max_length, each.model_config)) for each in custom_pipeline}) == 8 == len(grid.runs) - 2
    )
    assert all(each.data.augment for each in custom_pipeline)


def test_yaml_alias_keeps_sizes(write_grid, tmp_path):
    shared = {"sizes": [4, 6]}
    path = write_grid(variants={"one": shared, "other": shared})
    assert "*id001" in path.read_text(encoding="utf-8")
    assert [run.size for run in read_grid(path, tmp_path).runs] == [4, 6, 4, 6]


def test_search_overrides_variant(write_grid, tmp_path):
    search = {"method": ["plain"], "gradient_accumulation_steps": [2]}
    [run] = read_grid(
        write_grid(variants={"a": {"fusion": "sum", "global_batch_size": 8}}, search=search), tmp_path
    ).runs
    assert run.config.model_config == {} and run.config.model.global_batch_size is None


def test_table_has_mean_deviation_and_collapsed_runs(write_grid, tmp_path):
    grid = read_grid(write_grid(seeds=[1, 2, 3]), tmp_path)
    scores = zip(grid.runs, (0.7, 0.8, 0.9), (2, 1, 2), strict=True)
    page = render_tables(grid, {run.key: {"macro_f1": f1, "classes_predicted": count} for run, f1, count in scores})
    assert "| 80.0 ± 10.0 |" in page and "the same class: `default on data, 8 labels, seed 2`." in page


@pytest.mark.parametrize("seed", range(5))
def test_runs_are_paired_by_dataset_and_seed(seed):
    generator = random.Random(seed)
    custom_pipeline, other_values = (
        {name: {n: generator.random() for n in generator.sample(range(4), 4)} for name in "ab"} for _ in "12"
    )
    del other_values["a"][0]
    pairs = [(custom_pipeline[name][n], other_values[name][n]) for name in other_values for n in other_values[name]]
    assert compute_paired_test(custom_pipeline, other_values)[1] == pytest.approx(
        ttest_rel(*zip(*pairs, strict=True)).pvalue
    )
    assert compute_paired_test(custom_pipeline, custom_pipeline)[1] is None


@pytest.mark.parametrize(
    ("grid", "cause"),
    [
        ({"seed": [1]}, "'seed' is not one of"),
        ({"sizes": 64}, "`sizes` must be a list"),
        ({"seeds": ["a"]}, "integers"),
        ({"split": "train"}, "validation, test"),
        ({"baseline": "plain"}, "`baseline` must be one of ['default']"),
        ({"variants": {"a": "cisea"}}, "preset: [cisea]"),
        ({"variants": {"a": {"fussion": "sum"}}}, "--fussion"),
        ({"variants": {"a": {}, "b": {"method": "plain", "fusion": "sum"}}}, "b on data, 8 labels, seed 1: --fusion"),
        ({"search": {"fusion": "sum"}}, "a list of values for fusion"),
        ({"settings": {"push_to_hub": True}}, "takes no `push_to_hub`"),
        ({"settings": {"train_file": None}}, "names no data"),
        ({"sizes": [500]}, "only 80 training rows"),
    ],
)
def test_invalid_grid_is_rejected_before_training(grid, cause, write_grid, fitted_data, get_cli_error):
    assert cause in get_cli_error("study", write_grid(**grid))
    assert not fitted_data


def test_damaged_results_file_is_preserved(write_grid, get_cli_error, tmp_path):
    (tmp_path / "results.jsonl").write_text("<<<<<<< HEAD\n")
    assert "line 1" in get_cli_error("study", write_grid())
    assert (tmp_path / "results.jsonl").read_text() == "<<<<<<< HEAD\n"


def test_changed_default_or_backbone_is_not_mixed_in(
    write_grid, fitted_data, run_cli, tiny_backbone, tmp_path, monkeypatch, capsys
):
    settings = {"backbone": str(shutil.copytree(tiny_backbone(), tmp_path / "backbone"))}
    run_cli("study", write_grid(settings=settings))
    monkeypatch.setattr(defaults, "LEARNING_RATE", 1e-4)
    run_cli("study", write_grid(settings=settings, seeds=[2]))
    run_cli("study", write_grid(settings=settings, seeds=[1, 2]), "--tables_only")
    assert "1 results are excluded" in capsys.readouterr().out
    shutil.copytree(tiny_backbone("bert"), tmp_path / "backbone", dirs_exist_ok=True)
    for _ in range(2):
        run_cli("study", write_grid(settings=settings, seeds=[2]))
    assert len(fitted_data) == 3
