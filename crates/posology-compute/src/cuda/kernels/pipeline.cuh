// A ring of shared-memory stages, and warpgroup matmuls whose `b` operand is in one.

// An operand tile has rows of 64 16-bit values, and starts at a multiple of 1,024 bytes.
constexpr int OPERAND_ROW_BYTES = 128;

// The offset of a row's 16-byte chunk under the 128-byte swizzle, which spreads a column over all banks.
INLINE int get_swizzled_offset(int row, int chunk) { return row * OPERAND_ROW_BYTES + (chunk ^ row % 8) * 16; }

#ifndef HAS_WGMMA
INLINE void fence_shared_writes() {}
INLINE void fence_wgmma() {}
INLINE void commit_wgmma() {}
INLINE void wait_for_wgmma() {}
template <class T>
INLINE void fence_register(T&) {}
#endif

template <class T, int COUNT>
INLINE void fence_registers(T (&fragments)[COUNT][4]) {
  UNROLL for (int i = 0; i < 4 * COUNT; i++) fence_register(fragments[i / 4][i % 4]);
}

// One k-step of 16 inputs, `step` of a tile's 4, for `N` rows of the tile at `b + offset`.
template <bool IS_BF16, int N>
INLINE void start_mma_step(float (*sums)[4], const u32 (&a)[4], const char* b, int offset, int step) {
#ifdef HAS_WGMMA
  constexpr int PART = N >= 64 ? 64 : N >= 32 ? 32 : 16;
  start_wgmma<IS_BF16, PART>(sums, a, b, offset + 32 * step);
  if constexpr (N > PART)
    start_mma_step<IS_BF16, N - PART>(sums + PART / 8, a, b, offset + PART * OPERAND_ROW_BYTES, step);
#else
  UNROLL for (int octet = 0; octet < N / 8; octet++) {
    const auto load_pair = [&](int half) {
      return (
          (const u32*)(b + offset + get_swizzled_offset(8 * octet + group_id(), 2 * step + half)))[thread_in_group()];
    };
    mma<IS_BF16>(sums[octet], a, load_pair(0), load_pair(1));
  }
#endif
}

// Starts `sums += a b^T` for a warpgroup. `b` is consecutive operand tiles of `8 * OCTETS` rows, one for every 4 steps.
// `sums` and `a` must not be touched, nor `b` overwritten, until `finish_warpgroup_mma`.
template <bool IS_BF16, int OCTETS, int STEPS>
INLINE void start_warpgroup_mma(float (&sums)[OCTETS][4], u32 (&a)[STEPS][4], const char* b) {
  fence_registers(sums);
  fence_registers(a);
  fence_wgmma();
  UNROLL for (int step = 0; step < STEPS; step++) {
    start_mma_step<IS_BF16, 8 * OCTETS>(sums, a[step], b, step / 4 * 8 * OCTETS * OPERAND_ROW_BYTES, step % 4);
  }
  commit_wgmma();
}

template <int OCTETS>
INLINE void finish_warpgroup_mma(float (&sums)[OCTETS][4]) {
  wait_for_wgmma();
  fence_registers(sums);
}

// Waits until the oldest of a ring's `stage_count - 1` committed copy groups is visible to the whole block. The barrier
// also frees the stage that was read last. With one stage, the caller has committed one group.
INLINE void wait_for_stage(int stage_count) {
  if (stage_count <= 2) {
    wait_for_copy_groups<0>();
  } else if (stage_count == 3) {
    wait_for_copy_groups<1>();
  } else if (stage_count == 4) {
    wait_for_copy_groups<2>();
  } else if (stage_count < 8) {
    wait_for_copy_groups<3>();
  } else {
    wait_for_copy_groups<6>();
  }
  fence_shared_writes();
  __syncthreads();
}
