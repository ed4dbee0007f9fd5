// PTX's instructions at their edges. Launched with one thread on one i32, which becomes the line of
// the first check that fails, or -1.
#include <cuda_bf16.h>
#include <cuda_fp16.h>

#define CHECK(...) \
  if (*line == -1 && !(__VA_ARGS__)) *line = __LINE__

// Each takes and gives bits, so that no compiler sees a number that it could fold.
#define WITH(Type, constraint, ptx, a, b, c)                                           \
  [](Type x, Type y, Type z) {                                                         \
    Type result;                                                                       \
    asm volatile("{" ptx ";}"                                                          \
                 : "=" constraint(result)                                              \
                 : constraint(x), constraint(y), constraint(z));                       \
    return result;                                                                     \
  }(a, b, c)
#define B16(ptx, a, b, c) WITH(unsigned short, "h", ptx, a, b, c)
#define B32(ptx, a, b, c) WITH(unsigned, "r", ptx, a, b, c)
#define B64(ptx, a, b, c) WITH(unsigned long long, "l", ptx, a, b, c)
#define ONE(op, a) B32(op " %0, %1", a, 0, 0)
#define TWO(op, a, b) B32(op " %0, %1, %2", a, b, 0)
#define THREE(op, a, b, c) B32(op " %0, %1, %2, %3", a, b, c)

constexpr unsigned kOne = 0x3F800000, kTiny = 0x30800000, kNan = 0x7FC00000, kMinus = 0x80000000;

__device__ void Integers(int* line) {
  CHECK(TWO("shl.b32", 1, 32) == 0 && TWO("shr.u32", ~0U, 40) == 0);
  CHECK(TWO("shr.s32", kMinus, 99) == ~0U && TWO("add.sat.s32", kMinus - 1, 5) == kMinus - 1);
  CHECK(TWO("mul.hi.s32", -2, 3) == ~0U && TWO("mul.hi.u32", ~0U, 3) == 2);
  CHECK(TWO("div.s32", -7, 2) == -3U && TWO("rem.s32", -7, 2) == -1U);
  CHECK(TWO("mul24.lo.s32", 0xFFFFFF, 3) == -3U && TWO("mul24.hi.u32", 1 << 23, 1 << 10) == 1 << 17);
  CHECK(THREE("sad.s32", -2, 5, 1) == 8 && ONE("abs.s32", -4) == 4 && TWO("min.u32", -1, 2) == 2);
  CHECK(B32("add.cc.u32 %0, %1, %2; addc.u32 %0, %3, 0", ~0U, 1, 5) == 6);
  CHECK(B32("sub.cc.u32 %0, %1, %2; subc.u32 %0, %3, 0", 0, 1, 5) == 4);
  CHECK(B32(".reg .u32 t; mad.lo.cc.u32 t, %1, %2, %1; madc.hi.u32 %0, %1, %2, %3", ~0U, 2, 0) == 2);
  CHECK(B64("mul.hi.u64 %0, %1, %2", ~0ULL, 5, 0) == 4);
  CHECK(THREE("dp2a.hi.s32.u32", 0xFFFF0002, 0xFF030000, 1) == 1 + 6 - 255U);
  CHECK(THREE("vabsdiff4.u32.u32.u32.add", 0x01FF0500, 0x02000100, 1) == 261);
}

__device__ void Fields(int* line) {
  CHECK(THREE("bfe.s32", 0xF0, 4, 4) == ~0U && THREE("bfe.u32", 0xF0, 4, 4) == 15);
  CHECK(THREE("bfe.s32", kMinus, 28, 8) == -8U && THREE("bfe.s32", ~0U, 3, 0) == 0);
  CHECK(B32("bfi.b32 %0, %1, %2, 28, %3", 0xAB, 0x11111111, 8) == 0xB1111111);
  CHECK(ONE("bfind.u32", 0x50) == 6 && ONE("bfind.s32", -1) == ~0U && ONE("bfind.s32", -5) == 2);
  CHECK(ONE("bfind.shiftamt.u32", 0x50) == 25 && ONE("clz.b32", 0) == 32);
  CHECK(TWO("bmsk.clamp.b32", 30, 40) == 0xC0000000 && TWO("bmsk.wrap.b32", 33, 2) == 6);
  CHECK(TWO("szext.wrap.s32", 0x18, 4) == -8U && TWO("szext.clamp.u32", ~0U, 40) == ~0U);
  CHECK(THREE("fns.b32", 0xAAAAAAAA, 3, 2) == 5 && THREE("fns.b32", 0xAAAAAAAA, 2, -1) == 1);
  CHECK(THREE("prmt.b32", 0x00807F00, 0x11, 0x49A2) == 0x1100FF80);
  CHECK(THREE("shf.r.clamp.b32", 1, 7, 40) == 7 && THREE("shf.l.wrap.b32", kMinus, 1, 33) == 3);
  CHECK(B32("lop3.b32 %0, %1, %2, %3, 0xE8", 0xC, 0xA, 0x6) == 0xE);
  CHECK(B32(".reg .b16 a, b; mov.b32 {a, b}, %1; mov.b32 %0, {b, a}", 0x12345678, 0, 0) == 0x56781234);
}

