/* What the losses and the optimisers read differently in exported C. */

typedef struct {
    dim channel_stride; /* bytes */
} timl_format;

/* Labels or targets, which lie in the arena. */
typedef struct {
    const char *data; /* NULL where the loss takes the other of the two */
    timl_format format;
    const timl_view *view;
} lent;

INLINE lent lent_of(const timl_view *view, const timl_frame *frame)
{
    return (lent){address(view, frame), {view->channel_stride * (dim)sizeof(float)}, view};
}

INLINE const char *lent_pixel(const lent *array, const timl_frame *frame, dim sample, dim row, dim col)
{
    const timl_view *view = array->view;
    (void)frame;
    return array->data + (sample * view->sample_stride + row * view->row_stride + col * view->col_stride) * 4;
}

INLINE vec read_channels(const timl_format *format, const char *pixel, dim first, dim count)
{
    float lanes[VEC_LANES] = {0};
    for (dim lane = 0; lane < min(count, VEC_LANES); lane++)
        memcpy(lanes + lane, pixel + (first + lane) * format->channel_stride, sizeof(float));
    return vec_load(lanes);
}

/* A label that is no class has made the loss's scale NaN already. */
INLINE dim label_at(const lent *labels, const timl_frame *frame, const span *s, dim classes)
{
    int32_t label;
    memcpy(&label, lent_pixel(labels, frame, s->sample, s->row, s->col), sizeof label);
    return label >= 0 && label < classes ? label : 0;
}

INLINE bool is_label(const lent *labels, const timl_frame *frame, const span *s, dim wanted)
{
    int32_t label;
    memcpy(&label, lent_pixel(labels, frame, s->sample, s->row, s->col), sizeof label);
    return label == wanted;
}

INLINE learner learner_of(const timl_learner *l, const timl_frame *frame)
{
    const timl_run *run = frame->run;
    learner result = {.values = address(&l->values, frame), .run = run, .lr = run->lr * l->lr_scale, .factor = 1};
    result.mean = address(&l->mean, frame), result.square = address(&l->square, frame);
    result.weight_decay = l->decays ? run->weight_decay : 0;
    if (result.square) {
        const float steps = run->step < UINT32_MAX ? (float)(uint32_t)run->step + 1 : (float)UINT32_MAX;
        result.step_size = result.lr / (1 - powf(run->beta1, steps));
        result.square_correction = 1 / sqrtf(1 - powf(run->beta2, steps));
    }
    return result;
}

INLINE vec load_moment(const learner *l, const void *state, dim at, dim n)
{
    (void)l;
    return vec_load_n((const float *)state + at, n);
}

INLINE void store_moment(const learner *l, void *state, dim at, vec x, dim n)
{
    (void)l;
    vec_store_n((float *)state + at, x, n);
}

/* How the learned bytes begin. The weights, running statistics and optimiser state follow. */
typedef struct {
    uint32_t model[2], layout, bytes;
    uint64_t step;
} learned_head;

/* How they end: Fletcher's checksum of all the words before it, which is their sum and the sum of those sums. */
typedef struct {
    uint64_t words, sums;
} checksum;

/* Of `size` learned bytes, at any alignment. */
INLINE checksum checksum_of(const void *learned, size_t size)
{
    checksum total = {0, 0};
    for (size_t i = 0; i < size - sizeof total; i += sizeof(uint32_t)) {
        uint32_t word;
        memcpy(&word, (const char *)learned + i, sizeof word);
        total.words += word;
        total.sums += total.words;
    }
    return total;
}

/* After each change, so that a pointer to the learned bytes is always fit to store from. */
static void write_checksum(void *learned, size_t size)
{
    const checksum total = checksum_of(learned, size);
    memcpy((char *)learned + size - sizeof total, &total, sizeof total);
}

static bool has_its_checksum(const void *learned, size_t size)
{
    const checksum total = checksum_of(learned, size);
    return !memcmp((const char *)learned + size - sizeof total, &total, sizeof total);
}
