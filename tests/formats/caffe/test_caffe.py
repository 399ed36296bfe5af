import copy
import warnings

import numpy as np
import pytest
from helpers.caffe_cases import CASES
from helpers.caffe_files import blob, caffemodel, dense, input_layer, layer, write_caffe
from helpers.compare import assert_close
from helpers.draws import normal
from scipy import ndimage

import timlpy as tl

pytest.importorskip("google.protobuf")
pytestmark = pytest.mark.filterwarnings("error", "ignore:.*training hints")

SMALL = input_layer(2, 3, 4, 4) + dense("fc", "data", 2)
WEIGHTS = {"fc": [normal(np.random.default_rng(0), 2, 48), np.float32([1, -1])]}
LOSS = layer("SoftmaxWithLoss", "loss", "fc label")


@pytest.fixture
def load(tmp_path):
    return lambda text, weights=None, **options: tl.load(**write_caffe(tmp_path, text, weights), **options)


def data_layer(transform="", phase="TRAIN", batch=5):
    settings = f'transform_param {{ {transform} }} data_param {{ source: "db" batch_size: {batch} }}'
    return layer("Data", "source", "", f"include {{ phase: {phase} }} {settings}", "data label")


def names(net):
    return [each.name for each in net.layers]


@pytest.mark.parametrize("name", CASES)
def test_a_layer_computes_what_caffe_does(load, name):
    x, weights, expected = CASES[name].draw()
    net = load(CASES[name].text, weights)
    assert list(net.outputs) == ["out"]
    assert_close(net.predict(x), expected)


@pytest.mark.parametrize(("total", "expected"), [(10, 1.499998), (0, 5 / 1e-5**0.5)])
def test_batch_norm_divides_by_its_third_blob(load, total, expected):
    net = load(input_layer(1, 1) + layer("BatchNorm", "bn"), {"bn": [[20], [40], [total]]})
    assert net.predict([[5]]).item() == pytest.approx(expected, rel=1e-6)


def test_scale_joins_the_batch_norm_before_it(load):
    net = load(CASES["BatchNorm and Scale in place"].text)
    assert [type(each) for each in net.layers] == [tl.Input, tl.BatchNorm]
    assert net.allocated == 0


@pytest.mark.parametrize(
    ("factor", "rule"), [(2, "param { lr_mult: 0 }"), (3, ""), (4, "param { lr_mult: 1 }")]
)
def test_a_bilinear_deconvolution_interpolates_without_weights(load, factor, rule):
    window = f"kernel_size: {2 * factor - factor % 2} stride: {factor} pad: {factor // 2}"
    settings = f'convolution_param {{ num_output: 2 group: 2 {window} weight_filler {{ type: "bilinear" }} }}'
    text = input_layer(1, 2, 5, 4) + layer("Bias", "b") + layer("Deconvolution", "up", "b", settings + rule)
    x = normal(np.random.default_rng(0), 1, 2, 5, 4)
    expected = ndimage.zoom(x, (1, 1, factor, factor), order=1, mode="grid-constant", grid_mode=True)
    warnings.simplefilter("error")  # no hint is ignored, and no layer stays untrained
    for net in load(text), load(text, {"b": [[0, 0]]}):
        assert net["up"].trainable == ("lr_mult: 0" not in rule)
        assert_close(net.predict(x), expected)
    stored = {"up": [np.zeros(net["up"].weight.shape), [1, 1]], "b": [[0, 0]]}
    assert (load(text, stored).predict(x) == 1).all()


def test_a_bilinear_filler_leaves_the_other_weights_unallocated(load):
    settings = 'convolution_param { num_output: 2 kernel_size: 4 weight_filler { type: "bilinear" } }'
    net = load(
        input_layer(1, 2, 5, 4) + layer("Deconvolution", "up", "data", settings) + dense("fc", "up", 999)
    )
    assert net.allocated < net["fc"].params_memory / 100


def test_constant_factors_are_not_trained(load):
    net = load(CASES["coefficients"].text)
    assert [each.trainable for each in net.layers if isinstance(each, tl.Scale)] == [False, False]


