/* Every op's arguments, declared once. Each list becomes a struct for the kernel and a field table for
 * Python. Every field is eight bytes or a group of such, so a program is a flat array of words.
 *
 * A view that a kernel can do without may be absent. `scratch` views have a copy for each shard, and
 * gradients may have several copies that are summed later; `sample_stride` separates the copies. */
#ifndef TIML_OPS_H
#define TIML_OPS_H

#include "fields.h"

/* Where a (sample, row, col, channel) tensor lies. Offsets and steps are bytes; strides are elements. */
#define TIML_FIELDS_view(F) \
    F(int, base) /* index into the run's base addresses; negative when absent */ \
    F(int, offset) F(int, strand_step) F(int, slice_step) F(int, time_step) \
    F(element, element) F(int, rows) F(int, cols) F(int, channels) \
    F(int, sample_stride) F(int, row_stride) F(int, col_stride) F(int, channel_stride)

/* A map, read as clamp((x - center) * scale + shift, low, high). */
#define TIML_FIELDS_source(F) \
    F(view, map) F(view, center) F(view, scale) F(view, shift) F(real, low) F(real, high)

/* A map, written as clamp(y * scale + shift + addend, low, high). The addend has the map's strides. */
#define TIML_FIELDS_sink(F) \
    F(view, map) F(view, scale) F(view, shift) F(view, addend) F(real, low) F(real, high)

#define TIML_FIELDS_window(F) \
    F(int, rows) F(int, cols) F(int, row_stride) F(int, col_stride) F(int, row_dilation) F(int, col_dilation) \
    F(int, top) F(int, left) F(int, bottom) F(int, right)

/* A convolution works on a box of samples x rows x cols pixels at a time, and on `depth` terms or channels
 * of it. `pitch` separates staged pixels. A weight gradient is summed in `copies` parts.
 * Winograd takes a band of `rows` tiles, stages `cols` of them at a time, and makes `width` outputs.
 * A narrow convolution loads `width` terms at once, from runs of `depth`.
 * An int8 convolution that takes its inputs in blocks of `depth` keeps the sums of `width` outputs. */
#define TIML_FIELDS_blocking(F) \
    F(int, samples) F(int, rows) F(int, cols) F(int, depth) F(int, pitch) F(int, copies) F(int, width)

/* A weight with its optimiser state, which is float32 or bfloat16, and was zero at `first_step`. */
#define TIML_FIELDS_learner(F) \
    F(view, values) F(view, mean) F(view, square) F(int, first_step) F(real, lr_scale) F(flag, decays)

/* What an op adds up for each channel while its output is in cache, in a copy for each shard. Forward, these are the
 * `counts`, `means` and `squares` that `statistics` merges. Backward, they are what a gated `channel_sums` would add
 * for the source `saved`, whose map has the output's strides. */
#define TIML_FIELDS_totals(F) F(view, counts) F(view, means) F(view, squares) F(source, saved) F(view, sums) F(view, products)

/* An integer q stands for scale * (q - zero_point). */
#define TIML_FIELDS_quantization(F) F(real, scale) F(int, zero_point)

#define TIML_GROUPS(G) G(view) TIML_OTHER_GROUPS(G)
#define TIML_OTHER_GROUPS(G) G(quantization) G(source) G(sink) G(window) G(blocking) G(learner) G(totals)

#define TIML_FIELDS_input(F) \
    F(view, raw) F(view, output) F(view, means) F(view, scales) F(real, mean) F(real, scale) \
    F(window, border) /* only its padding */ F(int, random_crop) F(int, random_mirror) \
    F(quantization, quantization) /* of an int8 output */ F(flag, in_c_order) /* an image keeps its three axes' order */
#define TIML_FIELDS_screen(F) F(view, raw) F(flag, takes_infinity)
#define TIML_FIELDS_copy(F) F(view, input) F(view, output) F(real, value) /* of an absent input */
#define TIML_FIELDS_slide(F) F(view, input) F(view, output) F(int, bytes)
#define TIML_FIELDS_fill(F) F(view, output) F(int, bytes) F(int, value) F(guard, guard)

/* `backward` turns a convolution round: it reads the output's gradient and writes the input's. Only `conv`, `depthwise`
 * and the planar and separable ones take an activation, which follows the sink. Only `conv` takes a `gate`, a pixel that multiplies its input. */
