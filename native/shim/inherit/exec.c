// Keeps the shim in LD_PRELOAD when a program under `gpupool run` starts another with a new environment.
// Containers have /etc/ld.so.preload for that. These calls may follow vfork, so they use only the stack.
#include <dlfcn.h>
#include <limits.h>
#include <spawn.h>
#include <stdarg.h>
#include <stdio.h>
#include <string.h>
#include <unistd.h>

#define EXPORT __attribute__((visibility("default")))
#define VARIABLE "LD_PRELOAD="
#define LIBRARY_COUNT 5

typedef int spawn_call(pid_t *, const char *, const posix_spawn_file_actions_t *, const posix_spawnattr_t *,
                       char *const[], char *const[]);

static const char *const libraries[LIBRARY_COUNT] = {"libcuda.so.1", "libcuda.so", "libnvidia-ml.so.1",
                                                     "libnvidia-ml.so", "libgpupool-exec.so"};
static char own_preloads[LIBRARY_COUNT * (PATH_MAX + NAME_MAX)];
static struct {
    int (*execve)(const char *, char *const[], char *const[]);
    int (*execvpe)(const char *, char *const[], char *const[]);
    int (*fexecve)(int, char *const[], char *const[]);
    spawn_call *posix_spawn, *posix_spawnp;
} real;

// Also called on demand, since another library's constructor may start a program before ours has run.
__attribute__((constructor)) static void set_up(void) {
    if (real.execve)
        return;
    Dl_info self;
    const char *slash = dladdr(own_preloads, &self) ? strrchr(self.dli_fname, '/') : NULL;
    for (int i = 0, length = 0; slash && i < LIBRARY_COUNT; i++)
        length += snprintf(own_preloads + length, sizeof own_preloads - length, "%s%.*s/%s", i ? ":" : "",
                           (int)(slash - self.dli_fname), self.dli_fname, libraries[i]);
    real.execvpe = dlsym(RTLD_NEXT, "execvpe");
    real.fexecve = dlsym(RTLD_NEXT, "fexecve");
    real.posix_spawn = dlsym(RTLD_NEXT, "posix_spawn");
    real.posix_spawnp = dlsym(RTLD_NEXT, "posix_spawnp");
    real.execve = dlsym(RTLD_NEXT, "execve");
}

static size_t count_of(char *const list[]) {
    size_t count = 0;
    while (list && list[count])
        count++;
    return count;
}

static int is_preload(const char *entry) {
    return strncmp(entry, VARIABLE, strlen(VARIABLE)) == 0;
}

// The loader obeys the last one.
static const char *preloads_in(char *const environment[]) {
    for (size_t i = count_of(environment); i > 0; i--)
        if (is_preload(environment[i - 1]))
            return environment[i - 1] + strlen(VARIABLE);
    return "";
}

static size_t entry_size(char *const environment[]) {
    set_up();
    return sizeof VARIABLE + strlen(own_preloads) + 1 + strlen(preloads_in(environment));
}

static char *const *restore(char *const environment[], char *copy[], char *entry) {
    const char *theirs = preloads_in(environment);
    if (strstr(theirs, own_preloads))
        return environment;
    char *end = stpcpy(stpcpy(entry, VARIABLE), own_preloads);
    if (*theirs)
        strcpy(stpcpy(end, ":"), theirs);
    size_t kept = 0;
    for (size_t i = 0, count = count_of(environment); i < count; i++)
        if (!is_preload(environment[i]))
            copy[kept++] = environment[i];
    copy[kept] = entry;
    copy[kept + 1] = NULL;
    return copy;
}

// A macro, because the copy must live in the caller's frame.
#define RESTORE(environment)                                                                                 \
    char *copy[count_of(environment) + 2], entry[entry_size(environment)];                                   \
    environment = restore(environment, copy, entry)

EXPORT int execve(const char *path, char *const argv[], char *const environment[]) {
    RESTORE(environment);
    return real.execve(path, argv, environment);
}

EXPORT int execvpe(const char *file, char *const argv[], char *const environment[]) {
    RESTORE(environment);
    return real.execvpe(file, argv, environment);
}

EXPORT int fexecve(int descriptor, char *const argv[], char *const environment[]) {
    RESTORE(environment);
    return real.fexecve(descriptor, argv, environment);
}

EXPORT int posix_spawn(pid_t *pid, const char *path, const posix_spawn_file_actions_t *actions,
                       const posix_spawnattr_t *attributes, char *const argv[], char *const environment[]) {
    RESTORE(environment);
    return real.posix_spawn(pid, path, actions, attributes, argv, environment);
}

EXPORT int posix_spawnp(pid_t *pid, const char *file, const posix_spawn_file_actions_t *actions,
                        const posix_spawnattr_t *attributes, char *const argv[], char *const environment[]) {
    RESTORE(environment);
    return real.posix_spawnp(pid, file, actions, attributes, argv, environment);
}

// glibc's own versions of the rest go to the kernel without passing the calls above.

EXPORT int execv(const char *path, char *const argv[]) {
    return execve(path, argv, environ);
}

EXPORT int execvp(const char *file, char *const argv[]) {
    return execvpe(file, argv, environ);
}

enum listed_call { EXECL, EXECLP, EXECLE };

static int exec_listed(enum listed_call call, const char *path, const char *first, va_list rest) {
    va_list counting;
    va_copy(counting, rest);
    size_t count = 1;
    while (va_arg(counting, char *))
        count++;
    va_end(counting);
    char *argv[count + 1];
    argv[0] = (char *)first;
    for (size_t i = 1; i <= count; i++)
        argv[i] = va_arg(rest, char *);
    char *const *environment = call == EXECLE ? va_arg(rest, char *const *) : environ;
    return call == EXECLP ? execvpe(path, argv, environment) : execve(path, argv, environment);
}

#define LISTED(name, call)                                                                                   \
    EXPORT int name(const char *path, const char *first, ...) {                                              \
        va_list rest;                                                                                        \
        va_start(rest, first);                                                                               \
        int result = exec_listed(call, path, first, rest);                                                   \
        va_end(rest);                                                                                        \
        return result;                                                                                       \
    }

LISTED(execl, EXECL)
LISTED(execlp, EXECLP)
LISTED(execle, EXECLE)