def test_constant_factors_allocate_nothing_and_survive_a_copy(load):
    doubling = layer("Power", "out", "data", "power_param { scale: 2 shift: 1 }")
    assert load(input_layer(1, 2**30, 1, 1) + doubling).allocated == 0
    net = load(input_layer(1, 2) + doubling)
    for each in net.copy(), net.copy(dtype="float16"), copy.deepcopy(net), net:
        assert each.predict([[1, 3]]).tolist() == [[3, 7]]


def test_outputs_take_their_tops_names_and_layers_their_own(load):
    text = SMALL + layer("ReLU", "relu", "fc", tops="fc") + layer("Sigmoid", "gate", tops="gate/out")
    net = load(text + layer("TanH", "gate"), WEIGHTS)
    assert set(net.outputs) == {"fc", "gate/out", "gate"}
    assert list(net.state_dict()) == ["fc/linear.weight", "fc/linear.bias"]
    x = normal(np.random.default_rng(1), 3, 3, 4, 4)
    weight, bias = WEIGHTS["fc"]
    assert_close(net.predict(x)["fc"], np.maximum(x.reshape(3, -1) @ weight.T + bias, 0))


def test_each_top_of_a_split_can_be_an_output(load):
    net = load(SMALL + layer("Split", "split", "fc", tops="a b c") + layer("TanH", "t", "c"), WEIGHTS)
    outputs = net.predict(np.zeros((1, 3, 4, 4)))
    assert set(outputs) == {"a", "b", "t"}
    assert outputs["a"].tolist() == outputs["b"].tolist() == [[1, -1]]


@pytest.mark.parametrize("form", ["with gradients", "double", "legacy", "in parts", "unpacked"])
@pytest.mark.parametrize("v1", [False, True])
def test_every_form_of_blob(load, form, v1):
    net = load(SMALL, caffemodel({"other": [[3.0, 4.0]], **WEIGHTS}, form, v1))
    np.testing.assert_array_equal(net["fc"].weight, WEIGHTS["fc"][0])
    np.testing.assert_array_equal(net["fc"].bias, WEIGHTS["fc"][1])


@pytest.mark.parametrize(
    "start",
    [
        'input: "data" input_dim: 6 input_dim: 3 input_dim: 4 input_dim: 5',
        'input: "data" input_shape { dim: [6, 3, 4, 5] }',
        'input: ["other", "data"] input_dim: [1, 1, 1, 1, 6, 3, 4, 5]',
        layer("Input", "in", "", "input_param: { shape: < dim: 6, dim: 3; dim: 4 dim: 5 > }", "data"),
        layer("DummyData", "data", "", "dummy_data_param { num: 6 channels: 3 height: 4 width: 5 }"),
        layer(
            "MemoryData",
            "m",
            "",
            "memory_data_param { batch_size: 6 channels: 3 height: 4 width: 5 }",
            "data y",
        ),
        layer(
            "ImageData", "i", "", "image_data_param { batch_size: 6 new_height: 4 new_width: 5 }", "data y"
        ),
    ],
)
def test_every_way_to_state_the_input(load, start):
    net = load(start + "\n" + dense("fc", "data", 2))
    assert (names(net), net.max_batch_size, net["data"].input_params.shape) == (["data", "fc"], 6, (3, 4, 5))


def test_the_callers_shape_and_options_win(load):
    net = load(SMALL, input_shape=(1, 5, 5), max_batch_size=9)
    assert (net["fc"].weight.shape, net.max_batch_size) == ((2, 25), 9)
    with pytest.raises(ValueError, match="max_batch_size") as caught:
        load(SMALL, max_batch_size=0)
    assert not isinstance(caught.value, tl.FormatError)


@pytest.mark.parametrize(
    "change",
    [
        lambda text: b"\xef\xbb\xbf" + text,
        lambda text: text.replace(b"\n", b' # a comment with a { and a " \r\n'),
        lambda text: text.replace(b"\n", b" # \xb2\xe2\xca\xd4 \xe9\r"),
        lambda text: text.replace(b"\n", b" ").replace(b'"', b"'"),
        lambda text: text.replace(b" {", b"\n\t# why\n:{"),
        lambda text: b"layer: [" + text[5:].replace(b"\nlayer", b",") + b"]",
    ],
)
def test_text_as_people_save_it(load, change):
    np.testing.assert_array_equal(load(change(SMALL.encode()), WEIGHTS)["fc"].weight, WEIGHTS["fc"][0])


