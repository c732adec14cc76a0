// The layout of the KV cache.
//
// A page has, for each attending layer and each of its heads, 16 keys and then 16 values. After those, it has 16 rows
// for each convolving layer. `cache` points to a layer's part of page 0.

#if IS_HALF
typedef u16 Element;
INLINE float widen(Element element) { return widen_f16(element); }
INLINE Element narrow(float value) { return pack_f16(value, 0); }
constexpr float LARGEST = 65504;
#else
typedef float Element;
INLINE float widen(Element element) { return element; }
INLINE Element narrow(float value) { return value; }
constexpr float LARGEST = 3.4e38f;
#endif

constexpr int HEAD_ELEMENTS = 2 * 16 * SIZE;

struct RowInfo {
  // `table` is where in the step's pages those of the row's sequence start.
  int position, table, notes_pages;
};

// Values are transposed, so that both of attention's matmuls sum along consecutive elements.
INLINE int key_at(int slot, int dimension) { return slot * SIZE + dimension; }
INLINE int value_at(int slot, int dimension) { return 16 * SIZE + dimension * 16 + slot; }

#define CACHE_PARAMETERS Element *cache, int page_elements, const RowInfo *row_infos, const int *pages
