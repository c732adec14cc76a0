// Operations on each row by itself. The grid's first dimension counts rows.

// With no indices, this is a copy.
KERNEL(gather, 1024, float* out, const float* x, const int* indices, int width) {
  await_inputs();
  const float* source = row_of(x, indices ? indices[blockIdx.x] : blockIdx.x, width);
  set_columns(row_of(out, blockIdx.x, width), width, [&](int column) { return source[column]; });
}

KERNEL(scatter, 1024, float* out, const float* x, const int* indices, const float* factors, int width) {
  await_inputs();
  float* row = row_of(out, indices[blockIdx.x], width);
  const float *added = row_of(x, blockIdx.x, width), factor = factors[blockIdx.x];
  set_columns(row, width, [&](int column) { return row[column] + factor * added[column]; });
}

KERNEL(add, 1024, float* out, const float* x, int width) {
  await_inputs();
  float* row = row_of(out, blockIdx.x, width);
  const float* added = row_of(x, blockIdx.x, width);
  set_columns(row, width, [&](int column) { return row[column] + added[column]; });
}

KERNEL(scale, 1024, float* x, float factor, float cap, int width) {
  await_inputs();
  float* row = row_of(x, blockIdx.x, width);
  set_columns(row, width, [&](int column) { return capped(row[column] * factor, cap); });
}

KERNEL(softmax, 1024, float* x, int width) {
  await_inputs();
  float* row = row_of(x, blockIdx.x, width);
  const float top = reduce_columns<Max>(width, [&](int column) { return row[column]; });
  const float total = reduce_columns<Sum>(width, [&](int column) { return expf(row[column] - top); });
  set_columns(row, width, [&](int column) { return expf(row[column] - top) / total; });
}

KERNEL(finish_sum, 1024, float* x, DEFERRED_SUM, int width) {
  await_inputs();
  const long long start = (long long)blockIdx.x * width;
  set_columns(x + start, width,
              [&](int column) { return load_sum(x, start + column, column, DEFERRED_SUM_ARGUMENTS); });
}

// A block for each of a row's first `runs` runs of `width` values. `out` may be `x`. A deferred sum, which needs whole
// rows, is stored in `x`.
KERNEL(normalise, 1024, OUTPUT, float* x, const float* gains, float epsilon, int stride, int runs, int width,
       DEFERRED_SUM) {
  const int run = blockIdx.x % runs;
  const long long start = (long long)(blockIdx.x / runs) * stride + run * width;
  // The gains have left the cache since the last step.
  if (16 * threadIdx.x < width) prefetch(gains + run * width + 16 * threadIdx.x);
  await_inputs();
  float squares = 0;
  if (partials || bias) {
    for_columns(
        width, [&](int column) { return load_sum(x, start + column, column, DEFERRED_SUM_ARGUMENTS); },
        [&](int column, float value) {
          x[start + column] = value;
          squares = fmaf(value, value, squares);
        });
  } else {
    for_columns(
        width, [&](int column) { return x[start + column]; },
        [&](int, float value) { squares = fmaf(value, value, squares); });
  }
  const float factor = 1 / sqrtf(reduce_block<Sum>(squares) / width + epsilon);
  for_columns(
      width, [&](int column) { return x[start + column] * factor * gains[run * width + column]; },
      [&](int column, float value) { store_output(out, rounded, rounding, start + column, value); });
}

// `out` holds the gates.
KERNEL(gate, 1024, OUTPUT, const float* up, int activation, int width) {
  await_inputs();
  const long long start = (long long)blockIdx.x * width;
  for_columns(
      width, [&](int column) { return activate(out[start + column], activation) * up[start + column]; },
      [&](int column, float value) { store_output(out, rounded, rounding, start + column, value); });
}

// As `gate`, in place, on a matmul operand of the 16-bit `type`. A thread computes 8 of the `8 * vector_count` values.
KERNEL(gate_operand, 256, uint4* gates, const uint4* up, int type, int activation, int vector_count) {
  await_inputs();
  const int index = blockIdx.x * blockDim.x + threadIdx.x;
  if (index >= vector_count) return;
  const auto gate_pair = [&](u32 gate, u32 factor) {
    const auto gate_half = [&](int shift) {
      return activate(widen_activation(gate >> shift, type), activation) * widen_activation(factor >> shift, type);
    };
    return round_activations(gate_half(0), gate_half(16), type);
  };
  const uint4 a = gates[index], b = up[index];
  gates[index] = {gate_pair(a.x, b.x), gate_pair(a.y, b.y), gate_pair(a.z, b.z), gate_pair(a.w, b.w)};
}

// Makes a product's operand: in its format, and padded with zeros.
KERNEL(prepare, 1024, void* out, int format, int padded_width, const float* x, int width) {
  await_inputs();
  const float* row = row_of(x, blockIdx.x, width);
  for_columns(
      padded_width, [&](int column) { return column < width ? row[column] : 0.0f; },
      [&](int column, float value) {
        if (format == F32) {
          row_of((float*)out, blockIdx.x, padded_width)[column] = value;
        } else {
          store_output(nullptr, row_of((u16*)out, blockIdx.x, padded_width), format, column, value);
        }
      });
}
