#include "core/limits_file.h"

#include <errno.h>
#include <fcntl.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "core/units.h"

enum { MAX_FILE_BYTES = 16384, MAX_MEMORY_MIB = 1 << 24, MAX_WAIT_MS = 1000000000 };

static bool parse_number(const char *text, uint64_t lowest, uint64_t highest, uint64_t *number) {
    if (!text || !*text || strlen(text) > 18 || text[strspn(text, "0123456789")])
        return false;
    *number = strtoull(text, NULL, 10);
    return lowest <= *number && *number <= highest;
}

static bool parse_flag(const char *text, bool *flag) {
    uint64_t number = 0;
    bool valid = parse_number(text, 0, 1, &number);
    *flag = number;
    return valid;
}

static bool parse_text(const char *text, char *destination, size_t size) {
    if (!text || !*text || strlen(text) >= size)
        return false;
    strcpy(destination, text);
    return true;
}

static bool parse_card(char *fields, struct limits *limits) {
    const char *uuid = strsep(&fields, " "), *memory = strsep(&fields, " "), *compute = strsep(&fields, " ");
    uint64_t mib, percent;
    if (limits->card_count == MAX_CARDS || !parse_number(memory, 0, MAX_MEMORY_MIB, &mib) ||
        !parse_number(compute, 1, UNCAPPED, &percent) || strlen(uuid) != UUID_LENGTH ||
        strncmp(uuid, "GPU-", 4))
        return false;
    for (int i = 0; i < limits->card_count; i++)
        if (!strcmp(limits->cards[i].uuid, uuid))
            return false;
    struct card_limits *card = &limits->cards[limits->card_count++];
    *card = (struct card_limits){.memory_bytes = mib * MIB, .compute_percent = (int)percent};
    return parse_text(uuid, card->uuid, sizeof card->uuid);
}

static bool parse_elastic(char *fields, struct limits *limits) {
    uint64_t wait_ms = 0;
    limits->elastic = parse_number(strsep(&fields, " "), 0, MAX_WAIT_MS, &wait_ms) &&
                      parse_text(fields, limits->agent_address, sizeof limits->agent_address);
    limits->wait_ms = (int64_t)wait_ms;
    return limits->elastic;
}

static bool parse_line(char *line, struct limits *limits) {
    const char *key = strsep(&line, " ");
    if (!strcmp(key, "card"))
        return parse_card(line, limits);
    if (!strcmp(key, "driver-version"))
        return parse_text(line, limits->driver_version, sizeof limits->driver_version);
    if (!strcmp(key, "driver-dir"))
        return limits->driver_dir_count < MAX_DRIVER_DIRS &&
               parse_text(line, limits->driver_dirs[limits->driver_dir_count++], sizeof *limits->driver_dirs);
    if (!strcmp(key, "lend-compute"))
        return parse_flag(line, &limits->lend_compute);
    if (!strcmp(key, "elastic"))
        return parse_elastic(line, limits);
    return true; /* a key from a newer agent */
}

static const char *parse(char *text, struct limits *limits) {
    *limits = (struct limits){0};
    if (strcmp(strsep(&text, "\n"), "gpupool-limits 1"))
        return "it is not version 1 of the format";
    for (char *line; (line = strsep(&text, "\n"));) {
        if (!strcmp(line, "end")) {
            bool complete = limits->card_count && limits->driver_dir_count && *limits->driver_version;
            return complete ? NULL : "it names no card or no driver";
        }
        if (!parse_line(line, limits))
            return "a line is malformed";
    }
    return "it is cut short";
}

const char *limits_read(const char *path, struct limits *limits) {
    int file = open(path, O_RDONLY | O_CLOEXEC | O_NONBLOCK);
    if (file < 0)
        return strerror(errno);
    char *text = calloc(1, MAX_FILE_BYTES + 1);
    bool readable = text && TEMP_FAILURE_RETRY(read(file, text, MAX_FILE_BYTES)) >= 0;
    const char *problem = readable ? parse(text, limits) : strerror(errno);
    free(text);
    close(file);
    return problem;
}
