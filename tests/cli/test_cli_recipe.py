"""The training options on the command line, against the same run in Python; and safetensors weights."""

import json

import numpy as np
import pytest
from helpers.classifier import X, Y, classifier
from helpers.compare import assert_same_bits

import timlpy as tl

TRAIN = "train net.timl data.npz -o out.timl"


@pytest.fixture(autouse=True)
def files(run):
    classifier().save("net.timl")
    np.savez("data.npz", x=X, y=Y)
    np.savez("wrong.npz", x=X, y=(Y + 1) % 3)


def assert_trained_as(net, **settings):
    net.fit(X, Y, **settings)
    assert_same_bits(tl.load("out.timl").state_dict(), net.state_dict())


@pytest.mark.parametrize(
    ("line", "options"),
    [
        (
            "--momentum 0.5 --nesterov --weight-decay 0.1 --decay weights --clip-norm 0.2",
            lambda: {
                "optimizer": tl.SGD(
                    0.01, momentum=0.5, nesterov=True, weight_decay=0.1, decay="weights", clip_norm=0.2
                )
            },
        ),
        (
            "--optimizer adamw --lr 0.02 --schedule cosine --warmup 2/3 --final-lr 0.001",
            lambda: {"optimizer": tl.AdamW(tl.Cosine(0.02, 6, warmup=2, final=0.001))},
        ),
        (
            "--schedule step --every 1 --factor 0.5",
            lambda: {"optimizer": tl.SGD(tl.StepDecay(0.01, 3, 0.5), momentum=0.9)},
        ),
        ("--label-smoothing 0.2 --ignore-label 1", lambda: {"label_smoothing": 0.2, "ignore_label": 1}),
        ("--micro-batch 4 --compact", lambda: {"micro_batch": 4, "compact": True}),
    ],
)
def test_options_train_as_in_python(run, line, options):
    run(f"{TRAIN} --epochs 2 {line}")
    assert_trained_as(tl.load("net.timl", **options()), epochs=2)


@pytest.mark.parametrize("loss", ["mae", "huber"])
def test_regression_losses(run, loss):
    tl.Network(classifier().layers[:-1], seed=0).save("net.timl")
    np.savez("data.npz", x=X, y=(y := 3 * np.eye(3)[Y]))
    run(f"{TRAIN} --loss {loss}")
    net = tl.load("net.timl", loss=loss)
    net.fit(X, y)
    assert_same_bits(tl.load("out.timl").state_dict(), net.state_dict())


def test_an_ignored_label_is_no_class_of_a_built_in_model_or_of_the_test_part(run):
    x, y = np.ones((6, 1, 28, 28)), np.array([0, 1, 2, 255, 1, 0])
    np.savez("data.npz", x_train=x, y_train=y, x_test=x, y_test=y)
    assert "validation loss" in run("train lenet data.npz -o out.timl --ignore-label 255").out
    assert tl.load("out.timl").layers[-1].channel == 3


def test_patience(run):
    out = run(f"{TRAIN} --epochs 30 --lr 0.1 --validation wrong.npz --patience 2").out
    assert 3 <= out.count("epoch ") < 30
    net = tl.load("net.timl", optimizer=tl.SGD(0.1, momentum=0.9))
    assert_trained_as(net, epochs=30, validation=(X, (Y + 1) % 3), patience=2)


def test_padded_crops_and_mirrors(run):
    run(f"{TRAIN} --pad 2 --mirror")
    old = tl.load("net.timl")
    first = tl.Input(X.shape[1:], padding=2, crop=X.shape[2:], mirror=True)
    assert_trained_as(net := tl.Network([first, *old.layers[1:]], max_batch_size=8, seed=old.seed))
    plain = tl.Network([old.layers[0], *net.layers[1:]])
    assert np.array_equal(tl.load("out.timl").predict(X), plain.predict(X))


def test_rates_by_layer_and_by_prefix(run):
    names = ["block.0", "block.1", "blocks", "head"]
    tl.Network([tl.Input(X.shape[1:]), *(tl.Linear(3, name=name) for name in names), tl.Softmax()]).save(
        "net.timl"
    )
    run(f"{TRAIN} --lr-scale block=0.5 --lr-scale block.1=0 --lr-scale head=2")
    net = tl.load("net.timl")
    net["block.0"].lr_scale, net["block.1"].lr_scale, net["head"].lr_scale = 0.5, 0, 2
    assert_trained_as(net)


def test_a_saved_run_goes_on_with_its_schedule_and_its_state(run):
    options = "--weight-decay 0.1 --pad 1 --mirror"
    run(f"{TRAIN} --epochs 3 --schedule step --every 1 {options}")
    whole = tl.load("out.timl").state_dict()
    run(f"{TRAIN} --schedule step --every 1 {options}")
    assert run(f"train out.timl data.npz -o out.timl --epochs 2 {options}").err == ""
    assert_same_bits(tl.load("out.timl").state_dict(), whole)


def test_a_spent_schedule_is_refused_and_a_new_one_starts_from_its_beginning(run):
    run(f"{TRAIN} --lr 0.05 --schedule cosine")
    assert "trains nothing; --schedule or --lr" in run("train out.timl data.npz -o spent.timl", status=1).err
    net = tl.load("out.timl").copy(optimizer=tl.SGD(tl.Cosine(0.05, 6), momentum=0.9))
    net._progress.epoch = 1
    run("train out.timl data.npz -o out.timl --epochs 2 --schedule cosine")
    assert_trained_as(net, epochs=2)


