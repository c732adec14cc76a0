// Stands in for CUDA and for kernels/ptx.cuh, so that the kernels compile for the host.
//
// A block's threads are fibers. Each warp runs alone up to the next barrier, and warps and blocks take their turns in
// an order that changes from launch to launch, so that a missing barrier gives a wrong result.

#include <setjmp.h>
#include <stdio.h>
#include <stdlib.h>
#include <ucontext.h>

typedef unsigned short u16;
typedef unsigned int u32;
typedef unsigned long long u64;
typedef u64 Slot;

struct alignas(8) float2 {
  float x, y;
};
struct alignas(16) float4 {
  float x, y, z, w;
};
struct alignas(16) uint4 {
  u32 x, y, z, w;
};
static struct {
  u32 x, y;
} threadIdx, blockIdx, blockDim, gridDim;

#define INLINE inline
#define __shared__ static
#define expf __builtin_expf
#define exp2_approximate __builtin_exp2f
#define __fdividef(a, b) ((a) / (b))
#define log2f __builtin_log2f
#define logf __builtin_logf
#define tanhf __builtin_tanhf
#define sqrtf __builtin_sqrtf
#define fmaf __builtin_fmaf
#define fmaxf __builtin_fmaxf
#define fminf __builtin_fminf

static int min(int a, int b) { return a < b ? a : b; }
static int max(int a, int b) { return a > b ? a : b; }

static void require(bool condition, const char* problem) {
  if (condition) return;
  fprintf(stderr, "the emulated GPU stopped: %s\n", problem);
  abort();
}

template <class To, class From>
static To bits_as(From from) {
  To to;
  __builtin_memcpy(&to, &from, sizeof(To));
  return to;
}

enum State { READY, AT_WARP, AT_BLOCK, DONE };

// An asynchronous copy lands only when its thread waits for it.
struct PendingCopy {
  char* to;
  const void* from;
  int group;
};
constexpr int MAX_PENDING_COPIES = 128;

static struct Fiber {
  jmp_buf place;
  bool is_started, has_awaited;
  State state;
  int exchanges, committed_group_count, pending_copy_count;
  PendingCopy pending_copies[MAX_PENDING_COPIES];
} fibers[1024];
static jmp_buf scheduler;
static void (*thread_body)(const Slot*);
static const Slot* thread_arguments;
alignas(1024) static char shared_memory[228 << 10];
static u32 shared_memory_bytes;

static void pause_thread(State state) {
  fibers[threadIdx.x].state = state;
  if (!_setjmp(fibers[threadIdx.x].place)) _longjmp(scheduler, 1);
}

static void run_threads() {
  for (;;) {
    thread_body(thread_arguments);
    require(fibers[threadIdx.x].has_awaited, "a thread did not wait for the kernel before it");
    require(fibers[threadIdx.x].pending_copy_count == 0, "a thread ended with an asynchronous copy in flight");
    pause_thread(DONE);
  }
}

// Only a fiber's first start goes through `setcontext`, which costs a system call.
static void resume(int thread) {
  threadIdx.x = thread;
  if (_setjmp(scheduler)) return;
  if (fibers[thread].is_started) _longjmp(fibers[thread].place, 1);
  fibers[thread].is_started = true;
  static ucontext_t start;
  getcontext(&start);
  start.uc_stack.ss_size = 64 << 10;
  start.uc_stack.ss_sp = malloc(start.uc_stack.ss_size);
  makecontext(&start, run_threads, 0);
  setcontext(&start);
}

static void run_warp(int first) {
  for (int waiting = 32; waiting > 0;) {
    waiting = 0;
    for (int thread = first; thread < first + 32; thread++) {
      if (fibers[thread].state != DONE) resume(thread);
      waiting += fibers[thread].state == AT_WARP;
    }
    require(waiting % 32 == 0, "only a part of a warp reached an instruction for all of it");
  }
}

static void run_block(bool backwards) {
  const int threads = blockDim.x;
  __builtin_memset(shared_memory, 0xFF, shared_memory_bytes);
  for (int thread = 0; thread < threads; thread++) {
    fibers[thread].state = READY;
    fibers[thread].has_awaited = fibers[thread].exchanges = 0;
  }
  for (int waiting = threads; waiting > 0;) {
    for (int first = 0; first < threads; first += 32) run_warp(backwards ? threads - 32 - first : first);
    waiting = 0;
    for (int thread = 0; thread < threads; thread++) waiting += fibers[thread].state == AT_BLOCK;
    require(waiting % threads == 0, "only a part of a block reached a barrier");
  }
}

template <class... Parameters>
struct Call {
  // Braces evaluate the arguments in order.
  Call(void (*kernel)(Parameters...), Parameters... arguments) { kernel(arguments...); }
};