__device__ void Floats(int* line) {
  CHECK(TWO("add.rp.f32", kOne, kTiny) == kOne + 1 && TWO("add.rn.f32", kOne, kTiny) == kOne);
  CHECK(TWO("sub.rz.f32", kOne, kTiny) == kOne - 1 && TWO("sub.rm.f32", kOne, kOne) == kMinus);
  CHECK(TWO("mul.rz.f32", 0x7F000000, 0x7F000000) == 0x7F7FFFFF && TWO("mul.rp.f32", 1, 1) == 1);
  CHECK(THREE("fma.rm.f32", kTiny, kTiny | kMinus, kOne) == kOne - 1);
  CHECK(TWO("add.ftz.f32", 1, 1) == 0 && TWO("add.rn.f32", 1, 1) == 2);
  CHECK(TWO("add.sat.f32", kOne, kOne) == kOne && TWO("add.sat.f32", kNan, kOne) == 0);
  CHECK(TWO("min.f32", kNan, kOne) == kOne && TWO("min.f32", 0, kMinus) == kMinus);
  CHECK(TWO("max.f32", kMinus, 0) == 0 && TWO("copysign.f32", kMinus, kOne) == (kOne | kMinus));
  CHECK(TWO("div.rz.f32", kOne, 0x40400000) == 0x3EAAAAAA && ONE("sqrt.rp.f32", 0x40000000) == 0x3FB504F4);
  CHECK(B64("add.rp.f64 %0, %1, %2", 0x3FF0000000000000, 1, 0) == 0x3FF0000000000001);
  CHECK(TWO("set.ltu.u32.f32", kNan, kOne) == ~0U && TWO("set.ne.f32.f32", kNan, kOne) == 0);
  CHECK(B32(".reg .pred p; testp.subnormal.f32 p, %1; selp.u32 %0, 1, 0, p", 1, 0, 0) == 1);
  CHECK(B32(".reg .pred p, q; setp.lo.u32 p|q, %1, %2; selp.u32 %0, 1, 0, q", -1, 2, 0) == 1);
  CHECK(THREE("slct.u32.f32", 4, 5, kMinus) == 4 && THREE("slct.u32.s32", 4, 5, kMinus) == 5);
}

__device__ void Conversions(int* line) {
  CHECK(ONE("cvt.rzi.s32.f32", 0x7F000000) == kMinus - 1 && ONE("cvt.rzi.s32.f32", kNan) == 0);
  CHECK(ONE("cvt.rni.u32.f32", kOne | kMinus) == 0 && ONE("cvt.rni.s32.f32", 0x40200000) == 2);
  CHECK(B64("cvt.rzi.s64.f64 %0, %1", 0x7FF8000000000000, 0, 0) == 1ULL << 63);
  CHECK(ONE("cvt.rz.f32.u32", ~0U) == 0x4F7FFFFF && ONE("cvt.rn.f32.u32", ~0U) == 0x4F800000);
  CHECK(B64("cvt.rm.f64.u64 %0, %1", ~0ULL, 0, 0) == 0x43EFFFFFFFFFFFFF);
  CHECK(ONE("cvt.sat.u8.s32", -3) == 0 && ONE("cvt.sat.s8.s32", -300) == -128U);
  CHECK(ONE("cvt.s32.s8", 0x180) == -128U && ONE("cvt.rmi.f32.f32", kTiny | kMinus) == (kOne | kMinus));
}

__device__ void Halves(int* line) {
  CHECK(B16("add.f16 %0, %1, %2", 0x6800, 0x3C00, 0) == 0x6800);
  CHECK(B16("fma.rn.f16 %0, %1, %2, %3", 0x3C01, 0x3C01, 0xBC02) == 0x0010);
  CHECK(TWO("mul.f16x2", 0x40003C00, 0x4200C000) == 0x4600C000);
  CHECK(TWO("set.lt.f16x2.f16x2", 0x40003C00, 0x3C004000) == 0x00003C00);
  CHECK(TWO("cvt.rn.f16x2.f32", kOne, 0x40000000) == 0x3C004000);
  CHECK(__half_as_ushort(__float2half_rz(__uint_as_float(ONE("mov.b32", 0x47800000)))) == 0x7BFF);
  CHECK(__bfloat16_as_ushort(__float2bfloat16_ru(__uint_as_float(ONE("mov.b32", kOne + 1)))) == 0x3F81);
}

struct Shape {
  __device__ virtual int Sides() const = 0;
};
struct Triangle : Shape {
  __device__ int Sides() const override { return 3; }
};
struct Square : Shape {
  __device__ int Sides() const override { return 4; }
};

__device__ __noinline__ int Fibonacci(int n) { return n < 2 ? n : Fibonacci(n - 1) + Fibonacci(n - 2); }
__device__ int (*sequence)(int) = Fibonacci;
__device__ int table[3] = {10, 20};
__device__ int* entries[2] = {table + 1, table + 2};

__device__ __noinline__ int SpaceOf(const void* pointer) {
  return __isShared(pointer) + 2 * __isLocal(pointer) + 4 * __isGlobal(pointer);
}

__device__ void Pointers(int* line) {
  const unsigned one = ONE("mov.b32", 1);
  const Triangle triangle;
  const Square square;
  const Shape* const shapes[] = {&triangle, &square};
  CHECK(shapes[one]->Sides() == 4 && shapes[one - 1]->Sides() == 3);
  CHECK(sequence(9 + one) == 55 && *entries[one - 1] == 20 && *entries[one] == 0);
  __shared__ int staged;
  const void* const pointers[] = {&staged, shapes, line};
  CHECK(SpaceOf(pointers[one - 1]) == 1 && SpaceOf(pointers[one]) == 2 && SpaceOf(pointers[one + 1]) == 4);
  const __int128 wide = __int128{one + 2} << 70;
  CHECK(wide * 5 / (wide >> 3) == 40);
}

__global__ void instructions(int* line) {
  *line = -1;
  Integers(line);
  Fields(line);
  Floats(line);
  Conversions(line);
  Halves(line);
  Pointers(line);
}