#define TIML_CONVOLUTION(F) \
    F(flag, activates) F(function, function) F(real, alpha) F(view, slopes) F(view, gate) \
    F(source, input) F(sink, output) F(view, weights) F(window, window) F(int, groups) F(int, backward) \
    F(blocking, blocking) F(view, staged) F(view, tables)
#define TIML_CONVOLUTION_GRADIENT(F) \
    F(source, input) F(view, gradient) F(view, sums) F(window, window) F(int, groups) \
    F(blocking, blocking) F(view, staged) F(view, tables) F(view, packed)
/* With `marks`, a direct convolution skips its input's zeros wherever there are enough. */
#define TIML_SKIPPING(F) F(view, marks) F(view, segments)
/* With `in_zones`, it leaves out the taps that fall in the padding. */
#define TIML_FIELDS_conv(F) \
    TIML_CONVOLUTION(F) F(view, packed) F(view, partial) F(int, by_outputs) F(flag, in_zones) TIML_SKIPPING(F) F(totals, totals)
#define TIML_FIELDS_conv_gradient(F) TIML_CONVOLUTION_GRADIENT(F) F(learner, learner) F(view, partial) F(int, by_outputs) TIML_SKIPPING(F)
#define TIML_WINOGRAD(F) TIML_CONVOLUTION(F) F(view, packed) F(view, partial) F(view, tiles) F(view, filters)
/* `kept` has all the transformed filters, which `winograd_filters` made. Those `in_registers` are never stored.
 * With `holds_filters`, the scratch has room for all of them, and not just for a block. */
#define TIML_FIELDS_winograd(F) \
    TIML_WINOGRAD(F) F(view, blank) F(view, kept) F(flag, in_registers) F(flag, holds_filters) F(totals, totals)
#define TIML_FIELDS_winograd_filters(F) \
    F(view, weights) F(view, output) F(window, window) F(int, groups) F(int, inputs) F(int, outputs) F(blocking, blocking)
#define TIML_FIELDS_winograd_scatter(F) TIML_WINOGRAD(F)
#define TIML_FIELDS_winograd_gradient(F) TIML_CONVOLUTION_GRADIENT(F) F(view, tiles) F(view, filters)
#define TIML_FIELDS_narrow_conv(F) TIML_CONVOLUTION(F) F(view, packed) F(view, partial)
#define TIML_FIELDS_depthwise(F) TIML_CONVOLUTION(F) F(view, packed) F(view, partial) F(totals, totals)
#define TIML_FIELDS_depthwise_gradient(F) TIML_CONVOLUTION_GRADIENT(F)
/* Both gradients in one pass. With `result`, it applies that source's `affine_backward` as it reads the gradient. */
#define TIML_FIELDS_depthwise_backward(F) \
    F(view, gradient) F(source, result) F(view, slope) F(view, offset) F(source, input) F(sink, output) F(view, weights) \
    F(view, sums) F(window, window) F(blocking, blocking) F(view, staged) F(totals, totals)
#define TIML_FIELDS_matvec(F) F(source, input) F(sink, output) F(view, weights) F(view, staged) F(view, tables)
#define TIML_FIELDS_thin_linear(F) F(source, input) F(sink, output) F(view, weights)
#define TIML_FIELDS_thin_linear_backward(F) TIML_FIELDS_thin_linear(F)
#define TIML_FIELDS_thin_linear_gradient(F) F(source, input) F(view, gradient) F(view, sums)
#define TIML_FIELDS_planar_conv(F) TIML_CONVOLUTION(F) F(view, partial)
#define TIML_FIELDS_planar_depthwise(F) TIML_FIELDS_planar_conv(F)
/* The window and the `filters` are the depthwise layer's. It ends in `between`, but writes to `staged` and not to that sink's map. */
#define TIML_FIELDS_separable_conv(F) \
    TIML_CONVOLUTION(F) TIML_SKIPPING(F) F(view, filters) F(sink, between) \
    F(flag, between_activates) F(function, between_function) F(real, between_alpha) F(view, between_slopes)
#define TIML_FIELDS_transpose_weights(F) F(view, weights) F(view, output) F(int, outputs) F(int, inputs)

