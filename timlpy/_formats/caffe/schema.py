"""The parts of Caffe's messages that we read, as protobuf classes built at run time.

A field is "name:type", with "*" if repeated, "=default" and "@number". Text needs no field numbers, so
only the binary messages give them. A field that no table here names is reported as unsupported.
"""

from __future__ import annotations

import functools
import re
from collections.abc import Mapping
from typing import Any

from timlpy._support.extras import require

_FIELD = re.compile(r"(\w+):(\w+)(\*?)(?:=([^\s@]+))?(?:@(\d+))?")
_WINDOW = (
    "kernel_size:uint32* kernel_h:uint32 kernel_w:uint32 stride:uint32* stride_h:uint32 stride_w:uint32 "
    "pad:uint32* pad_h:uint32 pad_w:uint32"
)
_TRANSFORM = "scale:double=1 mean_file:string crop_size:uint32 mirror:bool"
_LAYER = """
    name:string bottom:string* top:string* include:Rule* exclude:Rule* loss_weight:double*
    input_param:Input dummy_data_param:DummyData memory_data_param:MemoryData transform_param:Transform
    data_param:Data image_data_param:ImageData hdf5_data_param:Data window_data_param:Data
    convolution_param:Convolution pooling_param:Pooling inner_product_param:InnerProduct lrn_param:LRN
    batch_norm_param:BatchNorm scale_param:Scale bias_param:Scale power_param:Power dropout_param:Dropout
    relu_param:ReLU relu6_param:ReLU prelu_param:PReLU elu_param:ELU swish_param:Swish clip_param:Clip
    softmax_param:Softmax eltwise_param:Eltwise concat_param:Concat flatten_param:Flatten
    reshape_param:Reshape permute_param:Permute shuffle_channel_param:Shuffle loss_param:Loss
    slice_param:Slice crop_param:Crop upsample_param:Upsample interp_param:Interp exp_param:Exp log_param:Exp
"""
_TEXT_MESSAGES = {
    "Net": "input:string* input_dim:int64* input_shape:Shape* state:State layer:Layer* layers:OldLayer*",
    "Layer": _LAYER + "type:string param:Param*",
    "OldLayer": _LAYER + "type:OldType param:string* blobs_lr:double*",
    "Shape": "dim:int64*",
    "State": "phase:Phase level:int32 stage:string*",
    "Rule": "phase:Phase min_level:int32 max_level:int32 stage:string* not_stage:string*",
    "Param": "name:string lr_mult:double=1",
    "Filler": "type:string=constant value:double",
    "WeightFiller": "type:string",
    "Input": "shape:Shape*",
    "DummyData": "shape:Shape* num:uint32* channels:uint32* height:uint32* width:uint32*",
    "MemoryData": "batch_size:uint32 channels:uint32 height:uint32 width:uint32",
    "Transform": _TRANSFORM + " mean_value:double* force_color:bool force_gray:bool",
    "Data": _TRANSFORM + " batch_size:uint32",
    "ImageData": _TRANSFORM + " batch_size:uint32=1 new_height:uint32 new_width:uint32 is_color:bool=true",
    "Convolution": _WINDOW
    + " num_output:uint32 bias_term:bool=true dilation:uint32* group:uint32=1 axis:int32=1"
    + " weight_filler:WeightFiller",
    "Pooling": _WINDOW + " pool:Method global_pooling:bool round_mode:Rounding ceil_mode:bool=true",
    "InnerProduct": "num_output:uint32 bias_term:bool=true axis:int32=1 transpose:bool",
    "LRN": "local_size:uint32=5 alpha:double=1 beta:double=0.75 k:double=1 norm_region:Region",
    "BatchNorm": "use_global_stats:bool moving_average_fraction:double eps:double=1e-5",
    "Scale": "axis:int32=1 num_axes:int32=1 bias_term:bool filler:Filler bias_filler:Filler",
    "Power": "power:double=1 scale:double=1 shift:double",
    "Dropout": "dropout_ratio:double=0.5 scale_train:bool=true",
    "ReLU": "negative_slope:double",
    "PReLU": "channel_shared:bool filler:Filler",
    "ELU": "alpha:double=1",
    "Swish": "beta:double=1",
    "Clip": "min:double max:double",
    "Softmax": "axis:int32=1",
    "Eltwise": "operation:Operation=SUM coeff:double*",
    "Concat": "axis:int32=1 concat_dim:uint32",
    "Flatten": "axis:int32=1 end_axis:int32=-1",
    "Reshape": "shape:Shape axis:int32 num_axes:int32=-1",
    "Permute": "order:uint32*",
    "Shuffle": "group:uint32=1",
    "Slice": "axis:int32=1 slice_dim:uint32 slice_point:uint32*",
    "Crop": "axis:int32=2 offset:uint32*",
    "Upsample": "scale:double",
    "Interp": "height:int32 width:int32 zoom_factor:int32=1 shrink_factor:int32=1"
    " pad_beg:int32 pad_end:int32",
    "Exp": "base:double=-1 scale:double=1 shift:double",
    "Loss": "",
}
_ENUMS = {
    "Phase": "TRAIN TEST",
    "Method": "MAX AVE STOCHASTIC",
    "Rounding": "CEIL FLOOR",
    "Region": "ACROSS_CHANNELS WITHIN_CHANNEL",
    "Operation": "PROD SUM MAX",
}
_BLOB_SHAPE = "num:int32@1 channels:int32@2 height:int32@3 width:int32@4 shape:bytes@7"
_BINARY_MESSAGES = {
    "Shape": "dim:int64*@1",
    "Blob": _BLOB_SHAPE + " data:float*@5 double_data:double*@8",
}

