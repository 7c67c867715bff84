/* The ways to copy one piece. All of it runs without the GIL. */
#include <stdint.h>
#include <string.h>

#if defined(__SSE2__) || defined(_M_X64)
#include <emmintrin.h>
#define relax _mm_pause

/* memcpy would first read every line that it writes, at the size of a piece. */
static void copy_past_cache(char *target, const char *source, size_t nbytes)
{
    size_t done = Py_MIN(-(uintptr_t)target % 64, nbytes);
    memcpy(target, source, done);
    for (; done + 64 <= nbytes; done += 64)
        for (size_t at = done; at < done + 64; at += 16)
            _mm_stream_si128((__m128i *)(target + at), _mm_loadu_si128((__m128i *)(source + at)));
    _mm_sfence();
    memcpy(target + done, source + done, nbytes - done);
}
#else
#define relax() ((void)0)
#define copy_past_cache memcpy
#endif

enum { MOST_AXES = 65 }; /* numpy's 64, and one that layout.py adds */

/* As layout.py packs these. `tables` has the shape, the strides, and then the runs. */
typedef struct {
    int64_t address, gathers, itemsize, axes, runs, tables[];
} Layout;

typedef struct {
    int64_t start, place, length, word;
} Run;

/* Each of an item's runs is a pass over this many items, which stay in the cache meanwhile. */
enum { PASS_BYTES = 16 << 10 };

/* Compilers make one instruction of each. */
static uint16_t swap16(uint16_t x) { return (uint16_t)(x << 8 | x >> 8); }
static uint32_t swap32(uint32_t x) { return (uint32_t)swap16((uint16_t)x) << 16 | swap16(x >> 16); }
static uint64_t swap64(uint64_t x) { return (uint64_t)swap32((uint32_t)x) << 32 | swap32(x >> 32); }

/* `count` times `length` bytes, with the bytes of each `word` reversed. */
static void copy_items(char *target, int64_t target_stride, const char *source,
                       int64_t source_stride, int64_t count, int64_t length, int64_t word)
{
#define EACH for (; count--; target += target_stride, source += source_stride)
#define ITEMS(length) \
    EACH memcpy(target, source, length); \
    break
#define WORDS(bits) \
    EACH for (int64_t at = 0; at < length; at += bits / 8) { \
        uint##bits##_t value; \
        memcpy(&value, source + at, bits / 8); \
        value = swap##bits(value); \
        memcpy(target + at, &value, bits / 8); \
    } \
    break
    if (word == 1)
        switch (length) { /* a memcpy of a constant size is one move */
        case 1: ITEMS(1);
        case 2: ITEMS(2);
        case 4: ITEMS(4);
        case 8: ITEMS(8);
        default: ITEMS(length);
        }
    else
        switch (word) {
        case 2: WORDS(16);
        case 4: WORDS(32);
        case 8: WORDS(64);
        default:
            EACH for (int64_t at = 0; at < length; at++)
                target[at] = source[at + word - 1 - 2 * (at % word)];
        }
#undef EACH
#undef ITEMS
#undef WORDS
}

static void exchange(const Layout *layout, char *dense, char *item, int64_t stride, int64_t count,
                     int64_t length, int64_t word)
{
    if (layout->gathers)
        copy_items(dense, layout->itemsize, item, stride, count, length, word);
    else
        copy_items(item, stride, dense, layout->itemsize, count, length, word);
}

/* The bytes [lo, hi) of one item, as far as they are in the run. `dense` is where `lo` goes. */
static void copy_part(const Layout *layout, const Run *run, char *dense, char *item, int64_t lo,
                      int64_t hi)
{
    const int64_t word = run->word, end = Py_MIN(hi - run->start, run->length);
    for (int64_t at = Py_MAX(lo - run->start, 0), length; at < end; at += length) {
        char *there = dense + (run->start + at - lo), *own = item + run->place + at;
        length = at % word ? 0 : (end - at) / word * word;
        if (length)
            exchange(layout, there, own, 0, 1, length, word);
        else /* one byte of a word that another piece shares */
            exchange(layout, there, own + word - 1 - 2 * (at % word), 0, 1, length = 1, 1);
    }
}

/* The array's end of the copy is given as if the array were contiguous. */
static void copy_strided(const Layout *layout, char *target, char *source, int64_t nbytes)
{
    const int64_t *shape = layout->tables, *strides = shape + layout->axes;
    const Run *runs = (const Run *)(strides + layout->axes), *end = runs + layout->runs;
    const int64_t size = layout->itemsize, last = layout->axes - 1, stride = strides[last];
    const int64_t most = layout->runs > 1 ? PASS_BYTES / size + 1 : nbytes;
    char *dense = layout->gathers ? target : source, *item = (char *)(uintptr_t)layout->address;
    int64_t start = (int64_t)(uintptr_t)(layout->gathers ? source : target) - layout->address;
    int64_t index[MOST_AXES], skip = start % size;
    for (int64_t axis = last, rest = start / size; axis >= 0; rest /= shape[axis--]) {
        index[axis] = rest % shape[axis];
        item += index[axis] * strides[axis];
    }
    while (nbytes) {
        int64_t count = Py_MIN(shape[last] - index[last], most), length = count * size;
        if (skip || nbytes < size) {
            count = 1, length = Py_MIN(size - skip, nbytes);
            for (const Run *run = runs; run < end; run++)
                copy_part(layout, run, dense, item, skip, skip + length);
        } else {
            if (length > nbytes)
                count = nbytes / size, length = count * size;
            for (const Run *run = runs; run < end; run++)
                exchange(layout, dense + run->start, item + run->place, stride, count, run->length,
                         run->word);
        }
        dense += length, nbytes -= length, skip = 0;
        index[last] += count, item += count * stride;
        for (int64_t axis = last; axis && index[axis] == shape[axis]; axis--) {
            item += strides[axis - 1] - shape[axis] * strides[axis];
            index[axis] = 0, index[axis - 1]++;
        }
    }
}
