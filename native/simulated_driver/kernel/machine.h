/* The state that a real kernel module keeps, here in one file that every process of the machine maps.
 *
 * Who is alive is told by open-file-description locks on that file: byte N for process N, and one byte for
 * each piece of memory shared between processes. Linux drops them before a parent can see its child's death,
 * so a killed process's memory is free at once, without waiting for the daemon. */
#ifndef SIMULATED_MACHINE_H
#define SIMULATED_MACHINE_H

#include <pthread.h>
#include <stdbool.h>
#include <stdint.h>
#include <sys/types.h>

#define API __attribute__((visibility("default")))
#define COUNT_OF(array) (sizeof(array) / sizeof(*(array)))
#define MIB (1ULL << 20)
#define TRY(call)                                                                                            \
    do {                                                                                                     \
        int failure_ = (call);                                                                               \
        if (failure_)                                                                                        \
            return failure_;                                                                                 \
    } while (0)

enum {
    MAX_CARDS = 64, /* with their compute instances */
    MAX_PROFILES = 8,
    GPU_INSTANCE_IDS = 15,
    MAX_PROCESSES = 1024,
    MAX_SHARES = 1024,
    MAX_LIMITS = 512,
    MAX_CGROUPS = 96, /* of one process, over all hierarchies, with their ancestors */
    FAULT_HISTORY = 256,
    QUEUE_DEPTH = 1024, /* a real launch blocks at about this backlog too */
    SAMPLE_HISTORY = 16,
};

/* Device numbers from the range that Linux sets aside for local use. Mirrored in layout.py. */
enum { CARD_MAJOR = 120, CONTROL_MINOR = 255, UVM_MAJOR = 121, CAPABILITY_MAJOR = 122 };

/* Mirrored in kernel.py. Its placements are the first multiples of `memory_slices`. */
struct mig_profile {
    char name[16];
    uint32_t kind, id, slices, memory_slices, placements, memory_mib;
    uint32_t multiprocessors, decoders, jpeg_decoders, optical_flows;
};

/* Mirrored in kernel.py. */
struct card_spec {
    char name[64], uuid[48];
    uint32_t minor, pci_bus, numa_node, pci_device_id, pci_subsystem_id, pcie_generation;
    uint32_t memory_mib, reserved_mib, context_mib, bar1_mib;
    uint32_t multiprocessors, threads_per_multiprocessor, capability_major, capability_minor, architecture;
    uint32_t sm_clock_mhz, memory_clock_mhz, memory_bus_bits, l2_cache_kib, idle_watts, limit_watts;
    uint32_t pcie_switch, nvlinks, nvswitch;
    uint32_t profile_count;
    struct mig_profile profiles[MAX_PROFILES]; /* the last is the whole card */
};

/* One process's work on one card. An item is named by its ticket: the value of `submitted` after it. */
struct queue {
    uint64_t submitted, finished;
    uint64_t submitted_ns, served_ns, sampled_ns; /* running totals of GPU time */
    uint8_t samples_percent[SAMPLE_HISTORY];
    uint64_t items[QUEUE_DEPTH]; /* until it finishes, the `served_ns` that ends it; then, when it ended */
};

/* How checkpoints of a card's processes go. All zero, they go as on a real card. */
struct checkpoint_settings {
    uint32_t mib_per_s;
    bool sparse, fail;
};

struct gpu_instance {
    bool exists;
    int card, profile;
    uint32_t start;
};

struct mig_state {
    bool enabled, pending, passed_through;
    struct gpu_instance gpu_instances[GPU_INSTANCE_IDS];
};

struct compute_instance {
    bool exists;
    int parent, gpu_id, id;
    uint32_t slices;
};

/* NVML and CUDA number them alike. */
enum compute_mode { COMPUTE_DEFAULT = 0, COMPUTE_PROHIBITED = 2, COMPUTE_EXCLUSIVE_PROCESS = 3 };

/* A card, or past `physical_count` a compute instance. */
struct card {
    struct card_spec spec;
    struct mig_state mig;
    struct compute_instance instance;
    uint64_t used_bytes;
    enum compute_mode compute_mode;

    bool lost, repair_pending;
    uint64_t volatile_ecc_errors, aggregate_ecc_errors;
    uint32_t fatal_faults; /* contexts made before the latest one are dead */
    int fatal_result;
    struct checkpoint_settings checkpoints;

    uint64_t clock_ns, slice_left_ns; /* the timeline is worked out up to clock_ns */
    uint32_t first_runnable, runnable_count;
    uint16_t runnable[MAX_PROCESSES];
    uint64_t busy_ns, sampled_busy_ns, energy_mj;
    uint32_t utilization_percent;
    uint8_t samples_percent[SAMPLE_HISTORY];
};

