/* A small nvidia-smi. It knows the cards only through libnvidia-ml.so.1, so it shows what the shim shows. */
#ifndef SIMULATED_SMI_H
#define SIMULATED_SMI_H

#include "nvml_abi.h"

#include <stdbool.h>

enum { TEXT_BYTES = 128 };

void *nvml_function(const char *name);

/* Calls an NVML function by name, with the parameter types given in brackets. */
#define NVML(name, types, ...) ((nvmlReturn_t(*) types)nvml_function(#name))(__VA_ARGS__)

struct field {
    const char *name, *unit;
    nvmlReturn_t (*read)(nvmlDevice_t device, const struct field *field, char *text);
    const char *function;
    int argument;
};

extern const struct field FIELDS[];
const struct field *find_field(const char *name);

#endif
