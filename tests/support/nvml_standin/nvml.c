/* A stand-in for libnvidia-ml.so.1. Struct layouts follow the Python binding's. */
#include <stdlib.h>

#include "state.h"

#define ANSWER(function, value) { ENTER(gpu, function); *out = value; return OK; }

int nvmlInitWithFlags(unsigned flags) {
    node->inits++;
    while (node->init_hangs) pause();
    return node->driver_error;
}
int nvmlInit_v2(void) { return nvmlInitWithFlags(0); }
int nvmlShutdown(void) { node->shutdowns++; return OK; }
const char *nvmlErrorString(int code) { return "stand-in error"; }
int nvmlSystemGetDriverVersion(char *out, unsigned size) { snprintf(out, size, DRIVER); return OK; }
int nvmlDeviceGetCount_v2(unsigned *out) { *out = node->gpu_count; return node->driver_error; }

int nvmlDeviceGetHandleByIndex_v2(unsigned index, Gpu **out) {
    if (index >= node->gpu_count) return INVALID;
    Gpu *gpu = &node->gpus[index];
    ANSWER(nvmlDeviceGetHandleByIndex_v2, gpu)
}
int nvmlDeviceGetUUID(Gpu *gpu, char *out, unsigned size) {
    if ((size_t)gpu & 1) { /* a MIG instance */
        snprintf(out, size, "MIG-aaaaaaaa-2222-3333-4444-%012d", (int)((Gpu *)((char *)gpu - 1) - node->gpus));
        return OK;
    }
    ENTER(gpu, nvmlDeviceGetUUID);
    snprintf(out, size, "%s", gpu->uuid);
    return OK;
}
int nvmlDeviceGetName(Gpu *gpu, char *out, unsigned size) {
    ENTER(gpu, nvmlDeviceGetName);
    snprintf(out, size, "%s", gpu->name);
    return OK;
}
typedef struct { char legacy[16]; unsigned domain, bus, device, id, subsystem; char bus_id[32]; } Pci;
int nvmlDeviceGetPciInfo_v3(Gpu *gpu, Pci *out) {
    ENTER(gpu, nvmlDeviceGetPciInfo_v3);
    sprintf(out->bus_id, "00000000:00:%02X.0", 6 + (int)(gpu - node->gpus));
    return OK;
}
int nvmlDeviceGetMinorNumber(Gpu *gpu, unsigned *out) ANSWER(nvmlDeviceGetMinorNumber, gpu->minor_number)

/* Under MIG, a GPU has one instance, in the second of its slots. */
int nvmlDeviceGetMigMode(Gpu *gpu, unsigned *out, unsigned *pending) ANSWER(nvmlDeviceGetMigMode, gpu->mig)
int nvmlDeviceGetMaxMigDeviceCount(Gpu *gpu, unsigned *out) { *out = 7; return OK; }
int nvmlDeviceGetMigDeviceHandleByIndex(Gpu *gpu, unsigned slot, char **out) {
    *out = (char *)gpu + 1;
    return slot == 1 ? OK : 6;
}
enum { SLICE_MIB = 33280, SLICE_MULTIPROCESSORS = 32 };
typedef struct { unsigned multiprocessors, others[7]; u64 mib; } Attributes;
int nvmlDeviceGetAttributes_v2(Gpu *gpu, Attributes *out) {
    *out = (Attributes){SLICE_MULTIPROCESSORS, {0}, SLICE_MIB};
    return (size_t)gpu & 1 ? OK : UNSUPPORTED;
}

int nvmlDeviceGetEncoderUtilization(Gpu *gpu, unsigned *out, unsigned *period)
    ANSWER(nvmlDeviceGetEncoderUtilization, gpu->encoder_percent)
int nvmlDeviceGetDecoderUtilization(Gpu *gpu, unsigned *out, unsigned *period)
    ANSWER(nvmlDeviceGetDecoderUtilization, gpu->decoder_percent)
int nvmlDeviceGetPcieReplayCounter(Gpu *gpu, unsigned *out) ANSWER(nvmlDeviceGetPcieReplayCounter, gpu->pcie_replays)
int nvmlDeviceGetCurrPcieLinkWidth(Gpu *gpu, unsigned *out) ANSWER(nvmlDeviceGetPcieReplayCounter, gpu->pcie_lanes)
int nvmlDeviceGetMaxPcieLinkWidth(Gpu *gpu, unsigned *out) ANSWER(nvmlDeviceGetPcieReplayCounter, gpu->pcie_most_lanes)
int nvmlDeviceGetCurrPcieLinkGeneration(Gpu *gpu, unsigned *out)
    ANSWER(nvmlDeviceGetPcieReplayCounter, gpu->pcie_generation)