struct process {
    bool attached;
    uint32_t node_pid, inner_pid, cgroup_count;
    uint64_t pid_namespace;                     /* of inner_pid; 0 if unknown */
    bool holds[MAX_CARDS], monitors[MAX_CARDS]; /* since cuInit; since nvmlInit */
    uint32_t contexts[MAX_CARDS], event_sets[MAX_CARDS];
    uint64_t used_bytes[MAX_CARDS], managed_bytes[MAX_CARDS];
    uint64_t cgroups[MAX_CGROUPS];
};

/* Exported memory. It is its exporter's while that holds it, then nobody's until the last holder lets go. */
struct share {
    uint64_t serial; /* 0: unused */
    uint64_t bytes, charged_bytes;
    int card, exporter; /* -1: host memory; the exporter has let go */
};

struct cgroup_limit {
    uint64_t cgroup, soft_bytes, hard_bytes;
    int card;
};

struct fault_event {
    int card, gpu_instance; /* -1: the whole card */
    uint64_t type, data;
};

struct machine {
    pthread_mutex_t lock;
    char driver_version[32], device_folder[4096];
    int cuda_version, card_count, physical_count;
    bool device_nodes, offers_cgroup_limits;
    int process_end, share_end, limit_count; /* no entry at or past these is in use */
    uint64_t node_pid_namespace;
    uint64_t share_serial, fault_count, sample_count, sampled_at_ns;
    uint32_t fault_signal; /* a futex, raised when a fault comes or goes */
    uint64_t sample_times_us[SAMPLE_HISTORY];
    struct fault_event faults[FAULT_HISTORY];
    struct cgroup_limit limits[MAX_LIMITS];
    struct share shares[MAX_SHARES];
    struct card cards[MAX_CARDS];
    struct process processes[MAX_PROCESSES];
    struct queue queues[MAX_PROCESSES][MAX_CARDS];
};

/* Shared memory's contents lie after the state, in the same sparse file. */
#define SHARE_STRIDE (1ULL << 38)
#define SHARE_OFFSET(share) ((off_t)(((share) + 1ULL) * SHARE_STRIDE))
#define SHARE_LOCK_BYTE(share) (MAX_PROCESSES + (share))

extern struct machine *machine;
extern int machine_file;  /* holds no lock, so it can test for everyone's */
extern int liveness_file; /* holds this process's locks */
extern int own_process;

/* machine.c. Functions below that touch the state expect the lock, unless they say otherwise. */
bool machine_map(int file);
uint64_t own_pid_namespace(void); /* 0 where there is no /proc; needs no lock */
void machine_lock(void);
void machine_unlock(void);
void machine_sweep(void);
int machine_reopen(void);
bool hold_byte(int file, off_t byte, bool held);
uint64_t clock_ns(clockid_t clock);
void sleep_ns(uint64_t duration_ns);

/* attach.c */
enum node_access { NODE_OPENS, NODE_MISSING, NODE_DENIED };
bool machine_attach(void);
enum node_access open_node(const char *name, unsigned major, unsigned minor);
bool card_opens(int card);

/* accounting.c. These take the lock themselves. */
struct memory_view {
    uint64_t total_bytes, used_bytes; /* without the driver's reserve */
    bool limited;
};
bool memory_charge(int card, uint64_t bytes);
void memory_refund(int card, uint64_t bytes);
struct memory_view memory_view(int card);
int share_create(int card, uint64_t bytes, uint64_t charged_bytes);
bool share_join(int share, uint64_t serial);
void share_leave(int share);
uint64_t cgroup_used_bytes(uint64_t cgroup, int card); /* expects the lock */

/* timeline.c */
void timeline_advance(int card, uint64_t now_ns);
void timeline_push(int card, uint64_t duration_ns);
uint64_t timeline_least_wait_ns(int card, uint64_t ticket);
void timeline_rebuild(int card);
void timeline_sample(void);

static inline uint64_t min_u64(uint64_t a, uint64_t b) {
    return a < b ? a : b;
}
static inline uint64_t max_u64(uint64_t a, uint64_t b) {
    return a > b ? a : b;
}
static inline uint64_t round_up(uint64_t value, uint64_t unit) {
    return (value + unit - 1) / unit * unit;
}
static inline unsigned by_load(const struct card *card, unsigned idle, unsigned busy) {
    return idle + (busy - idle) * card->utilization_percent / 100;
}
static inline const struct mig_profile *whole_profile(const struct card *card) {
    return &card->spec.profiles[card->spec.profile_count - 1];
}
static inline uint64_t cgroup_key(dev_t device, ino_t inode) {
    return (uint64_t)device << 44 ^ inode;
}

#endif