template <class... Parameters>
static void launch(void (*kernel)(Parameters...), u32 most_threads, const u32* sizes, const Slot* arguments) {
  const u32 threads = sizes[2];
  require(threads <= most_threads && threads % 32 == 0 && sizes[1] < 65536, "the launch is not of a legal size");
  require(sizes[3] == sizeof...(Parameters), "the launch has not one argument for each parameter");
  static void (*current)(Parameters...);
  current = kernel;
  thread_body = [](const Slot* slots) { Call<Parameters...>{current, bits_as<Parameters>(*slots++)...}; };
  thread_arguments = arguments;
  gridDim = {sizes[0], sizes[1]};
  blockDim = {threads, 1};
  shared_memory_bytes = sizes[4];
  static u32 order;
  order = order * 1664525 + 1013904223;
  for (u32 turn = 0, blocks = gridDim.x * gridDim.y; turn < blocks; turn++) {
    const u32 block = order >> 31 ? blocks - 1 - turn : turn;
    blockIdx = {block % gridDim.x, block / gridDim.x};
    run_block((order >> 30 ^ turn) & 1);
  }
}

// `sizes` are the grid's two, the block's, the number of arguments, and the bytes of dynamic shared memory.
#define KERNEL(name, threads, ...)                                                                                    \
  static void name(__VA_ARGS__);                                                                                      \
  extern "C" void launch_##name(const u32* sizes, const Slot* arguments) { launch(name, threads, sizes, arguments); } \
  static void name(__VA_ARGS__)

#define KERNEL_WITH_OCCUPANCY(name, threads, blocks, ...) KERNEL(name, threads, __VA_ARGS__)

// What a warp's lanes show each other. There are two, since a lane may write the next while others read the last.
struct Table {
  u64 values[32];
  float a[16][16], b[16][8];
};

static Table& next_table() {
  static Table tables[2];
  return tables[fibers[threadIdx.x].exchanges++ % 2];
}

static void __syncthreads() { pause_thread(AT_BLOCK); }

template <class T>
static T __shfl_sync(u32, T value, int from) {
  Table& table = next_table();
  __builtin_memcpy(&table.values[threadIdx.x % 32], &value, sizeof(T));
  pause_thread(AT_WARP);
  return bits_as<T>(table.values[from]);
}

template <class T>
static T __shfl_xor_sync(u32 lanes, T value, int mask) {
  return __shfl_sync(lanes, value, threadIdx.x % 32 ^ mask);
}

static char* get_shared_memory() { return shared_memory; }

// Until the copy lands, its target holds NaNs.
static void copy_async(char* to, const void* from) {
  Fiber& fiber = fibers[threadIdx.x];
  require((Slot(to) | Slot(from)) % 16 == 0, "an asynchronous copy is misaligned");
  require(u64(to - shared_memory) + 16 <= shared_memory_bytes, "an asynchronous copy is outside shared memory");
  require(fiber.pending_copy_count < MAX_PENDING_COPIES, "a thread has more than MAX_PENDING_COPIES copies in flight");
  __builtin_memset(to, 0xFF, 16);
  fiber.pending_copies[fiber.pending_copy_count++] = {to, from, fiber.committed_group_count};
}

static void commit_copies() { fibers[threadIdx.x].committed_group_count++; }

template <int PENDING>
static void wait_for_copy_groups() {
  Fiber& fiber = fibers[threadIdx.x];
  int kept_count = 0;
  for (int index = 0; index < fiber.pending_copy_count; index++) {
    const PendingCopy copy = fiber.pending_copies[index];
    if (copy.group < fiber.committed_group_count - PENDING) {
      __builtin_memcpy(copy.to, copy.from, 16);
    } else {
      fiber.pending_copies[kept_count++] = copy;
    }
  }
  fiber.pending_copy_count = kept_count;
}

static u32 __byte_perm(u32 low, u32 high, u32 selectors) {
  u32 result = 0;
  for (int byte = 0; byte < 4; byte++) {
    result |= u32((Slot(high) << 32 | low) >> 8 * (selectors >> 4 * byte & 7) & 255) << 8 * byte;
  }
  return result;
}

static int atomicAdd(int* sum, int term) { return (*sum += term) - term; }
static float __uint_as_float(u32 bits) { return bits_as<float>(bits); }
static u32 __float_as_uint(float value) { return bits_as<u32>(value); }
static void launch_dependents() {}
static void wait_for_previous_kernel() { fibers[threadIdx.x].has_awaited = true; }
static void prefetch(const void* address) { (void)*(const volatile char*)address; }
static u32 mask_into(u32 bits, u32 mask, u32 rest) { return (bits & mask) | rest; }
static u32 repeat_half(u32 pair, int half) { return u16(pair >> 16 * half) * 0x10001u; }

