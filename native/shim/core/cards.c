#include "core/cards.h"

#include <stdio.h>

enum { MAX_DEVICES = 64 };

static _Atomic int card_plus_one[MAX_DEVICES]; /* 0: not looked up yet */
static _Atomic unsigned cache_generation;

static int look_up_card(CUdevice device) {
    CUuuid uuid;
    if (driver.cuDeviceGetUuid(&uuid, device) != CUDA_SUCCESS)
        return NO_CARD;
    char text[UUID_LENGTH + 1] = "GPU", *end = text + 3;
    for (int i = 0; i < 16; i++) {
        bool starts_group = i == 0 || i == 4 || i == 6 || i == 8 || i == 10;
        end += sprintf(end, starts_group ? "-%02x" : "%02x", (unsigned char)uuid.bytes[i]);
    }
    return share_card_of_uuid(text);
}

int card_of_device(CUdevice device) {
    if (device < 0 || device >= MAX_DEVICES)
        return NO_CARD;
    if (!card_plus_one[device])
        card_plus_one[device] = look_up_card(device) + 1;
    return card_plus_one[device] - 1;
}

int card_of_location(CUmemLocation location) {
    return location.type == CU_MEM_LOCATION_TYPE_DEVICE ? card_of_device(location.id) : NO_CARD;
}

void forget_cached_places(void) {
    cache_generation++;
}

struct place current_place(void) {
    static _Thread_local struct {
        struct place place;
        unsigned generation;
    } cache;
    struct place place = {.card = NO_CARD};
    if (driver.cuCtxGetCurrent(&place.context) != CUDA_SUCCESS || !place.context)
        return (struct place){.card = NO_CARD};
    unsigned generation = cache_generation;
    if (cache.place.context == place.context && cache.generation == generation)
        return cache.place;
    if (driver.cuCtxGetDevice(&place.device) != CUDA_SUCCESS)
        return (struct place){.card = NO_CARD};
    place.card = card_of_device(place.device);
    cache.generation = generation;
    return cache.place = place;
}

struct place place_of_stream(CUstream stream) {
    struct place place = current_place();
    CUcontext context;
    if (driver.cuStreamGetCtx(stream, &context) != CUDA_SUCCESS || context == place.context ||
        driver.cuCtxPushCurrent_v2(context) != CUDA_SUCCESS)
        return place;
    place = current_place();
    driver.cuCtxPopCurrent_v2(&context);
    return place;
}
