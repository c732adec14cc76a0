// What the attention kernels share: the online softmax, and the results with their statistics.
//
// The queries that share a KV head are numbered `row * group + head in the group`. A block computes a run of one
// sequence's queries, 16 a warp, over one split of the keys. A lane has the queries `group_id() + 8 * side` of its
// warp, and of each 8 keys or dimensions, the two from `2 * thread_in_group()` on.

struct QueryRun {
  int first, count;
};

// With `d` the scaled base-2 score less `max_score`: the sums of `2^d`, and of `d * 2^d`.
struct SoftmaxState {
  float max_score = LOWEST, total = 0, moment = 0;
};

// One split's result for one query.
struct alignas(16) SplitResult {
  float values[SIZE];
  SoftmaxState softmax;
};

#define RESULT_PARAMETERS SplitResult *split_results, int split_count, int window, float *notes, int notes_per_row
#define RESULT_ARGUMENTS split_results, split_count, window, notes, notes_per_row
// `blockIdx.x` is `run * split_count + split`, and `blockIdx.y` is the KV head. `notes` is null if no row needs them.
#define ATTENTION_PARAMETERS                                                                           \
  OUTPUT, CACHE_PARAMETERS, const QueryRun *runs, const float *qkv, int group, float scale, float cap, \
      int stage_count, RESULT_PARAMETERS
#define ATTENTION_ARGUMENTS                                                                                  \
  out, rounded, rounding, cache, page_elements, row_infos, pages, runs, qkv, group, scale, cap, stage_count, \
      RESULT_ARGUMENTS

INLINE int get_first_visible(int position, int window) { return max(position - (window - 1), 0); }

// Writes one query's entropy, and turns its pages' log masses into fractions. `notes` is its column, and
// `thread_count` threads share the work.
INLINE void finish_notes(float* notes, int notes_per_row, int query_heads, RowInfo info, int window,
                         SoftmaxState softmax, int thread, int thread_count) {
  if (thread == 0) notes[0] = LN_2 * (log2f(softmax.total) - softmax.moment / softmax.total);
  const int first_page = get_first_visible(info.position, window) / 16, last_page = info.position / 16;
  for (int page = thread; page < notes_per_row - 1; page += thread_count) {
    float& mass = notes[(1 + page) * query_heads];
    const bool is_visible = info.notes_pages && first_page <= page && page <= last_page;
    mass = is_visible ? exp2_approximate(mass - softmax.max_score) / softmax.total : 0.0f;
  }
}

// A lane's two queries, and their running results.
template <bool HAS_NOTES>
struct QueryPair {
  QueryRun run;
  // Of the run's first row.
  RowInfo info;
  int group, last_position, positions[2];
  SoftmaxState softmax[2];
  float sums[SIZE / 8][4] = {};

  INLINE QueryPair(QueryRun run, const RowInfo* row_infos, int group)
      : run(run), info(row_infos[run.first / group]), group(group) {
    const int position_offset = info.position - run.first / group;
    last_position = position_offset + (run.first + run.count - 1) / group;
    UNROLL for (int side = 0; side < 2; side++) positions[side] = position_offset + get_row(side);
  }

  // Queries past the run's last repeat it, and their results are dropped.
  INLINE int get_index(int side) const { return 16 * warp_id() + group_id() + 8 * side; }
  INLINE int get_query(int side) const { return run.first + min(get_index(side), run.count - 1); }
  INLINE int get_row(int side) const { return get_query(side) / group; }
  INLINE int get_head(int side) const { return blockIdx.y * group + get_query(side) % group; }
  INLINE int get_head_count() const { return gridDim.y * group; }

  INLINE const float* get_values(const float* qkv, int side) const {
    return row_of(qkv, get_row(side), (get_head_count() + 2 * gridDim.y) * SIZE) + get_head(side) * SIZE;
  }

  INLINE float* get_notes(float* notes, int notes_per_row, int side) const {
    return row_of(notes, get_row(side), notes_per_row * get_head_count()) + get_head(side);
  }