# Fields that steer Caffe's training, and that we leave out with one warning.
TRAINING_HINTS = frozenset(
    """weight_filler bias_filler lr_mult decay_mult blobs_lr weight_decay propagate_down normalize
    normalization""".split()  # noqa: SIM905
)
# Fields that change no result: engines, debugging, and where Caffe found its data.
WITHOUT_EFFECT = frozenset(
    """name force_backward debug_info phase engine force_nd_im2col stable_prod_grad share_mode
    blob_share_mode sigmoid_param tanh_param accuracy_param source backend prefetch rand_skip shuffle
    root_folder force_encoded_color data_filler fg_threshold bg_threshold fg_fraction context_pad
    crop_mode cache_images""".split()  # noqa: SIM905
)


@functools.cache
def field_types(message: str) -> dict[str, str]:
    """The type of each field of a text message."""
    return {name: kind for name, kind, *_ in _FIELD.findall(_TEXT_MESSAGES.get(message, ""))}


def _message_class(root: str, messages: Mapping[str, str], enums: Mapping[str, Mapping[str, int]]) -> Any:
    descriptors = require("google.protobuf.descriptor_pb2", "caffe")
    kinds = descriptors.FieldDescriptorProto
    file = descriptors.FileDescriptorProto(name="caffe", syntax="proto2")
    for name, values in enums.items():  # each in a scope of its own, as two of them have a MAX
        enum = file.message_type.add(name=name).enum_type.add(name="Value")
        for word, number in values.items():
            enum.value.add(name=word, number=number)
    for name, table in messages.items():
        message = file.message_type.add(name=name)
        for position, (key, kind, repeated, default, number) in enumerate(_FIELD.findall(table), 1):
            entry = message.field.add(name=key, number=int(number or position))
            entry.label = kinds.LABEL_REPEATED if repeated else kinds.LABEL_OPTIONAL
            if kind in enums:
                entry.type, entry.type_name = kinds.TYPE_ENUM, f".{kind}.Value"
            elif kind in messages:
                entry.type, entry.type_name = kinds.TYPE_MESSAGE, f".{kind}"
            else:
                entry.type = getattr(kinds, f"TYPE_{kind.upper()}")
            if default:
                entry.default_value = default
    pool = require("google.protobuf.descriptor_pool", "caffe").DescriptorPool()
    pool.Add(file)
    factory = require("google.protobuf.message_factory", "caffe")
    return factory.GetMessageClass(pool.FindMessageTypeByName(root))


@functools.lru_cache(maxsize=8)
def net_class(old_types: frozenset[str]) -> Any:
    """That of a network whose V1 layers may have these types, so that unknown ones parse and get listed."""
    enums = {name: {word: n for n, word in enumerate(words.split())} for name, words in _ENUMS.items()}
    # Numbered far from Caffe's own, so that a type given as a number is refused and not mistaken.
    enums["OldType"] = {word: n for n, word in enumerate(["NONE", *sorted(old_types - {"NONE"})], 2**30)}
    return _message_class("Net", _TEXT_MESSAGES, enums)


@functools.cache
def binary_class(name: str) -> Any:
    """The class of one of the binary messages."""
    return _message_class(name, _BINARY_MESSAGES, {})


def enum_word(message: Any, field: str) -> str:
    """The name of an enum field's value."""
    values = message.DESCRIPTOR.fields_by_name[field].enum_type.values_by_number
    return str(values[getattr(message, field)].name)
