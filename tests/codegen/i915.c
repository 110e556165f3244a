/* Stands for Linux's driver of an Intel GPU, so that Mesa compiles for the chip whose PCI number is in INTEL_GPU_ID.
 * It is preloaded, answers what Mesa asks as it opens a device, and runs nothing. /dev/zero is the GPU's node. */

#include <errno.h>
#include <stdarg.h>
#include <stdlib.h>
#include <string.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <i915_drm.h>
#include <xf86drm.h>

static drmDevicePtr gpu(void) {
  static char *nodes[DRM_NODE_MAX] = {[DRM_NODE_RENDER] = "/dev/zero"};
  static drmPciBusInfo bus;
  static drmPciDeviceInfo pci = {.vendor_id = 0x8086, .revision_id = 8};
  static drmDevice device = {nodes, 1 << DRM_NODE_RENDER, DRM_BUS_PCI, {.pci = &bus}, {.pci = &pci}};
  pci.device_id = strtol(getenv("INTEL_GPU_ID"), NULL, 16);
  return &device;
}

int drmGetDevices2(uint32_t flags, drmDevicePtr devices[], int room) {
  if (devices) devices[0] = gpu();
  return 1;
}

int drmGetDevice2(int file, uint32_t flags, drmDevicePtr *device) {
  *device = gpu();
  return 0;
}

drmVersionPtr drmGetVersion(int file) {
  static drmVersion version = {.name_len = 4, .name = "i915"};
  return &version;
}

void drmFreeDevices(drmDevicePtr devices[], int count) {}
void drmFreeDevice(drmDevicePtr *device) {}
void drmFreeVersion(drmVersionPtr version) {}

/* One slice of four cores, one engine, and memory on the host and on the card. */
static void answer(struct drm_i915_query_item *item) {
  static const struct {
    struct drm_i915_query_topology_info head;
    uint8_t masks[10];
  } topology = {{0, 1, 4, 16, 1, 1, 2, 2}, {1, 15, 255, 0, 255, 0, 255, 0, 255, 0}};
  static const struct {
    struct drm_i915_query_engine_info head;
    struct drm_i915_engine_info render;
  } engines = {{1}};
  static const struct {
    struct drm_i915_query_memory_regions head;
    struct drm_i915_memory_region_info regions[2];
  } memory = {{2}, {{{I915_MEMORY_CLASS_SYSTEM}, 0, 8ull << 30}, {{I915_MEMORY_CLASS_DEVICE}, 0, 8ull << 30}}};

  const void *from = &topology;
  switch (item->query_id) {
  case DRM_I915_QUERY_TOPOLOGY_INFO:
  case DRM_I915_QUERY_GEOMETRY_SUBSLICES: item->length = sizeof topology; break;
  case DRM_I915_QUERY_ENGINE_INFO: from = &engines, item->length = sizeof engines; break;
  case DRM_I915_QUERY_MEMORY_REGIONS: from = &memory, item->length = sizeof memory; break;
  default: item->length = -EINVAL; return;
  }
  if (item->data_ptr) memcpy((void *)item->data_ptr, from, item->length);
}

int ioctl(int file, unsigned long request, ...) {
  static _Atomic uint32_t handles;
  va_list rest;
  va_start(rest, request);
  void *data = va_arg(rest, void *);
  va_end(rest);
  if (_IOC_TYPE(request) != DRM_IOCTL_BASE) return syscall(SYS_ioctl, file, request, data);

  switch ((uint32_t)request) {
  case DRM_IOCTL_I915_QUERY:
    answer((void *)((struct drm_i915_query *)data)->items_ptr);
    break;
  case DRM_IOCTL_I915_GEM_CONTEXT_GETPARAM:
    ((struct drm_i915_gem_context_param *)data)->value = 1ull << 48; /* The size of the address space. */
    break;
  case DRM_IOCTL_I915_GETPARAM:
    *((drm_i915_getparam_t *)data)->value = 7; /* Every ability is there, in a recent version. */
    break;
  case DRM_IOCTL_GET_CAP:
    ((struct drm_get_cap *)data)->value = 1;
    break;
  case DRM_IOCTL_I915_GEM_CREATE:
  case DRM_IOCTL_I915_GEM_CREATE_EXT:
    ((struct drm_i915_gem_create *)data)->handle = ++handles;
    break;
  case DRM_IOCTL_SYNCOBJ_CREATE:
  case DRM_IOCTL_I915_GEM_CONTEXT_CREATE:
  case DRM_IOCTL_I915_GEM_CONTEXT_CREATE_EXT:
    *(uint32_t *)data = ++handles;
  }
  return 0;
}
