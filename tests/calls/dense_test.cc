#include <cmath>
#include <string>

#include "absl/strings/str_format.h"
#include "tests/calls/batch.h"

namespace weft::test {
namespace {

using absl::StrFormat;

constexpr bool kBoth[] = {false, true};
constexpr const char* kRealTypes[] = {"f32", "f64"};
constexpr const char* kGemmTypes[] = {"f16", "bf16", "f32", "f64"};

double Tolerance(const std::string& dtype) { return dtype == "f32" ? 1e-4 : 1e-12; }
const char* Uplo(bool upper) { return upper ? "upper" : "lower"; }

// `inside` on the triangle and its diagonal, and `outside` elsewhere.
Matrix Merge(bool upper, Matrix inside, const Matrix& outside) {
  for (int64_t i = 0; i < inside.rows; ++i) {
    for (int64_t j = 0; j < inside.columns; ++j) {
      if (upper ? j < i : j > i) inside(i, j) = outside(i, j);
    }
  }
  return inside;
}

Matrix LowerCholeskyFactor(const Matrix& a) {
  Matrix l(a.rows, a.rows);
  for (int64_t i = 0; i < a.rows; ++i) {
    for (int64_t j = 0; j <= i; ++j) {
      double rest = a(i, j);
      for (int64_t k = 0; k < j; ++k) rest -= l(i, k) * l(j, k);
      l(i, j) = i == j ? std::sqrt(rest) : rest / l(j, j);
    }
  }
  return l;
}

class Dense : public BatchTest {
 protected:
  struct Case {
    std::string dtype = "f64";
    int64_t m = 5;
    int64_t n = 7;
    int64_t k = 3;
    bool trans = false;
    bool trans_b = false;
    bool upper = false;
    bool right = false;
    bool unit = false;
    double beta = -0.5;
    Factors factors = Factors::kConstants;
  };
  static constexpr double kAlpha = 2;

  // A beta of 0 must ignore even NaNs.
  Matrix Old(const Case& c, int64_t rows, int64_t columns) {
    return c.beta == 0 ? Matrix(rows, columns, kNan) : Random(rows, columns);
  }

  void Gemm(const Case& c) {
    const Matrix a = Random(c.m, c.k), b = Random(c.k, c.n), old = Old(c, c.m, c.n);
    const std::string result = AddMatrix(c.dtype, old);
    AddCall("gemm", StrFormat("a: %s, b: %s, c: %s, trans_a: %v, trans_b: %v, %s",
                              AddMatrix(c.dtype, a.TransposedIf(c.trans)),
                              AddMatrix(c.dtype, b.TransposedIf(c.trans_b)), result, c.trans,
                              c.trans_b, AddFactors(c.factors, c.dtype, kAlpha, c.beta)));
    Expect(result, c.dtype, Product(kAlpha, a, b, c.beta, old).values);
  }

  void Gemv(const Case& c) {
    const Matrix a = Random(c.m, c.k), x = Random(c.k, 1), old = Old(c, c.m, 1);
    const std::string y = AddVector(c.dtype, old.values);
    AddCall("gemv",
            StrFormat("a: %s, x: %s, y: %s, trans: %v, %s",
                      AddMatrix(c.dtype, a.TransposedIf(c.trans)), AddVector(c.dtype, x.values), y,
                      c.trans, AddFactors(c.factors, c.dtype, kAlpha, c.beta)));
    Expect(y, c.dtype, Product(kAlpha, a, x, c.beta, old).values);
  }

  void Syrk(const Case& c) {
    const Matrix a = Random(c.n, c.k), old = Old(c, c.n, c.n);
    const std::string result = AddMatrix(c.dtype, old);
    AddCall("syrk", StrFormat("a: %s, c: %s, trans: %v, uplo: %s, %s",
                              AddMatrix(c.dtype, a.TransposedIf(c.trans)), result, c.trans,
                              Uplo(c.upper), AddFactors(c.factors, c.dtype, kAlpha, c.beta)));
    Expect(result, c.dtype,
           Merge(c.upper, Product(kAlpha, a, a.TransposedIf(true), c.beta, old), old).values);
  }

