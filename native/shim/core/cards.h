/* Which of the share's cards a CUDA device, context or stream is on. Cards are matched by UUID. */
#ifndef GPUPOOL_CARDS_H
#define GPUPOOL_CARDS_H

#include "core/driver.h"
#include "core/share.h"

struct place {
    CUcontext context; /* NULL if there is none; the real call will say why */
    CUdevice device;
    int card;
};

int card_of_device(CUdevice device);
/* NO_CARD for host memory. */
int card_of_location(CUmemLocation location);

struct place current_place(void);
struct place place_of_stream(CUstream stream);

/* A new context may get a destroyed one's address. */
void forget_cached_places(void);

#endif
