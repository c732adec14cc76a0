// What all kernels share: reductions, loops over a row, and rounding.

#define UNROLL _Pragma("unroll")
#define ROLLED _Pragma("unroll 1")

constexpr u32 ALL_LANES = 0xFFFFFFFF;
// Below any score. Unlike an infinity, it can be subtracted from itself.
constexpr float LOWEST = -1e30f;
#define NEGATIVE_INFINITY __uint_as_float(0xFF800000)
constexpr float LOG2_E = 1.44269504f, LN_2 = 0.69314718f;

// These are in the order of their namesakes in Rust.
enum Float { F32, F16, BF16 };
enum Activation { SILU, GELU };

INLINE int lane_id() { return threadIdx.x % 32; }
INLINE int warp_id() { return threadIdx.x / 32; }
// Tensor cores distribute a matrix over eight groups of four lanes.
INLINE int group_id() { return lane_id() / 4; }
INLINE int thread_in_group() { return lane_id() % 4; }

// For short kernels. They let their successors start at once, so that the next matmul loads weights while they run.
INLINE void await_inputs() {
  launch_dependents();
  wait_for_previous_kernel();
}

// A warp has the bytes brought to L2. Unlike a load, this takes no register and is never waited for.
template <int BYTES>
INLINE void prefetch_bytes(const void* start) {
  constexpr int FETCHED_TOGETHER = 64;
  UNROLL for (int first = 0; first < BYTES; first += 32 * FETCHED_TOGETHER) {
    const int at = first + lane_id() * FETCHED_TOGETHER;
    if (at < BYTES) prefetch((const char*)start + at);
  }
}

// Loads weights from shared or global memory. `from` is aligned to the size of the load.
template <int WORDS, bool IS_SHARED>
INLINE void load_words(u32* to, const char* from) {
  struct alignas(4 * WORDS) Vector {
    u32 words[WORDS];
  };
  if constexpr (IS_SHARED) {
    const Vector vector = *(const Vector*)from;
    UNROLL for (int i = 0; i < WORDS; i++) to[i] = vector.words[i];
  } else {
    load_weights<WORDS>(to, from);
  }
}

struct Sum {
  static constexpr float NOTHING = 0;
  INLINE static float of(float a, float b) { return a + b; }
};

struct Max {
  static constexpr float NOTHING = LOWEST;
  INLINE static float of(float a, float b) { return fmaxf(a, b); }
};

// Each of so many neighbouring lanes gets the result of them all.
template <class Reduction, int LANES>
INLINE float reduce_lanes(float value) {
  UNROLL for (int distance = LANES / 2; distance > 0; distance /= 2) {
    value = Reduction::of(value, __shfl_xor_sync(ALL_LANES, value, distance));
  }
  return value;
}

template <class Reduction>
INLINE float reduce_block(float value) {
  __shared__ float of_warps[32];
  value = reduce_lanes<Reduction, 32>(value);
  __syncthreads();
  if (lane_id() == 0) of_warps[warp_id()] = value;
  __syncthreads();
  return reduce_lanes<Reduction, 32>(lane_id() < blockDim.x / 32 ? of_warps[lane_id()] : Reduction::NOTHING);
}

// Calls `use(column, load(column))` for this thread's columns. Several loads are in flight before the first use,
// which the compiler cannot arrange when a store might alias them. The grid's second dimension shares the row.
template <class Load, class Use>
INLINE void for_columns(int width, Load load, Use use) {
  const int threads = blockDim.x, stride = gridDim.y * COLUMNS_PER_THREAD * threads;
  for (int first = blockIdx.y * COLUMNS_PER_THREAD * threads + threadIdx.x; first < width; first += stride) {
    float values[COLUMNS_PER_THREAD];
    UNROLL for (int i = 0; i < COLUMNS_PER_THREAD; i++) {
      values[i] = first + i * threads < width ? load(first + i * threads) : 0.0f;
    }
    UNROLL for (int i = 0; i < COLUMNS_PER_THREAD; i++) {
      if (first + i * threads < width) use(first + i * threads, values[i]);
    }
  }
}

