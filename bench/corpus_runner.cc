// Times one of corpus.py's programs through the C++ library. It reads the program as JSON, whose
// arrays are named data of the daemon, and prints the median of its jobs in microseconds.
#include <algorithm>
#include <chrono>
#include <iostream>
#include <nlohmann/json.hpp>
#include <vector>

#include "weft/weft.h"

namespace {

using Json = nlohmann::json;

class Builder {
 public:
  Builder(const weft::Client& client, weft::Graph& graph) : client_(client), graph_(graph) {}

  void Add(const Json& steps) {
    for (const Json& step : steps) {
      if (step.contains("kernel")) {
        Launch(step);
      } else if (step.contains("source")) {
        graph_.Copy(Open(step["source"]), Open(step["to"]));
      } else if (step.contains("target")) {
        graph_.Fill(Open(step["target"]), 0);
      } else {
        graph_.Fill(Open(step["flag"]), 1);
        graph_.While(Open(step["flag"]), {}, [&] { Add(step["body"]); });
      }
    }
  }

 private:
  const weft::Data& Open(const Json& array) {
    const std::string name = array["name"];
    if (!arrays_.contains(name)) {
      arrays_.emplace(name, array["is_float"] ? weft::Data(client_.Open<float>(name))
                                              : weft::Data(client_.Open<int32_t>(name)));
    }
    return arrays_.at(name);
  }

  void Launch(const Json& step) {
    std::vector<weft::Argument> arguments;
    for (const Json& given : step["arguments"]) {
      arguments.push_back(given.is_object()         ? weft::Argument(Open(given))
                          : given.is_number_float() ? weft::Argument(given.get<double>())
                                                    : weft::Argument(given.get<int64_t>()));
    }
    const auto extents = [](const Json& given) {
      return given.is_array() ? given.get<weft::Shape>() : weft::Shape{given.get<int64_t>()};
    };
    graph_.Kernel(step["kernel"], {.grid = extents(step["grid"]), .block = extents(step["block"])},
                  arguments);
  }

  const weft::Client& client_;
  weft::Graph& graph_;
  std::map<std::string, weft::Data> arrays_;
};

}  // namespace

int main() try {
  const Json program = Json::parse(std::cin);
  const weft::Client client = weft::Client::Connect({.address = program["address"]});
  weft::Graph graph = client.NewGraph();
  graph.AddSource(program["source"]);
  Builder(client, graph).Add(program["steps"]);
  for (bool is_tuning = true; is_tuning;) is_tuning = graph.Run().Stats().tuning;
  graph.Run().Wait();
  std::vector<double> times(program["jobs"].get<size_t>());
  for (double& time : times) {
    const auto start = std::chrono::steady_clock::now();
    graph.Run().Wait();
    time =
        std::chrono::duration<double, std::micro>(std::chrono::steady_clock::now() - start).count();
  }
  std::ranges::sort(times);
  std::cout << times[times.size() / 2] << "\n";
} catch (const std::exception& error) {
  std::cerr << error.what() << "\n";
  return 1;
}
