/* tunnel_load serve PORT | tunnel_load measure HOST PORT SECONDS
 *
 * A request is two sizes and that many bytes; the answer is as many bytes as the second size says.
 */
#include <arpa/inet.h>
#include <netinet/tcp.h>
#include <signal.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>
#include <unistd.h>

enum { BLOCK_BYTES = 4 << 20, SMALL_BYTES = 64, MOST_SAMPLES = 100000 };
static struct {
    uint32_t up, down;
    char bytes[BLOCK_BYTES];
} request;
static const size_t HEADER_BYTES = sizeof request - BLOCK_BYTES;

static bool put(int connection, const void *bytes, size_t size) {
    return send(connection, bytes, size, MSG_NOSIGNAL) == (ssize_t)size;
}

static bool get(int connection, void *bytes, size_t size) {
    return recv(connection, bytes, size, MSG_WAITALL) == (ssize_t)size;
}

static int without_delay(int connection) {
    setsockopt(connection, IPPROTO_TCP, TCP_NODELAY, &(int){1}, sizeof(int));
    return connection;
}

static int serve(struct sockaddr_in address) {
    int listener = socket(AF_INET, SOCK_STREAM, 0);
    if (bind(listener, (struct sockaddr *)&address, sizeof address) || listen(listener, 16))
        return perror("cannot listen"), 1;
    signal(SIGCHLD, SIG_IGN);
    for (;;) {
        int connection = without_delay(accept(listener, NULL, NULL));
        if (!fork()) {
            while (get(connection, &request, HEADER_BYTES) && request.up <= BLOCK_BYTES &&
                   request.down <= BLOCK_BYTES && get(connection, request.bytes, request.up) &&
                   put(connection, request.bytes, request.down))
                continue;
            return 0;
        }
        close(connection);
    }
}

static double now_s(void) {
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return now.tv_sec + now.tv_nsec / 1e9;
}

static int ascending(const void *left, const void *right) {
    return (*(const double *)left > *(const double *)right) -
           (*(const double *)left < *(const double *)right);
}

static double median_s(int connection, uint32_t up, uint32_t down, double seconds) {
    static double samples[MOST_SAMPLES];
    size_t count = 0;
    request.up = up, request.down = down;
    double began = now_s(), end = began + seconds;
    do {
        if (!put(connection, &request, HEADER_BYTES + up) || !get(connection, request.bytes, down))
            exit(1);
        double ended = now_s();
        samples[count++] = ended - began;
        began = ended;
    } while (began < end && count < MOST_SAMPLES);
    qsort(samples, count, sizeof *samples, ascending);
    return samples[count / 2];
}

static int measure(struct sockaddr_in address, double seconds) {
    int connection = without_delay(socket(AF_INET, SOCK_STREAM, 0));
    double began = now_s();
    if (connect(connection, (struct sockaddr *)&address, sizeof address))
        return 1;
    median_s(connection, 1, 1, 0);
    printf("{\"connect_ms\": %f", (now_s() - began) * 1e3);
    printf(", \"round_trip_us\": %f", median_s(connection, SMALL_BYTES, SMALL_BYTES, seconds) * 1e6);
    printf(", \"to_server_mb_s\": %f", BLOCK_BYTES / median_s(connection, BLOCK_BYTES, 1, seconds) / 1e6);
    printf(", \"from_server_mb_s\": %f}\n",
           BLOCK_BYTES / median_s(connection, 1, BLOCK_BYTES, seconds) / 1e6);
    return 0;
}

static struct sockaddr_in address_of(const char *host, const char *port) {
    return (struct sockaddr_in){AF_INET, htons(atoi(port)), {inet_addr(host)}, {0}};
}

int main(int count, char **arguments) {
    if (count == 3 && !strcmp(arguments[1], "serve"))
        return serve(address_of("127.0.0.1", arguments[2]));
    if (count == 5 && !strcmp(arguments[1], "measure"))
        return measure(address_of(arguments[2], arguments[3]), atof(arguments[4]));
    fputs("usage: tunnel_load serve PORT | tunnel_load measure HOST PORT SECONDS\n", stderr);
    return 2;
}
