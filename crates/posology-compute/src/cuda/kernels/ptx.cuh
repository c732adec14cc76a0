// All that is written in PTX. NVRTC comes with no headers, so 16-bit numbers are held as their bits.

typedef unsigned short u16;
typedef unsigned int u32;
typedef unsigned long long u64;

#define KERNEL(name, threads, ...) extern "C" __global__ void __launch_bounds__(threads) name(__VA_ARGS__)
// Limits the registers, so that a multiprocessor holds `blocks` blocks.
#define KERNEL_WITH_OCCUPANCY(name, threads, blocks, ...) \
  extern "C" __global__ void __launch_bounds__(threads, blocks) name(__VA_ARGS__)
#define INLINE __device__ __forceinline__

// Programmatic dependent launch, from sm_90 on: the next kernel may start once every block has called this or exited.
INLINE void launch_dependents() {
#if __CUDA_ARCH__ >= 900
  asm volatile("griddepcontrol.launch_dependents;" ::: "memory");
#endif
}

// Every thread calls this. Before it, a kernel may read only weights and the tables that the host staged.
INLINE void wait_for_previous_kernel() {
#if __CUDA_ARCH__ >= 900
  asm volatile("griddepcontrol.wait;" ::: "memory");
#endif
}

// The launch's dynamic shared memory.
INLINE char* get_shared_memory() {
  extern __shared__ __align__(1024) char dynamic_shared_memory[];
  return dynamic_shared_memory;
}

// Starts a copy of 16 aligned bytes from global to shared memory.
INLINE void copy_async(char* to, const void* from) {
  asm volatile("cp.async.cg.shared.global [%0], [%1], 16;" ::"r"((u32)__cvta_generic_to_shared(to)), "l"(from)
               : "memory");
}

INLINE void commit_copies() { asm volatile("cp.async.commit_group;" ::: "memory"); }

// Waits until at most `PENDING` of this thread's committed groups are incomplete.
template <int PENDING>
INLINE void wait_for_copy_groups() {
  asm volatile("cp.async.wait_group %0;" ::"n"(PENDING) : "memory");
}

INLINE float exp2_approximate(float x) {
  asm("ex2.approx.ftz.f32 %0, %0;" : "+f"(x));
  return x;
}

INLINE void prefetch(const void* address) { asm volatile("prefetch.global.L2 [%0];" ::"l"(address)); }

// Weights are read once, so they stay out of L1. `from` is aligned to the size of the load. The load is not
// `.nc`, which the assembler would move below `wait_for_previous_kernel`.
template <int WORDS>
INLINE void load_weights(u32* to, const void* from) {
  if constexpr (WORDS == 4) {
    asm volatile("ld.global.L1::no_allocate.v4.u32 {%0, %1, %2, %3}, [%4];"
                 : "=r"(to[0]), "=r"(to[1]), "=r"(to[2]), "=r"(to[3])
                 : "l"(from));
  } else if constexpr (WORDS == 2) {
    asm volatile("ld.global.L1::no_allocate.v2.u32 {%0, %1}, [%2];" : "=r"(to[0]), "=r"(to[1]) : "l"(from));
  } else {
    asm volatile("ld.global.L1::no_allocate.u32 %0, [%1];" : "=r"(to[0]) : "l"(from));
  }
}

INLINE float widen_f16(u16 bits) {
  float value;
  asm("cvt.f32.f16 %0, %1;" : "=f"(value) : "h"(bits));
  return value;
}

// The instruction takes the upper half first.
INLINE u32 pack_f16(float low, float high) {
  u32 pair;
  asm("cvt.rn.f16x2.f32 %0, %1, %2;" : "=r"(pair) : "f"(high), "f"(low));
  return pair;
}

INLINE u32 pack_bf16(float low, float high) {
  u32 pair;
  asm("cvt.rn.bf16x2.f32 %0, %1, %2;" : "=r"(pair) : "f"(high), "f"(low));
  return pair;
}

// One half of a pair, twice.
INLINE u32 repeat_half(u32 pair, int half) {
  u16 halves[2];
  asm("mov.b32 {%0, %1}, %2;" : "=h"(halves[0]), "=h"(halves[1]) : "r"(pair));
  asm("mov.b32 %0, {%1, %1};" : "=r"(pair) : "h"(halves[half]));
  return pair;
}

INLINE u32 subtract_f16x2(u32 a, u32 b) {
  asm("sub.rn.f16x2 %0, %0, %1;" : "+r"(a) : "r"(b));
  return a;
}

INLINE u32 fma_f16x2(u32 a, u32 b, u32 c) {
  asm("fma.rn.f16x2 %0, %0, %1, %2;" : "+r"(a) : "r"(b), "r"(c));
  return a;
}

// `bits & mask | rest` as one instruction, where the compiler takes two for two constants.
INLINE u32 mask_into(u32 bits, u32 mask, u32 rest) {
  asm("lop3.b32 %0, %0, %1, %2, 0xEA;" : "+r"(bits) : "r"(mask), "r"(rest));
  return bits;
}