def test_a_data_layer_gives_the_training_batch_and_transform(load):
    text = data_layer("scale: 0.5 crop_size: 3 mirror: true mean_value: [1, 2]") + data_layer("", "TEST", 50)
    text += dense("fc", "data", 2) + layer("Accuracy", "accuracy", "fc label") + LOSS
    net = load(text, input_shape=(2, 5, 5), phase="train")
    assert (names(net), net.max_batch_size, net.loss) == (["data", "fc", "loss"], 5, "cross_entropy")
    assert net["data"].input_params.mirror
    x = normal(np.random.default_rng(0), 5, 2, 5, 5)
    assert_close(net.predict(x, layer="data"), (x[:, :, 1:4, 1:4] - [[[1]], [[2]]]) * 0.5)
    losses = [net.train_step(x, np.zeros(5, int)) for _ in range(20)]
    assert losses[-1] < losses[0] / 2


def test_phases_that_transform_differently_ask_for_a_choice(load):
    text = data_layer("mean_value: 1 mirror: true") + data_layer("mean_value: 4 scale: 0.5", "TEST", 50)
    text += dense("fc", "data", 2) + LOSS

    def seen(text, **options):
        net = load(text, input_shape=(1, 1, 1), **options)
        return net.predict(np.full((1, 1, 1, 1), 10), layer="data").item(), net.max_batch_size

    with pytest.raises(tl.FormatError, match=r'scale .*0\.5, not 1.*mean_value .*4.*not \[1.*phase="test"'):
        seen(text)
    assert (seen(text, phase="train"), seen(text, phase="test")) == ((9, 5), (3, 50))
    assert seen("state { phase: TRAIN }" + text, phase="test") == (3, 50)
    assert seen(text.replace("scale: 0.5", ""), mean=[2]) == (8, 5)  # no difference is left
    with pytest.raises(ValueError, match=r"phase.*'train'.*'test'"):
        seen(text, phase="deploy")
    with pytest.raises(ValueError, match="phase= goes with a Caffe"):
        tl.load("net.onnx", phase="test")


def test_a_crop_in_training_alone_asks_for_a_phase_where_it_cuts_something(load):
    text = data_layer("crop_size: 4") + data_layer("", "TEST") + dense("fc", "data", 2) + LOSS
    assert load(text, input_shape=(1, 4, 4))["fc"].weight.shape == (2, 16)
    with pytest.raises(tl.FormatError, match=r"crop_size of 'data' \(none, not 4\).*phase="):
        load(text, input_shape=(1, 5, 5))
    assert load(text, input_shape=(1, 5, 5), phase="test")["fc"].weight.shape == (2, 25)


def test_phases_with_other_layers_ask_for_a_choice(load):
    text = SMALL + layer("ReLU", "relu", "fc", "include { phase: TEST }", "fc") + LOSS
    with pytest.raises(tl.FormatError, match=r"differs from TRAIN in relu \(ReLU\).*phase="):
        load(text)
    assert "relu" in names(load(text, phase="test"))


def test_a_deploy_file_that_predicts_from_a_batchs_statistics_asks_for_a_phase(load):
    text = input_layer(1, 1) + layer(
        "BatchNorm", "fc", "data", "batch_norm_param { use_global_stats: false }"
    )
    weights = {"fc": [[1], [4], [1]]}
    with pytest.raises(tl.FormatError, match=r'fc \(BatchNorm\): with use_global_stats: false.*phase="test"'):
        load(text, weights)
    assert load(text, weights, phase="test").predict([[5]]).item() == pytest.approx(2, rel=1e-5)
    assert "fc" in names(load(text + LOSS, weights))


def test_each_input_can_be_given_its_mean(load):
    def source(name):
        return layer("Data", name, "", f'transform_param {{ mean_file: "{name}.binaryproto" }}')

    text = source("a") + source("b") + layer("Concat", "both", "a b")
    shapes, x = {"a": (1,), "b": (1,)}, {"a": [[10]], "b": [[10]]}
    with pytest.raises(ValueError, match=r"b: its mean file 'b\.binaryproto' was not found.*mean="):
        load(text, input_shape=shapes, mean={"a": 1}).predict(x)
    assert load(text, input_shape=shapes, mean={"a": 1, "b": 3}).predict(x).tolist() == [[9, 7]]
    with pytest.raises(ValueError, match="mean= names 'c'; the inputs are 'a', 'b'"):
        load(text, input_shape=shapes, mean={"c": 1})


