/* The calls that cuda-client makes, for one thread. It is built as NVML too, where it only counts cards. */
#include <arpa/inet.h>
#include <netinet/tcp.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "wire.h"

enum { OUT_OF_MEMORY = 2, UNAVAILABLE = 46, INVALID_DEVICE = 101, MOST_CARDS = 64 };
typedef uint64_t word;

static struct card {
    int connection, ordinal;
    word context;
} cards[MOST_CARDS], *current = cards;
static int card_count;

#define V(value) {VALUE, (word)(value), 0}
#define IN(bytes, size) {INPUT, (word)(bytes), size}
#define OUT(bytes, size) {OUTPUT, (word)(bytes), size}
#define RESULT(pointer) OUT(pointer, sizeof *(pointer))
#define CALL(card, name, ...) ask((card)->connection, &(struct call){name, {__VA_ARGS__}})

static int ask(int connection, const struct call *call) {
    int result;
    const struct argument *end = call->arguments + MOST_ARGUMENTS;
    bool connected = send_all(connection, call, sizeof *call);
    for (const struct argument *each = call->arguments; each < end; each++)
        if (each->kind == INPUT || each->kind == PARAMETERS)
            connected = connected && send_all(connection, (void *)each->value, each->bytes);
    connected = connected && receive_all(connection, &result, sizeof result);
    for (const struct argument *each = call->arguments; each < end; each++)
        if (each->kind == OUTPUT)
            connected = connected && receive_all(connection, (void *)each->value, each->bytes);
    return connected ? result : UNAVAILABLE;
}

static int add_server(const char *host, int port) {
    struct sockaddr_in address = {AF_INET, htons(port), {inet_addr(host)}, {0}};
    struct card server = {.connection = socket(AF_INET, SOCK_STREAM, 0)};
    setsockopt(server.connection, IPPROTO_TCP, TCP_NODELAY, &(int){1}, sizeof(int));
    if (connect(server.connection, (struct sockaddr *)&address, sizeof address))
        return UNAVAILABLE;
    int count = 0,
        result = CALL(&server, "cuInit", V(0)) ?: CALL(&server, "cuDeviceGetCount", RESULT(&count));
    for (; server.ordinal < count; server.ordinal++)
        cards[card_count++] = server;
    return result;
}

static int connect_servers(void) {
    char host[64];
    int port, length, result = card_count ? 0 : UNAVAILABLE;
    const char *rest = card_count ? "" : getenv("LUPINE_SERVER") ?: "";
    for (; sscanf(rest, "%63[^:]:%d%n", host, &port, &length) == 2; rest += length + (rest[length] == ','))
        if ((result = add_server(host, port)))
            break;
    return result;
}

#ifdef AS_NVML

int nvmlInit_v2(void) {
    return connect_servers();
}
int nvmlDeviceGetCount_v2(unsigned *count) {
    return *count = card_count, (void)current, 0;
}

#else

int cuInit(void) {
    return connect_servers();
}
int cuDeviceGetCount(int *count) {
    return *count = card_count, 0;
}
int cuDeviceGet(int *device, int ordinal) {
    return *device = ordinal, ordinal < card_count ? 0 : INVALID_DEVICE;
}

int cuDeviceGetName(char *name, int size, int device) {
    return CALL(cards + device, "cuDeviceGetName", OUT(name, size), V(size), V(cards[device].ordinal));
}

int cuDeviceGetUuid_v2(char *uuid, int device) {
    return CALL(cards + device, "cuDeviceGetUuid_v2", OUT(uuid, 16), V(cards[device].ordinal));
}

int cuDevicePrimaryCtxRetain(struct card **context, int device) {
    struct card *card = *context = cards + device;
    return CALL(card, "cuDevicePrimaryCtxRetain", RESULT(&card->context), V(card->ordinal));
}

int cuDevicePrimaryCtxRelease_v2(int device) {
    return CALL(cards + device, "cuDevicePrimaryCtxRelease_v2", V(cards[device].ordinal));
}

int cuCtxSetCurrent(struct card *card) {
    return CALL(current = card, "cuCtxSetCurrent", V(card->context));
}
int cuCtxSynchronize(void) {
    return CALL(current, "cuCtxSynchronize", V(0));
}
int cuMemGetInfo_v2(size_t *left, size_t *all) {
    return CALL(current, "cuMemGetInfo_v2", RESULT(left), RESULT(all));
}
int cuMemAlloc_v2(word *address, size_t size) {
    return CALL(current, "cuMemAlloc_v2", RESULT(address), V(size));
}
int cuMemFree_v2(word address) {
    return CALL(current, "cuMemFree_v2", V(address));
}

int cuMemcpyHtoD_v2(word to, const void *from, size_t size) {
    return CALL(current, "cuMemcpyHtoD_v2", V(to), IN(from, size), V(size));
}

int cuMemcpyDtoH_v2(void *to, word from, size_t size) {
    return CALL(current, "cuMemcpyDtoH_v2", OUT(to, size), V(from), V(size));
}

int cuModuleLoadData(word *module, const char *ptx) {
    return CALL(current, "cuModuleLoadData", RESULT(module), IN(ptx, strlen(ptx) + 1));
}

int cuModuleGetFunction(word *function, word module, const char *name) {
    return CALL(current, "cuModuleGetFunction", RESULT(function), V(module), IN(name, strlen(name) + 1));
}

int cuLaunchKernel(word function, unsigned x, unsigned y, unsigned z, unsigned block_x, unsigned block_y,
                   unsigned block_z, unsigned shared_bytes, word stream, void **parameters) {
    word slots[MOST_PARAMETERS] = {0};
    size_t offset, size;
    for (int i = 0; !CALL(current, "cuFuncGetParamInfo", V(function), V(i), RESULT(&offset), RESULT(&size));
         i++)
        memcpy(slots + i, parameters[i], size);
    return CALL(current, "cuLaunchKernel", V(function), V(x), V(y), V(z), V(block_x), V(block_y), V(block_z),
                V(shared_bytes), V(stream), {PARAMETERS, (word)slots, sizeof slots});
}

int cuGetErrorName(int result, const char **name) {
    *name = result == OUT_OF_MEMORY    ? "CUDA_ERROR_OUT_OF_MEMORY"
            : result == UNAVAILABLE    ? "CUDA_ERROR_DEVICE_UNAVAILABLE"
            : result == INVALID_DEVICE ? "CUDA_ERROR_INVALID_DEVICE"
                                       : NULL;
    return 0;
}

#endif
