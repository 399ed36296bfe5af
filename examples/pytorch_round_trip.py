"""Take a PyTorch model through ONNX, train it here, and give the weights back to the same module."""

import tempfile
from pathlib import Path

import numpy as np
import torch
from torch import nn

import timlpy as tl

STEPS = 32


class Tone(nn.Module):
    """Tells whether a signal's pitch is above a threshold, which is its second input."""

    def __init__(self) -> None:
        super().__init__()
        self.conv = nn.Conv1d(1, 8, 5, stride=2, bias=False)
        self.norm = nn.BatchNorm1d(8)
        self.gru = nn.GRU(8, 12, batch_first=True, bidirectional=True)
        self.head = nn.Sequential(nn.Linear(2 * 12 + 1, 16), nn.GELU(), nn.Linear(16, 2))

    def forward(self, signal: torch.Tensor, threshold: torch.Tensor) -> torch.Tensor:
        _, last = self.gru(self.norm(self.conv(signal)).relu().transpose(1, 2))
        scores: torch.Tensor = self.head(torch.cat([last[0], last[1], threshold], 1))
        return scores


def tones(count: int, seed: int) -> tuple[dict[str, np.ndarray], np.ndarray]:
    rng = np.random.default_rng(seed)
    pitch, threshold, phase = rng.uniform(-1, 1, (3, count, 1)).astype(np.float32)
    signal = np.sin((1 + 0.7 * pitch) * np.arange(STEPS, dtype=np.float32) + np.pi * phase)
    return {"signal": signal[:, np.newaxis], "threshold": threshold}, (pitch > threshold)[:, 0].astype(int)


def main() -> None:
    torch.manual_seed(0)
    model = Tone().eval()
    x, y = tones(500, seed=1)
    tensors = tuple(map(torch.from_numpy, x.values()))

    def accuracy() -> float:
        return float((model(*tensors).argmax(1).numpy() == y).mean())

    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "tone.onnx")
        torch.onnx.export(model, tensors, path, input_names=list(x), dynamo=False, do_constant_folding=False)
        net = tl.load(path, loss="cross_entropy", optimizer=tl.Adam(0.005), seed=0)

    print(f"In PyTorch, before: {accuracy():.1%}")
    net.fit(*tones(2000, seed=0), epochs=6, progress=False)
    state = net.state_dict(style="torch")
    model.load_state_dict({key: torch.from_numpy(value) for key, value in state.items()})
    print(f"In PyTorch, after: {accuracy():.1%}")
    print(f"Largest difference: {np.abs(model(*tensors).detach().numpy() - net.predict(x)).max():.7f}")


if __name__ == "__main__":
    main()
