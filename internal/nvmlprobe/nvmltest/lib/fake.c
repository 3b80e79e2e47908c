/* A stand-in libnvidia-ml.so.1 that drives the real go-nvml binding without a GPU.
 *
 * nvmlInit reads key=value lines from the file that FAKE_NVML names; Node.Write in
 * nvmltest.go lists the keys. "gpu3.key" sets one card, and a bare "key" all of them.
 */
#define NVML_NO_UNVERSIONED_FUNC_DEFS 1
#include "nvml.h"
#include <dirent.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#define OK NVML_SUCCESS
enum { LINKS = 18, FIRST_BUS = 0x10, WHOLE_NODE = -1 };

static char knobs[1 << 16] = "\n";

static void load(void) {
  const char *path = getenv("FAKE_NVML");
  FILE *file = path ? fopen(path, "r") : NULL;
  if (!file) return;
  knobs[1 + fread(knobs + 1, 1, sizeof knobs - 2, file)] = 0;
  fclose(file);
}

/* find returns the start of a key's value, or NULL. */
static const char *find(int gpu, const char *key) {
  char line[64];
  int length = gpu == WHOLE_NODE ? snprintf(line, sizeof line, "\n%s=", key)
                                 : snprintf(line, sizeof line, "\ngpu%d.%s=", gpu, key);
  const char *found = strstr(knobs, line);
  if (found) return found + length;
  return gpu == WHOLE_NODE ? NULL : find(WHOLE_NODE, key);
}

static long long number(int gpu, const char *key, long long unset) {
  const char *value = find(gpu, key);
  return value ? atoll(value) : unset;
}

static int on(int gpu, const char *key) { return number(gpu, key, 0) != 0; }

static nvmlReturn_t text(int gpu, const char *key, const char *unset, char *out, unsigned size) {
  const char *value = find(gpu, key);
  if (!value) value = unset;
  snprintf(out, size, "%.*s", (int)strcspn(value, "\n"), value);
  return OK;
}

/* Handles live in Go pointer fields, so they keep clear of the first page. */
static nvmlDevice_t handle(int gpu) { return (nvmlDevice_t){(void *)((uintptr_t)(gpu + 1) << 16)}; }
static int idx(nvmlDevice_t d) { return (int)((uintptr_t)d.handle >> 16) - 1; }
static int count(void) { return number(WHOLE_NODE, "gpus", 0); }
static int socket_of(nvmlDevice_t d) { return 2 * idx(d) / count(); }

/* The library and the node */

nvmlReturn_t nvmlInit_v2(void) {
  for (load(); on(WHOLE_NODE, "hang") || on(WHOLE_NODE, "hang_init"); load()) usleep(20000);
  return number(WHOLE_NODE, "init", OK);
}
nvmlReturn_t nvmlShutdown(void) { return OK; }
const char *nvmlErrorString(nvmlReturn_t ret) { return ret == OK ? "Success" : "Fake Error"; }
nvmlReturn_t nvmlSystemGetDriverVersion(char *out, unsigned size) { return text(WHOLE_NODE, "driver", "580.95.05", out, size); }
nvmlReturn_t nvmlSystemGetCudaDriverVersion(int *version) { *version = number(WHOLE_NODE, "cuda", 13000); return OK; }
nvmlReturn_t nvmlDeviceGetCount_v2(unsigned *n) { *n = count(); return OK; }

/* One card */

