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

/* As layout.py packs it. `tables` has the shape, the strides, and if `ordered` the item's order. */
typedef struct {
    int64_t address, gathers, itemsize, axes, ordered, tables[];
} Layout;

static void copy_items(char *target, int64_t target_stride, const char *source,
                       int64_t source_stride, int64_t count, int64_t size)
{
#define ITEMS(size) \
    for (int64_t i = 0; i < count; i++) \
        memcpy(target + i * target_stride, source + i * source_stride, size); \
    break
    switch (size) { /* a memcpy of a constant size is one move */
    case 1: ITEMS(1);
    case 2: ITEMS(2);
    case 4: ITEMS(4);
    case 8: ITEMS(8);
    default: ITEMS(size);
    }
#undef ITEMS
}

/* Byte by byte, from the `skip`th of a row's first item. */
static void copy_bytes(const Layout *layout, char *item, int64_t stride, int64_t skip, char *dense,
                       int64_t nbytes)
{
    const int64_t *order = layout->tables + 2 * layout->axes;
    for (int64_t i = 0; i < nbytes; i++) {
        int64_t place = order[skip];
        if (place >= 0 && layout->gathers)
            dense[i] = item[place];
        else if (place >= 0)
            item[place] = dense[i];
        else if (layout->gathers)
            dense[i] = 0;
        if (++skip == layout->itemsize)
            skip = 0, item += stride;
    }
}

/* The array's end of the copy is given as if the array were contiguous. */
static void copy_strided(const Layout *layout, char *target, char *source, int64_t nbytes)
{
    const int64_t *shape = layout->tables, *strides = shape + layout->axes;
    const int64_t size = layout->itemsize, last = layout->axes - 1, stride = strides[last];
    const int gathers = layout->gathers != 0;
    char *dense = gathers ? target : source, *item = (char *)(uintptr_t)layout->address;
    int64_t start = (int64_t)(uintptr_t)(gathers ? source : target) - layout->address;
    int64_t index[MOST_AXES], skip = start % size;
    for (int64_t axis = last, rest = start / size; axis >= 0; rest /= shape[axis--]) {
        index[axis] = rest % shape[axis];
        item += index[axis] * strides[axis];
    }
    while (nbytes) {
        int64_t count = shape[last] - index[last], length = count * size - skip;
        if (layout->ordered) {
            length = Py_MIN(length, nbytes);
            copy_bytes(layout, item, stride, skip, dense, length);
        } else if (skip || nbytes < size) {
            count = 1, length = Py_MIN(size - skip, nbytes);
            memcpy(gathers ? dense : item + skip, gathers ? item + skip : dense, length);
        } else {
            if (length > nbytes)
                count = nbytes / size, length = count * size;
            if (gathers)
                copy_items(dense, size, item, stride, count, size);
            else
                copy_items(item, stride, dense, size, count, size);
        }
        dense += length, nbytes -= length, skip = 0;
        index[last] += count, item += count * stride;
        for (int64_t axis = last; axis && index[axis] == shape[axis]; axis--) {
            item += strides[axis - 1] - shape[axis] * strides[axis];
            index[axis] = 0, index[axis - 1]++;
        }
    }
}
