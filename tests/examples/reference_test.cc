// The larger examples, each against an answer that plain C++ works out, where it can by another
// method.

#include <algorithm>
#include <array>
#include <cmath>
#include <filesystem>
#include <map>
#include <numeric>
#include <set>
#include <string>
#include <vector>

#include "client/jobfile/job_file.h"
#include "tests/calls/nvcc.h"
#include "tests/support/fixture.h"

namespace weft::test {
namespace {

using ::testing::Contains;
using ::testing::DoubleNear;
using ::testing::ElementsAre;
using ::testing::Pointwise;
using Vector = std::vector<double>;
using Matrix = std::vector<Vector>;

// Gaussian elimination, for a matrix that needs no pivots.
Vector Solve(Matrix a, Vector b) {
  const size_t n = b.size();
  for (size_t pivot = 0; pivot < n; ++pivot) {
    for (size_t row = 0; row < n; ++row) {
      if (row == pivot) continue;
      const double factor = a[row][pivot] / a[pivot][pivot];
      for (size_t column = 0; column < n; ++column) a[row][column] -= factor * a[pivot][column];
      b[row] -= factor * b[pivot];
    }
  }
  for (size_t row = 0; row < n; ++row) b[row] /= a[row][row];
  return b;
}

class Example : public DaemonTest {
 protected:
  client::JobResult RunFile(const std::string& path, const std::vector<std::string>& outputs,
                            std::map<std::string, std::string> parameters = {}) {
    v1::RunOptions options;
    for (const std::string& name : outputs) options.mutable_outputs()->add_names(name);
    const v1::Graph graph = Must(client::LoadJobFile(path, {.parameters = std::move(parameters)}));
    return Must(connection().Submit(graph, options));
  }
};
WEFT_ON_EACH_BACKEND(Example);

TEST_P(Example, CholeskyGivesTheFactor) {
  // The second size has over a thousand calls.
  for (const auto& [n, tile] : {std::pair{100, 32}, {310, 16}}) {
    const client::JobResult job = RunFile("examples/cholesky.yaml", {"A"},
                                          {{"n", std::to_string(n)}, {"b", std::to_string(tile)}});
    ASSERT_THAT(job, Succeeded());
    const Vector a = job.outputs.at("A").As<double>();
    Matrix factor(n, Vector(n));
    for (int i = 0; i < n; ++i) {
      for (int j = 0; j <= i; ++j) {
        double rest = std::min(i, j) + 1;
        for (int k = 0; k < j; ++k) rest -= factor[i][k] * factor[j][k];
        factor[i][j] = i == j ? std::sqrt(rest) : rest / factor[j][j];
        ASSERT_NEAR(a[i * n + j], factor[i][j], 1e-9) << i << ", " << j;
      }
    }
  }
}

TEST_P(Example, ConjugateGradientsSolveTheSystemAndStreamTheResidual) {
  constexpr int kSide = 10;
  Matrix a(kSide * kSide, Vector(kSide * kSide));
  Vector b;
  for (int i = 0; i < kSide * kSide; ++i) {
    b.push_back(1 + i % 7);
    for (int j = 0; j < kSide * kSide; ++j) {
      const int distance = std::abs(i / kSide - j / kSide) + std::abs(i % kSide - j % kSide);
      a[i][j] = distance == 0 ? 4 : distance == 1 ? -1 : 0;
    }
  }
  // The first step goes straight along b, to the lowest point.
  const auto dot = [](const Vector& u, const Vector& v) {
    return std::inner_product(u.begin(), u.end(), v.begin(), 0.0);
  };
  Vector ab, first_residual;
  for (const Vector& row : a) ab.push_back(dot(row, b));
  for (size_t i = 0; i < b.size(); ++i) {
    first_residual.push_back(b[i] - dot(b, b) / dot(b, ab) * ab[i]);
  }

  const client::JobResult job = RunFile("examples/conjugate_gradients.yaml", {"x"});
  ASSERT_THAT(job, Succeeded());
  EXPECT_THAT(job.outputs.at("x").As<double>(), Pointwise(DoubleNear(1e-8), Solve(a, b)));
  Vector residuals;
  for (const client::Emit& emit : job.emits) residuals.push_back(emit.value.As<double>().at(0));
  ASSERT_GT(residuals.size(), 10);
  EXPECT_LE(residuals.size(), b.size());
  EXPECT_NEAR(residuals.front(), std::sqrt(dot(first_residual, first_residual)), 1e-9);
  EXPECT_GT(residuals[residuals.size() - 2], 1e-10);
  EXPECT_LE(residuals.back(), 1e-10);
}

// One undivided grid, with 0 all around it.
class Field {
 public:
  static constexpr int kSide = 16;
  using Cell = std::array<int, 3>;

  double& at(Cell cell, int axis) {
    return values_[((cell[0] * (kSide + 2) + cell[1]) * (kSide + 2) + cell[2]) * 3 + axis];
  }

  // The differences are forward for a direction of 1, and backward for -1.
  void AddCurl(Field& other, int direction, double factor) {
    for (int index = 0; index < kSide * kSide * kSide; ++index) {
      const Cell cell = {1 + index / kSide / kSide, 1 + index / kSide % kSide, 1 + index % kSide};
      const auto slope = [&](int component, int along) {
        Cell neighbour = cell;
        neighbour[along] += direction;
        return direction * (other.at(neighbour, component) - other.at(cell, component));
      };
      for (int axis = 0; axis < 3; ++axis) {
        const int second = (axis + 1) % 3, third = (axis + 2) % 3;
        at(cell, axis) += factor * (slope(third, second) - slope(second, third));
      }
    }
  }