  // Makes b from a known solution. What the call must not read of a is far from what it assumes.
  void Trsm(const Case& c) {
    const int64_t order = c.right ? c.n : c.m;
    Matrix a = Merge(c.upper, Random(order, order), Matrix(order, order));
    for (double& value : a.values) value /= 1024;
    Matrix stored = Merge(c.upper, a, Matrix(order, order, 99));
    for (int64_t i = 0; i < order; ++i) {
      a(i, i) = c.unit ? 1 : 2 + i % 3;
      stored(i, i) = c.unit ? 99 : a(i, i);
    }
    a = a.TransposedIf(c.trans);
    const Matrix x = Random(c.m, c.n);
    const std::string b =
        AddMatrix(c.dtype, Product(1 / kAlpha, c.right ? x : a, c.right ? a : x, 0, x));
    AddCall("trsm",
            StrFormat("a: %s, b: %s, trans: %v, uplo: %s, side: %s, unit: %v, %s",
                      AddMatrix(c.dtype, stored), b, c.trans, Uplo(c.upper),
                      c.right ? "right" : "left", c.unit, AddAlpha(c.factors, c.dtype, kAlpha)));
    Expect(b, c.dtype, x.values, Tolerance(c.dtype));
  }

  // Its lower triangle is that of a positive definite matrix.
  Matrix DiagonallyDominant(int64_t n) {
    Matrix a = Random(n, n);
    for (int64_t i = 0; i < n; ++i) a(i, i) = 4 * n + i % 3;
    return a;
  }

