// Adds vectors with the CUDA runtime, then asks for argv[1] MiB. Prints JSON.
#include <cstdio>
#include <cstdlib>

constexpr int COUNT = 1000, THREADS = 256;

__global__ void add(const float *a, const float *b, float *sums) {
    int index = blockIdx.x * blockDim.x + threadIdx.x;
    if (index < COUNT)
        sums[index] = a[index] + b[index];
}

int main(int, char **arguments) {
    float numbers[COUNT], sums[COUNT] = {}, *on_card, *sums_on_card;
    for (int i = 0; i < COUNT; i++)
        numbers[i] = i + 0.5f;
    cudaMalloc(&on_card, sizeof numbers);
    cudaMalloc(&sums_on_card, sizeof sums);
    cudaMemcpy(on_card, numbers, sizeof numbers, cudaMemcpyHostToDevice);
    add<<<COUNT / THREADS + 1, THREADS>>>(on_card, on_card, sums_on_card);
    cudaMemcpy(sums, sums_on_card, sizeof sums, cudaMemcpyDeviceToHost);
    int wrong = 0;
    for (int i = 0; i < COUNT; i++)
        wrong += sums[i] != 2 * numbers[i];
    const char *result = cudaGetErrorName(cudaGetLastError());
    const char *past = cudaGetErrorName(cudaMalloc(&on_card, atol(arguments[1]) << 20));
    printf("{\"result\": \"%s\", \"wrong_sums\": %d, \"past\": \"%s\"}\n", result, wrong, past);
}
