// Where IREE calls into knok-run. build/patches.rs adds the calls, and the runtime crate sets all
// of these before it creates any IREE object.
#ifndef KNOK_HOOKS_H_
#define KNOK_HOOKS_H_

#include "iree/base/threading/thread.h"
#include "iree/hal/api.h"

typedef struct knok_hooks_t {
  // A new reference to the interrupt of the context that is loading an executable on this thread.
  const void* (*retain_interrupt)(void);
  void (*release_interrupt)(const void* interrupt);
  // Asked by a worker before each workgroup.
  bool (*is_interrupted)(const void* interrupt);
  // Asked by the VM, on the calling thread, at each branch.
  bool (*is_call_interrupted)(void);
  // In place of iree_hal_command_buffer_dispatch.
  iree_status_t (*dispatch)(iree_hal_command_buffer_t* command_buffer,
                            iree_hal_executable_t* executable,
                            iree_hal_executable_function_t function,
                            iree_hal_dispatch_config_t config, iree_const_byte_span_t constants,
                            iree_hal_buffer_ref_list_t bindings, iree_hal_dispatch_flags_t flags);
} knok_hooks_t;

extern knok_hooks_t knok_hooks;

#endif
