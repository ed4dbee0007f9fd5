// What a for_each body sees of its data, and the built-in operators.
#pragma once

#include "server/compiler/prelude/traits.h"

namespace weft {

template <unsigned kCount>
struct Words {
  Word words[kCount];
};

// Between two tasks of one kernel: the optimiser carries nothing across it through memory.
__device__ __forceinline__ void EndTask() { asm volatile("" : : : "memory"); }

__device__ inline void FailTask(const char* problem) {
#ifdef WEFT_HOST_CODE
  cpu::Fail(problem, nullptr, 0);
#elif defined(__CUDACC_RTC__)
  __assertfail(problem, "for_each", 0, "", 1);
#else
  __assert_fail(problem, "for_each", 0, "");
#endif
}

// The offset that stands for an index outside its dimension; see core/graph/checks.h.
__device__ __forceinline__ Word BadOffset(int dimension, Index index) {
  constexpr Index kMost = (Index{1} << 39) - 1;
  index = index > kMost ? kMost : index < -kMost ? -kMost : index;
  return Word{1} << 62 | Word(dimension) << 56 | Word(index) << 24 >> 8;
}

#ifdef WEFT_PROBE
// Tells the analysis of an index; see ptx/instruction_set.h.
__device__ __forceinline__ Word NoteIndex(Word base, Index index, Index extent, Index stride,
                                          int dimension, int is_last) {
  asm volatile("weft.index.b64 %0, %1, %2, %3, %4, %5, %6;"
               : "=l"(base)
               : "l"(base), "l"(index), "l"(extent), "l"(stride), "r"(dimension), "r"(is_last));
  return base;
}
#endif

template <int kRank>
class Shape {
 public:
  __device__ explicit Shape(const Word* words) {
    for (int d = 0; d < kRank; ++d) extents_[d] = words[d];
  }

  __device__ Index extent(int dimension) const { return extents_[dimension]; }
  __device__ Index size() const {
    Index count = 1;
    for (int d = 0; d < kRank; ++d) count *= extents_[d];
    return count;
  }

 protected:
  template <typename... Indices>
  __device__ Index Flatten(Indices... indices) const {
    static_assert(sizeof...(Indices) == kRank,
                  "an array takes one index for each of its dimensions");
    static_assert(!(kOneOf<Indices, float, double> || ...), "an array's indices are integers");
    Index flat = 0;
    int d = 0;
    ((flat = flat * extents_[d++] + Index(indices)), ...);
    return flat;
  }

  // Returns 0 if each index is inside its dimension.
  template <typename... Indices>
  __device__ __forceinline__ Word BadOffsetOf(Indices... indices) const {
    const Index all[] = {Index(indices)...};
    Word offset = 0;
#pragma unroll
    for (int d = kRank - 1; d >= 0; --d) {
      if (Word(all[d]) >= Word(extents_[d])) offset = BadOffset(d, all[d]);
    }
    return offset;
  }

#ifdef WEFT_PROBE
  template <typename... Indices>
  __device__ __forceinline__ Word NoteIndices(Word base, Index bytes, int is_last,
                                              Indices... indices) const {
    const Index all[] = {Index(indices)...};
#pragma unroll
    for (int d = 0; d < kRank; ++d) {
      Index stride = bytes;
#pragma unroll
      for (int later = d + 1; later < kRank; ++later) stride *= extents_[later];
      base = NoteIndex(base, all[d], extents_[d], stride, d, d == kRank - 1 ? is_last : 0);
    }
    return base;
  }
#endif

 private:
  Index extents_[kRank];
};

template <typename T, int kRank>
class Array : public Shape<kRank> {
 public:
  __device__ explicit Array(const Word* words)
      : Shape<kRank>(words + 1), data_(Address<T>(words[0])) {}
  // With `is_one_element`, the body is known to touch only the element at `data`.
  __device__ Array(const Shape<kRank>& shape, T* data, bool is_one_element)
      : Shape<kRank>(shape), data_(data), is_one_element_(is_one_element) {}

  // The entry's own checks see only offsets, so a copy from here tests each dimension too.
  __device__ Array Checked() const {
    Array copy = *this;
    copy.is_checked_ = kRank > 1;
    return copy;
  }
  // Each update of a copy from here has its own load and store, so that it can be made atomic.
  __device__ Array Shared() const {
    Array copy = *this;
    copy.is_shared_ = true;
    return copy;
  }

