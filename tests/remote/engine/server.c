/* Like the real engine it listens on every address, trusts whoever connects, and forks for each. */
#include <dlfcn.h>
#include <netinet/in.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "wire.h"

enum { NOT_SUPPORTED = 801 };
typedef uint64_t word;
typedef int driver_function(word, word, word, word, word, word, word, word, word, word, word);

static int run(void *driver, const char *name, const word *a) {
    driver_function *function = strncmp(name, "cu", 2) ? NULL : dlsym(driver, name);
    return function ? function(a[0], a[1], a[2], a[3], a[4], a[5], a[6], a[7], a[8], a[9], a[10])
                    : NOT_SUPPORTED;
}

static bool serve_call(int connection, void *driver) {
    struct call call;
    word values[MOST_ARGUMENTS];
    char *buffers[MOST_ARGUMENTS] = {0};
    void *parameters[MOST_PARAMETERS];
    if (!receive_all(connection, &call, sizeof call))
        return false;
    for (int i = 0; i < MOST_ARGUMENTS; i++) {
        struct argument each = call.arguments[i];
        values[i] = each.kind == VALUE ? each.value : (word)(buffers[i] = calloc(1, each.bytes));
        if ((each.kind == INPUT || each.kind == PARAMETERS) &&
            !receive_all(connection, buffers[i], each.bytes))
            return false;
        for (int slot = 0; each.kind == PARAMETERS && slot < MOST_PARAMETERS; slot++) {
            parameters[slot] = buffers[i] + slot * sizeof(word);
            values[i] = (word)parameters;
        }
    }
    int result = run(driver, call.function, values);
    bool connected = send_all(connection, &result, sizeof result);
    for (int i = 0; i < MOST_ARGUMENTS; i++) {
        if (call.arguments[i].kind == OUTPUT)
            connected = connected && send_all(connection, buffers[i], call.arguments[i].bytes);
        free(buffers[i]);
    }
    return connected;
}

int main(void) {
    const char *port = getenv("LUPINE_PORT");
    struct sockaddr_in address = {.sin_family = AF_INET, .sin_port = htons(port ? atoi(port) : 14833)};
    int listener = socket(AF_INET, SOCK_STREAM, 0);
    if (bind(listener, (struct sockaddr *)&address, sizeof address) || listen(listener, 16)) {
        perror("cannot listen");
        return 1;
    }
    signal(SIGCHLD, SIG_IGN);
    for (;;) {
        int connection = accept(listener, NULL, NULL);
        if (connection >= 0 && !fork()) {
            puts("serving a connection");
            fflush(stdout);
            close(listener);
            void *driver = dlopen("libcuda.so.1", RTLD_NOW);
            while (driver && serve_call(connection, driver))
                continue;
            return 0;
        }
        close(connection);
    }
}
