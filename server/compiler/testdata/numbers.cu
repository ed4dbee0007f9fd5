// Launched with one thread on one i32, which becomes the line of the first check that fails, or -1.
#include <cuComplex.h>
#include <cuda_bf16.h>
#include <cuda_fp16.h>
#include <cuda_runtime.h>
#include <math_constants.h>
#include <stdint.h>

#define CHECK(...) \
  if (*line == -1 && !(__VA_ARGS__)) *line = __LINE__

__device__ bool Near(double a, double b) { return fabs(a - b) <= 1e-5 * fabs(b); }

__constant__ int primes[4] = {2, 3, 5, 7};

__global__ void numbers(int* line) {
  *line = -1;
  const float two = 2 + threadIdx.x;
  CHECK(sizeof(sqrt(two)) == 4 && sizeof(abs(two)) == 4 && sizeof(pow(two, two)) == 4);
  CHECK(abs(-two / 4) == 0.5f && abs(-(1LL << 40)) == 1LL << 40 && pow(two, 3) == 8);
  CHECK(sqrt(16LL) == 4 && pow(3LL, 2) == 9 && fmin(two, 1.5) == 1.5 && fma(two, 3, 1) == 7);
  CHECK(sizeof(sin(1)) == 8 && sizeof(pow(two, 2.0)) == 8 && sizeof(pow(two, 2)) == 4);
  CHECK(Near(rsqrtf(two), 0.70710678) && Near(__expf(two), 7.3890561) && Near(cbrt(27.0), 3));
  CHECK(sinpi(two) == 0 && cospi(1.0) == -1 && Near(sinpif(0.25f), 0.70710678));
  CHECK(Near(erfinv(0.3), 0.27246271) && Near(erfinv(-0.999), -2.3267538));
  CHECK(Near(normcdf(1.0), 0.84134475) && Near(normcdfinv(1e-10), -6.3613409));
  CHECK(isnan(CUDART_NAN_F) && isinf(two / 0) && !isfinite(CUDART_INF) && signbit(-two));
  CHECK(min(two, CUDART_NAN_F) == 2 && max(-1, 3) == 3 && min(5U, 7U) == 5 && max(1LL, 2) == 2);
  CHECK(__float2int_rn(2.5f) == 2 && __float2int_ru(2.1f) == 3 && __float2uint_rz(-two) == 0);
  CHECK(__float_as_int(two) == 0x40000000 && __saturatef(two) == 1 && __fdividef(1, two) == 0.5f);
  CHECK(__popc(0xF0F) == 8 && __clz(0) == 32 && __ffs(8) == 4 && __brev(6) == 0x60000000);
  CHECK(__umulhi(1U << 31, 6) == 3 && __mul24(-2, 3) == -6 && __sad(2, 7, 1) == 6);
  CHECK(__byte_perm(0x33221100, 0x77665544, 0x7160) == 0x77116600);
  CHECK(__funnelshift_l(0x80000000, 1, 1) == 3 && __dp4a(0x01FF0203, 0x01010101, 10) == 15);
  CHECK(__ldg(line) == -1 && primes[int(two)] == 5 && sizeof(uint64_t) == 8);

  const float4 vector = make_float4(1, two, 3, 4);
  CHECK(vector.y + vector.w == 6 && alignof(float4) == 16 && sizeof(uchar3) == 3);
  CHECK(cuCrealf(cuCmulf(make_cuComplex(1, two), make_cuComplex(3, 4))) == -5);

  CHECK(__half_as_ushort(__float2half(two)) == 0x4000 && __half2float(__float2half(65504)) == 65504);
  CHECK(__half2float(__float2half(2049)) == 2048 && __half2float(__float2half(2051)) == 2052);
  CHECK(__hisinf(__float2half(65520)) && __half_as_ushort(__float2half(6e-8f)) == 1);
  CHECK(__half2float(__ushort_as_half(3)) == 0x3p-24f && __hisnan(__float2half(CUDART_NAN_F)));
  const half large = 2048.0f, one = 1.0f;
  CHECK(float(large + one) == 2048 && __hgt(large, one) && float(__hfma(one, one, one)) == 2);
  CHECK(__high2float(__hmul2(__floats2half2_rn(1, 3), __float2half2_rn(two))) == 6);
  CHECK(__bfloat162float(__float2bfloat16(257)) == 256 && float(__nv_bfloat16(259.0f)) == 260);
}
