/* Utilisation, and the readings that follow it. */
#include "nvml.h"

enum { IDLE_CELSIUS = 33, BUSY_CELSIUS = 71, IDLE_CLOCK_MHZ = 300, SENSOR_GPU = 0 };
enum { GPU_UTILIZATION_SAMPLES = 1, VALUE_TYPE_UNSIGNED_INT = 1 };
enum { CODEC_PERIOD_US = 167000, NARROWEST_HBM_BITS = 4096 };

API nvmlReturn_t nvmlDeviceGetUtilizationRates(nvmlDevice_t device, nvmlUtilization_t *rates) {
    FIND_UNDIVIDED_CARD(rates);
    *rates = (nvmlUtilization_t){.gpu = card->utilization_percent};
    return NVML_SUCCESS;
}

/* Nothing here encodes or decodes video. */
API nvmlReturn_t nvmlDeviceGetEncoderUtilization(nvmlDevice_t device, unsigned *percent,
                                                 unsigned *period_us) {
    FIND_UNDIVIDED_CARD(percent && period_us);
    *percent = 0;
    *period_us = CODEC_PERIOD_US;
    return NVML_SUCCESS;
}

API nvmlReturn_t nvmlDeviceGetDecoderUtilization(nvmlDevice_t device, unsigned *percent,
                                                 unsigned *period_us) {
    return nvmlDeviceGetEncoderUtilization(device, percent, period_us);
}

/* nvmlSample_t, with the member of its union that utilisation uses. */
struct sample {
    unsigned long long time_us;
    unsigned percent;
};

/* Oldest first. With no buffer, the count is the most that there can be. */
API nvmlReturn_t nvmlDeviceGetSamples(nvmlDevice_t device, int type, unsigned long long since_us,
                                      int *value_type, unsigned *count, struct sample *samples) {
    FIND_UNDIVIDED_CARD(value_type && count);
    if (type != GPU_UTILIZATION_SAMPLES)
        return NVML_ERROR_NOT_SUPPORTED;
    *value_type = VALUE_TYPE_UNSIGNED_INT;
    unsigned room = samples ? *count : 0;
    *count = samples ? 0 : SAMPLE_HISTORY;
    machine_lock();
    for (unsigned age = 0; age < SAMPLE_HISTORY && *count < room; age++) {
        unsigned sample = (machine->sample_count + age) % SAMPLE_HISTORY;
        if (machine->sample_times_us[sample] > since_us)
            samples[(*count)++] =
                (struct sample){machine->sample_times_us[sample], card->samples_percent[sample]};
    }
    machine_unlock();
    return *count ? NVML_SUCCESS : NVML_ERROR_NOT_FOUND;
}

API nvmlReturn_t nvmlDeviceGetTemperature(nvmlDevice_t device, int sensor, unsigned *celsius) {
    FIND_CARD(celsius && sensor == SENSOR_GPU);
    *celsius = by_load(card, IDLE_CELSIUS, BUSY_CELSIUS);
    return NVML_SUCCESS;
}

API nvmlReturn_t nvmlDeviceGetTemperatureV(nvmlDevice_t device, nvmlTemperature_v1_t *reading) {
    FIND_CARD(reading);
    if (reading->version != NVML_VERSION_OF(nvmlTemperature_v1_t, 1))
        return NVML_ERROR_ARGUMENT_VERSION_MISMATCH;
    return nvmlDeviceGetTemperature(device, reading->sensorType, (unsigned *)&reading->temperature);
}

QUERY(nvmlDeviceGetPowerUsage, unsigned,
      by_load(card, card->spec.idle_watts * 1000, card->spec.limit_watts * 1000))
QUERY(nvmlDeviceGetTotalEnergyConsumption, unsigned long long, card->energy_mj)
QUERY(nvmlDeviceGetPcieReplayCounter, unsigned, 0)
QUERY(nvmlDeviceGetPowerManagementLimit, unsigned, card->spec.limit_watts * 1000)
QUERY(nvmlDeviceGetPowerManagementDefaultLimit, unsigned, card->spec.limit_watts * 1000)
QUERY(nvmlDeviceGetEnforcedPowerLimit, unsigned, card->spec.limit_watts * 1000)
QUERY(nvmlDeviceGetPowerManagementMode, int, true)
QUERY(nvmlDeviceGetPerformanceState, int, 0)
QUERY(nvmlDeviceGetPowerState, int, 0)
QUERY(nvmlDeviceGetCurrentClocksEventReasons, unsigned long long,
      !card->utilization_percent) /* bit 0: idle */
QUERY(nvmlDeviceGetCurrentClocksThrottleReasons, unsigned long long, !card->utilization_percent)

API nvmlReturn_t nvmlDeviceGetMaxClockInfo(nvmlDevice_t device, unsigned clock, unsigned *mhz) {
    FIND_CARD(mhz && clock <= NVML_CLOCK_VIDEO);
    if (clock == NVML_CLOCK_VIDEO)
        return NVML_ERROR_NOT_SUPPORTED;
    *mhz = clock == NVML_CLOCK_MEM ? card->spec.memory_clock_mhz : card->spec.sm_clock_mhz;
    return NVML_SUCCESS;
}

API nvmlReturn_t nvmlDeviceGetClockInfo(nvmlDevice_t device, unsigned clock, unsigned *mhz) {
    TRY(nvmlDeviceGetMaxClockInfo(device, clock, mhz));
    if (clock != NVML_CLOCK_MEM && !machine->cards[device->card].utilization_percent)
        *mhz = IDLE_CLOCK_MHZ;
    return NVML_SUCCESS;
}

/* The call succeeds and each field carries its own answer, as on a card that lacks the field. */
API nvmlReturn_t nvmlDeviceGetFieldValues(nvmlDevice_t device, int count, nvmlFieldValue_t *fields) {
    FIND_CARD(fields && count > 0);
    for (nvmlFieldValue_t *field = fields; field < fields + count; field++) {
        field->nvmlReturn = NVML_ERROR_NOT_SUPPORTED;
        if (field->fieldId == NVML_FI_DEV_MEMORY_TEMP && card->spec.memory_bus_bits >= NARROWEST_HBM_BITS)
            *field = (nvmlFieldValue_t){.fieldId = field->fieldId,
                                        .valueType = VALUE_TYPE_UNSIGNED_INT,
                                        .value = by_load(card, IDLE_CELSIUS, BUSY_CELSIUS)};
    }
    return NVML_SUCCESS;
}