#define TIML_POOLING(F) F(window, window) F(int, mean) F(int, count_padding) F(view, winners)
#define TIML_FIELDS_pool(F) F(source, input) F(view, output) F(real, low) F(real, high) TIML_POOLING(F)
#define TIML_FIELDS_pool_backward(F) F(view, gradient) F(view, output) TIML_POOLING(F)

#define TIML_ACTIVATION(F) F(view, input) F(view, output) F(function, function) F(real, alpha) F(view, slopes)
#define TIML_FIELDS_activation(F) TIML_ACTIVATION(F)
#define TIML_FIELDS_activation_backward(F) TIML_ACTIVATION(F) F(view, gradient)
/* The same of a source. Backward, the gradient may first be multiplied by a gate's `factor`, and joined by the
 * gradient of the map's `mean`. Those are a pixel each. */
#define TIML_FIELDS_scaled_activation(F) F(source, input) F(view, output) F(function, function) F(real, alpha)
#define TIML_FIELDS_scaled_activation_backward(F) \
    TIML_FIELDS_scaled_activation(F) F(view, gradient) F(view, factor) F(view, mean) F(totals, totals)

/* The window reaches this many rows, cols and channels each way; alpha is already divided. */
#define TIML_LRN(F) \
    F(view, input) F(view, output) F(int, row_radius) F(int, col_radius) F(int, channel_radius) \
    F(real, alpha) F(real, beta) F(real, k) F(view, lines)
#define TIML_FIELDS_lrn(F) TIML_LRN(F)
#define TIML_FIELDS_lrn_terms(F) TIML_LRN(F) F(view, gradient)
#define TIML_FIELDS_lrn_backward(F) TIML_LRN(F) F(view, gradient) F(view, terms)

/* An operand broadcasts along any axis whose stride is zero. */
#define TIML_FIELDS_combine(F) \
    F(source, input) F(source, other) F(view, output) F(operation, operation) F(real, low) F(real, high)
#define TIML_FIELDS_maximum_backward(F) F(view, gradient) F(view, input) F(view, other) F(view, output)
#define TIML_FIELDS_broadcast_sums(F) F(view, gradient) F(view, output)
#define TIML_FIELDS_dropout(F) F(view, input) F(view, output) F(real, probability) F(int, stream)
#define TIML_FIELDS_pixel_sums(F) F(view, gradient) F(view, other) F(view, output)
#define TIML_FIELDS_channel_sums(F) \
    F(view, gradient) F(source, input) F(int, gated) F(view, sums) F(view, products) F(int, copies)
#define TIML_FIELDS_affine_backward(F) \
    F(view, gradient) F(source, input) F(view, slope) F(view, offset) F(view, output)

#define TIML_FIELDS_fold(F) \
    F(view, earlier_scale) F(view, earlier_shift) F(view, weight) F(view, bias) F(view, mean) F(view, variance) \
    F(real, eps) F(view, center) F(view, scale) F(view, shift)
#define TIML_FIELDS_moments(F) F(view, input) F(view, means) F(view, squares)
#define TIML_FIELDS_statistics(F) \
    F(view, counts) F(view, means) F(view, squares) F(int, copies) F(int, pixels) F(view, mean) F(view, variance) F(view, unbiased)
#define TIML_FIELDS_batch_norm_backward(F) \
    F(view, sums) F(view, products) F(int, copies) F(int, pixels) F(view, scale) F(view, variance) F(real, eps) \
    F(view, slope) F(view, offset) F(view, weight_gradient) F(view, bias_gradient)
#define TIML_FIELDS_blend(F) F(view, input) F(view, running) F(real, momentum)

/* Each output looks at `count` inputs, `step` elements apart, from the one in its own place on. */
#define TIML_FIELDS_arg_max(F) F(view, input) F(view, output) F(int, count) F(int, step)
#define TIML_FIELDS_softmax(F) F(view, input) F(view, output) F(flag, log)
#define TIML_FIELDS_softmax_backward(F) F(view, input) F(view, gradient) F(view, output) F(flag, log)
#define TIML_FIELDS_loss(F) \
    F(view, input) F(view, labels) F(view, targets) F(view, class_weight) F(loss_function, function) \
    F(view, gradient) F(view, scores) F(int, index) /* among the run's losses */ \
    F(real, smoothing) F(flag, ignores) F(int, ignored) /* a label that counts for nothing */ \
    F(view, sample_weight)
