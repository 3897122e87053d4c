#include "elastic/link.h"

#include <errno.h>
#include <inttypes.h>
#include <poll.h>
#include <stddef.h>
#include <stdio.h>
#include <string.h>
#include <sys/eventfd.h>
#include <sys/socket.h>
#include <sys/un.h>
#include <unistd.h>

#include "core/process.h"
#include "core/share.h"
#include "core/units.h"

/* A busy program's size changes all the time. */
#define SIZE_PERIOD_NS SECOND

static _Atomic int agent = -1, bell = -1;
static unsigned orders_taken, orders_reported;
static struct report reported; /* its phase is NULL until this connection has had one */
static int64_t reported_at_ns;

static void hang_up(void) {
    int old = atomic_exchange(&agent, -1);
    if (old >= 0)
        close(old);
    orders_taken = 0;
    reported.phase = NULL;
}

/* A child that kept the socket would keep its parent's turn alive. */
IN_FORKED_CHILD() {
    hang_up();
    if (bell >= 0)
        close(bell);
    bell = -1;
}

bool link_open(void) {
    if (bell < 0)
        bell = eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK);
    return bell >= 0;
}

void link_interrupt(void) {
    eventfd_write(bell, 1);
}

static bool dial(void) {
    struct sockaddr_un address = {.sun_family = AF_UNIX};
    size_t length = strlen(strcpy(address.sun_path, share.first.agent_address));
    if (address.sun_path[0] == '@')
        address.sun_path[0] = '\0';
    agent = socket(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC | SOCK_NONBLOCK, 0);
    if (connect(agent, (struct sockaddr *)&address, offsetof(struct sockaddr_un, sun_path) + length))
        hang_up();
    return agent >= 0;
}

static bool is_news(const struct report *report) {
    return report->phase != reported.phase || report->hazard != reported.hazard ||
           report->asks != reported.asks || !report->rested_ns != !reported.rested_ns ||
           orders_taken != orders_reported ||
           (report->memory_mib != reported.memory_mib && now_ns() - reported_at_ns > SIZE_PERIOD_NS);
}

void link_report(const struct report *report) {
    if ((agent < 0 && !dial()) || !is_news(report))
        return;
    char text[384];
    int length = snprintf(text, sizeof text,
                          "{\"version\":1,\"orders\":%u,\"phase\":\"%s\",\"asks\":%s,\"waited_ms\":%" PRId64
                          ",\"rested_ms\":%" PRId64 ",\"memory_mib\":%" PRIu64
                          ",\"hazard\":\"%s\",\"memory_variable\":\"%s\",\"compute_variable\":\"%s\"}",
                          orders_taken, report->phase, report->asks ? "true" : "false",
                          report->waited_ns / MS, report->rested_ns / MS, report->memory_mib, report->hazard,
                          report->memory_variable, report->compute_variable);
    if (send(agent, text, (size_t)length, MSG_NOSIGNAL) == length) {
        reported = *report;
        reported_at_ns = now_ns();
        orders_reported = orders_taken;
    } else if (errno != EAGAIN) {
        hang_up();
    }
}

static struct order parse(const char *text) {
    struct order order = {.kind = strcmp(text, "go") ? NO_ORDER : ORDER_GO};
    if (sscanf(text, "park %" SCNu64, &order.most_mib) == 1)
        order.kind = ORDER_PARK;
    else if (sscanf(text, "park-now %" SCNu64, &order.most_mib) == 1)
        order.kind = ORDER_PARK_NOW;
    return order;
}

struct order link_await_order(int64_t patience_ns) {
    struct pollfd watched[] = {{.fd = agent, .events = POLLIN}, {.fd = bell, .events = POLLIN}};
    char text[64] = "";
    eventfd_t rings;
    poll(watched, COUNT_OF(watched), (int)(patience_ns / MS));
    if (watched[1].revents)
        eventfd_read(bell, &rings);
    if (!watched[0].revents)
        return (struct order){.kind = NO_ORDER};
    /* An order from an agent that has since hung up may be of any age: this process may have been stopped. */
    if (watched[0].revents != POLLIN || recv(agent, text, sizeof text - 1, 0) <= 0) {
        hang_up();
        return (struct order){.kind = NO_ORDER};
    }
    orders_taken++;
    return parse(text);
}