// The compiler's conversion is a library call, which would dominate the time of `mma`.
static float widen_f16(u16 bits) {
  static float table[1 << 16];
  if (table[bits] == 0) table[bits] = bits_as<_Float16>(bits);
  return table[bits];
}

static u32 pack_f16(double low, double high) {
  return bits_as<u16>(_Float16(low)) | bits_as<u16>(_Float16(high)) << 16;
}

static u32 pack_bf16(float low, float high) {
  const auto round = [](float value) {
    const u32 bits = bits_as<u32>(value);
    return value != value ? 0x7FFF : (bits + 0x7FFF + (bits >> 16 & 1)) >> 16;
  };
  return round(low) | round(high) << 16;
}

static u32 fma_f16x2(u32 a, u32 b, u32 c) {
  const auto half = [&](int shift) {
    return double(widen_f16(a >> shift)) * widen_f16(b >> shift) + widen_f16(c >> shift);
  };
  return pack_f16(half(0), half(16));
}

static u32 subtract_f16x2(u32 a, u32 b) { return fma_f16x2(b, pack_f16(-1, -1), a); }

template <int WORDS>
static void load_weights(u32* to, const void* from) {
  require(Slot(from) % (4 * WORDS) == 0, "a load of weights is misaligned");
  __builtin_memcpy(to, from, 4 * WORDS);
}

template <bool IS_BF16>
static float widen_element(u32 pair, int i) {
  const u32 bits = pair >> 16 * (i & 1);
  return IS_BF16 ? __uint_as_float(bits << 16) : widen_f16(bits);
}

// The layouts are those of "Matrix Fragments for mma.m16n8k16 with floating point type" in the PTX manual.
template <bool IS_BF16>
static Table& share_a_fragment(const u32 (&a)[4]) {
  const int group = threadIdx.x % 32 >> 2, twice_id = threadIdx.x % 4 * 2;
  Table& table = next_table();
  for (int i = 0; i < 8; i++) {
    const bool is_upper = i < 2 || (4 <= i && i < 6);
    table.a[is_upper ? group : group + 8][twice_id + (i & 1) + (i < 4 ? 0 : 8)] = widen_element<IS_BF16>(a[i / 2], i);
  }
  return table;
}

template <bool IS_BF16>
static void mma(float (&c)[4], const u32 (&a)[4], u32 b0, u32 b1) {
  const int group = threadIdx.x % 32 >> 2, twice_id = threadIdx.x % 4 * 2;
  Table& table = share_a_fragment<IS_BF16>(a);
  for (int i = 0; i < 4; i++)
    table.b[twice_id + (i & 1) + (i < 2 ? 0 : 8)][group] = widen_element<IS_BF16>(i < 2 ? b0 : b1, i);
  pause_thread(AT_WARP);
  for (int i = 0; i < 4; i++) {
    for (int k = 0; k < 16; k++) c[i] += table.a[i < 2 ? group : group + 8][k] * table.b[k][twice_id + (i & 1)];
  }
}

#ifdef HAS_WGMMA
static void fence_shared_writes() {}
static void fence_wgmma() {}
static void commit_wgmma() {}
static void wait_for_wgmma() {}
template <class T>
static void fence_register(T&) {}

// It completes at once. As in the PTX manual's "Shared Memory Matrix Layout", the 128-byte swizzle acts on the address:
// bits 7 to 9 are XORed into bits 4 to 6.
template <bool IS_BF16, int N>
static void start_wgmma(float (*c)[4], const u32 (&a)[4], const char* tile, int offset) {
  const u32 start = tile + offset - shared_memory;
  require(start % 1024 < 128 && start % 32 == 0, "a wgmma operand does not start in the first row of a swizzle atom");
  require(start / 128 + N <= shared_memory_bytes / 128, "a wgmma operand is outside shared memory");
  const Table& table = share_a_fragment<IS_BF16>(a);
  pause_thread(AT_WARP);
  for (int i = 0; i < N / 2; i++) {
    const int row = threadIdx.x % 32 / 4 + i % 4 / 2 * 8, column = i / 4 * 8 + threadIdx.x % 4 * 2 + i % 2;
    for (int k = 0; k < 16; k++) {
      const u32 address = start + 128 * column + 2 * k;
      c[i / 4][i % 4] +=
          table.a[row][k] * widen_element<IS_BF16>(*(u16*)(shared_memory + (address ^ (address >> 3 & 0x70))), 0);
    }
  }
}
#endif