def test_a_bare_input_name_gives_way_to_an_input_layer(load):
    np.testing.assert_array_equal(load('input: "data"\n' + SMALL, WEIGHTS)["fc"].weight, WEIGHTS["fc"][0])
    assert load('input: "data"\n' + dense("fc", "data", 2), input_shape=(7,))["fc"].weight.shape == (2, 7)


def test_an_old_data_layer_keeps_its_transform_beside_its_source(load):
    net = load(
        """layers { name: "d" type: DATA top: "data" top: "label" data_param { batch_size: 4 scale: 0.25 } }
        layers { name: "fc" type: INNER_PRODUCT bottom: "data" top: "fc"
                 inner_product_param { num_output: 2 } }
        layers { name: "loss" type: SOFTMAX_LOSS bottom: "fc" bottom: "label" }""",
        input_shape=(1, 2, 2),
    )
    assert (list(net.outputs), net.max_batch_size, net["data"].input_params.scale) == (["loss"], 4, 0.25)


def test_an_input_layer_has_no_transform(load):
    with pytest.warns(UserWarning, match="transform_param is left out"):
        net = load(SMALL.replace("input_param", "transform_param { scale: 2 crop_size: 2 } input_param"))
    x = normal(np.random.default_rng(0), 1, 3, 4, 4)
    np.testing.assert_array_equal(net.predict(x, layer="data"), x)


def test_a_file_without_a_size_asks_for_one(load):
    with pytest.raises(tl.FormatError, match="input_shape="):
        load(data_layer() + dense("fc", "data", 2) + LOSS)
    with pytest.warns(UserWarning, match=r"only a crop.*\(3, 4, 4\).*input_shape="):
        assert load(data_layer("crop_size: 4") + dense("fc", "data", 2) + LOSS)["fc"].weight.shape == (2, 48)


def test_a_mean_file_is_found_or_asked_for(load, tmp_path):
    text = data_layer('mean_file: "means/mean.binaryproto" crop_size: 2') + dense("fc", "data", 2) + LOSS
    with pytest.raises(tl.FormatError, match=r"means/mean\.binaryproto.*mean="):
        load(text, {"fc": [np.ones((2, 12), np.float32), np.ones(2, np.float32)]}, input_shape=(3, 4, 6))
    bare, x = load(text, input_shape=(3, 4, 6)), np.ones((1, 3, 4, 6))
    assert bare.memory(training=True).planned > bare.memory().planned
    bare.save(tmp_path / "bare.timl")
    for net in bare, bare.copy(), tl.load(tmp_path / "bare.timl"):
        for use, *arguments in (net.predict, x), (net.fit, x, [0]), (net.save, tmp_path / "bare.c"):
            with pytest.raises(ValueError, match=r"data: .*means/mean\.binaryproto.*mean="):
                use(*arguments)
    assert (load(text, input_shape=(3, 4, 6), mean=0).predict(np.ones((1, 3, 4, 6)), layer="data") == 1).all()
    mean = normal(np.random.default_rng(0), 1, 3, 4, 6)
    (tmp_path / "means").mkdir()
    (tmp_path / "means" / "mean.binaryproto").write_bytes(blob(mean, "legacy"))
    assert_close(load(text).predict(np.zeros_like(mean), layer="data"), -mean[:, :, 1:3, 2:4])


def test_every_form_of_mean(load, tmp_path):
    mean, x = normal(np.random.default_rng(0), 3, 7, 8), np.zeros((1, 3, 4, 4))
    np.save(tmp_path / "mean.npy", mean)
    with pytest.warns(UserWarning, match="centre"):
        assert_close(load(SMALL, mean=tmp_path / "mean.npy").predict(x, layer="data")[0], -mean[:, 1:5, 2:6])
    assert load(SMALL, mean=[1, 2, 3]).predict(x, layer="data")[0, :, 0, 0].tolist() == [-1, -2, -3]
    for wrong in (mean[:2], mean[:, :3]):
        with pytest.raises(ValueError, match="the mean"):
            load(SMALL, mean=wrong)


