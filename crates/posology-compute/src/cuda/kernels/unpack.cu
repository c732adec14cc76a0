// Turning tiles into plain rows. A warp takes one tile.

INLINE int tile_of_warp() { return blockIdx.y * (blockDim.x / 32) + warp_id(); }

// The panels from `first_panel` on, for cuBLASLt.
KERNEL(unpack, 128, void* out, int type, const char* weights, int first_panel, int tiles) {
  await_inputs();
  if (tile_of_warp() >= tiles) return;
  Tile tile;
  tile.load(weights, first_panel + blockIdx.x, tile_of_warp(), tiles);
  UNROLL for (int piece = 0; piece < 4; piece++) {
    const int block = piece % 2, side = piece / 2;
    const int row = 16 * blockIdx.x + group_id() + 8 * side,
              column = 64 * tile_of_warp() + 32 * block + 8 * thread_in_group();
    float w[8];
    UNROLL for (int input = 0; input < 8; input++) w[input] = tile.weight(block, side, input);
    if (type == F32) {
      float4* to = (float4*)(row_of((float*)out, row, 64 * tiles) + column);
      to[0] = {w[0], w[1], w[2], w[3]};
      to[1] = {w[4], w[5], w[6], w[7]};
    } else {
      const auto pack = [&](int at) { return type == BF16 ? pack_bf16(w[at], w[at + 1]) : pack_f16(w[at], w[at + 1]); };
      *(uint4*)(row_of((u16*)out, row, 64 * tiles) + column) = {pack(0), pack(2), pack(4), pack(6)};
    }
  }
}

// Looks up those of `ids` that are among the `outputs` from `first` on. A negative id is `PENDING_TOKEN` plus an index
// into `sampled_ids`.
KERNEL(embed, 128, float* out, int width, const int* ids, const int* sampled_ids, const char* weights, int first,
       int outputs, int tiles) {
  await_inputs();
  const int staged_id = ids[blockIdx.x], id = (staged_id < 0 ? sampled_ids[staged_id & 0x7FFFFFFF] : staged_id) - first;
  if (id < 0 || id >= outputs || tile_of_warp() >= tiles || group_id() != id % 8) return;
  Tile tile;
  tile.load(weights, id / 16, tile_of_warp(), tiles);
  UNROLL for (int index = 0; index < 16; index++) {
    const int block = index / 8, input = index % 8,
              column = 64 * tile_of_warp() + 32 * block + 8 * thread_in_group() + input;
    const float weight = id % 16 < 8 ? tile.weight(block, 0, input) : tile.weight(block, 1, input);
    if (column < width) row_of(out, blockIdx.x, width)[column] = weight;
  }
}
