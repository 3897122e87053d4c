// The source of kernels.generated.ptx: nvcc -ptx kernels.cu -o kernels.generated.ptx
#define INDEX (blockIdx.x * blockDim.x + threadIdx.x)

extern "C" {
__device__ int launches = 7;
__constant__ float weights[2] = {1.5f, 2.0f};

__global__ void vector_add(const float *a, const float *b, float *sums, int count) {
    if (INDEX < count)
        sums[INDEX] = a[INDEX] + b[INDEX];
}

__global__ void saxpy(int count, float a, const float *__restrict__ x, float *y) {
#pragma unroll 1
    for (int i = INDEX; i < count; i += gridDim.x * blockDim.x)
        y[i] = a * x[i] + y[i];
}

__global__ void matmul(const double *a, const double *b, double *product, int size) {
    int row = blockIdx.y * blockDim.y + threadIdx.y, column = INDEX;
    if (row >= size || column >= size)
        return;
    double sum = 0;
    for (int k = 0; k < size; k++)
        sum += a[row * size + k] * b[k * size + column];
    product[row * size + column] = sum;
}

__global__ void reduce(const float4 *values, double *total) {
    extern __shared__ float partial[];
    float4 value = values[INDEX];
    partial[threadIdx.x] = (value.x + value.y + value.z + value.w) * weights[blockIdx.x & 1];
    for (int half = blockDim.x / 2; half; half /= 2) {
        __syncthreads();
        if (threadIdx.x < half)
            partial[threadIdx.x] += partial[threadIdx.x + half];
    }
    if (threadIdx.x == 0)
        atomicAdd(total, (double)partial[0]);
    if (INDEX == 0)
        atomicAdd(&launches, 1);
}

__global__ void integers(const int *a, const int *b, long long *results) {
    int x = a[INDEX], y = b[INDEX];
    long long *out = results + 8 * INDEX;
    out[0] = x / y;
    out[1] = x % y;
    out[2] = x / 7;
    out[3] = (long long)x * y;
    out[4] = x >> (y & 31);
    out[5] = (unsigned)x >> (y & 31);
    out[6] = min(x, y) ^ (signed char)x;
    out[7] = (unsigned)x < (unsigned)y ? __popc(x) : __clz(y);
}

__global__ void reals(const float *values, float *results) {
    float x = values[INDEX], *out = results + 5 * INDEX;
    out[0] = expf(x);
    out[1] = sqrtf(fabsf(x)) / 3.0f;
    out[2] = floorf(x);
    out[3] = (int)x;
    out[4] = x > 0 ? x : 0.5f * x;
}

__global__ void big_frame(int *values, int place) {
    volatile int frame[2048];
    frame[place] = values[0];
    values[1] = frame[place] + 1;
}

__global__ void spin(unsigned long long duration_ns) {
    unsigned long long start, now;
    asm volatile("mov.u64 %0, %%globaltimer;" : "=l"(start));
    do
        asm volatile("mov.u64 %0, %%globaltimer;" : "=l"(now));
    while (now - start < duration_ns);
}

__global__ void spin_cycles(long long cycles) {
    for (long long end = clock64() + cycles; clock64() < end;) {
    }
}

__global__ void nap(unsigned duration_ns) { __nanosleep(duration_ns); }
}
