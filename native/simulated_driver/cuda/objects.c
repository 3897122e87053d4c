/* The storage behind handles. */
#include "driver.h"

#include <stdio.h>

static const uint64_t FIRST_TAG = 0x6770757030306c00;
static struct object *unused[KIND_COUNT];
static uint64_t last_serial;

/* For bookkeeping only, which is small. Device memory that the host cannot back is an ordinary error. */
void *host_resize(void *block, size_t bytes) {
    if (!(block = realloc(block, bytes ? bytes : 1))) {
        fputs("simulated driver: out of host memory\n", stderr);
        abort();
    }
    return block;
}

void *object_new(enum kind kind, size_t bytes, CUcontext context, void (*destroy)(void *)) {
    struct object *object = unused[kind];
    if (object)
        unused[kind] = object->next;
    else
        object = host_resize(NULL, bytes);
    memset(object, 0, bytes);
    *object = (struct object){
        .tag = FIRST_TAG + kind, .serial = ++last_serial, .context = context, .destroy = destroy};
    if (context) {
        if ((object->next = context->newest_object))
            object->next->previous = object;
        context->newest_object = object;
    }
    return object;
}

void object_free(void *handle) {
    struct object *object = handle;
    enum kind kind = (enum kind)(object->tag - FIRST_TAG);
    if (object->context) {
        *(object->previous ? &object->previous->next : &object->context->newest_object) = object->next;
        if (object->next)
            object->next->previous = object->previous;
    }
    object->tag = object->serial = 0;
    if (object->destroy)
        object->destroy(object);
    object->next = unused[kind];
    unused[kind] = object;
}

bool is_a(const void *handle, enum kind kind) {
    uintptr_t address = (uintptr_t)handle;
    return address >= 4096 && address % 8 == 0 && ((const struct object *)handle)->tag == FIRST_TAG + kind;
}
