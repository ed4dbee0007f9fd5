#include <algorithm>
#include <cmath>
#include <limits>
#include <numeric>
#include <string>
#include <type_traits>
#include <vector>

#include "absl/strings/str_format.h"
#include "tests/calls/batch.h"

namespace weft::test {
namespace {

using absl::StrFormat;
using client::BytesOf;

void ForEachNumberType(auto visit) {
  visit("i8", int8_t{});
  visit("i16", int16_t{});
  visit("i32", int32_t{});
  visit("i64", int64_t{});
  visit("u8", uint8_t{});
  visit("u16", uint16_t{});
  visit("u32", uint32_t{});
  visit("u64", uint64_t{});
  visit("f32", float{});
  visit("f64", double{});
}

struct ValueType {
  const char* dtype;
  size_t bytes;
};
constexpr ValueType kNoValues = {"", 0};

class Sequences : public BatchTest {
 protected:
  std::string RandomBytes(size_t count) {
    std::string bytes(count, '\0');
    for (char& byte : bytes) byte = static_cast<char>(random_());
    return bytes;
  }

  // Any bits at all, with many repeats and every special value.
  template <typename T>
  std::vector<T> Keys(int64_t n) {
    using Limits = std::numeric_limits<T>;
    std::vector<T> special = {0, 1, Limits::max(), Limits::lowest()};
    if constexpr (std::is_floating_point_v<T>) {
      special.insert(special.end(),
                     {-T{0}, Limits::quiet_NaN(), -Limits::quiet_NaN(), Limits::infinity(),
                      -Limits::infinity(), -Limits::denorm_min()});
    }
    std::vector<T> keys = client::Array{.bytes = RandomBytes(n * sizeof(T))}.As<T>();
    for (T& key : keys) {
      if (random_() % 4 == 0) key = special[random_() % special.size()];
    }
    return keys;
  }

  template <typename T>
  void Sort(const std::string& dtype, int64_t n, ValueType type) {
    const std::vector<T> keys = Keys<T>(n);
    const std::string values = RandomBytes(n * type.bytes);
    std::vector<int64_t> order(n);
    std::iota(order.begin(), order.end(), 0);
    std::stable_sort(order.begin(), order.end(), [&](int64_t a, int64_t b) {
      return keys[a] < keys[b] || (!std::isnan(keys[a]) && std::isnan(keys[b]));
    });
    std::vector<T> sorted_keys;
    std::string sorted_values;
    for (const int64_t from : order) {
      sorted_keys.push_back(keys[from]);
      sorted_values.append(values, from * type.bytes, type.bytes);
    }
    const std::string keys_name = AddBytes(dtype, {n}, BytesOf(keys));
    if (type.bytes == 0) {
      AddCall("sort", "keys: " + keys_name);
    } else {
      const std::string values_name = AddBytes(type.dtype, {n}, values);
      AddCall("sort", StrFormat("keys: %s, values: %s", keys_name, values_name));
      ExpectBytes(values_name, sorted_values);
    }
    ExpectBytes(keys_name, BytesOf(sorted_keys));
  }

  template <typename T>
  void Scan(const std::string& dtype, const std::string& op, const std::vector<T>& x) {
    using Wrapping = std::conditional_t<std::is_integral_v<T>, uint64_t, T>;
    std::vector<T> y = x;
    for (size_t i = 1; i < y.size(); ++i) {
      if (op == "sum") y[i] = static_cast<Wrapping>(y[i - 1]) + static_cast<Wrapping>(x[i]);
      if (op == "product") y[i] = static_cast<Wrapping>(y[i - 1]) * static_cast<Wrapping>(x[i]);
      if (op == "min") y[i] = std::min(y[i - 1], x[i]);
      if (op == "max") y[i] = std::max(y[i - 1], x[i]);
    }
    ExpectBytes(AddScan(dtype, op, x), BytesOf(y));
  }

  template <typename T>
  std::string AddScan(const std::string& dtype, const std::string& op, const std::vector<T>& x) {
    const std::string from = AddBytes(dtype, {std::ssize(x)}, BytesOf(x));
    const std::string to = Declare("{like: " + from + "}");
    AddCall("scan", StrFormat("x: %s, y: %s, op: %s", from, to, op));
    return to;
  }

  // Integers are odd, so that products never settle at 0. Floats keep every result exact.
  template <typename T>
  std::vector<T> Terms(const std::string& op, int64_t n) {
    std::vector<T> x(n);
    for (T& term : x) {
      const auto any = static_cast<int64_t>(random_() | 1);
      if constexpr (std::is_integral_v<T>) {
        term = static_cast<T>(any);
      } else {
        term = op == "sum" ? any % 8 : op == "product" ? any % 2 : any;
      }
    }
    return x;
  }
};
WEFT_ON_EACH_BACKEND(Sequences);

TEST_P(Sequences, SortIsStableInEveryTypeWithNansLast) {
  ForEachNumberType([&]<typename T>(const char* dtype, T) {
    Sort<T>(dtype, 5000, kNoValues);
    Sort<T>(dtype, 5000, {"u32", 4});
  });
  RunAndCheck();
}

TEST_P(Sequences, SortMovesValuesOfEverySize) {
  for (const ValueType type : {ValueType{"u8", 1}, {"u16", 2}, {"f64", 8}, {"c128", 16}}) {
    Sort<int8_t>("i8", 700, type);
    Sort<float>("f32", 700, type);
  }
  RunAndCheck();
}

TEST_P(Sequences, SortTakesAnyLength) {
  for (const int64_t n : {0, 1, 31, 32, 33, 256, 257, 2048, 2049, 1'300'001}) {
    Sort<int32_t>("i32", n, {"u16", 2});
  }
  RunAndCheck();
}

TEST_P(Sequences, ScanHasEveryOperatorInEveryTypeAndIntegersWrap) {
  ForEachNumberType([&]<typename T>(const char* dtype, T) {
    for (const char* op : {"sum", "product", "min", "max"}) Scan(dtype, op, Terms<T>(op, 7001));
  });
  RunAndCheck();
}

TEST_P(Sequences, ScanTakesAnyLength) {
  for (const int64_t n : {0, 1, 9, 10, 2303, 2304, 2305, 2304 * 2304 + 1}) {
    Scan("u16", "sum", Terms<uint16_t>("sum", n));
  }
  RunAndCheck();
}

TEST_P(Sequences, MinAndMaxScansSkipNansAsReductionsDo) {
  const std::vector<double> x = {kNan, 2, kNan, 1, 3, kNan};
  Expect(AddScan("f64", "min", x), "f64", {kNan, 2, 2, 1, 1, 1});
  Expect(AddScan("f64", "max", x), "f64", {kNan, 2, 2, 2, 3, 3});
  RunAndCheck();
}

TEST_P(Sequences, AScanOfFloatsRepeatsBitForBit) {
  const uint64_t graph = Register(R"(
data: {x: {dtype: f32, shape: [300000]}, y: {like: x}}
tasks:
  - {for_each: "x(i) = 1.0f / (1 + i % 7);", over: x, write: [x]}
  - {call: scan, args: {x: x, y: y}}
outputs: [y])");
  const client::JobResult first = Run(graph);
  ASSERT_THAT(first, Succeeded());
  EXPECT_NEAR(first.outputs.at("y").As<float>().back(), 111123, 200);
  for (int run = 0; run < 5; ++run) {
    EXPECT_TRUE(Run(graph).outputs.at("y").bytes == first.outputs.at("y").bytes);
  }
}

}  // namespace
}  // namespace weft::test