/* The Input's crop has so many spare rows and cols to move in. Each pixel that it moves is `zoom` of the targets'. */
#define TIML_FIELDS_moved_loss(F) \
    TIML_FIELDS_loss(F) F(int, spare_rows) F(int, spare_cols) F(int, row_zoom) F(int, col_zoom) F(flag, random_mirror)
#define TIML_FIELDS_total(F) F(view, scores) F(int, index) F(int, must_be_finite)
#define TIML_FIELDS_tally(F) \
    F(view, input) F(view, labels) F(view, targets) F(view, output) F(flag, binary) F(flag, in_pairs) F(int, ignored)

#define TIML_LSTM(F) \
    F(view, gates) F(view, previous_cell) F(view, cell) F(view, peephole) F(int, cifg) F(function, function) F(real, clip)
#define TIML_FIELDS_lstm_cell(F) TIML_LSTM(F) F(view, output)
#define TIML_FIELDS_lstm_cell_backward(F) TIML_LSTM(F) F(view, gradient) F(view, addend) F(view, cell_gradient)

/* `gates` holds r, z and n. `recurrent` holds the products of the previous output for r and z, and `candidate`
 * that for n. Without `reset_after`, that one is made from `reset_output`, which is r * previous. */
#define TIML_GRU(F) F(view, gates) F(view, recurrent) F(view, candidate) F(view, previous) F(flag, reset_after)
#define TIML_FIELDS_gru_gates(F) TIML_GRU(F) F(view, reset_output)
#define TIML_FIELDS_gru_cell(F) TIML_GRU(F) F(view, output)
#define TIML_FIELDS_gru_cell_backward(F) TIML_GRU(F) F(view, carried) F(view, addend)
#define TIML_FIELDS_gru_gates_backward(F) TIML_GRU(F) F(view, carried) F(view, reset_gradient)

/* `scales` gets 1 / sqrt(variance + eps), for backward: one a pixel, or for groups one a channel. */
#define TIML_NORMALIZE(F) F(view, input) F(view, output) F(view, scales)
#define TIML_GROUPED(F) F(int, group_channels) F(int, block_channels) F(view, sums)
#define TIML_FIELDS_layer_norm(F) TIML_NORMALIZE(F) F(view, weight) F(view, bias) F(real, eps)
#define TIML_FIELDS_layer_norm_backward(F) TIML_NORMALIZE(F) F(view, gradient)
#define TIML_FIELDS_group_norm(F) TIML_FIELDS_layer_norm(F) TIML_GROUPED(F)
#define TIML_FIELDS_group_norm_backward(F) TIML_FIELDS_layer_norm_backward(F) TIML_GROUPED(F)

/* A table of taps is a sparse matrix of (outputs, inputs) in 32-bit words: where each output's taps start, and
 * after the last one's end, each tap as an index and a float weight. With the tables transposed, `resample` is its own gradient. */
#define TIML_FIELDS_resample(F) F(view, input) F(view, output) F(view, row_taps) F(view, col_taps)

/* `clock` counts the rows that a stream has taken, as far as `until`. */
#define TIML_FIELDS_warm_up(F) F(view, output) F(view, clock) F(int, until) F(border, mode) F(real, value)
#define TIML_FIELDS_tick(F) F(view, clock) F(view, output) F(int, rows) F(int, until)

/* The integer ops. `scalers` is a table of four rows with an int32 for each channel; kernels/integer/integer.h explains it.
 * A result is then moved by `output_zero`, and kept from `low` to `high`. */
#define TIML_RESCALING(F) F(view, input) F(view, output) F(view, scalers) F(int, output_zero) F(int, low) F(int, high)
#define TIML_INTEGER_CONVOLUTION(F) \
    TIML_RESCALING(F) F(view, weights) F(window, window) F(int, groups) F(int, input_zero) \
    F(blocking, blocking) F(view, staged) F(view, tables) F(view, packed)
#define TIML_FIELDS_integer_conv(F) TIML_INTEGER_CONVOLUTION(F) F(int, run_taps) F(view, partial) F(flag, long_sums)
#define TIML_FIELDS_integer_depthwise(F) TIML_INTEGER_CONVOLUTION(F) F(view, unpacked)
#define TIML_FIELDS_int16_depthwise(F) TIML_RESCALING(F) F(view, weights) F(window, window) F(view, unpacked) F(flag, long_sums)
#define TIML_FIELDS_integer_rescale(F) \
    TIML_RESCALING(F) F(int, input_zero) F(flag, bends) F(flag, negates) F(int, slope) F(view, slopes)