template <class Value>
INLINE void set_columns(float* out, int width, Value value) {
  for_columns(width, value, [&](int column, float result) { out[column] = result; });
}

template <class Reduction, class Term>
INLINE float reduce_columns(int width, Term term) {
  float result = Reduction::NOTHING;
  for_columns(width, term, [&](int, float value) { result = Reduction::of(result, value); });
  return reduce_block<Reduction>(result);
}

INLINE float dot(const float* a, const float* b, int width) {
  return reduce_columns<Sum>(width, [&](int column) { return a[column] * b[column]; });
}

template <class T>
INLINE T* row_of(T* rows, int row, int width) {
  return rows + (long long)row * width;
}

// A cap of zero is none.
INLINE float capped(float value, float cap) { return cap > 0 ? cap * tanhf(value / cap) : value; }

INLINE float activate(float x, int activation) {
  // GELU's (1 + tanh(y)) / 2 is the logistic function of 2y.
  const float logit = activation == GELU ? 1.5957691216f * (x + 0.044715f * x * x * x) : x;
  return __fdividef(x, 1 + exp2_approximate(-LOG2_E * logit));
}

INLINE u32 round_activations(float low, float high, int type) {
  return type == BF16 ? pack_bf16(low, high) : pack_f16(low * (1.0f / F16_HEADROOM), high * (1.0f / F16_HEADROOM));
}

INLINE float widen_activation(u16 bits, int type) {
  return type == BF16 ? __uint_as_float(u32(bits) << 16) : widen_f16(bits) * F16_HEADROOM;
}

// An operand's format is its `Float` type, plus this flag if `matmul_tiled` reads it.
constexpr int FRAGMENT_ORDER = 4;

// A lane holds 8 consecutive weights of each 32, where tensor cores expect 4 pairs that are 8 apart. In fragment order,
// the 16 pairs of each 32 activations are transposed as a 4 x 4 matrix, so that they meet the right weights.
INLINE long long get_operand_index(long long index, int format) {
  return format & FRAGMENT_ORDER ? (index & ~30ll) | (index & 6) << 2 | (index >> 2 & 6) : index;
}

// The first parameters of a kernel whose result a matmul may read next. If one does, `rounded` is its operand, in the
// format `rounding`. `out` is null if only the operand is needed.
#define OUTPUT float *out, u16 *rounded, int rounding

INLINE void store_output(OUTPUT, long long index, float value) {
  if (out) out[index] = value;
  if (rounded) rounded[get_operand_index(index, rounding)] = round_activations(value, 0, rounding & ~FRAGMENT_ORDER);
}

// `index` is even.
INLINE void store_output_pair(OUTPUT, long long index, float low, float high) {
  if (out) *(float2*)(out + index) = {low, high};
  if (!rounded) return;
  *(u32*)(rounded + get_operand_index(index, rounding)) = round_activations(low, high, rounding & ~FRAGMENT_ORDER);
}

// Additions that the kernel which next reads some rows performs for them: a split-K matmul's partial sums, and a bias.
#define DEFERRED_SUM const float *partials, int split_count, int split_stride, int accumulate, const float *bias
#define DEFERRED_SUM_ARGUMENTS partials, split_count, split_stride, accumulate, bias

INLINE float load_sum(const float* x, long long index, int column, DEFERRED_SUM) {
  float terms[MAX_MATMUL_SPLITS], sum = 0;
  UNROLL for (int split = 0; split < MAX_MATMUL_SPLITS; split++) {
    terms[split] = split < split_count ? row_of(partials, split, split_stride)[index] : 0.0f;
  }
  const float previous = accumulate ? x[index] : 0.0f, offset = bias ? bias[column] : 0.0f;
  UNROLL for (int split = 0; split < MAX_MATMUL_SPLITS; split++) sum += terms[split];
  return previous + sum + offset;
}
