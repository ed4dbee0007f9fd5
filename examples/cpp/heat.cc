// Heat spreads along a rod with insulated ends. The job streams the hottest cell's temperature as
// it goes, and the program checks that no heat was lost.
#include <weft/weft.h>

#include <cmath>
#include <cstdio>
#include <cstdlib>
#include <numeric>
#include <vector>

int main() try {
  constexpr int kCells = 1000;
  constexpr double kHeat = 100;
  const weft::Client gpu =
      std::getenv("WEFT_SERVER") ? weft::Client::Connect() : weft::Client::Local();

  std::vector<double> start(kCells);
  start[kCells / 2] = kHeat;
  const weft::Array<double> rod = gpu.Upload(start);

  weft::Graph graph = gpu.NewGraph();
  const auto rate = graph.AddParameter<double>("rate");
  const auto next = graph.Temporary<double>("next", rod.shape());
  const auto hottest = graph.Temporary<double>("hottest");
  graph.Repeat(3, [&] {
    graph.Repeat(100, [&] {
      graph.ForEach(R"(
          const double left = u(i > 0 ? i - 1 : i), right = u(i + 1 < u.extent(0) ? i + 1 : i);
          next(i) = u(i) + rate * (left + right - 2 * u(i));)",
                    rod, {rod.as("u"), next});
      graph.Copy(next, rod);
    });
    graph.ForEach("hottest.combine(u(i));", rod, {rod.as("u"), hottest.reduce_afresh("max")});
    graph.Emit(hottest);
  });

  const weft::Job job = graph.Run(weft::RunOptions().Set(rate, 0.25));
  while (const auto emitted = job.Next()) std::printf("hottest %.3f\n", emitted->Value<double>());

  const std::vector<double> end = rod.Download();
  const double heat = std::accumulate(end.begin(), end.end(), 0.0);
  std::printf("heat %.3f\n", heat);
  return std::abs(heat - kHeat) < 1e-9 ? 0 : 1;
} catch (const weft::Error& error) {
  std::fprintf(stderr, "%s\n", error.what());
  return 1;
}