/* Its eps is `eps` << `eps_shift`. */
#define TIML_FIELDS_integer_layer_norm(F) TIML_RESCALING(F) F(int, eps) F(int, eps_shift)
#define TIML_FIELDS_integer_group_norm(F) TIML_FIELDS_integer_layer_norm(F) TIML_GROUPED(F)
#define TIML_FIELDS_integer_scale(F) \
    TIML_RESCALING(F) F(view, biases) /* int32, one a value of a sample */ F(flag, as_multiply)
#define TIML_FIELDS_integer_combine(F) \
    TIML_RESCALING(F) F(view, other) F(operation, operation) F(int, input_zero) F(int, other_zero)
#define TIML_FIELDS_integer_pool(F) TIML_RESCALING(F) F(window, window) F(flag, mean) F(flag, count_padding) F(int, input_zero) F(int, dropped_bits)
#define TIML_TABULATED(F) F(view, input) F(view, output) F(view, table)
#define TIML_FIELDS_lookup(F) TIML_TABULATED(F) F(flag, by_channel)
#define TIML_FIELDS_interpolate(F) TIML_TABULATED(F) F(view, points)
#define TIML_FIELDS_integer_squash(F) TIML_TABULATED(F) F(function, function) F(int, multiplier) F(int, shift)
#define TIML_FIELDS_integer_softmax(F) TIML_TABULATED(F)
#define TIML_FIELDS_int16_softmax(F) TIML_TABULATED(F) F(view, scalers)
#define TIML_FIELDS_integer_log_softmax(F) TIML_TABULATED(F) F(view, scalers) F(int, output_zero) F(int, farthest) F(int, dropped_bits)
#define TIML_FIELDS_integer_lrn(F) \
    TIML_TABULATED(F) F(int, row_radius) F(int, col_radius) F(int, channel_radius) F(int, input_zero) F(int, output_zero)
#define TIML_FIELDS_integer_resample(F) TIML_FIELDS_resample(F) F(int, fraction_bits)
#define TIML_FIELDS_integer_lstm_cell(F) \
    TIML_TABULATED(F) F(view, recurrent) F(view, cell) F(view, scalers) F(view, peephole) F(view, peephole_scalers) \
    F(flag, cifg) F(function, function) F(int, clip) F(int, cell_shift) F(int, output_zero) F(int, candidate_high) F(int, cell_high)
#define TIML_FIELDS_integer_gru_cell(F) \
    TIML_TABULATED(F) F(view, recurrent) F(view, cell) F(view, scalers) F(flag, reset_after) F(flag, only_resets) \
    F(int, cell_shift) F(int, output_zero)

/* From 16-bit counts to 16-bit features. `words` and `halves` are its tables, and `points` is scratch. */
#define TIML_FIELDS_micro_frontend(F) \
    F(view, input) F(view, output) F(view, state) F(view, points) F(view, words) F(view, halves) \
    F(int, hop) F(int, warm_up) F(flag, restarts) F(flag, peak_wraps)
/* Frame r is `length` rows of the input from first + r * hop on. With `bands` the features are logarithms of filtered
 * bins, and with `coefficients` the cosine transform of those. _numbers/spectra.py explains the tables. */
#define TIML_SPECTRUM(F) \
    F(view, input) F(view, output) F(int, length) F(int, hop) F(int, first) F(int, fft) F(int, bands) F(int, coefficients) \
    F(view, window) F(view, twiddles) F(view, runs) F(view, filters) F(view, cosines) F(view, work) /* scratch */
#define TIML_FIELDS_spectrum(F) TIML_SPECTRUM(F) F(real, preemphasis) F(real, power) F(real, floor)
/* kernels/sound/integer_spectrum.c explains its numbers. */
#define TIML_FIELDS_integer_spectrum(F) \
    TIML_SPECTRUM(F) F(int, preemphasis) F(int, power) F(int, floor) F(int, sample_bits) F(int, gain) \
    F(int, multiplier) F(int, left) F(view, by_feature) F(int, output_zero) F(int, low) F(int, high)

