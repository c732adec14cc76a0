// A lane's share of a tile of quantised weights: the same weights as in dense_tile.cuh, stored as packing.rs says.

constexpr int NUMBER_WORDS = HAS_MIN ? 4 : 2;
constexpr int TILE_BYTES = 128 * (LOW_BITS + HIGH_BITS) + 32 * PARTS * NUMBER_WORDS;
// 1024 as f16, twice. Its last bit is worth 1, so a code in its low bits is added to it.
constexpr u32 BASE = 0x64006400;

template <int BITS, bool IS_SHARED>
INLINE void load_plane(u32* words, const char* plane) {
  constexpr int AT_ONCE = BITS < 4 ? BITS : 4;
  UNROLL for (int word = 0; word < BITS; word += AT_ONCE) {
    load_words<AT_ONCE, IS_SHARED>(words + word, plane + 4 * (32 * word + AT_ONCE * lane_id()));
  }
}

// One plane's bits of a pair of codes, moved to the bit offset `shift`, and joined to `rest`.
template <int BITS>
INLINE u32 join_field(const u32* words, int pair, int shift, u32 rest) {
  const u32 word = words[pair * BITS / 16];
  const int right = pair * BITS % 16 - shift;
  return mask_into(right >= 0 ? word >> right : word << -right, ((1u << BITS) - 1) * 0x10001 << shift, rest);
}

// Replaces two indices with their levels. A byte permutation chooses among eight, so each takes two and a third.
INLINE u32 look_up(u32 indices) {
  const u32 selectors = indices | indices >> 8;
  const u32 early = __byte_perm(LEVELS_0, LEVELS_1, selectors & 0x707);
  const u32 late = __byte_perm(LEVELS_2, LEVELS_3, selectors & 0x707);
  return mask_into(__byte_perm(early, late, 0x200 | (selectors & 0x808) >> 1), 0xFF00FF, BASE);
}

struct Tile {
  u32 codes[LOW_BITS + HIGH_BITS];
  // Each block's scales, then each block's mins. A word has those of both sides.
  u32 numbers[NUMBER_WORDS];

  INLINE static const char* get_address(const char* weights, int panel, int index, int tiles) {
    return row_of(weights, panel * tiles + index, TILE_BYTES);
  }

  INLINE static void prefetch_tile(const char* weights, int panel, int index, int tiles) {
    prefetch_bytes<TILE_BYTES>(get_address(weights, panel, index, tiles));
  }

  // Where this lane copies the panel's first tile from.
  INLINE static const char* get_copy_source(const char* weights, int panel, int tiles) {
    return get_address(weights, panel, 0, tiles) + 16 * lane_id();
  }

  INLINE static void copy_to_shared(char* to, const char* source, u32 index, u32) {
    source += index * TILE_BYTES;
    UNROLL for (int offset = 0; offset < TILE_BYTES; offset += 32 * 16) {
      if (offset + 16 * lane_id() < TILE_BYTES) copy_async(to + 16 * lane_id() + offset, source + offset);
    }
  }

  template <bool IS_SHARED>
  INLINE void load_from(const char* tile) {
    load_plane<LOW_BITS, IS_SHARED>(codes, tile);
    if constexpr (HIGH_BITS > 0) load_plane<HIGH_BITS, IS_SHARED>(codes + LOW_BITS, tile + 128 * LOW_BITS);
    const int part = group_id() * PARTS + thread_in_group() * PARTS / 4;
    load_words<NUMBER_WORDS, IS_SHARED>(numbers, tile + 128 * (LOW_BITS + HIGH_BITS) + 4 * NUMBER_WORDS * part);
  }

  INLINE void load(const char* weights, int panel, int index, int tiles) {
    load_from<false>(get_address(weights, panel, index, tiles));
  }

  INLINE void load_from_shared(const char* tile) { load_from<true>(tile); }

  // Two neighbouring levels, exactly, as f16.
  INLINE u32 levels(int block, int side, int index) const {
    const int pair = 8 * block + 4 * side + index;
    if constexpr (IS_INDEXED) {
      return subtract_f16x2(look_up(join_field<LOW_BITS>(codes, pair, 0, 0)), BASE + OFFSET * 0x10001);
    }
    // A code stays at its bit offset within its byte if the mantissa has room, so that one shift serves several codes.
    // The exponent then makes that bit worth 1.
    const int bit = pair * LOW_BITS % 8, shift = bit + LOW_BITS + HIGH_BITS <= 10 ? bit : 0;
    const u32 base = BASE - (shift << 10) * 0x10001;
    u32 bits = join_field<LOW_BITS>(codes, pair, shift, base);
    if constexpr (HIGH_BITS > 0) bits = join_field<HIGH_BITS>(codes + LOW_BITS, pair, shift + LOW_BITS, bits);
    return subtract_f16x2(bits, base + (OFFSET << shift) * 0x10001);
  }

  INLINE u32 mins(int block) const { return HAS_MIN ? numbers[NUMBER_WORDS - 2 + block] : 0; }

  INLINE u32 pair(int block, int side, int index) const {
    return fma_f16x2(levels(block, side, index), repeat_half(numbers[block], side), repeat_half(mins(block), side));
  }

  INLINE float weight(int block, int side, int input) const {
    const float level = widen_f16(levels(block, side, input / 2) >> 16 * (input % 2));
    return widen_f16(numbers[block] >> 16 * side) * level + widen_f16(mins(block) >> 16 * side);
  }
};