  Vector Inside() const { return {values_.begin() + kPlane, values_.end() - kPlane}; }

  static constexpr int kPlane = (kSide + 2) * (kSide + 2) * 3;

 private:
  Vector values_ = Vector((kSide + 2) * kPlane);
};

TEST_P(Example, FdtdOnTwoDevicesMatchesOneUndividedGrid) {
  Field e, h;
  e.at({6, 7, 9}, 2) = 1;
  for (int step = 0; step < 40; ++step) {
    h.AddCurl(e, 1, -0.5);
    e.AddCurl(h, -1, 0.5);
  }

  const client::JobResult job =
      RunFile("examples/fdtd.yaml", {"e_left", "e_right", "h_left", "h_right"});
  ASSERT_THAT(job, Succeeded());
  const auto joined = [&](const std::string& field) {
    Vector whole;
    for (const char* side : {"_left", "_right"}) {
      const Vector half = job.outputs.at(field + side).As<double>();
      whole.insert(whole.end(), half.begin() + Field::kPlane, half.end() - Field::kPlane);
    }
    return whole;
  };
  EXPECT_THAT(joined("e"), Pointwise(DoubleNear(1e-12), e.Inside()));
  EXPECT_THAT(joined("h"), Pointwise(DoubleNear(1e-12), h.Inside()));
  // Two planes cross at each step, and no field does.
  EXPECT_LT(job.stats.bytes_copied(), 3 * 40 * Field::kPlane * sizeof(double));
}

TEST_P(Example, PageRankIsTheSolutionOfItsLinearSystem) {
  constexpr int kPages = 8;
  constexpr double kDamping = 0.85;
  const std::vector<std::vector<int>> links = {{2, 3},       {3}, {1},    {3, 5, 6},
                                               {1, 3, 4, 8}, {},  {3, 6}, {5, 7}};
  const std::vector<int> every_page = {1, 2, 3, 4, 5, 6, 7, 8};
  Matrix a(kPages, Vector(kPages));
  for (int from = 0; from < kPages; ++from) {
    a[from][from] = 1;
    const std::vector<int>& targets = links[from].empty() ? every_page : links[from];
    for (const int to : targets) a[to - 1][from] -= kDamping / targets.size();
  }

  const client::JobResult job = RunFile("examples/pagerank.yaml", {"rank"});
  ASSERT_THAT(job, Succeeded());
  EXPECT_THAT(job.outputs.at("rank").As<double>(),
              Pointwise(DoubleNear(1e-10), Solve(a, Vector(kPages, (1 - kDamping) / kPages))));
}

TEST_P(Example, HistogramSaturates) {
  for (const int64_t throws : {2000, 6001}) {
    std::vector<uint8_t> bins(11);
    for (int64_t i = 0; i < throws; ++i) {
      uint8_t& bin = bins[i * i % 101 % 6 + i * 7 % 97 % 6];
      if (bin < 255) ++bin;
    }
    ASSERT_THAT(bins, Contains(255));
    const client::JobResult job =
        RunFile("examples/histogram.yaml", {"bins"}, {{"throws", std::to_string(throws)}});
    ASSERT_THAT(job, Succeeded());
    EXPECT_EQ(job.outputs.at("bins").As<uint8_t>(), bins);
  }
}

TEST_P(Example, AProductMayBeFourTimesTheDevicesMemory) {
  constexpr int n = 850;
  constexpr uint64_t kDeviceBytes = 4 << 20;
  static_assert(3 * n * n * sizeof(double) >= 4 * kDeviceBytes);
  Vector b(n * n), c(n * n);
  for (int i = 0; i < n * n; ++i) b[i] = (i / n * 5 + i % n * (i % n)) % 13 - 6;
  for (int i = 0; i < n; ++i) {
    for (int k = 0; k < n; ++k) {
      const double a = (i * 7 + k * 3) % 11 - 5;
      for (int j = 0; j < n; ++j) c[i * n + j] += a * b[k * n + j];
    }
  }

  StartDaemon(1, {.device_memory = std::to_string(kDeviceBytes)});
  const client::JobResult job = RunFile("examples/big_product.yaml", {"C"});
  ASSERT_EQ(job.state, v1::SUCCEEDED) << job.status;
  EXPECT_TRUE(job.outputs.at("C").As<double>() == c);
  EXPECT_GT(job.stats.bytes_copied(), 3 * kDeviceBytes);
}

TEST_P(Example, ThePipelineWithCubFindsTheDistinctSquares) {
  if (!on_cuda()) GTEST_SKIP() << "capture needs a GPU";
  std::set<int32_t> squares;
  for (int64_t i = 0; i < 100000; ++i) squares.insert(i * i % 10007);
  std::vector<int32_t> kept(squares.begin(), squares.end());
  const int64_t total = std::accumulate(kept.begin(), kept.end(), int64_t{0});
  kept.resize(100000);

  BuildCaptureLibrary("examples/distinct.cu", directory() / "distinct.so");
  std::filesystem::copy_file("examples/distinct.yaml", directory() / "distinct.yaml");
  const client::JobResult job = RunFile(directory() / "distinct.yaml", {"kept", "count", "total"});
  ASSERT_THAT(job, Succeeded());
  EXPECT_THAT(job.outputs.at("count").As<int64_t>(), ElementsAre(squares.size()));
  EXPECT_THAT(job.outputs.at("total").As<int64_t>(), ElementsAre(total));
  EXPECT_TRUE(job.outputs.at("kept").As<int32_t>() == kept);
}

}  // namespace
}  // namespace weft::test
