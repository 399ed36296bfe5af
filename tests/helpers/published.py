"""Networks for the published LSTM and LRN numbers among the outside files."""

import json
from dataclasses import dataclass

import numpy as np

import timlpy as tl

from .draws import network_with

LSTM_FILES = (
    *("cell_clip_step", "cifg_peephole_cell_clip", "cifg_peephole_sequence", "cifg_peephole_step2"),
    *("peephole_projection_bias_sequence", "peephole_projection_both_clips", "peephole_projection_step2"),
    *("plain_batch_sequence", "plain_step1", "plain_step2"),
)


@dataclass
class PublishedLSTM:
    """One file in our conventions: batch first, and gate rows stacked."""

    options: dict
    weights: dict
    x: np.ndarray
    state: tuple
    output: np.ndarray
    cell: np.ndarray | None
    tolerance: float

    def build(self, steps=None, stateful=True, **options):
        batch, all_steps, features = self.x.shape
        lstm = tl.LSTM(**self.options, sequence=True, stateful=stateful, name="lstm")
        weights = {f"lstm.{key}": value for key, value in self.weights.items()}
        layers = [tl.Input((steps or all_steps, features)), lstm]
        return network_with(layers, weights, max_batch_size=batch, **options)


def published_lstm(shared_data, name):
    file = json.loads((shared_data / "lstm" / f"lstm_{name}.json").read_text())
    given, sizes, options = file["weights"], file["sizes"], file["options"]
    gates = ("input", "forget", "cell", "output")[options["cifg"] :]
    patterns = {
        "weight_ih": "input_to_{}_weights",
        "weight_hh": "recurrent_to_{}_weights",
        "bias": "{}_gate_bias",
    }
    weights = {key: np.concatenate([given[name.format(g)] for g in gates]) for key, name in patterns.items()}
    if options["peephole"]:
        weights["weight_peephole"] = np.array([given[f"cell_to_{g}_weights"] for g in gates if g != "cell"])
    if options["projection"]:
        weights["weight_projection"] = np.array(given["projection_weights"])
        weights["bias_projection"] = np.array(given.get("projection_bias", [0.0] * sizes["output"]))
    projection = sizes["output"] if options["projection"] else None
    options |= {"channel": sizes["cell"], "projection": projection, "cell_clip": options["cell_clip"] or None}
    options["projection_clip"] = projection and (options["projection_clip"] or None)
    cell = file.get("expected_final_cell_state")
    return PublishedLSTM(
        options,
        weights,
        np.swapaxes(file["input"], 0, 1),
        (np.array(file["initial_output_state"]), np.array(file["initial_cell_state"])),
        np.swapaxes(file["expected_output"], 0, 1),
        cell and np.array(cell),
        file["absolute_tolerance"],
    )


def published_norms(shared_data):
    """For each case: layers, a batch, its output, and the absolute tolerance."""
    for case in json.loads((shared_data / "lstm" / "lrn_radius.json").read_text()):
        x, y = (
            np.reshape(case[key], case["shape_nhwc"]).transpose(0, 3, 1, 2)
            for key in ("input", "expected_output")
        )
        norm = tl.Norm.from_radius(case["radius"], alpha=case["alpha"], beta=case["beta"], k=case["bias"])
        yield [tl.Input(x.shape[1:]), norm], x, y, case["absolute_tolerance"]
