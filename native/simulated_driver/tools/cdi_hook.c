/* nvidia-cdi-hook: the two createContainer hooks that the simulated machine's CDI spec names. */
#include <errno.h>
#include <glob.h>
#include <libgen.h>
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

static void fail(const char *action, const char *subject) {
    fprintf(stderr, "nvidia-cdi-hook: cannot %s %s: %s\n", action, subject, strerror(errno));
    exit(1);
}

static char *read_all(FILE *file, const char *name) {
    char *text = NULL;
    size_t capacity = 0;
    if (!file || getdelim(&text, &capacity, '\0', file) < 0)
        fail("read", name);
    fclose(file);
    return text;
}

/* The value of the first member called `key`. Quotes inside JSON strings are escaped, so they never match. */
static char *find_member(char *json, const char *key) {
    for (char *at = json; (at = strstr(at, key));) {
        at += strlen(key);
        at += strspn(at, " \t\r\n");
        if (*at == ':')
            return at + 1 + strspn(at + 1, " \t\r\n");
    }
    errno = EINVAL;
    fail("find the container's", key);
    return NULL;
}

static void enter_folder(char *json_string) {
    const char *path = strtok(json_string, "\"");
    if (!path || chdir(path) != 0)
        fail("enter", path ? path : "the container");
}

/* Inside the container's root, no link of its image can lead to the node's files. */
static void enter_container(void) {
    char *state = read_all(stdin, "the container's state");
    enter_folder(find_member(state, "\"bundle\""));
    char *config = read_all(fopen("config.json", "r"), "config.json");
    enter_folder(find_member(find_member(config, "\"root\""), "\"path\""));
    if (chroot(".") != 0)
        fail("change root to", "the container");
    free(state);
    free(config);
}

static void make_parents(char *path) {
    for (char *slash = path; (slash = strchr(slash + 1, '/'));) {
        *slash = '\0';
        mkdir(path, 0755);
        *slash = '/';
    }
}

static void replace_with_link(const char *target, char *link) {
    char present[PATH_MAX] = "";
    if (readlink(link, present, sizeof present - 1) > 0 && strcmp(present, target) == 0)
        return;
    make_parents(link);
    if ((unlink(link) != 0 && errno != ENOENT) || symlink(target, link) != 0)
        fail("create the link", link);
}

static void create_symlink(char *pair) {
    char *separator = strstr(pair, "::");
    if (!separator || separator[2] != '/') {
        errno = EINVAL;
        fail("read TARGET::/LINK in", pair);
    }
    *separator = '\0';
    replace_with_link(pair, separator + 2);
}

/* ldconfig's other job: a link for each library's soname. Like ldconfig, this leaves a real file alone. */
static void link_sonames(const char *folder) {
    static const char *const libraries[] = {"libcuda", "libnvidia-ml"};
    for (size_t index = 0; index < sizeof libraries / sizeof *libraries; index++) {
        char pattern[PATH_MAX], link[PATH_MAX];
        snprintf(pattern, sizeof pattern, "%s/%s.so.*.*", folder, libraries[index]);
        snprintf(link, sizeof link, "%s/%s.so.1", folder, libraries[index]);
        struct stat present;
        glob_t found;
        if ((lstat(link, &present) == 0 && !S_ISLNK(present.st_mode)) || glob(pattern, 0, NULL, &found) != 0)
            continue;
        replace_with_link(basename(found.gl_pathv[found.gl_pathc - 1]), link);
        globfree(&found);
    }
}

int main(int count, char **arguments) {
    int links = count > 1 && strcmp(arguments[1], "create-symlinks") == 0;
    int valid = count % 2 == 0 && (links || strcmp(arguments[1], "update-ldcache") == 0);
    for (int index = 2; valid && index < count; index += 2)
        valid = strcmp(arguments[index], links ? "--link" : "--folder") == 0;
    if (!valid) {
        fputs("usage: nvidia-cdi-hook create-symlinks [--link TARGET::LINK]...\n"
              "       nvidia-cdi-hook update-ldcache [--folder FOLDER]...\n",
              stderr);
        return 2;
    }
    enter_container();
    for (int index = 3; index < count; index += 2) {
        if (links)
            create_symlink(arguments[index]);
        else
            link_sonames(arguments[index]);
    }
    return 0;
}