/* A copy to or from integers. Where one side is float, `quantization` is the other's. */
#define TIML_FIELDS_convert(F) TIML_FIELDS_copy(F) F(quantization, quantization)
#define TIML_FIELDS_extremes(F) F(view, input) F(view, output)
#define TIML_FIELDS_channel_extremes(F) TIML_FIELDS_extremes(F)
#define TIML_FIELDS_patches(F) \
    TIML_FIELDS_extremes(F) F(view, seed) F(window, window) F(int, rows) F(int, cols) F(int, count)

/* These round floats to whole steps, as integers would be. Each row of `steps` has one line of `scales`, for all its cols. */
#define TIML_FIELDS_round_map(F) F(view, input) F(view, output) F(real, scale) F(int, low) F(int, high)
#define TIML_FIELDS_round_weights(F) F(view, steps) F(view, scales) F(view, output) F(real, low) F(real, high)
#define TIML_FIELDS_dampen(F) F(view, steps) F(real, pull) /* times the learning rate */

#define TIML_FIELDS_update(F) F(view, gradient) F(int, copies) F(learner, learner) F(view, factor) /* on the gradient */
#define TIML_FIELDS_sum_squares(F) F(view, gradient) F(int, copies) F(view, sums)
#define TIML_FIELDS_clip(F) F(view, sums) F(int, copies) F(real, limit) F(view, factor)
#define TIML_FIELDS_sum_copies(F) F(view, gradient) F(int, copies) F(view, output)

#define TIML_OPS(G) \
    G(input) G(copy) G(fill) \
    G(conv) G(conv_gradient) G(winograd) G(winograd_gradient) G(depthwise) G(depthwise_gradient) \
    G(planar_conv) G(planar_depthwise) G(separable_conv) \
    G(matvec) G(transpose_weights) G(pool) G(pool_backward) G(activation) G(activation_backward) \
    G(lrn) G(lrn_terms) G(lrn_backward) G(combine) G(dropout) G(pixel_sums) G(channel_sums) G(affine_backward) \
    G(fold) G(moments) G(statistics) G(batch_norm_backward) G(blend) \
    G(arg_max) G(softmax) G(softmax_backward) G(loss) G(total) G(lstm_cell) G(lstm_cell_backward) G(update) G(sum_copies) \
    G(maximum_backward) G(broadcast_sums) G(gru_gates) G(gru_cell) G(gru_cell_backward) G(gru_gates_backward) \
    G(layer_norm) G(layer_norm_backward) G(group_norm) G(group_norm_backward) G(resample) G(warm_up) G(tick) \
    G(integer_conv) G(integer_depthwise) G(integer_scale) G(integer_combine) G(integer_pool) G(lookup) \
    G(integer_softmax) G(integer_lrn) G(integer_resample) G(integer_lstm_cell) G(convert) G(extremes) G(slide) \
    G(int16_depthwise) G(integer_rescale) G(integer_layer_norm) G(integer_group_norm) G(interpolate) G(integer_squash) \
    G(int16_softmax) G(integer_log_softmax) G(integer_gru_cell) G(micro_frontend) \
    G(channel_extremes) G(patches) G(tally) G(sum_squares) G(clip) G(narrow_conv) G(round_map) G(round_weights) G(dampen) \
    G(spectrum) G(integer_spectrum) G(winograd_filters) G(winograd_scatter) G(depthwise_backward) \
    G(scaled_activation) G(scaled_activation_backward) \
    G(thin_linear) G(thin_linear_backward) G(thin_linear_gradient) G(screen) G(moved_loss)

/* The ops that only exported C has. A `place` is where some constants or scratch start. */
#define TIML_FIELDS_prepare(F) \
    F(view, raw) F(view, output) F(view, means) F(view, scales) /* each may be absent, for the number below */ \
    F(real, mean) F(real, scale) F(window, border) /* only its padding */ F(int, padding) /* the value of an int8 border */
#define TIML_FIELDS_augment(F) TIML_FIELDS_prepare(F) F(flag, random_crop) F(flag, random_mirror)
#define TIML_FIELDS_quantize_int16(F) F(view, input) F(view, output) F(int, output_zero) F(int, largest) F(int, reciprocal) F(int, shift) F(int, mantissa) F(int, unit)
#define TIML_FIELDS_integer_warm_up(F) F(view, output) F(view, clock) F(int, rows) F(int, until) F(border, mode) F(int, value)
#define TIML_FIELDS_loss_scale(F) \
    F(view, labels) F(view, class_weight) F(int, index) F(int, classes) F(int, choices) /* the terms of one sample's loss */ \
    F(real, weight) F(flag, ignores) F(int, ignored)