#define MMA(type)                                                                     \
  asm volatile("mma.sync.aligned.m16n8k16.row.col.f32." type "." type                 \
               ".f32 {%0, %1, %2, %3}, {%4, %5, %6, %7}, {%8, %9}, {%0, %1, %2, %3};" \
               : "+f"(c[0]), "+f"(c[1]), "+f"(c[2]), "+f"(c[3])                       \
               : "r"(a[0]), "r"(a[1]), "r"(a[2]), "r"(a[3]), "r"(b0), "r"(b1))

// A warp's `c[16][8] += a[16][16] b[16][8]`. Member `m` of quad `q` holds, as (row, first of two neighbours):
//   a: (q, 2m), (q + 8, 2m), (q, 2m + 8), (q + 8, 2m + 8)
//   c: (q, 2m), (q + 8, 2m)
// and, of column q of b, the pairs of rows from 2m and from 2m + 8.
template <bool IS_BF16>
INLINE void mma(float (&c)[4], const u32 (&a)[4], u32 b0, u32 b1) {
  if constexpr (IS_BF16) {
    MMA("bf16");
  } else {
    MMA("f16");
  }
}

#ifdef __CUDA_ARCH_FEAT_SM90_ALL
#define HAS_WGMMA 1

// wgmma reads shared memory through the async proxy, so a thread's writes need this before the block's barrier.
INLINE void fence_shared_writes() { asm volatile("fence.proxy.async.shared::cta;" ::: "memory"); }
INLINE void fence_wgmma() { asm volatile("wgmma.fence.sync.aligned;" ::: "memory"); }
INLINE void commit_wgmma() { asm volatile("wgmma.commit_group.sync.aligned;" ::: "memory"); }
INLINE void wait_for_wgmma() { asm volatile("wgmma.wait_group.sync.aligned 0;" ::: "memory"); }

// Keeps the compiler from moving accesses to a register of an asynchronous instruction across this point.
INLINE void fence_register(float& value) { asm volatile("" : "+f"(value)::"memory"); }
INLINE void fence_register(u32& value) { asm volatile("" : "+r"(value)::"memory"); }

#define WGMMA_OCTET(i) "+f"(c[i][0]), "+f"(c[i][1]), "+f"(c[i][2]), "+f"(c[i][3])
#define WGMMA_REGISTERS_8 "%0, %1, %2, %3, %4, %5, %6, %7"
#define WGMMA_REGISTERS_16 WGMMA_REGISTERS_8 ", %8, %9, %10, %11, %12, %13, %14, %15"
#define WGMMA_REGISTERS_32 \
  WGMMA_REGISTERS_16 ", %16, %17, %18, %19, %20, %21, %22, %23, %24, %25, %26, %27, %28, %29, %30, %31"
#define WGMMA_TYPED(type, shape, registers, ...)                                                         \
  asm volatile("wgmma.mma_async.sync.aligned." shape ".f32." type "." type " " registers ", 1, 1, 1, 0;" \
               : __VA_ARGS__                                                                             \
               : "r"(a[0]), "r"(a[1]), "r"(a[2]), "r"(a[3]), "l"(descriptor))
#define WGMMA(...)                    \
  if constexpr (IS_BF16) {            \
    WGMMA_TYPED("bf16", __VA_ARGS__); \
  } else {                            \
    WGMMA_TYPED("f16", __VA_ARGS__);  \
  }

// Starts a warpgroup's `c[64][N] += a[64][16] b[N][16]^T`. Each warp holds 16 rows of `a` and `c` as in `mma`, and `b`
// is at `tile + offset` in shared memory, in rows of 128 bytes with the 128-byte swizzle.
template <bool IS_BF16, int N>
INLINE void start_wgmma(float (*c)[4], const u32 (&a)[4], const char* tile, int offset) {
  constexpr u32 LEADING_OFFSET = 1 << 16;
  constexpr u64 EIGHT_ROW_STRIDE = u64(1024 / 16) << 32, SWIZZLE_128 = 1ull << 62;
  const u32 start = ((u32)__cvta_generic_to_shared(tile) & 0x3FFFF) / 16 + LEADING_OFFSET;
  const u64 descriptor = (start + offset / 16) | EIGHT_ROW_STRIDE | SWIZZLE_128;
  if constexpr (N == 16) {
    WGMMA("m64n16k16", "{" WGMMA_REGISTERS_8 "}, {%8, %9, %10, %11}, %12", WGMMA_OCTET(0), WGMMA_OCTET(1))
  } else if constexpr (N == 32) {
    WGMMA("m64n32k16", "{" WGMMA_REGISTERS_16 "}, {%16, %17, %18, %19}, %20", WGMMA_OCTET(0), WGMMA_OCTET(1),
          WGMMA_OCTET(2), WGMMA_OCTET(3))
  } else {
    WGMMA("m64n64k16", "{" WGMMA_REGISTERS_32 "}, {%32, %33, %34, %35}, %36", WGMMA_OCTET(0), WGMMA_OCTET(1),
          WGMMA_OCTET(2), WGMMA_OCTET(3), WGMMA_OCTET(4), WGMMA_OCTET(5), WGMMA_OCTET(6), WGMMA_OCTET(7))
  }
}
#endif
