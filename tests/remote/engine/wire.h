/* The test engine's protocol: a call, the bytes of its inputs; then a result, the bytes of its outputs. */
#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

enum { MOST_ARGUMENTS = 11, MOST_PARAMETERS = 16 };
/* PARAMETERS is an input of 8-byte slots, which the driver gets as an array of their addresses. */
enum kind { VALUE, INPUT, OUTPUT, PARAMETERS };

struct argument {
    uint64_t kind, value, bytes;
};

struct call {
    char function[48];
    struct argument arguments[MOST_ARGUMENTS];
};

bool send_all(int connection, const void *bytes, size_t size);
bool receive_all(int connection, void *bytes, size_t size);
