#include "tests/calls/batch.h"

#include <algorithm>
#include <cmath>
#include <utility>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"

namespace weft::test {
namespace {

auto WithType(const std::string& dtype, auto visit) {
  if (dtype == "f16") return visit(_Float16{});
  if (dtype == "bf16") return visit(__bf16{});
  if (dtype == "f32" || dtype == "c64") return visit(float{});
  if (dtype == "i32") return visit(int32_t{});
  if (dtype == "i64") return visit(int64_t{});
  return visit(double{});
}

std::vector<double> Decode(const std::string& dtype, const std::string& bytes) {
  return WithType(dtype, [&]<typename T>(T) {
    const std::vector<T> values = client::Array{.bytes = bytes}.As<T>();
    return std::vector<double>(values.begin(), values.end());
  });
}

}  // namespace

Matrix Matrix::TransposedIf(bool transposed) const {
  if (!transposed) return *this;
  Matrix result(columns, rows);
  for (int64_t i = 0; i < rows; ++i) {
    for (int64_t j = 0; j < columns; ++j) result(j, i) = (*this)(i, j);
  }
  return result;
}

Matrix Product(double alpha, const Matrix& a, const Matrix& b, double beta, Matrix c) {
  for (int64_t i = 0; i < c.rows; ++i) {
    for (int64_t j = 0; j < c.columns; ++j) {
      double sum = 0;
      for (int64_t k = 0; k < a.columns; ++k) sum += a(i, k) * b(k, j);
      c(i, j) = alpha * sum + (beta == 0 ? 0 : beta * c(i, j));
    }
  }
  return c;
}

std::string Encode(const std::string& dtype, const std::vector<double>& values) {
  return WithType(dtype, [&]<typename T>(T) {
    std::vector<T> converted;
    for (const double value : values) converted.push_back(static_cast<T>(value));
    return client::BytesOf(converted);
  });
}

Matrix BatchTest::Random(int64_t rows, int64_t columns) {
  Matrix matrix(rows, columns);
  for (double& value : matrix.values) value = static_cast<int>(random_() % 9) - 4;
  return matrix;
}

std::string BatchTest::Declare(const std::string& yaml) {
  const std::string name = absl::StrCat("d", names_++);
  data_.push_back(absl::StrCat(name, ": ", yaml));
  return name;
}

void BatchTest::SetInput(const std::string& name, std::string bytes) {
  (*options_.mutable_inputs())[name] = std::move(bytes);
}

std::string BatchTest::AddBytes(const std::string& dtype, const std::vector<int64_t>& shape,
                                std::string bytes) {
  const std::string name = Declare(
      absl::StrCat("{dtype: ", dtype, ", shape: [", absl::StrJoin(shape, ", "), "], fill: 0}"));
  SetInput(name, std::move(bytes));
  return name;
}

std::string BatchTest::AddMatrix(const std::string& dtype, const Matrix& matrix) {
  return AddBytes(dtype, {matrix.rows, matrix.columns}, Encode(dtype, matrix.values));
}

std::string BatchTest::AddVector(const std::string& dtype, const std::vector<double>& values) {
  return AddBytes(dtype, {std::ssize(values)}, Encode(dtype, values));
}

std::string BatchTest::AddFactor(Factors kind, const std::string& dtype, double value) {
  if (kind == Factors::kConstants) return absl::StrCat(value);
  const std::string type = dtype == "f64" ? "f64" : "f32";
  if (kind == Factors::kData) return AddBytes(type, {}, Encode(type, {value}));
  const std::string name = absl::StrCat("p", names_++);
  parameters_.push_back(absl::StrCat(name, ": {dtype: ", type, ", value: ", value, "}"));
  return name;
}

std::string BatchTest::AddAlpha(Factors kind, const std::string& dtype, double alpha) {
  return "alpha: " + AddFactor(kind == Factors::kMixed ? Factors::kData : kind, dtype, alpha);
}

std::string BatchTest::AddFactors(Factors kind, const std::string& dtype, double alpha,
                                  double beta) {
  return AddAlpha(kind, dtype, alpha) +
         ", beta: " + AddFactor(kind == Factors::kMixed ? Factors::kConstants : kind, dtype, beta);
}

void BatchTest::AddCall(const std::string& name, const std::string& arguments) {
  tasks_.push_back(absl::StrCat("{call: ", name, ", args: {", arguments, "}}"));
}

void BatchTest::ExpectBytes(const std::string& name, std::string bytes) {
  options_.mutable_outputs()->add_names(name);
  expectations_.push_back({.call = tasks_.back(), .name = name, .bytes = std::move(bytes)});
}

void BatchTest::Expect(const std::string& name, const std::string& dtype,
                       const std::vector<double>& values, double tolerance) {
  ExpectBytes(name, Encode(dtype, values));
  expectations_.back().dtype = dtype;
  expectations_.back().tolerance = tolerance;
}

client::JobResult BatchTest::RunBatch() {
  const std::string yaml = absl::StrCat("params: {", absl::StrJoin(parameters_, ",\n  "),
                                        "}\ndata: {", absl::StrJoin(data_, ",\n  "), "}\ntasks: [",
                                        absl::StrJoin(tasks_, ",\n  "), "]");
  parameters_.clear();
  data_.clear();
  tasks_.clear();
  return Run(yaml, std::exchange(options_, {}));
}

void BatchTest::RunAndCheck() {
  const std::vector<Expectation> expectations = std::exchange(expectations_, {});
  ASSERT_FALSE(expectations.empty());
  const client::JobResult job = RunBatch();
  ASSERT_EQ(job.state, v1::SUCCEEDED) << job.status;
  for (const Expectation& expected : expectations) {
    const client::Array& output = job.outputs.at(expected.name);
    SCOPED_TRACE(absl::StrCat(expected.name, ", which is ", client::LayoutName(output.layout),
                              ", after ", expected.call));
    ASSERT_EQ(output.bytes.size(), expected.bytes.size());
    if (expected.dtype.empty()) {
      const auto differs = std::ranges::mismatch(output.bytes, expected.bytes).in1;
      EXPECT_TRUE(differs == output.bytes.end()) << "at byte " << differs - output.bytes.begin();
      continue;
    }
    const std::vector<double> got = Decode(expected.dtype, output.bytes);
    const std::vector<double> wanted = Decode(expected.dtype, expected.bytes);
    const auto [g, w] = std::ranges::mismatch(got, wanted, [&](double a, double b) {
      return a == b || std::abs(a - b) <= expected.tolerance || (std::isnan(a) && std::isnan(b));
    });
    if (g != got.end()) {
      ADD_FAILURE() << "element " << g - got.begin() << " is " << *g << " and should be " << *w;
    }
  }
}

}  // namespace weft::test
