/* Depthwise convolution, pooling, resampling and local response normalisation. A work-item makes four channels of a
 * pixel. */

/* The taps [x, y) of one axis that fall inside the map. */
INLINE int2 taps_inside(int origin, int taps, int size) { return (int2)(max(-origin, 0), min(taps, size - origin)); }

/* What tap (i, j) reads. `multiplier` outputs share an input channel. */
INLINE float4 tap_input(map input, extent out, window w, position p, int i, int j, int multiplier)
{
    const int row = p.row * w.row_stride - w.top + i * w.row_dilation;
    const int col = p.col * w.col_stride - w.left + j * w.col_dilation;
    const int at = offset_in(input, p.sample, row, col, 0);
    float4 x = (float4)(0.0f);
    if (inside(w, row, col) && multiplier == 1) {
        x = load4(input, at + p.channel * input.channel_stride, p.left);
    } else if (inside(w, row, col)) {
        const int4 from =
            at + min(p.channel + (int4)(0, 1, 2, 3), (int4)(out.channels - 1)) / multiplier * input.channel_stride;
        x = (float4)(load(input, from.x), load(input, from.y), load(input, from.z), load(input, from.w));
    }
    return x;
}

/* Weights are [tap][output channel]. */
INLINE float4 tap_weights(map weights, extent out, position p, int tap)
{
    return load4(weights, tap * out.channels + p.channel, p.left);
}

INLINE float4 convolve(map input, map weights, extent out, window w, position p, int rows, int cols, int multiplier)
{
    float4 sum = (float4)(0.0f);
    for (int i = 0; i < rows; i++)
        for (int j = 0; j < cols; j++)
            sum += tap_input(input, out, w, p, i, j, multiplier) * tap_weights(weights, out, p, i * cols + j);
    return sum;
}

kernel void depthwise(const extent out, MAP(input), ARRAY(weights), SINK, const window w, const int multiplier)
{
    const position p = own_position(out);
    if (p.left <= 0) return;
    map input = MAP_OF(input), weights = ARRAY_OF(weights);
    const sink s = SINK_OF;
    /* The usual case is spelled out, so that the compiler unrolls it and issues all its loads together. */
    const int usual = PRESENT | IN_FOURS | (HALVES ? IS_HALF : 0);
    if (w.rows == 3 && w.cols == 3 && multiplier == 1 && input.flags == usual && weights.flags == usual) {
        input.flags = weights.flags = usual;
        finish(s, p, convolve(input, weights, out, w, p, 3, 3, 1));
    } else {
        finish(s, p, convolve(input, weights, out, w, p, w.rows, w.cols, multiplier));
    }
}

/* A mean counts the taps that lie within `counted`: rows [x, y) and cols [z, w). */
INLINE float counted_taps(window w, int top, int left, int4 counted)
{
    const int height = min(top + w.rows, counted.y) - max(top, counted.x);
    const int width = min(left + w.cols, counted.w) - max(left, counted.z);
    return (float)(height * width);
}

kernel void pool(const extent out, MAP(input), MAP(output), const float low, const float high, const window w,
                 const flag mean, const int4 counted)
{
    const position p = own_position(out);
    if (p.left <= 0) return;
    const map input = MAP_OF(input);
    const int top = p.row * w.row_stride - w.top, left = p.col * w.col_stride - w.left;
    const int2 rows = taps_inside(top, w.rows, w.input_rows), cols = taps_inside(left, w.cols, w.input_cols);
    float4 sum = (float4)(0.0f), largest = (float4)(-INFINITY);
    for (int i = rows.x; i < rows.y; i++) {
        float4 line = (float4)(0.0f);
        for (int j = cols.x; j < cols.y; j++) {
            const float4 x = load4(input, offset_in(input, p.sample, top + i, left + j, p.channel), p.left);
            line += x;
            largest = larger4(x, largest);
        }
        sum += line;
    }
    write(MAP_OF(output), p, limit4(mean ? sum / counted_taps(w, top, left, counted) : largest, low, high));
}

/* Where a window has more taps than one work-item may loop over, a whole work-group makes the four channels. Its first
 * item gets the sum of all their shares, or the largest. */
INLINE float4 gathered(row_of_floats board, float4 share, bool adds)
{
    SET_FOUR_AT(board, get_local_id(0), share);
    barrier(CLK_LOCAL_MEM_FENCE);
    for (int i = 1; get_local_id(0) == 0 && i < get_local_size(0); i++)
        share = adds ? share + FOUR_AT(board, i) : larger4(FOUR_AT(board, i), share);
    return share;
}