  template <typename... Indices>
  __device__ T& operator()(Indices... indices) const {
    const Index flat = this->Flatten(indices...);
#ifdef WEFT_PROBE
    return *reinterpret_cast<T*>(
        this->NoteIndices(reinterpret_cast<Word>(data_), sizeof(T), 1, indices...));
#else
    if (is_one_element_) return *data_;
    if (is_shared_) EndTask();
#ifdef WEFT_HOST_CODE
    if (this->BadOffsetOf(indices...) != 0) FailTask("an index is outside its array");
#endif
    if (!is_checked_) return data_[flat];
    const Word bad = this->BadOffsetOf(indices...);
    return *(T*)((const char*)data_ + (bad != 0 ? bad : flat * sizeof(T)));
#endif
  }
  __device__ T* data() const {
#ifdef WEFT_PROBE
    NoteIndex(reinterpret_cast<Word>(data_), 0, 1, 0, 0, 0);  // No body's own index is a constant.
#endif
    return data_;
  }

  __device__ Index PositionOf(const Index* index) const {
    Index flat = index[0];
    for (int d = 1; d < kRank; ++d) flat = flat * this->extent(d) + index[d];
    return flat;
  }

 private:
  T* data_;
  bool is_one_element_ = false;
  bool is_checked_ = false;
  bool is_shared_ = false;
};

// A view whose elements aren't adjacent. It has no data(), since a pointer couldn't walk it.
template <typename T, int kRank>
class StridedArray : public Shape<kRank> {
 public:
  __device__ explicit StridedArray(const Word* words)
      : Shape<kRank>(words + 1), data_(Address<T>(words[0])) {
    for (int d = 0; d < kRank; ++d) strides_[d] = words[1 + kRank + d];
  }

  // These two are as an Array's.
  __device__ StridedArray Checked() const {
    StridedArray copy = *this;
    copy.is_checked_ = true;
    return copy;
  }
  __device__ StridedArray Shared() const {
    StridedArray copy = *this;
    copy.is_shared_ = true;
    return copy;
  }

  template <typename... Indices>
  __device__ T& operator()(Indices... indices) const {
    this->Flatten(indices...);
    const Index all[] = {Index(indices)...};
#ifdef WEFT_PROBE
    Word address = reinterpret_cast<Word>(data_);
#pragma unroll
    for (int d = 0; d < kRank; ++d)
      address = NoteIndex(address, all[d], this->extent(d), strides_[d] * sizeof(T), d, 0);
    return *reinterpret_cast<T*>(NoteIndex(address, 0, 1, sizeof(T), kRank, 1));
#else
    Index offset = 0;
#pragma unroll
    for (int d = 0; d < kRank; ++d) offset += all[d] * strides_[d];
    if (is_shared_) EndTask();
#ifdef WEFT_HOST_CODE
    if (this->BadOffsetOf(indices...) != 0) FailTask("an index is outside its array");
#endif
    if (!is_checked_) return data_[offset];
    const Word bad = this->BadOffsetOf(indices...);
    return *(T*)((const char*)data_ + (bad != 0 ? bad : offset * sizeof(T)));
#endif
  }

 private:
  T* data_;
  Index strides_[kRank];
  bool is_checked_ = false;
  bool is_shared_ = false;
};

__device__ inline Index LoopIndex(const Word* words) {
#ifndef WEFT_PROBE
  if (words[0] != 0) return *Address<const Index>(words[0]);
#endif
  return Index(words[1]);
}

// The indices of a for_each.
template <int kRank>
struct Range {
  __device__ explicit Range(const Word* words) {
    for (int d = 0; d < kRank; ++d) {
      begin[d] = words[2 * d];
      extent[d] = words[2 * d + 1];
      count *= extent[d];
    }
  }

  // `Number` is wide enough for `count`.
  template <typename Number>
  __device__ void Locate(Number flat, Index* index) const {
    for (int d = kRank - 1; d > 0; --d) {
      index[d] = begin[d] + flat % Number(extent[d]);
      flat /= Number(extent[d]);
    }
    if constexpr (kRank > 0) index[0] = begin[0] + flat;
  }

