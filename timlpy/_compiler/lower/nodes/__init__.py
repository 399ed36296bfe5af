"""A node is one layer, or several fused, with its forward and backward ops side by side.

Importing a module here registers its layers.
"""

from timlpy._compiler.lower.nodes import (  # noqa: F401
    extents,
    gru,
    inputs,
    integer_functions,
    integer_normalize,
    integer_pointwise,
    integer_products,
    integer_recurrent,
    integer_windows,
    lstm,
    micro_frontend,
    moves,
    normalize,
    past,
    per_channel,
    pointwise,
    product,
    rnn,
    sound,
    windows,
)