nvmlReturn_t nvmlDeviceGetHandleByIndex_v2(unsigned gpu, nvmlDevice_t *d) {
  if ((int)gpu >= count()) return NVML_ERROR_INVALID_ARGUMENT;
  if (on(gpu, "lost")) return NVML_ERROR_GPU_IS_LOST;
  if (on(gpu, "forbidden")) return NVML_ERROR_NO_PERMISSION;
  *d = handle(gpu);
  return OK;
}
nvmlReturn_t nvmlDeviceGetName(nvmlDevice_t d, char *out, unsigned size) { return text(idx(d), "name", "Fake GPU", out, size); }
nvmlReturn_t nvmlDeviceGetUUID(nvmlDevice_t d, char *out, unsigned size) {
  snprintf(out, size, "GPU-%08x-0000-0000-0000-000000000000", idx(d));
  return OK;
}
nvmlReturn_t nvmlDeviceGetPciInfo_v3(nvmlDevice_t d, nvmlPciInfo_t *pci) {
  *pci = (nvmlPciInfo_t){.bus = FIRST_BUS + idx(d)};
  return OK;
}
nvmlReturn_t nvmlDeviceGetMinorNumber(nvmlDevice_t d, unsigned *minor) {
  *minor = on(WHOLE_NODE, "reversed_minors") ? count() - 1 - idx(d) : idx(d);
  return OK;
}
nvmlReturn_t nvmlDeviceGetCudaComputeCapability(nvmlDevice_t d, int *major, int *minor) { *major = 9, *minor = 0; return OK; }
nvmlReturn_t nvmlDeviceGetMigMode(nvmlDevice_t d, unsigned *current, unsigned *pending) {
  *current = *pending = on(idx(d), "mig");
  return OK;
}
nvmlReturn_t nvmlDeviceGetComputeMode(nvmlDevice_t d, nvmlComputeMode_t *mode) {
  *mode = on(idx(d), "prohibited") ? NVML_COMPUTEMODE_PROHIBITED : NVML_COMPUTEMODE_DEFAULT;
  return OK;
}
nvmlReturn_t nvmlDeviceGetMemoryInfo(nvmlDevice_t d, nvmlMemory_t *memory) {
  if (on(idx(d), "memory_code")) return number(idx(d), "memory_code", OK);
  if (on(idx(d), "unified")) return NVML_ERROR_NOT_SUPPORTED;
  if (on(idx(d), "mig")) return NVML_ERROR_NO_PERMISSION;
  unsigned long long total = number(idx(d), "memory_mib", 80 << 10) << 20, used = number(idx(d), "used_mib", 0) << 20;
  *memory = (nvmlMemory_t){.total = total, .free = total - used, .used = used};
  return OK;
}
static nvmlReturn_t fabric_info(nvmlDevice_t d, nvmlGpuFabricInfo_t *fabric) {
  int pending = on(idx(d), "fabric_pending");
  if (!pending && !on(idx(d), "nvswitch")) return NVML_ERROR_NOT_SUPPORTED;
  *fabric = (nvmlGpuFabricInfo_t){.state = pending ? NVML_GPU_FABRIC_STATE_IN_PROGRESS : NVML_GPU_FABRIC_STATE_COMPLETED,
                                  .status = number(idx(d), "fabric_code", OK)};
  return OK;
}
nvmlReturn_t nvmlDeviceGetGpuFabricInfo(nvmlDevice_t d, nvmlGpuFabricInfo_t *fabric) { return fabric_info(d, fabric); }
nvmlReturn_t nvmlDeviceGetGpuFabricInfoV(nvmlDevice_t d, nvmlGpuFabricInfoV_t *fabric) {
  if (fabric->version != nvmlGpuFabricInfo_v2) return NVML_ERROR_ARGUMENT_VERSION_MISMATCH;
  nvmlGpuFabricInfo_t old = {0};
  nvmlReturn_t ret = fabric_info(d, &old);
  fabric->state = old.state, fabric->status = old.status;
  return ret;
}

/* Health. A consumer card supports none of it, and leaves rubbish in the results. */

nvmlReturn_t nvmlDeviceGetTotalEccErrors(nvmlDevice_t d, nvmlMemoryErrorType_t type, nvmlEccCounterType_t counter, unsigned long long *n) {
  int consumer = on(idx(d), "consumer");
  *n = !consumer && counter == NVML_VOLATILE_ECC ? number(idx(d), type == NVML_MEMORY_ERROR_TYPE_UNCORRECTED ? "uncorrected" : "corrected", 0) : 99;
  return consumer ? NVML_ERROR_NOT_SUPPORTED : OK;
}
nvmlReturn_t nvmlDeviceGetRemappedRows(nvmlDevice_t d, unsigned *corrected, unsigned *uncorrected, unsigned *pending, unsigned *failed) {
  *corrected = *uncorrected = *pending = *failed = 1;
  if (on(idx(d), "consumer") || on(idx(d), "mig")) return NVML_ERROR_NOT_SUPPORTED;
  *corrected = 0, *uncorrected = number(idx(d), "remapped_rows", 0);
  *pending = on(idx(d), "remap_pending"), *failed = on(idx(d), "remap_failed");
  return OK;
}
/* The call succeeds even for a field that the driver does not know. */
nvmlReturn_t nvmlDeviceGetFieldValues(nvmlDevice_t d, int n, nvmlFieldValue_t *fields) {
  for (nvmlFieldValue_t *f = fields; f < fields + n; f++) {
    int known = f->fieldId == NVML_FI_DEV_GET_GPU_RECOVERY_ACTION && (on(idx(d), "advises") || on(idx(d), "recovery"));
    f->nvmlReturn = known ? OK : NVML_ERROR_NOT_SUPPORTED;
    f->valueType = NVML_VALUE_TYPE_UNSIGNED_INT;
    f->value.uiVal = known ? number(idx(d), "recovery", 0) : 1;
  }
  return OK;
}

