/* Gathers each pixel's window into a line of terms: im2col. */
#pragma once

#include "bytes.h"
#include "kernels/integer/integer.h"
#include "kernels/windows/inside.h"

/* The sizes and the steps are in bytes. */
typedef struct {
    const timl_view *input;
    const timl_window *window;
    dim cols; /* of the output */
    dim tap_bytes, line_step, row_step, col_step;
    int32_t zero;
} line_job;

/* For a window at the map's edge, or whose taps do not adjoin. */
NOINLINE void gather_any_line(const line_job *job, const int8_t *x, dim row, dim col, int8_t *line)
{
    const timl_window *w = job->window;
    const inside_taps down = rows_under(w, row, job->input->rows), across = cols_under(w, col, job->input->cols);
    const dim tap_step = w->col_dilation * job->col_step, pitch = w->cols * job->tap_bytes;
    const dim together = tap_step == job->tap_bytes ? across.count : 1;
    if (down.count < w->rows || across.count < w->cols) fill_bytes(line, job->zero, w->rows * pitch);
    if (!down.count) return;
    x += down.input * job->row_step + across.input * job->col_step;
    line += down.tap * pitch + across.tap * job->tap_bytes;
    for (dim tap = 0; tap < across.count; tap += together)
        move_runs(line + tap * job->tap_bytes, pitch, x + tap * tap_step, w->row_dilation * job->row_step,
                  together * job->tap_bytes, down.count);
}

/* For `count` windows inside the map whose taps adjoin. `x` is the first one's corner. */
NOINLINE void gather_whole_lines(const line_job *job, const int8_t *x, dim count, int8_t *line)
{
    const timl_window *w = job->window;
    const dim pitch = w->cols * job->tap_bytes, down = w->row_dilation * job->row_step, rows = w->rows;
    const dim across = w->col_stride * job->col_step, step = job->line_step;
    if (count > rows)
        for (dim left = rows; left > 0; left--, x += down, line += pitch)
            move_runs(line, step, x, across, pitch, count);
    else
        for (; count > 0; count--, x += across, line += step) move_runs(line, pitch, x, down, pitch, rows);
}

/* `count` lines, from the pixel `first` on. `x` is the group's first channel, at the map's first pixel. */
NOINLINE void gather_lines(const line_job *job, const int8_t *x, dim first, dim count, int8_t *line)
{
    const timl_window *w = job->window;
    const bool taps_adjoin = w->cols == 1 || w->col_dilation * job->col_step == job->tap_bytes;
    const dim last_top = job->input->rows - 1 - (w->rows - 1) * w->row_dilation;
    const dim last_left = job->input->cols - 1 - (w->cols - 1) * w->col_dilation;
    dim row = first / job->cols, col = first % job->cols;
    while (count > 0) {
        const dim top = row * w->row_stride - w->top, left = col * w->col_stride - w->left;
        dim taken = 1;
        if (taps_adjoin && top >= 0 && top <= last_top && left >= 0 && left <= last_left) {
            taken = min(min(count, job->cols - col), (last_left - left) / w->col_stride + 1);
            gather_whole_lines(job, x + top * job->row_step + left * job->col_step, taken, line);
        } else {
            gather_any_line(job, x, row, col, line);
        }
        line += taken * job->line_step;
        count -= taken;
        col += taken;
        if (col == job->cols) {
            col = 0;
            row++;
        }
    }
}
