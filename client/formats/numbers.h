// The numbers of a text file or a sparse matrix, before they have a type.
#pragma once

#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

#include "absl/status/statusor.h"
#include "client/transport/array.h"

namespace weft::client {

struct Number {
  long double real = 0;  // It holds every 64-bit integer exactly.
  double imaginary = 0;
  bool is_integer = false;  // It was written as one.
};

// Takes decimal text only. An error doesn't say where the text was.
absl::StatusOr<Number> ParseReal(std::string_view text);
// Fails if the number doesn't fit.
absl::Status AppendNumber(const Number& number, v1::DType dtype, std::string& bytes);

// Finds the type for a file's numbers: f64, unless that would round an integer.
class ExactType {
 public:
  void Note(const Number& number);
  v1::DType dtype() const;

 private:
  bool has_reals_ = false;
  bool has_negatives_ = false;
  bool passes_f64_ = false;
  bool passes_i64_ = false;
};

}  // namespace weft::client
