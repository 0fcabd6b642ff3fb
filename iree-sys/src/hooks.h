// Where IREE calls into knok-run. build/patches.rs adds the calls, and the runtime crate sets all
// of these before it creates any IREE object.
#ifndef KNOK_HOOKS_H_
#define KNOK_HOOKS_H_

#include "iree/base/threading/thread.h"
#include "iree/hal/api.h"

struct iree_hal_local_executable_t;
struct iree_hal_executable_dispatch_state_v0_t;

// Each is called on the thread that entered a VM context.
typedef struct knok_hooks_t {
  // The size of that context's thread pool.
  size_t (*threads)(void);
  // Asked by the VM at each branch.
  bool (*is_interrupted)(void);
  // Runs all workgroups of a CPU dispatch.
  iree_status_t (*run_workgroups)(struct iree_hal_local_executable_t* executable, size_t ordinal,
                                  const struct iree_hal_executable_dispatch_state_v0_t* state,
                                  iree_byte_span_t local_memory);
  // In place of iree_hal_command_buffer_dispatch.
  iree_status_t (*dispatch)(iree_hal_command_buffer_t* command_buffer,
                            iree_hal_executable_t* executable,
                            iree_hal_executable_function_t function,
                            iree_hal_dispatch_config_t config, iree_const_byte_span_t constants,
                            iree_hal_buffer_ref_list_t bindings, iree_hal_dispatch_flags_t flags);
  // The command buffer that gets a fill, an update or a copy.
  iree_hal_command_buffer_t* (*transfer)(iree_hal_command_buffer_t* command_buffer);
  // Before a command buffer is submitted, to run after the fence.
  iree_status_t (*submit)(iree_hal_fence_t* wait_fence);
} knok_hooks_t;

extern knok_hooks_t knok_hooks;

#endif
