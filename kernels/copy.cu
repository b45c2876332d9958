// Gather and scatter: many small copies in one launch, at any alignment.

#include "common.cuh"

struct CopyEntry {
  u64 src;
  u64 dst;
  u64 len;
};

template <typename Word>
__device__ inline void copy_as(const CopyEntry entry) {
  for_each_part<Word>(
      entry.dst, entry.len,
      [=](u64 at) { *global_at<u8>(entry.dst + at) = *global_at<u8>(entry.src + at); },
      [=](u64 at) { *global_at<Word>(entry.dst + at) = *global_at<Word>(entry.src + at); });
}

KERNEL copy_ranges(const CopyEntry* entries, u64 count) {
  for (u64 index = blockIdx.x; index < count; index += gridDim.x) {
    const CopyEntry entry = entries[index];
    // A word must be aligned on both sides.
    const u64 skew = entry.src ^ entry.dst;
    if (skew % 16 == 0) {
      copy_as<uint4>(entry);
    } else if (skew % 4 == 0) {
      copy_as<u32>(entry);
    } else {
      copy_as<u8>(entry);
    }
  }
}
