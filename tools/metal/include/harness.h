// Runs a shader's grid on one CPU thread, behind the ABI of IREE's executable_library.h.
//
// A shader with barriers is a coroutine for each thread. To expose races, threadgroup memory starts
// as NaNs, threadgroups run last to first, and their threads in both orders.
#pragma once

// All that clang asks of <coroutine>, which would take a third of each compile to parse.
namespace std {
template <class Result, class...> struct coroutine_traits { using promise_type = Result::promise_type; };
template <class Promise = void> struct coroutine_handle {
  static coroutine_handle from_address(void*) noexcept { return {}; }
};
}  // namespace std

#include "metal_stdlib"

#define threadgroup_barrier(flags) co_await harness::Pause<true>()

using namespace metal;

extern "C" int dprintf(int, const char*, ...);

namespace harness {

constexpr size_t MOST_SHARED_BYTES = 32 << 10, MOST_THREADS = 1024, MOST_BUFFERS = 16;

struct Dispatch {
  uint size_x, size_y;
  ushort size_z, constant_count;
  uint groups_x, groups_y;
  ushort groups_z;
  uchar concurrency, buffer_count;
  const uint* constants;
  char* const* buffers;
  const size_t* lengths;
};

// The shader says which struct it is.
struct Argument {
  const void* data;
  template <class T> operator const T&() const { return *static_cast<const T*>(data); }
};

// Named after the attributes of a shader's parameters.
struct Thread {
  Argument buffer0, buffer3;
  uint3 threadgroups_per_grid, threadgroup_position_in_grid, thread_position_in_threadgroup;
};

template <bool waits> struct Pause {
  bool await_ready() noexcept { return !waits; }
  void await_suspend(auto) noexcept {}
  void await_resume() noexcept {}
};

struct Coroutine {
  struct promise_type {
    void* operator new(size_t bytes) { return __builtin_malloc(bytes); }
    void operator delete(void* frame) { __builtin_free(frame); }
    Coroutine get_return_object() { return {__builtin_coro_promise(this, alignof(promise_type), true)}; }
    Pause<false> initial_suspend() { return {}; }
    Pause<true> final_suspend() noexcept { return {}; }
    void return_void() {}
    void unhandled_exception() {}
  };
  void* handle;
};

inline bool is_busy, is_first_thread;
inline size_t shared_bytes;

inline void share(void* memory, size_t bytes) {
  if (!is_first_thread) return;
  __builtin_memset(memory, 0xff, bytes);
  shared_bytes += bytes;
}

// IREE packs tensors into one allocation, where the sanitizer would see no edge between them.
template <class F> void with_own_allocations(const Dispatch& dispatch, F work) {
#if __has_feature(address_sanitizer)
  auto copy = [](const void* data, size_t bytes) { return (char*)__builtin_memcpy(__builtin_malloc(bytes), data, bytes); };
  char *before[MOST_BUFFERS], *after[MOST_BUFFERS];
  for (int i = 0; i < dispatch.buffer_count; ++i) {
    before[i] = copy(dispatch.buffers[i], dispatch.lengths[i]);
    after[i] = copy(dispatch.buffers[i], dispatch.lengths[i]);
  }
  char* constants = copy(dispatch.constants, dispatch.constant_count * sizeof(uint));
  work(after, constants);
  __builtin_free(constants);
  for (int i = 0; i < dispatch.buffer_count; ++i) {
    for (size_t at = 0; at < dispatch.lengths[i]; ++at)
      if (after[i][at] != before[i][at]) dispatch.buffers[i][at] = after[i][at];
    __builtin_free(before[i]);
    __builtin_free(after[i]);
  }
#else
  work(dispatch.buffers, dispatch.constants);
#endif
}

inline uint3 position(size_t number, uint3 sizes) {
  return uint3(number % sizes.x, number / sizes.x % sizes.y, number / sizes.x / sizes.y);
}

// What went wrong, if anything did.
template <class F> const char* run_threadgroup(Thread own, uint3 sizes, bool is_reversed, F start) {
  const size_t count = sizes.x * sizes.y * sizes.z;
  static void* threads[MOST_THREADS];
  constexpr bool has_barriers = __is_same(decltype(start(own)), Coroutine);
  shared_bytes = 0;
  for (size_t i = 0; i < count; ++i) {
    is_first_thread = i == 0;
    own.thread_position_in_threadgroup = position(is_reversed ? count - 1 - i : i, sizes);
    if constexpr (has_barriers) threads[i] = start(own).handle; else start(own);
  }
  if constexpr (has_barriers) {
    for (;;) {
      size_t finished = 0;
      for (size_t i = 0; i < count; ++i) finished += __builtin_coro_done(threads[i]);
      if (finished == count) break;
      if (finished) return "only some threads reach a barrier";
      for (size_t i = 0; i < count; ++i) __builtin_coro_resume(threads[i]);
    }
    for (size_t i = 0; i < count; ++i) __builtin_coro_destroy(threads[i]);
  }
  return shared_bytes > MOST_SHARED_BYTES ? "it takes too much threadgroup memory" : nullptr;
}

// IREE calls this for each threadgroup, and the first call runs them all.
template <class F> int run(const char* name, const Dispatch& dispatch, const uint* group, uint3 sizes, F start) {
  if (group[0] || group[1] || ushort(group[2])) return 0;
  while (__atomic_test_and_set(&is_busy, __ATOMIC_ACQUIRE)) {}
#ifdef __x86_64__
  // Apple's GPUs flush subnormals.
  const uint mode = __builtin_ia32_stmxcsr();
  __builtin_ia32_ldmxcsr(mode | 0x8040);
#endif
  const char* fault = nullptr;
  with_own_allocations(dispatch, [&](const void* buffers, const void* constants) {
    const uint3 grid(dispatch.groups_x, dispatch.groups_y, dispatch.groups_z);
    for (size_t i = size_t(grid.x) * grid.y * grid.z; i-- && !fault;)
      fault = run_threadgroup({{buffers}, {constants}, grid, position(i, grid)}, sizes, i % 2 == 0, start);
  });
#ifdef __x86_64__
  __builtin_ia32_ldmxcsr(mode);
#endif
  __atomic_clear(&is_busy, __ATOMIC_RELEASE);
  if (fault) dprintf(2, "%s: %s\n", name, fault);
  return fault != nullptr;
}

struct Export {
  int (*function)(const void*, const Dispatch*, const uint*);
  const char* name;
  uchar constants, buffers;
};

template <size_t N> const void* library(const Export (&exports)[N]) {
  static const struct { uint version; const char* name; uint features, sanitizer; } header{6, "metal"};
  static struct { ulong flags; ushort pages; uchar constants, buffers, unused[52]; } attributes[N];
  static const void* functions[N];
  static const char* names[N];
  for (size_t i = 0; i < N; ++i) {
    attributes[i] = {0, 0, exports[i].constants, exports[i].buffers};
    functions[i] = (const void*)exports[i].function;
    names[i] = exports[i].name;
  }
  static const struct {
    const void *header, *imports[2];
    uint count;
    const void *functions, *attributes, *parameters, *occupancy, *names, *unused[7];
  } table{&header, {}, N, functions, attributes, nullptr, nullptr, names};
  return &table;
}

}  // namespace harness

#define HARNESS_LIBRARY(...) \
  extern "C" __attribute__((visibility("default"))) const void* iree_hal_executable_library_query() { \
    return harness::library({__VA_ARGS__}); \
  }