@pytest.mark.parametrize(
    ("kind", "bottoms", "last", "loss"),
    [
        ("EuclideanLoss", "label fc", tl.Linear, "mse"),
        ("SigmoidCrossEntropyLoss", "fc label", tl.Nonlinear, "binary_cross_entropy"),
    ],
)
def test_other_losses(load, kind, bottoms, last, loss):
    net = load(data_layer() + dense("fc", "data", 2) + layer(kind, "loss", bottoms), input_shape=(3,))
    assert (type(net.layers[-1]), net.loss) == (last, loss)


def test_lighter_heads_are_left_out_with_a_warning(load):
    side = layer("Slice", "side") + layer("HingeLoss", "side_loss", "side label", "loss_weight: 0.3")
    with pytest.warns(UserWarning, match=r"auxiliary heads are left out: side_loss \(HingeLoss\)$"):
        net = load(data_layer() + dense("fc", "data", 2) + LOSS + side, input_shape=(3,))
    assert names(net) == ["data", "fc", "loss"]


@pytest.mark.parametrize(
    ("state", "rule", "kept"),
    [
        ("", "include { phase: TRAIN }", False),
        ("", "exclude { phase: TRAIN }", True),
        ("", 'include { phase: TRAIN } include { not_stage: "a" }', True),
        ("", 'include { stage: "a" }', False),
        ('state { stage: "a" }', 'include { stage: "a" }', True),
        ("state { phase: TRAIN }", "include { phase: TRAIN }", True),
        ("state { level: 2 }", "include { min_level: 1 max_level: 2 }", True),
        ("state { level: 3 }", "include { min_level: 1 max_level: 2 }", False),
    ],
)
def test_rules_of_a_deploy_file(load, state, rule, kept):
    net = load(state + SMALL + layer("ReLU", "relu", "fc", rule, "fc") + layer("Softmax", "prob", "fc"))
    assert ("relu" in names(net)) == kept


def test_training_hints_get_one_warning(load):
    more = dense("a", "fc", 2, "param { lr_mult: 2 }") + dense("b", "a", 2, "param { decay_mult: 0 }")
    with pytest.warns(UserWarning, match="hints are ignored: decay_mult, lr_mult") as caught:
        load(SMALL + more)
    assert len(caught) == 1
    assert caught[0].filename == __file__


def test_every_outside_network_gives_a_memory_report(shared_data):
    warnings.simplefilter("ignore", UserWarning)  # of auxiliary heads
    files = sorted((shared_data / "caffe").glob("*.prototxt"))
    for path in files:
        if "solver" in path.name or path.name.startswith("v0"):
            with pytest.raises(tl.FormatError, match="solver file" if "solver" in path.name else "V0 syntax"):
                tl.load(path)
            continue
        raw = (
            (1, 28, 28)
            if path.name.endswith("lenet_train_test.prototxt")
            else (3, 32, 32)
            if "cifar" in path.name
            else (3, 256, 256)
        )
        net = tl.load(path, **({"input_shape": raw, "mean": 0} if "train" in path.name else {}))
        report = net.memory(training=True)
        assert report.planned > report.parameters > 0 == net.allocated, path.name
    assert len(files) >= 27


def test_alexnet_has_its_published_sizes(shared_data):
    folder = shared_data / "caffe"
    net = tl.load(
        folder / "bvlc_alexnet_train_val.prototxt",
        mean=folder / "ilsvrc_2012_mean.binaryproto",
        max_batch_size=10,
    )
    assert (net["data"].forward_memory, net["data"].params_memory) == (6_183_480, 786_432)
    assert net["data"].input_params.mean.mean((1, 2)) == pytest.approx(
        [104.007, 116.6688, 122.6789], abs=1e-3
    )
    assert sum(row["parameter_count"] for row in net.memory().layers) == 60_965_224


@pytest.mark.parametrize(
    "name",
    ["cifar10_full_v1", "hyperlpr_segmentation", "lenet", "mtcnn_det1", "mtcnn_det2", "retinaface_backbone"],
)
def test_a_trained_model_matches_its_published_outputs(shared_data, name):
    stem = shared_data / "caffe_models" / name
    expected = dict(np.load(f"{stem}.npz"))
    net = tl.load(f"{stem}.prototxt", weights=f"{stem}.caffemodel")
    outputs = net.predict(expected.pop("input"))
    outputs = outputs if isinstance(outputs, dict) else {net.outputs[0]: outputs}
    assert set(outputs) == set(expected)
    for top, values in expected.items():
        assert_close(outputs[top], values, what=top)
