// A lane's share of a tile of f32, f16 or bf16 weights, which are stored row by row.
//
// A tile is 16 outputs by two blocks of 32 inputs. Of each `block`, a lane has the eight inputs from `8 *
// thread_in_group()` on, for the output `group_id() + 8 * side`.

constexpr int WEIGHT_BYTES = OPERAND == F32 ? 4 : 2;
constexpr int TILE_ROW_BYTES = 64 * WEIGHT_BYTES, TILE_BYTES = 16 * TILE_ROW_BYTES;

struct Tile {
  u32 words[2][2][2 * WEIGHT_BYTES];

  INLINE static const char* get_address(const char* weights, int output, int index, int tiles) {
    return row_of(weights, output, tiles * TILE_ROW_BYTES) + index * TILE_ROW_BYTES;
  }

  INLINE static void prefetch_tile(const char* weights, int panel, int index, int tiles) {
    prefetch(get_address(weights, 16 * panel + lane_id() / 2, index, tiles) + lane_id() % 2 * 64);
  }

  // In shared memory, odd rows swap their two blocks, so that two groups of lanes read all 32 banks. 16-bit types only.
  INLINE static int get_shared_offset(int row, int chunk) { return row * TILE_ROW_BYTES + (chunk ^ row % 2 * 4) * 16; }

  // Where this lane copies the panel's first tile from.
  INLINE static const char* get_copy_source(const char* weights, int panel, int tiles) {
    return get_address(weights, 16 * panel + lane_id() / 8, 0, tiles) + lane_id() % 8 * 16;
  }

  INLINE static void copy_to_shared(char* to, const char* source, u32 index, u32 tiles) {
    to += get_shared_offset(lane_id() / 8, lane_id() % 8);
    UNROLL for (int row = 0; row < 16; row += 4)
        copy_async(to + row * TILE_ROW_BYTES, source + (row * tiles + index) * TILE_ROW_BYTES);
  }

  INLINE void load_from_shared(const char* tile) {
    UNROLL for (int i = 0; i < 4; i++) {
      const int block = i / 2, side = i % 2;
      load_words<4, true>(words[block][side],
                          tile + get_shared_offset(group_id() + 8 * side, 4 * block + thread_in_group()));
    }
  }

  INLINE void load(const char* weights, int panel, int index, int tiles) {
    UNROLL for (int side = 0; side < 2; side++) {
      const char* row = get_address(weights, 16 * panel + group_id() + 8 * side, index, tiles);
      UNROLL for (int block = 0; block < 2; block++) {
        const char* first = row + (32 * block + 8 * thread_in_group()) * WEIGHT_BYTES;
        UNROLL for (int word = 0; word < 2 * WEIGHT_BYTES; word += 4) {
          load_weights<4>(words[block][side] + word, first + 4 * word);
        }
      }
    }
  }

  // Two neighbouring weights, as tensor cores take them.
  INLINE u32 pair(int block, int side, int index) const { return words[block][side][index]; }

  INLINE float weight(int block, int side, int input) const {
    if (OPERAND == F32) return __uint_as_float(words[block][side][input * WEIGHT_BYTES / 4]);
    const u32 bits = pair(block, side, input / 2) >> 16 * (input % 2);
    return OPERAND == BF16 ? __uint_as_float(bits << 16) : widen_f16(bits);
  }
};