int nvmlDeviceGetUtilizationRates(Gpu *gpu, unsigned out[2]) {
    ENTER(gpu, nvmlDeviceGetUtilizationRates);
    if (gpu->mig) return UNSUPPORTED;
    out[0] = gpu->utilization;
    out[1] = gpu->memory_utilization;
    return OK;
}
int nvmlDeviceGetMemoryInfo(Gpu *gpu, u64 out[3]) {
    if ((size_t)gpu & 1) { out[0] = (u64)SLICE_MIB << 20; return OK; }
    ENTER(gpu, nvmlDeviceGetMemoryInfo);
    if (gpu->unified_memory) return UNSUPPORTED;
    out[0] = whole(gpu->memory_total);
    out[2] = whole(gpu->memory_used + gpu->memory_reserved);
    out[1] = out[0] - out[2];
    return OK;
}
typedef struct { unsigned version; u64 total, reserved, free, used; } Memory;
int nvmlDeviceGetMemoryInfo_v2(Gpu *gpu, Memory *out) {
    ENTER(gpu, nvmlDeviceGetMemoryInfo_v2);
    if (gpu->unified_memory) return UNSUPPORTED;
    out->total = whole(gpu->memory_total);
    out->reserved = gpu->memory_reserved;
    out->used = whole(gpu->memory_used);
    out->free = out->total - out->reserved - out->used;
    return OK;
}

int nvmlDeviceGetTemperature(Gpu *gpu, int sensor, unsigned *out)
    ANSWER(nvmlDeviceGetTemperature, gpu->temperature)
int nvmlDeviceGetTemperatureV(Gpu *gpu, int out[3]) {
    ENTER(gpu, nvmlDeviceGetTemperatureV);
    out[2] = gpu->temperature;
    return OK;
}
int nvmlDeviceGetPowerUsage(Gpu *gpu, unsigned *out) ANSWER(nvmlDeviceGetPowerUsage, gpu->power_mw)
int nvmlDeviceGetEnforcedPowerLimit(Gpu *gpu, unsigned *out)
    ANSWER(nvmlDeviceGetEnforcedPowerLimit, gpu->power_limit_mw)
int nvmlDeviceGetPowerManagementLimit(Gpu *gpu, unsigned *out)
    ANSWER(nvmlDeviceGetPowerManagementLimit, gpu->power_limit_mw)
int nvmlDeviceGetTotalEnergyConsumption(Gpu *gpu, u64 *out)
    ANSWER(nvmlDeviceGetTotalEnergyConsumption, whole(gpu->energy_mj))
int nvmlDeviceGetClockInfo(Gpu *gpu, int clock, unsigned *out)
    ANSWER(nvmlDeviceGetClockInfo, clock == 2 ? gpu->memory_clock_mhz : gpu->sm_clock_mhz)
int nvmlDeviceGetMaxClockInfo(Gpu *gpu, int clock, unsigned *out)
    ANSWER(nvmlDeviceGetMaxClockInfo, clock == 2 ? gpu->max_memory_clock_mhz : gpu->max_sm_clock_mhz)
int nvmlDeviceGetCurrentClocksEventReasons(Gpu *gpu, u64 *out)
    ANSWER(nvmlDeviceGetCurrentClocksEventReasons, whole(gpu->throttle_reasons))
int nvmlDeviceGetCurrentClocksThrottleReasons(Gpu *gpu, u64 *out)
    ANSWER(nvmlDeviceGetCurrentClocksThrottleReasons, whole(gpu->throttle_reasons))
int nvmlDeviceGetViolationStatus(Gpu *gpu, int policy, u64 out[2]) {
    ENTER(gpu, nvmlDeviceGetViolationStatus);
    out[1] = policy == 0 ? gpu->power_cap_ns : policy == 1 ? gpu->thermal_ns : 0;
    return OK;
}
int nvmlDeviceGetTotalEccErrors(Gpu *gpu, int uncorrected, int aggregate, u64 *out)
    ANSWER(nvmlDeviceGetTotalEccErrors, whole(uncorrected ? gpu->ecc_uncorrected : gpu->ecc_corrected))
int nvmlDeviceGetRemappedRows(Gpu *gpu, unsigned *correctable, unsigned *uncorrectable, unsigned *pending,
                              unsigned *failed) {
    ENTER(gpu, nvmlDeviceGetRemappedRows);
    *correctable = gpu->rows_correctable;
    *uncorrectable = gpu->rows_uncorrectable;
    *pending = gpu->remap_pending;
    *failed = gpu->remap_failed;
    return OK;
}
int nvmlDeviceGetPcieThroughput(Gpu *gpu, int receive, unsigned *out)
    ANSWER(nvmlDeviceGetPcieThroughput, (receive ? gpu->pcie_receive_mib : gpu->pcie_transmit_mib) * 1048.576)
