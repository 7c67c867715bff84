extern "C" __global__ void inc(unsigned *x) {
    x[blockIdx.x * blockDim.x + threadIdx.x] += 1u;
}

extern "C" __global__ void axpy(const unsigned *x, const unsigned *y, unsigned *z, unsigned a,
                                unsigned n) {
    unsigned i = blockIdx.x * blockDim.x + threadIdx.x;
    if (i < n) z[i] += a * x[i] + y[i];
}

extern "C" __global__ void spin(unsigned *x, unsigned factor, unsigned rounds) {
    unsigned i = blockIdx.x * blockDim.x + threadIdx.x, value = x[i];
    for (unsigned r = 0; r < rounds; r++) value = value * factor + 1u;
    x[i] = value;
}

extern "C" __global__ void request(unsigned *x, unsigned factor, unsigned rounds) {
    unsigned i = blockIdx.x * blockDim.x + threadIdx.x, value = i;
    for (unsigned r = 0; r < rounds; r++) value = value * factor + 1u;
    if (i < 64) x[i] = value;
    else if (value == factor) x[64] = value;
}