def test_a_second_schedule_goes_on_from_its_own_step_under_other_settings(run):
    run(TRAIN)
    net = tl.load("out.timl")
    net.optimizer = tl.SGD(tl.Cosine(0.05, 9))
    with np.load("data.npz") as data:
        net.fit(data["x"], data["y"], checkpoint="out.timl")
    assert "--epochs 2 finishes" in run("train out.timl data.npz -o out.timl --epochs 3", status=1).err
    assert run("train out.timl data.npz -o out.timl --epochs 2 --weight-decay 0.1").err == ""
    net.optimizer = tl.SGD(lambda step: tl.Cosine(0.05, 9)(3 + step), weight_decay=0.1)
    assert_trained_as(net, epochs=2)


def test_memory_forecasts_the_same_options(run):
    report = json.loads(run("memory lenet --training --json --micro-batch 2 --compact --clip-norm 1").out)
    net = tl.models.lenet(micro_batch=2, compact=True, optimizer=tl.SGD(0.01, momentum=0.9, clip_norm=1))
    assert (
        report["planned"]
        == net.memory(training=True).planned
        != tl.models.lenet().memory(training=True).planned
    )


@pytest.mark.parametrize(
    ("line", "text"),
    [
        ("--patience 2", "needs --validation or --holdout"),
        ("--warmup 1", "--warmup goes with --schedule cosine"),
        ("--schedule cosine --factor 0.5", "--factor goes with --schedule step"),
        ("--schedule step", "needs --every"),
        ("--schedule step --every 1 --factor 10", "factor of 10 would make the rate grow"),
        ("--schedule cosine --warmup 2", "expected 0 to 1 epochs"),
        ("--optimizer adam --momentum 0.5", "--momentum is for sgd"),
        ("--lr-scale nose=2", "'nose', but the layers with weights are 'conv'"),
        ("--weights absent.safetensors", "absent.safetensors"),
    ],
)
def test_mistakes(run, line, text):
    assert text in run(f"{TRAIN} {line}", status=1).err


def test_only_images_are_padded(run):
    assert "takes images" in run("train row_lstm digits --input-shape 8,8 --pad 1", status=1).err


def test_evaluate_plots_the_confusion_matrix(run, tmp_path):
    pytest.importorskip("matplotlib")
    run("evaluate net.timl data.npz --plot confusion.svg")
    assert "answer" in (tmp_path / "confusion.svg").read_text()


@pytest.fixture
def save_file():
    return pytest.importorskip("safetensors.numpy").save_file


@pytest.mark.parametrize("style", ["timl", "torch"])
def test_safetensors_replace_a_files_weights(run, save_file, style):
    other = classifier(seed=3)
    save_file(other.state_dict(style=style), "w.safetensors")
    run(f"{TRAIN} --weights w.safetensors")
    net = tl.load("net.timl")
    net.load_state_dict(other.state_dict())
    assert_trained_as(net)


def test_a_built_in_model_takes_its_classes_from_safetensors_or_gets_a_new_head(run, save_file):
    trained = tl.models.lenet(7, seed=1).state_dict()
    save_file(trained, "w.safetensors")
    assert run("convert lenet out.timl --weights w.safetensors").err == ""
    assert_same_bits(tl.load("out.timl").state_dict(), trained)
    np.savez("data.npz", x=np.ones((6, 1, 28, 28)), y=np.arange(6) % 3)
    assert "6 samples" in run("evaluate lenet data.npz --weights w.safetensors").out
    err = run("train lenet data.npz -o out.timl --weights w.safetensors --lr 0").err
    assert "has 7 classes, not 3" in err
    tuned = tl.load("out.timl")
    assert tuned.layers[-1].channel == 3 and np.array_equal(tuned["conv1"].weight, trained["conv1.weight"])


def test_safetensors_that_do_not_fit_are_named(run, save_file, tmp_path):
    save_file({"other.weight": np.ones(3, np.float32)}, "w.safetensors")
    assert (
        "w.safetensors: found nothing for 'conv.weight'"
        in run(f"{TRAIN} --weights w.safetensors", status=1).err
    )
    header = json.dumps({"a": {"dtype": "BF16", "shape": [1], "data_offsets": [0, 2]}}).encode()
    (tmp_path / "w.safetensors").write_bytes(len(header).to_bytes(8, "little") + header + b"\0\0")
    assert "w.safetensors: " in run(f"{TRAIN} --weights w.safetensors", status=1).err
    (tmp_path / "w.safetensors").write_bytes(b"not a model")
    assert "w.safetensors: can't be read" in run(f"{TRAIN} --weights w.safetensors", status=1).err


@pytest.mark.parametrize("dtype", [np.float16, np.float64, np.int8])
def test_safetensors_of_other_types(run, save_file, dtype):
    state = {key: (9 * values).astype(dtype) for key, values in classifier(seed=3).state_dict().items()}
    save_file(state | {"bn.num_batches_tracked": np.array(3)}, "w.safetensors", metadata={"format": "pt"})
    run("convert net.timl out.timl --weights w.safetensors")
    assert_same_bits(tl.load("out.timl").state_dict(), {key: np.float32(state[key]) for key in state})
