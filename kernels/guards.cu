// Fills ranges with a pattern, and checks that guard bands still hold theirs.

#include "common.cuh"

// The byte at address `a` becomes byte `a % 16` of the pattern.
struct FillEntry {
  u64 dst;
  u64 len;
  u64 pattern_low;
  u64 pattern_high;
};

KERNEL fill_ranges(const FillEntry* entries, u64 count) {
  for (u64 index = blockIdx.x; index < count; index += gridDim.x) {
    const FillEntry entry = entries[index];
    const auto fill_byte = [=](u64 at) {
      const u64 address = entry.dst + at;
      const u64 half = address & 8 ? entry.pattern_high : entry.pattern_low;
      *global_at<u8>(address) = static_cast<u8>(half >> 8 * (address & 7));
    };
    const auto fill_word = [=](u64 at) {
      *global_at<ulonglong2>(entry.dst + at) = {entry.pattern_low, entry.pattern_high};
    };
    for_each_part<ulonglong2>(entry.dst, entry.len, fill_byte, fill_word);
  }
}

// The kernel sets `first`, `last` and `count` if it finds damage, and leaves them otherwise.
struct ScanEntry {
  u64 start;
  u64 pattern;  // its byte `a % 8` belongs at the address `a`
  u32 len;
  u32 first;
  u32 last;
  u32 count;
};

struct Damage {
  u32 first;
  u32 last;
  u32 count;

  // `flipped` is four bytes from `at`, each zero unless it is damaged.
  __device__ inline void add(u64 at, u32 flipped) {
#pragma unroll 1
    for (u32 offset = static_cast<u32>(at); flipped != 0; ++offset, flipped >>= 8) {
      if ((flipped & 0xFF) == 0) continue;
      first = min(first, offset);
      last = max(last, offset);
      ++count;
    }
  }
};

__device__ inline Damage scan_share(u64 start, u32 len, u64 pattern) {
  Damage damage = {~0u, 0, 0};
  const u32 low = static_cast<u32>(pattern), high = static_cast<u32>(pattern >> 32);
  const auto scan_byte = [&](u64 at) {
    const u64 address = start + at;
    damage.add(at, *global_at<u8>(address) ^ static_cast<u8>(pattern >> 8 * (address & 7)));
  };
  const auto scan_word = [&](u64 at) {
    const uint4 word = *global_at<uint4>(start + at);
    const u32 x = word.x ^ low, y = word.y ^ high;
    const u32 z = word.z ^ low, w = word.w ^ high;
    if ((x | y | z | w) == 0) return;
    damage.add(at, x);
    damage.add(at + 4, y);
    damage.add(at + 8, z);
    damage.add(at + 12, w);
  };
  for_each_part<uint4>(start, len, scan_byte, scan_word);
  return damage;
}

KERNEL scan_guards(ScanEntry* entries, u64 count) {
  __shared__ Damage total;
  for (u64 index = blockIdx.x; index < count; index += gridDim.x) {
    ScanEntry& entry = entries[index];
    if (threadIdx.x == 0) total = {~0u, 0, 0};
    __syncthreads();

    const Damage share = scan_share(entry.start, entry.len, entry.pattern);
    if (share.count != 0) {
      atomicMin(&total.first, share.first);
      atomicMax(&total.last, share.last);
      atomicAdd(&total.count, share.count);
    }
    __syncthreads();

    if (threadIdx.x == 0 && total.count != 0) {
      entry.first = total.first;
      entry.last = total.last;
      entry.count = total.count;
    }
    // The compiler has every thread load `total.count`, which would race with the next reset.
    __syncthreads();
  }
}
