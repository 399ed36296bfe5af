/* The start of a stream, where rows that the whole sequence does not have must not count. `clock` has the rows that
 * each sample has taken. */

INLINE int time_of(map clock, position p) { return (int)(load(clock, p.sample * clock.sample_stride)); }

/* Row r is replaced while clock + r < until: by `value`, or with BORDER_EDGE by the first row that is not, once the
 * output has that. */
kernel void warm_up(const extent out, MAP(output), MAP(clock), const int until, const int mode, const float value)
{
    const position p = own_position(out);
    if (p.left <= 0) return;
    position first_kept = p;
    first_kept.row = until - time_of(MAP_OF(clock), p);
    if (p.row >= first_kept.row) return;
    const bool repeats = mode == BORDER_EDGE && first_kept.row < out.rows;
    write(MAP_OF(output), p, repeats ? read(MAP_OF(output), first_kept) : (float4)(value));
}

kernel void tick(const extent out, MAP(clock), MAP(output), const int rows, const int until)
{
    const position p = own_position(out);
    if (p.left > 0) write(MAP_OF(output), p, (float4)((float)(min(time_of(MAP_OF(clock), p) + rows, until))));
}
