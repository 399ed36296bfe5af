"""Hold random networks against the references.

A draw is kept only where the reference itself shows that rounding barely matters, so that the tolerances
never need loosening. What timlpy computes has no say in which draws are kept.
"""

import contextlib
import functools
import operator
from dataclasses import dataclass, field

import numpy as np

from .compare import TOLERANCE, assert_close, assert_small, gradient_errors, tensor_errors, update_errors
from .paths import assert_plan_holds
from .random_networks import each_array, random_network
from .reference import SAFE_MARGIN, Trace, by_name

UPDATE_TOLERANCE = 1e-3
ATTEMPTS = 40


@contextlib.contextmanager
def described(case):
    """Print the network when a check of it fails."""
    try:
        yield
    except Exception:
        print(case)
        raise


def predict_afresh(net, x, **options):
    net.reset_state()
    return net.predict(x, **options)


def samples_to_predict(case, rng):
    """More than one batch, unless a state ties each sample to a row."""
    most = case.options["max_batch_size"]
    stateful = any(layer._arguments().get("stateful") for layer in case.layers)
    return case.samples(rng, most if stateful else 2 * most + 1)


def _network(seed, deployed, **options):
    return random_network(seed, deployed=deployed, several_ends=deployed, **options)


@functools.cache
def inference_draw(seed, dtype="float32", deployed=False):
    """A network, samples for it, and every layer's output."""
    headroom = 4 if dtype == "float16" else 30
    for attempt in range(ATTEMPTS):
        case = _network(f"inference {seed} {attempt}", deployed, random_draws=True, side_outputs=True)
        net, x = case.build(), samples_to_predict(case, np.random.default_rng(seed))
        with np.errstate(all="ignore"):  # a map that overflows has an infinite error
            maps = Trace(net, x, case.weights).maps
            errors = tensor_errors(Trace(net, x, case.weights, storage=dtype).maps, maps)
        if max(errors.values()) < TOLERANCE[dtype] / headroom:
            return case, x, maps
    raise AssertionError(f"no well-conditioned network for seed {seed}")


def check_inference(seed, *, deployed=False, **options):
    """A random network's outputs with any options, such as `device`, `dtype` or `memory_budget`."""
    dtype = options.get("dtype", "float32")
    case, x, maps = inference_draw(seed, dtype, deployed)
    with described(case):
        net = case.build(**options)
        read = {name for layer in net.layers for name in layer.inputs or ()}
        expected = {name: value for name, value in maps.items() if name not in read}
        assert list(net.outputs) == list(expected)
        for count in (len(maps[net.inputs[0]]), 1):
            actual = predict_afresh(net, each_array(operator.itemgetter(slice(count)), x))
            actual = actual if len(expected) > 1 else {net.outputs[0]: actual}
            for name, value in expected.items():
                assert actual[name].dtype == np.float32
                whole = np.concatenate([actual[name], value[count:]])
                assert_close(whole, value, TOLERANCE[dtype], f"{name} for {count} samples")
            assert_plan_holds(net, training=False)
        inner = list(maps)[seed % len(maps)]
        assert_close(predict_afresh(net, x, layer=inner), maps[inner], TOLERANCE[dtype], f"layer={inner}")
        assert_plan_holds(net, training=False)
    return net


def targets_can_move(net):
    try:
        net.memory(training=True)
    except ValueError as error:
        if "can't move with" not in str(error):
            raise
        return False
    return True


@functools.cache
def noisy_draw(seed, deployed=False):
    """A smooth network that may have dropout, crops and mirrors, to compare with itself in training."""
    for attempt in range(ATTEMPTS):
        case = _network(f"noisy {seed} {attempt}", deployed, random_draws=True, smooth=True)
        net, rng = case.build(), np.random.default_rng(seed)
        if not targets_can_move(net):
            continue
        x, y = case.batch(rng, min(case.batch_sizes(rng)))
        double, single = (
            Trace(net, x, training=True, storage=t).gradients(y) for t in ("float64", "float32")
        )
        if max(gradient_errors(single, double).values()) < TOLERANCE["float32"] / 100:
            stepped = {key: case.weights[key] - 0.03 * gradient for key, gradient in double.items()}
            before, after = (
                Trace(net, x, case.weights | each, training=True).loss(y) for each in ({}, stepped)
            )
            if after < 10 * before:  # a run that diverges would magnify any rounding
                return case
    raise AssertionError(f"no well-conditioned network for seed {seed}")


