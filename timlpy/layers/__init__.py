"""The layers: each class is a Python face on one C struct, `timl_layer`."""

from timlpy._kinds.activations import Clip, Dropout, Nonlinear, Softmax
from timlpy._kinds.dense import Linear
from timlpy._kinds.extents import ArgMax, Pad, Resize, Slice
from timlpy._kinds.extents import _Past as _Past
from timlpy._kinds.input import Input
from timlpy._kinds.joins import Add, Concat, Maximum, Multiply
from timlpy._kinds.micro_frontend import MicroFrontend
from timlpy._kinds.micro_frontend import _RunningMicroFrontend as _RunningMicroFrontend
from timlpy._kinds.normalization import BatchNorm, GroupNorm, LayerNorm, Norm, Scale
from timlpy._kinds.recurrent import GRU, LSTM, RNN, FinalState
from timlpy._kinds.shapes import Reshape, Transpose
from timlpy._kinds.sound import MFCC, MelSpectrogram, Spectrogram
from timlpy._kinds.windows import Conv, ConvTranspose, Pooling
from timlpy._layers.layer import Layer
from timlpy._layers.params import _Params as _Params

__all__ = [
    "GRU", "LSTM", "MFCC", "RNN", "Add", "ArgMax", "BatchNorm", "Clip", "Concat", "Conv", "ConvTranspose",
    "Dropout", "FinalState", "GroupNorm", "Input", "Layer", "LayerNorm", "Linear", "Maximum",
    "MelSpectrogram", "MicroFrontend", "Multiply", "Nonlinear", "Norm", "Pad", "Pooling", "Reshape", "Resize",
    "Scale", "Slice", "Softmax", "Spectrogram", "Transpose",
]  # fmt: skip