int nvmlDeviceGetNvLinkState(Gpu *gpu, unsigned link, unsigned *out) {
    ENTER(gpu, nvmlDeviceGetNvLinkState);
    *out = 1;
    return link < gpu->nvlinks ? OK : UNSUPPORTED;
}
int nvmlDeviceGetNvLinkErrorCounter(Gpu *gpu, unsigned link, int counter, u64 *out) {
    ENTER(gpu, nvmlDeviceGetNvLinkState);
    *out = counter == 0 ? gpu->nvlink_replay : counter == 1 ? gpu->nvlink_recovery : counter == 2 ? gpu->nvlink_crc : 0;
    return link < gpu->nvlinks && gpu->nvlink_generation == 3 ? OK : UNSUPPORTED;
}

typedef struct { unsigned pid; u64 bytes; unsigned gpu_instance, compute_instance; } Process;
static int list_processes(Gpu *gpu, unsigned *count, void *out, size_t stride) {
    unsigned room = *count, held = gpu->process_count;
    *count = held;
    if (held > room) return TOO_SMALL;
    for (unsigned i = 0; i < held; i++)
        *(Process *)((char *)out + i * stride) =
            (Process){gpu->pids[i], gpu->unified_memory ? ~0ULL : whole(gpu->process_bytes[i]), ~0u, ~0u};
    return OK;
}
int nvmlDeviceGetComputeRunningProcesses_v2(Gpu *gpu, unsigned *count, Process *out) {
    ENTER(gpu, nvmlDeviceGetComputeRunningProcesses_v2);
    return list_processes(gpu, count, out, sizeof(Process));
}
int nvmlDeviceGetComputeRunningProcesses_v3(Gpu *gpu, unsigned *count, Process *out) {
    ENTER(gpu, nvmlDeviceGetComputeRunningProcesses_v3);
    return list_processes(gpu, count, out, sizeof(Process) + WIDE_PROCESSES * sizeof(u64));
}

/* Only the benchmarks' peer calls these. */
int nvmlSystemGetCudaDriverVersion(int *out) { *out = 13000; return OK; }
int nvmlDeviceGetFanSpeed(Gpu *gpu, unsigned *out) { ENTER(gpu, nvmlDeviceGetFanSpeed); return UNSUPPORTED; }
int nvmlDeviceGetGraphicsRunningProcesses_v3(Gpu *gpu, unsigned *out, Process *none)
    ANSWER(nvmlDeviceGetGraphicsRunningProcesses_v3, 0)
typedef struct { unsigned pid; u64 timestamp; unsigned sm, memory, encoder, decoder; } Use;
int nvmlDeviceGetProcessUtilization(Gpu *gpu, Use *out, unsigned *count, u64 since) {
    *count = 1;
    if (!out) return TOO_SMALL;
    ANSWER(nvmlDeviceGetProcessUtilization, ((Use){gpu->pids[0], 0, gpu->utilization, gpu->memory_utilization}))
}

typedef struct {
    unsigned id, scope;
    long long timestamp, latency;
    int type, code;
    union { unsigned narrow; u64 wide; } value;
} Field;
#define FIELD(id, value) case id: take(FIELD_LATENCY_##id); type = FIELD_TYPE_##id; answer = value; break;
static int read_field(Gpu *gpu, Field *field) {
    int type = 3;
    double answer;
    unsigned id = field->id;
    if (id >= 251 && id <= 271) { /* three slowdown counters, where the driver has them, among settings */
        unsigned counter = id - FIRST_SLOWDOWN_FIELD;
        id = counter < 3 ? 269 + counter : 251;
    }
    switch (id) {
        case 251: answer = 1; break; /* a power-smoothing setting */
        FIELD(3, gpu->ecc_corrected) FIELD(4, gpu->ecc_uncorrected)
        FIELD(74, gpu->power_cap_ns) FIELD(75, gpu->thermal_ns) FIELD(76, 0) FIELD(269, gpu->thermal_ns)
        FIELD(270, gpu->hardware_thermal_ns) FIELD(271, gpu->power_brake_ns)
        FIELD(82, gpu->memory_temperature) FIELD(83, gpu->energy_mj) FIELD(185, gpu->power_mw) FIELD(190, gpu->power_limit_mw)
        FIELD(142, gpu->rows_correctable) FIELD(143, gpu->rows_uncorrectable)
        FIELD(144, gpu->remap_pending) FIELD(145, gpu->remap_failed) FIELD(230, gpu->recovery_action)
        case 138: case 139: /* KiB so far; a scope other than all ones means a single link */
            if (!gpu->nvlinks) return UNSUPPORTED;
            answer = (field->id == 138 ? gpu->nvlink_transmit_mib : gpu->nvlink_receive_mib) * 1024 * now();
            if (field->scope != ~0u) answer /= gpu->nvlinks;
            break;
        case 38: case 45: case 52: case 59: /* of all links */
            if (gpu->nvlink_generation != 3) return UNSUPPORTED;
            answer = id == 38 ? gpu->nvlink_crc : id == 45 ? 0 : id == 52 ? gpu->nvlink_replay : gpu->nvlink_recovery;
            answer *= gpu->nvlinks;
            break;
        case 161: case 162: case 163: /* of one link */
            if (gpu->nvlink_generation != 4 || field->scope >= gpu->nvlinks) return UNSUPPORTED;
            answer = id == 161 ? gpu->nvlink_replay : id == 162 ? gpu->nvlink_recovery : gpu->nvlink_crc;
            break;
        case 208: case 215:
            if (gpu->nvlink_generation != 5) return UNSUPPORTED;
            answer = (id == 208 ? gpu->nvlink_crc : gpu->nvlink_recovery) * (field->scope == ~0u ? gpu->nvlinks : 1);
            break;
        default: return UNSUPPORTED;
    }
    field->type = type;
    field->value.wide = type == 1 ? ~0ULL : whole(answer); /* a narrow value leaves junk in the other half */
    if (type == 1) field->value.narrow = answer;
    return OK;
}
int nvmlDeviceGetFieldValues(Gpu *gpu, int count, Field *fields) {
    ENTER(gpu, nvmlDeviceGetFieldValues);
    for (int i = 0; i < count; i++) fields[i].code = read_field(gpu, &fields[i]);
    return OK;
}