@dataclass
class Run:
    """What is compared of a short training run."""

    before: dict = field(default_factory=dict)
    losses: dict = field(default_factory=dict)
    after: dict = field(default_factory=dict)
    gradients: dict = field(default_factory=dict)
    weights: dict = field(default_factory=dict)


def train(model, x, batches, after=lambda training: None):
    """Predict, take gradients, train and predict again, with a network or its twin."""
    run = Run()
    run.before = by_name(model.predict(x), ["output"])
    after(training=False)
    run.gradients = model.gradients(*batches[0])
    for step, batch in enumerate(batches):
        run.losses[f"loss {step}"] = model.train_step(*batch)
        after(training=True)
    run.after = by_name(model.predict(x), ["output"])
    after(training=True)
    run.weights = model.state_dict()
    return run


def assert_runs_agree(actual, expected, case, headroom=1):
    tolerance = TOLERANCE["float32"] / headroom
    assert_small(tensor_errors(actual.before, expected.before), tolerance, "first outputs")
    assert_small(gradient_errors(actual.gradients, expected.gradients), tolerance, "gradients")
    assert_small(tensor_errors(actual.weights, expected.weights), tolerance, "weights")
    steps = len(expected.losses)
    updates = update_errors(actual.weights, expected.weights, case.weights, steps)
    assert_small(updates, UPDATE_TOLERANCE / headroom, "updates")
    assert_small(tensor_errors(actual.losses, expected.losses), tolerance, "losses")
    assert_small(tensor_errors(actual.after, expected.after), tolerance, "last outputs")


def _batches_clear_of_kinks(case, net, twin, rng):
    batches = []
    for size in case.batch_sizes(rng):
        weights = twin.state_dict()
        draws = (case.batch(rng, size) for _ in range(12))
        clear = (
            batch for batch in draws if Trace(net, batch[0], weights, training=True).margin > SAFE_MARGIN
        )
        batches.append(next(clear, None))
        if batches[-1] is None:
            return None
        twin.train_step(*batches[-1])
    return batches


@functools.cache
def training_draw(seed, deployed=False):
    """A network, samples, batches, and PyTorch's float64 run, which its float32 run follows closely."""
    from .torch_twin import Twin

    for attempt in range(ATTEMPTS):
        case, rng = _network(f"training {seed} {attempt}", deployed), np.random.default_rng(seed)
        net, x = case.build(), samples_to_predict(case, rng)
        batches = _batches_clear_of_kinks(case, net, Twin(net, case.optimizer), rng)
        if batches is None:
            continue
        double, single = (train(Twin(net, case.optimizer, t), x, batches) for t in ("float64", "float32"))
        with contextlib.suppress(AssertionError):
            assert_runs_agree(single, double, case, headroom=16)
            return case, x, batches, double
    raise AssertionError(f"no well-conditioned network for seed {seed}")


def check_training(seed, *, deployed=False, **options):
    """A random network's outputs, gradients and weights against PyTorch's, and its plan at each step."""
    case, x, batches, expected = training_draw(seed, deployed)
    with described(case):
        net = case.build(**options)

        def after(training):
            assert_plan_holds(net, training=training)
            net.reset_state()

        assert_runs_agree(train(net, x, batches, after), expected, case)
        for key, value in net.state_dict().items():
            if key.rpartition(".")[0] in case.frozen:
                assert np.array_equal(value, case.weights[key]), f"frozen {key} changed"
    return net