/* The weight of output o, tap t and a group's input i is at o * output_step + t * tap_step + i. */
#define TIML_DIRECT(F) F(window, window) F(int, groups) F(int, output_step) F(int, tap_step)
#define TIML_FIELDS_direct_conv(F) F(source, input) F(sink, output) F(place, weights) TIML_DIRECT(F)
#define TIML_FIELDS_direct_depthwise(F) TIML_FIELDS_direct_conv(F)
#define TIML_FIELDS_direct_conv_backward(F) TIML_FIELDS_direct_conv(F)
#define TIML_FIELDS_direct_depthwise_backward(F) TIML_FIELDS_direct_conv(F)
#define TIML_FIELDS_direct_conv_gradient(F) F(source, input) F(view, gradient) F(place, sums) TIML_DIRECT(F)
#define TIML_FIELDS_direct_depthwise_gradient(F) TIML_FIELDS_direct_conv_gradient(F)
#define TIML_FIELDS_direct_matvec(F) F(view, input) F(view, output) F(view, addend) F(place, weights) F(real, low) F(real, high)

#define TIML_DIRECT_INTEGER(F) \
    F(view, input) F(view, output) F(place, weights) F(place, biases) F(place, multipliers) F(place, shifts) F(window, window) \
    F(short, input_zero) F(short, output_zero) F(short, low) F(short, high) F(short, same_factors) F(short, nibbles) F(short, long_sums) F(short, regular)
/* Each output has twice `steps` terms, with their padding. The places are scratch, and may be absent. */
#define TIML_SCALAR_PRODUCT(F) TIML_DIRECT_INTEGER(F) F(int, groups) F(int, steps) F(place, gathered)
#define TIML_FIELDS_scalar_matvec(F) TIML_SCALAR_PRODUCT(F) F(int, rest) /* the outputs that are in no block */
#define TIML_FIELDS_scalar_conv(F) \
    TIML_SCALAR_PRODUCT(F) F(place, staged) F(place, block) F(short, pixels) /* at a time */ F(short, turned) \
    F(short, general) /* the layer is regular, but does not suit the fastest tile */
#define TIML_FIELDS_scalar_depthwise(F) \
    TIML_DIRECT_INTEGER(F) F(place, staged) F(place, unpacked) F(place, taps) F(place, prepared) F(int, rows) /* at a time */ \
    F(short, turned) F(short, block) /* of channels */ F(int, block_weights) /* with their padding */
#define TIML_FIELDS_sparse_matvec(F) TIML_DIRECT_INTEGER(F) F(place, listed)

#define TIML_FIELDS_helium_depthwise(F) \
    F(view, input) F(view, output) F(place, weights) F(place, factors) F(window, window) \
    F(short, input_zero) F(short, output_zero) F(short, low) F(short, high) F(short, nibbles) F(short, long_sums) F(short, regular)
#define TIML_FIELDS_helium_conv(F) \
    TIML_FIELDS_helium_depthwise(F) F(short, same_factors) F(int, groups) F(int, blocks) /* at a time */ \
    F(place, lines) /* scratch, or absent */ F(int, pixels) /* that it holds */

#define TIML_EXPORTED_OPS(G) \
    G(prepare) G(augment) G(loss_scale) G(direct_conv) G(direct_depthwise) G(direct_conv_backward) G(direct_conv_gradient) \
    G(direct_depthwise_backward) G(direct_depthwise_gradient) G(direct_matvec) G(quantize_int16) G(integer_warm_up) \
    G(helium_conv) G(helium_depthwise) G(scalar_conv) G(scalar_matvec) G(scalar_depthwise) G(sparse_matvec)

#define TIML_OP_STRUCT(name) typedef struct { TIML_FIELDS_##name(TIML_MEMBER) } timl_##name##_op;
#ifdef TIML_EXPORTED /* it has a narrower view */
TIML_OTHER_GROUPS(TIML_GROUP_STRUCT)
TIML_EXPORTED_OPS(TIML_OP_STRUCT)
#else
TIML_GROUPS(TIML_GROUP_STRUCT)
#endif
TIML_OPS(TIML_OP_STRUCT)

#endif
