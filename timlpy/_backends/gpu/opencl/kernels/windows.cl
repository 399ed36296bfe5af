/* Depthwise convolution, pooling, resampling and local response normalisation. A work-item makes four channels of a
 * pixel. */

/* The taps [x, y) of one axis that fall inside the map. */
INLINE int2 taps_inside(int origin, int taps, int size) { return (int2)(max(-origin, 0), min(taps, size - origin)); }

/* Weights are [tap][output channel]. `multiplier` outputs share an input channel. */
INLINE float4 convolve(map input, map weights, extent out, window w, position p, int rows, int cols, int multiplier)
{
    float4 sum = 0;
    for (int i = 0; i < rows; i++)
        for (int j = 0; j < cols; j++) {
            const int row = p.row * w.row_stride - w.top + i * w.row_dilation;
            const int col = p.col * w.col_stride - w.left + j * w.col_dilation;
            const int at = offset_in(input, p.sample, row, col, 0);
            float4 x = 0;
            if (inside(w, row, col) && multiplier == 1) {
                x = load4(input, at + p.channel * input.channel_stride, p.left);
            } else if (inside(w, row, col)) {
                const int4 from =
                    at + min(p.channel + (int4)(0, 1, 2, 3), (int4)(out.channels - 1)) / multiplier * input.channel_stride;
                x = (float4)(load(input, from.x), load(input, from.y), load(input, from.z), load(input, from.w));
            }
            sum += x * load4(weights, (i * cols + j) * out.channels + p.channel, p.left);
        }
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
kernel void pool(const extent out, MAP(input), MAP(output), const float low, const float high, const window w,
                 const int mean, const int4 counted)
{
    const position p = own_position(out);
    if (p.left <= 0) return;
    const map input = MAP_OF(input);
    const int top = p.row * w.row_stride - w.top, left = p.col * w.col_stride - w.left;
    const int2 rows = taps_inside(top, w.rows, w.input_rows), cols = taps_inside(left, w.cols, w.input_cols);
    float4 sum = 0, largest = -INFINITY;
    for (int i = rows.x; i < rows.y; i++) {
        float4 line = 0;
        for (int j = cols.x; j < cols.y; j++) {
            const float4 x = load4(input, offset_in(input, p.sample, top + i, left + j, p.channel), p.left);
            line += x;
            largest = (x > largest) | isnan(x) ? x : largest;
        }
        sum += line;
    }
    const int height = min(top + w.rows, counted.y) - max(top, counted.x);
    const int width = min(left + w.cols, counted.w) - max(left, counted.z);
    write(MAP_OF(output), p, limit4(mean ? sum / (float)(height * width) : largest, low, high));
}

/* y[r][c] = sum over i, j of row_taps[r][i] * col_taps[c][j] * x[i][j]. A table has where each output's taps start and
 * where the last one's end, and then each tap's index and weight. */
kernel void resample(const extent out, MAP(input), MAP(output), ARRAY(row_taps), ARRAY(col_taps))
{
    const position p = own_position(out);
    if (p.left <= 0) return;
    const map input = MAP_OF(input);
    const global int *row_starts = (global int *)row_taps_data + row_taps_argument.offset, *rows = row_starts + out.rows + 1;
    const global int *col_starts = (global int *)col_taps_data + col_taps_argument.offset, *cols = col_starts + out.cols + 1;
    float4 sum = 0;
    for (int i = row_starts[p.row]; i < row_starts[p.row + 1]; i++) {
        float4 line = 0;
        for (int j = col_starts[p.col]; j < col_starts[p.col + 1]; j++) {
            const int at = offset_in(input, p.sample, rows[2 * i], cols[2 * j], p.channel);
            line += as_float(cols[2 * j + 1]) * load4(input, at, p.left);
        }
        sum += as_float(rows[2 * i + 1]) * line;
    }
    write(MAP_OF(output), p, sum);
}

/* y = x * (k + alpha * the window's sum of squares) ^ -beta. The output is never the input. */
kernel void lrn(const extent out, MAP(input), MAP(output), const int row_radius, const int col_radius,
                const int channel_radius, const float alpha, const float beta, const float k)
{
    const position p = own_position(out);
    if (p.left <= 0) return;
    const map input = MAP_OF(input);
    float4 sum = 0;
    if (channel_radius) {
        for (int c = max(p.channel - channel_radius, 0); c < min(p.channel + 4 + channel_radius, out.channels); c++) {
            const float x = load(input, offset_in(input, p.sample, p.row, p.col, c));
            sum += abs(p.channel + (int4)(0, 1, 2, 3) - c) <= (uint)channel_radius ? (float4)(x * x) : (float4)0;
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
