#include "core/process.h"

#include <signal.h>
#include <stdarg.h>
#include <stdio.h>

void complain(const char *format, ...) {
    char text[1024];
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(text, sizeof text, format, arguments);
    va_end(arguments);
    dprintf(2, "gpupool: %s\n", text);
}

static void *run_named(void *run) {
    pthread_setname_np(pthread_self(), "gpupool");
    return ((void *(*)(void *))run)(NULL);
}

int start_thread(void *(*run)(void *)) {
    pthread_t thread;
    sigset_t all, before;
    sigfillset(&all);
    pthread_sigmask(SIG_SETMASK, &all, &before);
    int error = pthread_create(&thread, NULL, run_named, (void *)run);
    pthread_sigmask(SIG_SETMASK, &before, NULL);
    if (!error)
        pthread_detach(thread);
    return error;
}