  void Potrf(int64_t n) {
    const Matrix a = DiagonallyDominant(n);
    const Matrix factor = Merge(false, LowerCholeskyFactor(a), a);
    for (const char* dtype : kRealTypes) {
      for (const bool upper : kBoth) {
        const std::string name = AddMatrix(dtype, a.TransposedIf(upper));
        AddCall("potrf", StrFormat("a: %s, uplo: %s", name, Uplo(upper)));
        Expect(name, dtype, factor.TransposedIf(upper).values, 10 * Tolerance(dtype));
      }
    }
  }
};
WEFT_ON_EACH_BACKEND(Dense);

TEST_P(Dense, GemmMultipliesInEveryTypeAndOrientation) {
  for (const char* dtype : kGemmTypes) {
    for (const bool trans : kBoth) {
      for (const bool trans_b : kBoth) {
        Gemm({.dtype = dtype, .trans = trans, .trans_b = trans_b});
        Gemm({.dtype = dtype, .m = 530, .n = 520, .k = 24, .trans = trans, .trans_b = trans_b});
      }
    }
    Gemm({.dtype = dtype, .m = 1, .n = 1, .k = 1});
    Gemm({.dtype = dtype, .m = 16, .n = 8, .k = 8192, .beta = 0});
  }
  RunAndCheck();
}

TEST_P(Dense, GemmInF32KeepsEveryBitOfItsOperands) {
  const Matrix a(256, 256, 1 + std::ldexp(1.0, -20));
  Matrix identity(256, 256);
  for (int i = 0; i < 256; ++i) identity(i, i) = 1;
  const std::string c = AddMatrix("f32", identity);
  AddCall("gemm",
          StrFormat("a: %s, b: %s, c: %s", AddMatrix("f32", a), AddMatrix("f32", identity), c));
  Expect(c, "f32", a.values);
  RunAndCheck();
}

TEST_P(Dense, GemvMultipliesEitherWay) {
  for (const char* dtype : kRealTypes) {
    for (const bool trans : kBoth) {
      Gemv({.dtype = dtype, .trans = trans});
      Gemv({.dtype = dtype, .m = 700, .k = 130, .trans = trans});
      Gemv({.dtype = dtype, .m = 3, .k = 20000, .trans = trans});
    }
  }
  RunAndCheck();
}

TEST_P(Dense, SyrkChangesOnlyItsTriangle) {
  for (const char* dtype : kRealTypes) {
    for (const bool trans : kBoth) {
      for (const bool upper : kBoth) {
        Syrk({.dtype = dtype, .trans = trans, .upper = upper});
        Syrk({.dtype = dtype, .n = 150, .k = 400, .trans = trans, .upper = upper});
      }
    }
  }
  RunAndCheck();
}

TEST_P(Dense, TrsmSolvesWithEveryFlag) {
  for (const char* dtype : kRealTypes) {
    for (int flags = 0; flags < 16; ++flags) {
      Case c{.dtype = dtype,
             .trans = (flags & 1) != 0,
             .upper = (flags & 2) != 0,
             .right = (flags & 4) != 0,
             .unit = (flags & 8) != 0};
      Trsm(c);
      c.m = 150;
      c.n = 270;
      Trsm(c);
    }
  }
  RunAndCheck();
}

TEST_P(Dense, PotrfFactorisesOneTriangleAndLeavesTheOther) {
  for (const int64_t n : {1, 2, 33, 130, 600}) Potrf(n);
  RunAndCheck();
}

TEST_P(Dense, FactorsMayBeParametersOrDataAndAZeroBetaIgnoresNans) {
  for (const Factors factors : kEveryKindOfFactors) {
    for (const double beta : {0.0, 3.0}) {
      for (const char* dtype : kGemmTypes) Gemm({.dtype = dtype, .beta = beta, .factors = factors});
      for (const char* dtype : kRealTypes) {
        for (const int64_t size : {6, 140}) {
          const Case c{dtype, size,  size,  size + 1, false,  false,
                       false, false, false, beta,     factors};
          Gemm(c);
          Gemv(c);
          Syrk(c);
          Trsm(c);
        }
      }
    }
  }
  RunAndCheck();
}

TEST_P(Dense, AProductOfNoTermsScalesItsResult) {
  for (const Factors factors : kEveryKindOfFactors) {
    for (const double beta : {0.0, 3.0}) {
      for (const bool flag : kBoth) {
        for (const std::string dtype : kGemmTypes) {
          const Case c{.dtype = dtype,
                       .k = 0,
                       .trans = flag,
                       .upper = flag,
                       .beta = beta,
                       .factors = factors};
          Gemm(c);
          if (dtype.ends_with("16")) continue;
          Gemv(c);
          Syrk(c);
        }
      }
    }
  }
  RunAndCheck();
}

TEST_P(Dense, AnEmptyResultIsLegal) {
  for (const Case& c : {Case{.m = 0}, Case{.n = 0}, Case{.m = 0, .n = 0, .k = 0}}) {
    Gemm(c);
    Gemv(c);
    Syrk(c);
    Trsm(c);
  }
  Potrf(0);
  RunAndCheck();
}

TEST_P(Dense, PotrfFailsTheJobUnlessItsMatrixIsPositiveDefinite) {
  const uint64_t graph = Register(R"(
data: {a: {dtype: f64, shape: [3, 3], fill: 0}}
tasks: [{name: factorise, call: potrf, args: {a: a}}]
outputs: [a])");
  const auto run_with = [&](double middle) {
    v1::RunOptions options;
    (*options.mutable_inputs())["a"] = Encode("f64", {4, 0, 0, 2, middle, 0, 0, 0, 9});
    return Run(graph, options);
  };
  for (const double middle : {-5.0, 1.0, kNan}) {
    const client::JobResult job = run_with(middle);
    EXPECT_THAT(job, EndedAs(v1::FAILED, "not positive definite")) << middle;
    EXPECT_THAT(job, EndedAs(v1::FAILED, "row 1"));
    EXPECT_THAT(job, EndedAs(v1::FAILED, "factorise"));
  }
  const client::JobResult job = run_with(10);
  ASSERT_THAT(job, Succeeded());
  EXPECT_THAT(job.outputs.at("a").As<double>(),
              testing::Pointwise(testing::DoubleEq(), {2., 0., 0., 1., 3., 0., 0., 0., 3.}));
}

}  // namespace
}  // namespace weft::test
