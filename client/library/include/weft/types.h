// Element types, scalars and errors.
#pragma once

#include <complex>
#include <cstdint>
#include <source_location>
#include <stdexcept>
#include <string>
#include <type_traits>
#include <utility>
#include <variant>
#include <vector>

namespace weft::inline library {

// Whatever fails in this library throws one.
struct Error : std::runtime_error {
  // The codes are gRPC's.
  enum class Code : uint8_t {
    kCancelled = 1,
    kUnknown = 2,
    kInvalidArgument = 3,
    kDeadlineExceeded = 4,
    kNotFound = 5,
    kAlreadyExists = 6,
    kPermissionDenied = 7,
    kResourceExhausted = 8,
    kFailedPrecondition = 9,
    kAborted = 10,
    kOutOfRange = 11,
    kUnimplemented = 12,
    kInternal = 13,
    kUnavailable = 14,
    kDataLoss = 15,
    kUnauthenticated = 16,
  };

  Error(Code kind, const std::string& message) : std::runtime_error(message), code(kind) {}

  Code code;
  // These are empty where they don't apply. The place is that of the call that made the task.
  std::string file;
  uint32_t line = 0;
  std::string task;
  std::string data;
  std::string quota;
};

// The numbers are those of proto/weft/v1/data.proto.
enum class DType : uint8_t {
  kBool = 1,
  kI8,
  kI16,
  kI32,
  kI64,
  kU8,
  kU16,
  kU32,
  kU64,
  kF16,
  kBF16,
  kF32,
  kF64,
  kC64,
  kC128,
  kStruct,
};

struct Half {
  uint16_t bits;
};
struct BFloat16 {
  uint16_t bits;
};

struct ElementType {
  DType dtype;
  uint32_t bytes;
  const char* struct_name = "";
};

// A struct of your own is an element if it is trivially copyable, and says what the graph's modules
// call it: `static constexpr char kWeftName[] = "Particle";`.
template <typename T>
constexpr ElementType TypeOf() {
  static_assert(std::is_trivially_copyable_v<T>);
  constexpr auto kOf = [](DType dtype) { return ElementType{dtype, sizeof(T)}; };
  if constexpr (std::is_same_v<T, bool>) {
    return kOf(DType::kBool);
  } else if constexpr (std::is_integral_v<T>) {
    constexpr DType kSmallest = std::is_signed_v<T> ? DType::kI8 : DType::kU8;
    constexpr int kSteps = (sizeof(T) > 1) + (sizeof(T) > 2) + (sizeof(T) > 4);
    return kOf(static_cast<DType>(static_cast<int>(kSmallest) + kSteps));
  } else if constexpr (std::is_same_v<T, Half>) {
    return kOf(DType::kF16);
  } else if constexpr (std::is_same_v<T, BFloat16>) {
    return kOf(DType::kBF16);
  } else if constexpr (std::is_same_v<T, float>) {
    return kOf(DType::kF32);
  } else if constexpr (std::is_same_v<T, double>) {
    return kOf(DType::kF64);
  } else if constexpr (std::is_same_v<T, std::complex<float>>) {
    return kOf(DType::kC64);
  } else if constexpr (std::is_same_v<T, std::complex<double>>) {
    return kOf(DType::kC128);
  } else {
    return {DType::kStruct, sizeof(T), T::kWeftName};
  }
}

template <typename T>
concept Element = std::is_arithmetic_v<T> || std::is_same_v<T, Half> ||
                  std::is_same_v<T, BFloat16> || std::is_same_v<T, std::complex<float>> ||
                  std::is_same_v<T, std::complex<double>> || requires { T::kWeftName; };

// One value. The daemon converts it to the type that its place needs, and refuses it if it doesn't
// fit.
struct Scalar {
  template <Element T>
  Scalar(const T& from) : dtype(TypeOf<T>().dtype) {
    if constexpr (std::is_same_v<T, bool>) {
      value = from;
    } else if constexpr (std::is_integral_v<T>) {
      value = std::conditional_t<std::is_signed_v<T>, int64_t, uint64_t>{from};
    } else if constexpr (std::is_floating_point_v<T>) {
      value = double{from};
    } else if constexpr (TypeOf<T>().dtype == DType::kC64 || TypeOf<T>().dtype == DType::kC128) {
      value = std::complex<double>(from);
    } else {
      value = std::string(reinterpret_cast<const char*>(&from), sizeof from);
    }
  }

  DType dtype;
  std::variant<bool, int64_t, uint64_t, double, std::complex<double>, std::string> value;
};

// Up to 4; none for a scalar.
using Shape = std::vector<int64_t>;

// Errors name the line that made the task or data.
using Here = std::source_location;

struct Range {
  int64_t begin;
  int64_t end;  // Not included.
};

namespace detail {

struct DataState;
struct ExpressionState;
struct GraphState;
struct JobFileState;
struct JobState;
struct PathState;
struct SharedState;
struct ViewState;
class JobStream;
class Session;

// Throws unless the bytes are of this type.
void CheckType(DType found, uint32_t struct_bytes, const ElementType& wanted);

template <typename T>
std::vector<T> Elements(const std::string& bytes) {
  const auto* first = reinterpret_cast<const T*>(bytes.data());
  return std::vector<T>(first, first + bytes.size() / sizeof(T));
}

template <typename T>
T OnlyElement(const std::vector<T>& elements) {
  if (elements.size() == 1) return elements.front();
  throw Error(Error::Code::kInvalidArgument,
              "the value has " + std::to_string(elements.size()) + " elements, not one");
}

}  // namespace detail
}  // namespace weft::inline library
