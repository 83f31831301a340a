import logging
from functools import partial

from monai_lung.cli import main
from monai_lung.data.phantom import make_phantom
from monai_lung.workflows import demo


def test_the_demo_trains_segments_and_says_that_it_is_synthetic(trained, tmp_path, monkeypatch, capsys):
    monkeypatch.setattr(demo, "shipped_bundle", lambda name: trained)
    monkeypatch.setattr(demo, "make_phantom", partial(make_phantom, shape=(40, 96, 128), nodule_count=1))
    monkeypatch.setitem(demo.SHORT_RECIPE, "steps_per_epoch", 1)
    monkeypatch.setitem(demo.SHORT_RECIPE, "epochs", 1)
    monkeypatch.setattr(logging.getLogger(), "handlers", [])
    monkeypatch.setenv("MLFLOW_TRACKING_URI", f"sqlite:///{tmp_path}/team.db")
    output = tmp_path / "demo"
    for _ in range(2):
        assert main(["demo", "--output", str(output)]) == 0
    assert demo.NOTICE in capsys.readouterr().out
    assert len(list(output.glob("scan/*.dcm"))) == 40
    assert (output / "training/models/model.onnx").exists() and not (tmp_path / "team.db").exists()
    assert len((output / "results/nodules.csv").read_text().splitlines()) == 2


def test_the_demo_leaves_a_folder_in_use_alone(tmp_path, capsys):
    (tmp_path / "points.csv").write_text("mine")
    assert main(["demo", "--output", str(tmp_path)]) == 1
    assert "new or empty folder" in capsys.readouterr().err
    assert (tmp_path / "points.csv").read_text() == "mine"