/* Gauges. A card in MIG mode tells no utilization, and an integrated one no limit on its power. */

nvmlReturn_t nvmlDeviceGetUtilizationRates(nvmlDevice_t d, nvmlUtilization_t *rates) {
  *rates = (nvmlUtilization_t){.gpu = number(idx(d), "busy_percent", 0), .memory = 99};
  return on(idx(d), "mig") ? NVML_ERROR_NOT_SUPPORTED : OK;
}
nvmlReturn_t nvmlDeviceGetTemperature(nvmlDevice_t d, nvmlTemperatureSensors_t sensor, unsigned *celsius) {
  *celsius = number(idx(d), "celsius", 30);
  return sensor == NVML_TEMPERATURE_GPU ? OK : NVML_ERROR_INVALID_ARGUMENT;
}
nvmlReturn_t nvmlDeviceGetTemperatureV(nvmlDevice_t d, nvmlTemperature_t *t) {
  if (t->version != nvmlTemperature_v1) return NVML_ERROR_ARGUMENT_VERSION_MISMATCH;
  t->temperature = number(idx(d), "celsius", 30);
  return t->sensorType == NVML_TEMPERATURE_GPU ? OK : NVML_ERROR_INVALID_ARGUMENT;
}
nvmlReturn_t nvmlDeviceGetPowerUsage(nvmlDevice_t d, unsigned *milliwatts) { *milliwatts = number(idx(d), "milliwatts", 70000); return OK; }
nvmlReturn_t nvmlDeviceGetEnforcedPowerLimit(nvmlDevice_t d, unsigned *milliwatts) {
  *milliwatts = 700000;
  return on(idx(d), "unified") ? NVML_ERROR_NOT_SUPPORTED : OK;
}
static nvmlReturn_t clock_events(nvmlDevice_t d, unsigned long long *mask) {
  *mask = number(idx(d), "clock_events", nvmlClocksEventReasonGpuIdle);
  return OK;
}
nvmlReturn_t nvmlDeviceGetCurrentClocksEventReasons(nvmlDevice_t d, unsigned long long *mask) { return clock_events(d, mask); }
nvmlReturn_t nvmlDeviceGetCurrentClocksThrottleReasons(nvmlDevice_t d, unsigned long long *mask) { return clock_events(d, mask); }

/* Events: each is a file "GPU-XID-anything" in the folder FAKE_NVML.xids, and goes to whoever unlinks it. */

static uint64_t registered;

static int take_xid(nvmlEventData_t *data) {
  char path[4096];
  snprintf(path, sizeof path, "%s.xids", getenv("FAKE_NVML"));
  DIR *dir = opendir(path);
  if (!dir) return 0;
  int gpu, xid, taken = 0;
  for (struct dirent *entry; !taken && (entry = readdir(dir));)
    taken = sscanf(entry->d_name, "%d-%d-", &gpu, &xid) == 2 && registered >> gpu & 1 && unlinkat(dirfd(dir), entry->d_name, 0) == 0;
  closedir(dir);
  if (taken) *data = (nvmlEventData_t){.device = handle(gpu), .eventType = nvmlEventTypeXidCriticalError, .eventData = xid};
  return taken;
}

nvmlReturn_t nvmlEventSetCreate(nvmlEventSet_t *set) { *set = (nvmlEventSet_t){(void *)(1 << 16)}; return OK; }
nvmlReturn_t nvmlDeviceRegisterEvents(nvmlDevice_t d, unsigned long long types, nvmlEventSet_t set) {
  if (on(idx(d), "no_events")) return NVML_ERROR_NOT_SUPPORTED;
  if (types & nvmlEventTypeXidCriticalError) registered |= 1ULL << idx(d);
  return OK;
}
/* It may time out early, as the real one does when it is interrupted. */
nvmlReturn_t nvmlEventSetWait_v2(nvmlEventSet_t set, nvmlEventData_t *data, unsigned timeout_ms) {
  for (load(); on(WHOLE_NODE, "hang"); load()) usleep(20000);
  if (take_xid(data)) return OK;
  for (int gpu = 0; gpu < count(); gpu++)
    if (registered >> gpu & 1 && on(gpu, "lost")) return NVML_ERROR_GPU_IS_LOST;
  usleep(50000);
  return NVML_ERROR_TIMEOUT;
}

