import json
import sys

import numpy as np
import pytest
import run
from catalog import MODELS, XMI, Budget
from explanation import shap_values
from protocol import Task, prepare
from scipy.special import logit
from sklearn.metrics import roc_auc_score

from keras_fglstm.data import simulate


def study(out, *arguments):
    run.main(["--out", str(out), "--quick", *map(str, arguments)])
    results = json.loads((out / "results.json").read_text(), parse_constant=pytest.fail)
    return results, (out / "report.html").read_text(encoding="utf-8")


@pytest.fixture
def saved(tmp_path):
    cohort = simulate(400, 12, 4, hours=24)
    cohort.features[3] = "<script>$x^{$"
    cohort.save(tmp_path / "cohort.npz")
    return tmp_path / "cohort.npz"


def test_on_the_demos(data_dir, tmp_path):
    pytest.importorskip("xgboost")
    folders = "--data", data_dir / "eicu-demo", "--external", data_dir / "mimic-iv-demo"
    with pytest.warns(UserWarning, match="vitalPeriodic"):
        results, page = study(tmp_path, *folders, "--horizons", 6, "--models", XMI, "APACHE IV")
    assert results["not_run"] == []
    flow = results["cohorts"]["eICU"]
    assert flow["stays_at_start"] == 2520 and flow["stays"] == 229
    external = results["analyses"]["external validation"]["forward 6 h"]
    assert external["external"]["stays"] == results["cohorts"]["MIMIC-IV"]["stays"] == 21
    assert f"{external['models'][XMI]['external']['auroc']['value']:.3f} (" in page
    assert 2 <= len(results["nomograms"]["forward 6 h"]["features"]) <= 8  # those that trees use
    for text in ["Too few stays to rank", "not found: vitalPeriodic", "Table S5", "Left to the"]:
        assert text in page


def test_on_any_cohort_and_again_from_the_cache(saved, tmp_path, monkeypatch):
    pytest.importorskip("xgboost")
    arguments = "--data", saved, "--horizons", 24, "--models", XMI, "APACHE IV", "LDA"
    results, page = study(tmp_path / "out", *arguments)
    models = results["analyses"]["main"]["forward 24 h"]["models"]
    assert list(models) == [XMI, "LDA"] and models[XMI]["test"]["auroc"]["value"] > 0.7
    assert next(iter(results["shap"]["forward 24 h"]["importance"])).startswith(("trend", "level"))
    for named in ["no discharge times", "no APACHE predictions", "No --external cohort"]:
        assert named in page
    assert "<script>" not in page

    monkeypatch.setattr("experiment.search", lambda *_: pytest.fail("searched"))
    arguments = "--data", saved, "--horizons", 24, "--models", "LDA"
    again = study(tmp_path / "out", *arguments)[0]["analyses"]["main"]["forward 24 h"]["models"]
    assert again["LDA"]["test"] == models["LDA"]["test"]
    simulate(400, 12, 4, hours=24, seed=1).save(saved)
    with pytest.raises(pytest.fail.Exception, match="searched"):
        study(tmp_path / "out", *arguments)


def test_a_missing_package_is_named(saved, tmp_path, monkeypatch):
    monkeypatch.setitem(sys.modules, "xgboost", None)
    results, page = study(tmp_path, "--data", saved, "--horizons", 24, "--models", XMI, "LDA")
    assert list(results["analyses"]["main"]["forward 24 h"]["models"]) == ["LDA"]
    assert "needs xgboost" in page and "forward 24 h, SHAP" in page


def test_unusable_data_are_named(tmp_path):
    with pytest.raises(SystemExit, match="folder of eICU"):
        study(tmp_path, "--data", tmp_path / "absent")
    cohort = simulate(30, 4, 2)
    cohort.y[:] = 0
    cohort.save(tmp_path / "survivors.npz")
    with pytest.raises(SystemExit, match="No model could be trained"):
        study(tmp_path, "--data", tmp_path / "survivors.npz")
    assert "two training patients of each class" in (tmp_path / "report.html").read_text("utf-8")


@pytest.fixture(scope="module")
def split():
    stays = prepare(simulate(1200, 6, 3, hours=24), Task("forward", 24), ["mean", "sd", "last"])
    return stays[stays.patients % 3 > 0], stays[stays.patients % 3 == 0]


def defaults(name):
    return {key: default for key, (default, _) in MODELS[name].space.items()}


def test_shap_values_add_up_to_the_log_odds(split):
    pytest.importorskip("xgboost")
    train, test = split
    model = MODELS[XMI].fit(defaults(XMI), train, Budget())
    assert np.ptp(logit(model(test)) - shap_values(model, test).sum(axis=1)) < 1e-3


@pytest.mark.parametrize("name", ["TabNet (pretrained)", "NODE", "GRU", "FGLSTM", "GRUD"])
def test_networks_learn(split, name):
    train, test = split
    settings = defaults(name) | ({"steps": 1} if "TabNet" in name else {})
    assert roc_auc_score(test.y, MODELS[name].fit(settings, train, Budget(epochs=8))(test)) > 0.7


def test_a_shared_network_forgets_the_fold_before(split):
    train, test = split
    fit, settings, budget = MODELS["FGLSTM"].fit, defaults("FGLSTM"), Budget(epochs=2)
    first = fit(settings, train, budget)
    before = first(test)
    assert not np.allclose(fit(settings, test, budget)(test), before)
    np.testing.assert_allclose(first(test), before, atol=1e-6)
    np.testing.assert_allclose(fit(settings, train, budget)(test), before, atol=1e-5)