typedef struct { Gpu *gpu; double time; } Sample;
typedef struct { unsigned id; int code; double value; char *names[3]; } Metric;
typedef struct { unsigned version, count; Sample *older, *newer; Metric metrics[]; } Metrics;
int nvmlGpmQueryDeviceSupport(Gpu *gpu, unsigned out[2]) {
    ENTER(gpu, nvmlGpmQueryDeviceSupport);
    out[1] = gpu->gpm;
    return OK;
}
int nvmlGpmSampleAlloc(Sample **out) { *out = calloc(1, sizeof(Sample)); return OK; }
int nvmlGpmSampleFree(Sample *sample) { free(sample); return OK; }
int nvmlGpmSampleGet(Gpu *gpu, Sample *out) {
    if (!gpu->gpm) return UNSUPPORTED;
    ANSWER(nvmlGpmSampleGet, ((Sample){gpu, now()}))
}
int nvmlGpmMetricsGet(Metrics *request) {
    Gpu *gpu = request->newer->gpu;
    if (!gpu || gpu != request->older->gpu || request->newer->time - request->older->time <= 0.1) return INVALID;
    ENTER(gpu, nvmlGpmMetricsGet);
    for (Metric *metric = request->metrics; metric < request->metrics + request->count; metric++) {
        metric->code = OK;
        switch (metric->id) {
            case 1: metric->value = gpu->engine_percent; break;
            case 2: metric->value = gpu->sm_percent; break;
            case 5: metric->value = gpu->tensor_percent; break;
            case 10: metric->value = gpu->dram_percent; break;
            case 20: metric->value = gpu->pcie_transmit_mib; break;
            case 21: metric->value = gpu->pcie_receive_mib; break;
            case 60: metric->value = gpu->nvlinks ? gpu->nvlink_receive_mib : 0; break;
            case 61: metric->value = gpu->nvlinks ? gpu->nvlink_transmit_mib : 0; break;
            default: metric->code = UNSUPPORTED;
        }
    }
    return OK;
}

/* A set sees the XIDs that come after it was made, on the GPUs registered with it. */
typedef struct { unsigned next; char registered[MAX_GPUS]; } EventSet;
typedef struct { Gpu *gpu; u64 type, data; unsigned gpu_instance, compute_instance; } Event;
int nvmlEventSetCreate(EventSet **out) {
    *out = calloc(1, sizeof(EventSet));
    (*out)->next = node->xid_count;
    return OK;
}
int nvmlEventSetFree(EventSet *set) { free(set); return OK; }
int nvmlDeviceRegisterEvents(Gpu *gpu, u64 types, EventSet *set) {
    ENTER(gpu, nvmlDeviceRegisterEvents);
    set->registered[gpu - node->gpus] |= types & 8;
    return OK;
}
int nvmlEventSetWait_v2(EventSet *set, Event *out, unsigned milliseconds) {
    while (node->events_hang) pause();
    while (set->next < node->xid_count) {
        unsigned slot = set->next++ % MAX_XIDS, index = node->xid_gpus[slot];
        *out = (Event){&node->gpus[index], 8, node->xids[slot], ~0u, ~0u};
        if (set->registered[index]) return OK;
    }
    if (milliseconds) usleep(milliseconds * 1000);
    return TIMEOUT;
}