  Index begin[kRank + 1];
  Index extent[kRank + 1];
  Word count = 1;
};

// Where share `part` begins when `count` things are dealt out in `parts` runs.
__device__ inline Word ShareBegin(Word count, Word parts, Word part) {
  const Word extra = count % parts;
  return count / parts * part + (part < extra ? part : extra);
}

// What a for_each's reductions need of the order of its indices.
enum class Order {
  kAny,
  kRuns,        // Each thread has a run of them, and the runs are in order.
  kSequential,  // One thread has them all.
};

// An operator has a Type, an Identity() and a Combine(earlier, later).
template <typename T>
struct Sum {
  using Type = T;
  __device__ static T Identity() { return T{}; }
  __device__ static T Combine(T a, T b) { return T(a + b); }
};

template <typename T>
struct Product {
  using Type = T;
  __device__ static T Identity() { return T(1); }
  __device__ static T Combine(T a, T b) {
    if constexpr (kInteger<T>) {
      return T(Word(a) * Word(b));
    } else {
      return T(a * b);
    }
  }
};

template <typename T>
__device__ T Extreme(bool highest) {
  if constexpr (kSame<T, bool>) {
    return highest;
  } else if constexpr (kInteger<T>) {
    const T lowest = T(-1) < T(0) ? T(Word{1} << (8 * sizeof(T) - 1)) : T(0);
    return highest ? T(~lowest) : lowest;
  } else {
    return T(BitCast<float>(highest ? 0x7F800000U : 0xFF800000U));
  }
}

// Like fmin and fmax, these pass over a NaN.
template <typename T>
struct Min {
  using Type = T;
  __device__ static T Identity() { return Extreme<T>(true); }
  __device__ static T Combine(T a, T b) { return b < a || !(a == a) ? b : a; }
};

template <typename T>
struct Max {
  using Type = T;
  __device__ static T Identity() { return Extreme<T>(false); }
  __device__ static T Combine(T a, T b) { return a < b || !(a == a) ? b : a; }
};

template <typename T>
struct And {
  using Type = T;
  __device__ static T Identity() { return T(-1); }
  __device__ static T Combine(T a, T b) { return T(a & b); }
};

template <typename T>
struct Or {
  using Type = T;
  __device__ static T Identity() { return T(0); }
  __device__ static T Combine(T a, T b) { return T(a | b); }
};

template <typename T>
struct Xor {
  using Type = T;
  __device__ static T Identity() { return T(0); }
  __device__ static T Combine(T a, T b) { return T(a ^ b); }
};

// An operator on f32, for data of a 16-bit type. Its partials have f32.
template <typename Op, typename Narrow>
struct Wide : Op {};

template <typename Op>
struct Unwrap {
  using Plain = Op;
  using Stored = typename Op::Type;
};
template <typename Op, typename Narrow>
struct Unwrap<Wide<Op, Narrow>> {
  using Plain = Op;
  using Stored = Narrow;
};
template <typename Op>
using PlainOperator = typename Unwrap<Op>::Plain;
// The type of the data that an operator's partials are folded into.
template <typename Op>
using Stored = typename Unwrap<Op>::Stored;

// Returns the data's value after one more partial.
template <typename Op, typename T = typename Op::Type>
__device__ __forceinline__ Stored<Op> FoldOne(bool has_value, const Stored<Op>& value, T later) {
  return Stored<Op>(has_value ? Op::Combine(T(value), later) : later);
}

// One thread's share of a reduction. With kInRuns, floats are summed as a tree of three levels: a
// single running sum would stop growing once it was 2^24 times its terms.
template <typename Op, bool kInRuns>
class Accumulator {
 public:
  using T = typename Op::Type;

  __device__ __forceinline__ void Add(T value) {
    run_ = Op::Combine(run_, value);
    if constexpr (kIsTree) {
      if (++count_ % kRunLength != 0) return;
      Carry(run_, runs_);
      if (count_ % (kRunLength * kRunLength) == 0) Carry(runs_, rest_);
    }
  }

  // Returns the total, and starts again.
  __device__ __forceinline__ T Take() {
    if constexpr (kIsTree) {
      Carry(runs_, rest_);
      Carry(rest_, run_);
      count_ = 0;
    }
    const T total = run_;
    run_ = Op::Identity();
    return total;
  }