/* Processes: at most one a card. One that holds no memory reports "not available". */

static nvmlReturn_t processes(int gpu, int listed, unsigned *n, nvmlProcessInfo_t *out) {
  unsigned room = *n;
  *n = listed && on(gpu, "pid");
  if (room < *n) return NVML_ERROR_INSUFFICIENT_SIZE;
  unsigned long long used = number(gpu, "used_mib", 0) << 20;
  if (*n) *out = (nvmlProcessInfo_t){.pid = number(gpu, "pid", 0), .usedGpuMemory = used ? used : ~0ULL};
  return OK;
}
nvmlReturn_t nvmlDeviceGetComputeRunningProcesses_v3(nvmlDevice_t d, unsigned *n, nvmlProcessInfo_t *out) {
  return processes(idx(d), !on(idx(d), "graphics_only"), n, out);
}
nvmlReturn_t nvmlDeviceGetGraphicsRunningProcesses_v3(nvmlDevice_t d, unsigned *n, nvmlProcessInfo_t *out) {
  return processes(idx(d), 1, n, out);
}
nvmlReturn_t nvmlSystemGetProcessName(unsigned pid, char *out, unsigned size) {
  for (int gpu = 0; gpu < count(); gpu++)
    if (number(gpu, "pid", 0) == pid && find(gpu, "process")) return text(gpu, "process", "", out, size);
  return NVML_ERROR_NOT_FOUND;
}

/* Topology: each half of the cards has a socket of 64 CPUs, and each pair a PCIe switch. */

nvmlReturn_t nvmlDeviceGetCpuAffinity(nvmlDevice_t d, unsigned words, unsigned long *mask) {
  memset(mask, 0, words * sizeof *mask);
  mask[socket_of(d)] = ~0UL;
  return OK;
}
nvmlReturn_t nvmlDeviceGetMemoryAffinity(nvmlDevice_t d, unsigned words, unsigned long *mask, nvmlAffinityScope_t scope) {
  memset(mask, 0, words * sizeof *mask);
  mask[0] = 1UL << socket_of(d);
  return OK;
}
nvmlReturn_t nvmlDeviceGetTopologyCommonAncestor(nvmlDevice_t a, nvmlDevice_t b, nvmlGpuTopologyLevel_t *level) {
  if (socket_of(a) != socket_of(b)) *level = NVML_TOPOLOGY_SYSTEM;
  else *level = idx(a) / 2 == idx(b) / 2 ? NVML_TOPOLOGY_SINGLE : NVML_TOPOLOGY_NODE;
  return OK;
}
nvmlReturn_t nvmlDeviceGetP2PStatus(nvmlDevice_t a, nvmlDevice_t b, nvmlGpuP2PCapsIndex_t what, nvmlGpuP2PStatus_t *status) {
  int wired = on(WHOLE_NODE, "nvswitch") || number(idx(a), "bridge", -1) == idx(b);
  int dropped = on(idx(a), "no_p2p") || on(idx(b), "no_p2p");
  *status = what == NVML_P2P_CAPS_INDEX_NVLINK && (!wired || dropped) ? NVML_P2P_STATUS_NOT_SUPPORTED : NVML_P2P_STATUS_OK;
  return OK;
}
/* A bridge uses links 0-3, 6-9 and 12-15, as an H100 NVL does. */
nvmlReturn_t nvmlDeviceGetNvLinkState(nvmlDevice_t d, unsigned link, nvmlEnableState_t *state) {
  if (link >= LINKS) return NVML_ERROR_INVALID_ARGUMENT;
  if (on(WHOLE_NODE, "nvswitch")) *state = NVML_FEATURE_ENABLED;
  else if (link % 6 >= 4) return NVML_ERROR_NOT_SUPPORTED;
  else *state = find(idx(d), "bridge") ? NVML_FEATURE_ENABLED : NVML_FEATURE_DISABLED;
  return OK;
}
/* A switch has no address, as in a virtual machine. */
nvmlReturn_t nvmlDeviceGetNvLinkRemotePciInfo_v2(nvmlDevice_t d, unsigned link, nvmlPciInfo_t *pci) {
  if (!find(idx(d), "bridge")) return NVML_ERROR_NOT_SUPPORTED;
  *pci = (nvmlPciInfo_t){.bus = FIRST_BUS + number(idx(d), "bridge", 0)};
  return OK;
}
