// Many calls in one job, each with the answer that a plain loop gives.
#pragma once

#include <cstdint>
#include <limits>
#include <random>
#include <string>
#include <vector>

#include "tests/support/fixture.h"

namespace weft::test {

constexpr double kNan = std::numeric_limits<double>::quiet_NaN();

// Row-major. A vector is one column, and a complex number is two neighbours.
struct Matrix {
  Matrix(int64_t rows, int64_t columns, double value = 0)
      : rows(rows), columns(columns), values(rows * columns, value) {}

  double& operator()(int64_t row, int64_t column) { return values[row * columns + column]; }
  double operator()(int64_t row, int64_t column) const { return values[row * columns + column]; }
  Matrix TransposedIf(bool transposed) const;

  int64_t rows;
  int64_t columns;
  std::vector<double> values;
};

// alpha a b + beta c, where a beta of 0 ignores c.
Matrix Product(double alpha, const Matrix& a, const Matrix& b, double beta, Matrix c);

// For f16, bf16, f32, f64, c64, c128, i32 and i64.
std::string Encode(const std::string& dtype, const std::vector<double>& values);

class BatchTest : public DaemonTest {
 protected:
  enum class Factors : uint8_t { kConstants, kParameters, kData, kMixed };
  static constexpr Factors kEveryKindOfFactors[] = {Factors::kConstants, Factors::kParameters,
                                                    Factors::kData, Factors::kMixed};

  // Small integers, whose sums and products are exact in any order.
  Matrix Random(int64_t rows, int64_t columns);

  // These return the new data's name.
  std::string AddBytes(const std::string& dtype, const std::vector<int64_t>& shape,
                       std::string bytes);
  std::string AddMatrix(const std::string& dtype, const Matrix& matrix);
  std::string AddVector(const std::string& dtype, const std::vector<double>& values);
  std::string Declare(const std::string& yaml);
  void SetInput(const std::string& name, std::string bytes);

  // "alpha: ..., beta: ..."
  std::string AddFactors(Factors kind, const std::string& dtype, double alpha, double beta);
  std::string AddAlpha(Factors kind, const std::string& dtype, double alpha);

  void AddCall(const std::string& name, const std::string& arguments);

  // Of the last call. The bytes must be the same; the values must be within the tolerance.
  void ExpectBytes(const std::string& name, std::string bytes);
  void Expect(const std::string& name, const std::string& dtype, const std::vector<double>& values,
              double tolerance = 0);

  client::JobResult RunBatch();
  void RunAndCheck();

  std::mt19937_64 random_{1};

 private:
  struct Expectation {
    std::string call;
    std::string name;
    std::string dtype;  // Empty for bytes.
    std::string bytes;
    double tolerance = 0;
  };

  std::string AddFactor(Factors kind, const std::string& dtype, double value);

  int names_ = 0;
  std::vector<std::string> parameters_;
  std::vector<std::string> data_;
  std::vector<std::string> tasks_;
  v1::RunOptions options_;
  std::vector<Expectation> expectations_;
};

}  // namespace weft::test