 private:
  static constexpr bool kIsTree =
      kInRuns && kSame<PlainOperator<Op>, Sum<T>> && (kOneOf<T, float, double> || kComplex<T>);
  static constexpr unsigned kRunLength = 256;

  __device__ __forceinline__ static void Carry(T& from, T& to) {
    to = Op::Combine(to, from);
    from = Op::Identity();
  }

  T run_ = Op::Identity();
  T runs_ = Op::Identity();
  T rest_ = Op::Identity();
  unsigned count_ = 0;
};

// The combine(index..., value) of an array. `Self` has Put(flat index, value).
template <typename Self, typename T, int kRank>
class Bins : public Shape<kRank> {
 public:
  // The first word is the partial's address.
  __device__ explicit Bins(const Word* words) : Shape<kRank>(words + 1), address_(words[0]) {}

  // From now on a bad index is left to the entry's checks.
  __device__ void Check() { is_checked_ = true; }

  __device__ void combine(Index flat, T value) {
#ifdef WEFT_PROBE
    NoteIndex(address_, flat, this->size(), 0, kRank, 2);
#else
    if (Word(flat) >= Word(this->size())) return Refuse(BadOffset(kRank, flat));
#endif
    static_cast<Self*>(this)->Put(flat, value);
  }
  __device__ void combine(Index i, Index j, T value) { CombineAt(value, i, j); }
  __device__ void combine(Index i, Index j, Index k, T value) { CombineAt(value, i, j, k); }
  __device__ void combine(Index i, Index j, Index k, Index l, T value) {
    CombineAt(value, i, j, k, l);
  }

 private:
  template <typename... Indices>
  __device__ void CombineAt(T value, Indices... indices) {
    const Index flat = this->Flatten(indices...);
#ifdef WEFT_PROBE
    this->NoteIndices(address_, 0, 2, indices...);
#else
    if (const Word bad = this->BadOffsetOf(indices...)) return Refuse(bad);
#endif
    static_cast<Self*>(this)->Put(flat, value);
  }

  __device__ void Refuse(Word offset) const {
    if (!is_checked_) return FailTask("combine() was given an index outside its array");
    *Address<char>(address_ + offset) = 0;
  }

  Word address_;
  bool is_checked_ = false;
};

// An array whose indices run in order, on one thread.
template <typename Op, int kRank>
class OrderedArrayReducer : public Bins<OrderedArrayReducer<Op, kRank>, typename Op::Type, kRank> {
 public:
  using T = typename Op::Type;

  __device__ explicit OrderedArrayReducer(const Word* words)
      : Bins<OrderedArrayReducer, T, kRank>(words), partial_(Address<T>(words[0])) {}

  __device__ void Put(Index flat, T value) { partial_[flat] = Op::Combine(partial_[flat], value); }
  __device__ void Start(Word) {}
  __device__ void EndBlock(Word) {}
  __device__ void Finish() {}

 private:
  T* partial_;
};

// The arguments of a fold.
template <typename Op>
class FoldArguments {
 public:
  using T = typename Op::Type;

  __device__ explicit FoldArguments(const Word* words) : words_(words) {}

  __device__ Stored<Op>* target() const { return Address<Stored<Op>>(words_[0]); }
  // Null unless the fold only sets a wide partial to the identity.
  __device__ T* wide_target() const {
    return !kSame<T, Stored<Op>> && words_[2] == 2 ? Address<T>(words_[0]) : nullptr;
  }
  __device__ Word count() const { return words_[1]; }
  __device__ bool keep() const { return words_[2] != 0; }
  __device__ Word partials() const { return words_[3]; }
  __device__ const T* partial(Word number) const { return Address<T>(words_[4 + 2 * number]); }
  __device__ Word parts(Word number) const { return words_[5 + 2 * number]; }

 private:
  const Word* words_;
};

// The parts of a scalar's partial are cut into at most so many equal runs, each combined from the
// left; then neighbouring results are paired until one is left.
inline constexpr unsigned kBlockThreads = 256;

template <typename Op, typename T>
__device__ T CombineRun(const T* parts, Word count, Word run_length, Word run) {
  const Word begin = run * run_length;
  T value = parts[begin];
  for (Word at = begin + 1; at < count && at < begin + run_length; ++at) {
    value = Op::Combine(value, parts[at]);
  }
  return value;
}

}  // namespace weft