kernel void depthwise_together(const extent out, MAP(input), ARRAY(weights), SINK, const window w, const int multiplier,
                               BOARD(board))
{
    const position p = position_of_four(out, get_group_id(0));
    float4 sum = (float4)(0.0f);
    EACH(tap, w.rows * w.cols)
        sum += tap_input(MAP_OF(input), out, w, p, tap / w.cols, tap % w.cols, multiplier) *
               tap_weights(ARRAY_OF(weights), out, p, tap);
    sum = gathered(BOARD_OF(board), sum, true);
    const sink s = SINK_OF;
    if (get_local_id(0) == 0) finish(s, p, sum);
}

kernel void pool_together(const extent out, MAP(input), MAP(output), const float low, const float high, const window w,
                          const flag mean, const int4 counted, BOARD(board))
{
    const position p = position_of_four(out, get_group_id(0));
    const map input = MAP_OF(input);
    const int top = p.row * w.row_stride - w.top, left = p.col * w.col_stride - w.left;
    const int2 rows = taps_inside(top, w.rows, w.input_rows), cols = taps_inside(left, w.cols, w.input_cols);
    const int width = max(cols.y - cols.x, 0);
    float4 y = (float4)(mean ? 0.0f : -INFINITY);
    EACH(tap, (rows.y - rows.x) * width) {
        const int at = offset_in(input, p.sample, top + rows.x + tap / width, left + cols.x + tap % width, p.channel);
        const float4 x = load4(input, at, p.left);
        y = mean ? y + x : larger4(x, y);
    }
    y = gathered(BOARD_OF(board), y, mean);
    if (mean) y /= counted_taps(w, top, left, counted);
    if (get_local_id(0) == 0) write(MAP_OF(output), p, limit4(y, low, high));
}

/* A table has where each output's taps start and where the last one's end, and then each tap's index and weight.
 * The words [x, y) are those of one output's taps. */
INLINE int2 taps_of(map table, int outputs, int output)
{
    return outputs + 1 + 2 * (int2)(load_int(table, output), load_int(table, output + 1));
}

/* y[r][c] = sum over i, j of row_taps[r][i] * col_taps[c][j] * x[i][j]. */
kernel void resample(const extent out, MAP(input), MAP(output), ARRAY(row_taps), ARRAY(col_taps))
{
    const position p = own_position(out);
    if (p.left <= 0) return;
    const map input = MAP_OF(input);
    const map rows = ARRAY_OF(row_taps), cols = ARRAY_OF(col_taps);
    const int2 row_taps = taps_of(rows, out.rows, p.row), col_taps = taps_of(cols, out.cols, p.col);
    float4 sum = (float4)(0.0f);
    for (int i = row_taps.x; i < row_taps.y; i += 2) {
        float4 line = (float4)(0.0f);
        for (int j = col_taps.x; j < col_taps.y; j += 2) {
            const int at = offset_in(input, p.sample, load_int(rows, i), load_int(cols, j), p.channel);
            line += as_float(load_int(cols, j + 1)) * load4(input, at, p.left);
        }
        sum += as_float(load_int(rows, i + 1)) * line;
    }
    write(MAP_OF(output), p, sum);
}

INLINE float square_within(float x, int away, int radius) { return max(away, -away) <= radius ? x * x : 0.0f; }

/* y = x * (k + alpha * the window's sum of squares) ^ -beta. The output is never the input. */
kernel void lrn(const extent out, MAP(input), MAP(output), const int row_radius, const int col_radius,
                const int channel_radius, const float alpha, const float beta, const float k)
{
    const position p = own_position(out);
    if (p.left <= 0) return;
    const map input = MAP_OF(input);
    float4 sum = (float4)(0.0f);
    if (channel_radius != 0) {
        for (int c = max(p.channel - channel_radius, 0); c < min(p.channel + 4 + channel_radius, out.channels); c++) {
            const float x = load(input, offset_in(input, p.sample, p.row, p.col, c));
            const int4 away = p.channel + (int4)(0, 1, 2, 3) - c;
            sum += (float4)(square_within(x, away.x, channel_radius), square_within(x, away.y, channel_radius),
                            square_within(x, away.z, channel_radius), square_within(x, away.w, channel_radius));
        }
    } else {
        for (int row = max(p.row - row_radius, 0); row < min(p.row + row_radius + 1, out.rows); row++)
            for (int col = max(p.col - col_radius, 0); col < min(p.col + col_radius + 1, out.cols); col++) {
                const float4 x = load4(input, offset_in(input, p.sample, row, col, p.channel), p.left);
                sum += x * x;
            }
    }
    write(MAP_OF(output), p, read(input, p) * exp(-beta * log(k + alpha * sum)));
}