  // Turns the dot products with the keys from `first_key` on into unnormalised weights, and rescales `sums` to match.
  template <int OCTETS>
  INLINE void update_softmax(float (&scores)[OCTETS][4], int first_key, float scale, float cap, int window,
                             float* notes, int notes_per_row) {
    if (cap > 0) {
      UNROLL for (int i = 0; i < 4 * OCTETS; i++) scores[i / 4][i % 4] = capped(scores[i / 4][i % 4], cap / scale);
    }
    if (first_key + 8 * OCTETS - 1 > info.position || last_position - first_key >= window) {
      UNROLL for (int i = 0; i < 4 * OCTETS; i++) {
        const int key = first_key + i / 4 * 8 + 2 * thread_in_group() + i % 2;
        if (u32(positions[i % 4 / 2] - key) >= u32(window)) scores[i / 4][i % 4] = NEGATIVE_INFINITY;
      }
    }
    const float base2_scale = scale * LOG2_E;
    UNROLL for (int side = 0; side < 2; side++) {
      SoftmaxState& state = softmax[side];
      float max_score = NEGATIVE_INFINITY;
      UNROLL for (int i = 0; i < 2 * OCTETS; i++) max_score = fmaxf(max_score, scores[i / 2][2 * side + i % 2]);
      max_score = fmaxf(state.max_score, reduce_lanes<Max, 4>(max_score) * base2_scale);
      const float shift = state.max_score - max_score, factor = exp2_approximate(shift);
      if (HAS_NOTES) state.moment = factor * fmaf(shift, state.total, state.moment);
      state.max_score = max_score;
      float tile_mass = 0;
      UNROLL for (int page = 0; page < OCTETS / 2; page++) {
        float page_mass;
        UNROLL for (int i = 0; i < 4; i++) {
          float& score = scores[2 * page + i / 2][2 * side + i % 2];
          const float exponent = fmaf(score, base2_scale, -max_score);
          score = exp2_approximate(exponent);
          page_mass = i == 0 ? score : page_mass + score;
          if (HAS_NOTES) state.moment = fmaf(score, fmaxf(exponent, LOWEST), state.moment);
        }
        tile_mass = page == 0 ? page_mass : tile_mass + page_mass;
        if (HAS_NOTES && info.notes_pages) {
          // The logarithm needs no rescaling when a later key raises the maximum.
          const float log_mass = max_score + log2f(reduce_lanes<Sum, 4>(page_mass));
          const int page_index = first_key / 16 + page;
          // The thread that writes a page here is the one that reads it in `finish_notes`.
          if (thread_in_group() == page_index % 4 && get_index(side) < run.count &&
              page_index <= positions[side] / 16) {
            get_notes(notes, notes_per_row, side)[(1 + page_index) * get_head_count()] = log_mass;
          }
        }
      }
      state.total = fmaf(factor, state.total, tile_mass);
      UNROLL for (int i = 0; i < SIZE / 4; i++) sums[i / 2][2 * side + i % 2] *= factor;
    }
  }

  // With one split this writes the output, and otherwise what `merge_splits` reads.
  INLINE void store_results(OUTPUT, RESULT_PARAMETERS) {
    UNROLL for (int side = 0; side < 2; side++) {
      SoftmaxState& state = softmax[side];
      state.total = reduce_lanes<Sum, 4>(state.total);
      if (HAS_NOTES) state.moment = reduce_lanes<Sum, 4>(state.moment);
      if (get_index(side) >= run.count) continue;
      const int query = get_row(side) * get_head_count() + get_head(side);
      if (split_count > 1) {
        SplitResult& result = row_of(split_results, query, split_count)[blockIdx.x % split_count];
        UNROLL for (int octet = 0; octet < SIZE / 8; octet++) {
          ((float2*)result.values)[4 * octet + thread_in_group()] = {sums[octet][2 * side], sums[octet][2 * side + 1]};
        }
        if (thread_in_group() == 0) result.softmax = state;
        continue;
      }
      const float factor = 1 / state.total;
      UNROLL for (int octet = 0; octet < SIZE / 8; octet++) {
        const long long index = (long long)query * SIZE + 8 * octet + 2 * thread_in_group();
        store_output_pair(out, rounded, rounding, index, factor * sums[octet][2 * side],
                          factor * sums[octet][2 * side + 1]);
      }
      if (!HAS_NOTES || !notes) continue;
      const RowInfo own_info = {positions[side], info.table, info.notes_pages};
      finish_notes(get_notes(notes, notes_per_row, side), notes_per_row, get_head_count(), own_info, window, state,
                   thread_in_group(), 4);
    }
  }
};
