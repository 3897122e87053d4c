#include "nvml/activity.h"

#include <unistd.h>

#include "core/ledger.h"
#include "nvml/self.h"

enum { UTILIZATION_SAMPLES = 1, MAX_SAMPLES = 512 };

struct sample {
    unsigned long long time_us;
    union {
        unsigned percent;
        unsigned long long widest;
    };
};

/* Only the housekeeping thread comes here. */
static struct sample samples[MAX_SAMPLES];
static nvmlProcessUtilizationSample_t processes[MAX_PROCESSES];

static unsigned read_samples(int card, int64_t since_ns) {
    nvmlDevice_t device = self_device(card);
    unsigned count = MAX_SAMPLES;
    int value_type;
    if (!device ||
        driver.nvmlDeviceGetSamples(device, UTILIZATION_SAMPLES, (unsigned long long)(since_ns / US),
                                    &value_type, &count, samples) != NVML_SUCCESS)
        return 0;
    return MIN(count, (unsigned)MAX_SAMPLES);
}

int64_t activity_period_start_ns(int card, int64_t time_ns) {
    int64_t start_ns = 0;
    for (unsigned i = 0, count = read_samples(card, time_ns - 2 * SECOND); i < count; i++)
        if ((int64_t)samples[i].time_us * US <= time_ns)
            start_ns = MAX(start_ns, (int64_t)samples[i].time_us * US);
    return start_ns ?: time_ns / US * US;
}

/* Drivers 535 to 565 list a container's processes by their PIDs there, yet keep the node's in the samples.
 * Taken for a neighbour's, all of our own time would be refunded. */
static void doubt_names(int card, struct activity *activity) {
    static bool ever_named;
    ever_named |= activity->own_ns || activity->siblings_ns;
    if (ever_named || self_nvml_pid() != (unsigned)getpid())
        return;
    enum company company = self_company(card);
    activity->neighbours_ns = 0;
    activity->own_ns = company == COMPANY_NONE ? activity->busy_ns : 0;
    activity->hides_neighbour = company == COMPANY_UNLISTED;
}

static void split_by_process(int card, struct activity *activity) {
    unsigned count = MAX_PROCESSES;
    unsigned long long since_us = (unsigned long long)((activity->until_ns - activity->length_ns) / US);
    if (!self_nvml_pid() || driver.nvmlDeviceGetProcessUtilization(self_device(card), processes, &count,
                                                                   since_us) != NVML_SUCCESS)
        return;
    for (unsigned i = 0; i < MIN(count, (unsigned)MAX_PROCESSES); i++) {
        if (!processes[i].pid || processes[i].smUtil > 100)
            continue;
        int64_t used_ns = activity->length_ns * processes[i].smUtil / 100;
        if (processes[i].pid == self_nvml_pid())
            activity->own_ns += used_ns;
        else if (ledger_has_nvml_pid(processes[i].pid))
            activity->siblings_ns += used_ns;
        else
            activity->neighbours_ns += used_ns;
    }
    activity->own_ns = MIN(activity->own_ns, activity->busy_ns);
}

bool activity_since(int card, int64_t since_ns, struct activity *activity) {
    *activity = (struct activity){.until_ns = since_ns};
    int64_t percents = 0;
    for (unsigned i = 0, count = read_samples(card, since_ns); i < count; i++) {
        if ((int64_t)samples[i].time_us * US > since_ns) {
            activity->until_ns = MAX(activity->until_ns, (int64_t)samples[i].time_us * US);
            percents += MIN(samples[i].percent, 100);
            activity->periods++;
        }
    }
    if (!activity->periods)
        return false;
    activity->length_ns = activity->until_ns - since_ns;
    activity->busy_ns = activity->length_ns / 100 * percents / activity->periods;
    split_by_process(card, activity);
    doubt_names(card, activity);
    return true;
}
