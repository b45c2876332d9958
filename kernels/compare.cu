// Compares two arrays of scalars by XLA's rules, exactly as src/host_ops/compare.rs does.

#include "common.cuh"

enum Reading : u32 { NARROW, SIGNED, UNSIGNED, F16, BF16, F32, F64 };

// The kernel sets `count`, `first` and `worst` if any scalar fails. Offsets count from `start`.
struct CompareEntry {
  u64 a;
  u64 b;
  u64 narrow_values;  // the address of 256 floats: what each code of up to 8 bits stands for
  u64 start;
  u32 len;
  u32 bits;
  Reading reading;
  float tolerance;  // negative to fail every pair whose bits differ
  u32 count;
  u32 first;
  u64 worst;  // the error's bits above the inverted offset, so that the maximum is what we want
};

__device__ inline u64 load_code(u64 array, u64 index, u32 bits) {
  const u64 address = array + index * bits / 8;
  if (bits <= 8) return *global_at<u8>(address) >> (index * bits & 7) & ((1u << bits) - 1);
  if ((address & (bits / 8 - 1)) == 0) {
    if (bits == 16) return *global_at<unsigned short>(address);
    return bits == 32 ? *global_at<u32>(address) : *global_at<u64>(address);
  }
  u64 code = 0;
#pragma unroll 1
  for (u32 shift = 0; shift < bits; shift += 8) {
    code |= static_cast<u64>(*global_at<u8>(address + shift / 8)) << shift;
  }
  return code;
}

// XLA reads an infinity of any type narrower than f32 as the largest f16.
__device__ inline float without_infinity(u32 sign, u32 magnitude) {
  return __uint_as_float(sign | (magnitude == 0x7F800000 ? 0x477FE000 : magnitude));
}

__device__ inline float from_f16(u32 code) {
  const u32 magnitude = (code & 0x7FFF) << 13;
  // Multiplying by 2^112 moves the exponent's bias, and normalises subnormal numbers.
  const u32 finite = __float_as_uint(__uint_as_float(magnitude) * __uint_as_float(0x77800000));
  return without_infinity((code & 0x8000) << 16, (code & 0x7C00) == 0x7C00 ? magnitude | 0x7F800000 : finite);
}

__device__ inline float as_float(u64 code, u32 bits, Reading reading, const float* narrow_values) {
  const u32 low = static_cast<u32>(code);
  if (reading == F32) return __uint_as_float(low);
  if (reading == NARROW) return narrow_values[low];
  if (reading == F16) return from_f16(low);
  if (reading == BF16) return without_infinity((low & 0x8000) << 16, (low & 0x7FFF) << 16);
  if (reading == UNSIGNED) return static_cast<float>(code);
  return static_cast<float>(static_cast<long long>(code << (64 - bits)) >> (64 - bits));
}

// Infinite where it would be NaN.
template <typename Float>
__device__ inline float relative_error(Float a, Float b) {
  if (a == b || (a != a && b != b)) return 0;
  const float error = static_cast<float>(fabs(a - b) / (fmax(fabs(a), fabs(b)) + 1));
  return error != error ? __uint_as_float(0x7F800000) : error;
}

struct Mismatches {
  u32 count;
  u32 first;
  u64 worst;
};

__device__ inline Mismatches compare_share(const CompareEntry entry, const float* narrow_values) {
  Mismatches found = {0, ~0u, 0};
  for (u32 offset = threadIdx.x; offset < entry.len; offset += BLOCK_THREADS) {
    const u64 a = load_code(entry.a, entry.start + offset, entry.bits);
    const u64 b = load_code(entry.b, entry.start + offset, entry.bits);
    if (a == b) continue;
    const float error = entry.reading == F64
        ? relative_error(__longlong_as_double(a), __longlong_as_double(b))
        : relative_error(as_float(a, entry.bits, entry.reading, narrow_values),
                         as_float(b, entry.bits, entry.reading, narrow_values));
    if (error <= entry.tolerance) continue;
    ++found.count;
    found.first = min(found.first, offset);
    found.worst = max(found.worst, static_cast<u64>(__float_as_uint(error)) << 32 | ~offset);
  }
  return found;
}

KERNEL compare_ranges(CompareEntry* entries, u64 count) {
  __shared__ float narrow_values[BLOCK_THREADS];
  __shared__ Mismatches total;
  for (u64 index = blockIdx.x; index < count; index += gridDim.x) {
    const CompareEntry entry = entries[index];
    if (entry.reading == NARROW) {
      narrow_values[threadIdx.x] = global_at<float>(entry.narrow_values)[threadIdx.x];
    }
    if (threadIdx.x == 0) total = {0, ~0u, 0};
    __syncthreads();

    const Mismatches share = compare_share(entry, narrow_values);
    if (share.count != 0) {
      atomicAdd(&total.count, share.count);
      atomicMin(&total.first, share.first);
      atomicMax(&total.worst, share.worst);
    }
    __syncthreads();

    if (threadIdx.x == 0 && total.count != 0) {
      entries[index].count = total.count;
      entries[index].first = total.first;
      entries[index].worst = total.worst;
    }
    __syncthreads();
  }
}
