// An example's first line is "# answer: " and then its outputs as JSON, or "emits NAME = [...]".
// It may go on with "to the digits shown", "needs two devices" and "with FLAGS: {...}".
// One that starts with "# answer, " has to be prepared first, and has a test of its own, here or in
// tests/examples.
#include <algorithm>
#include <cmath>
#include <fstream>
#include <sstream>

#include "tests/cli/json_lines.h"
#include "tests/support/fixture.h"

namespace weft::test {
namespace {

using ::testing::HasSubstr;

constexpr std::string_view kAnswer = "# answer: ";

Json JsonAt(const std::string& text, size_t at) {
  Json value;
  std::istringstream(text.substr(at)) >> value;
  return value;
}

int MostDecimals(const Json& value) {
  int most = 0;
  if (value.is_array()) {
    for (const Json& item : value) most = std::max(most, MostDecimals(item));
  } else if (value.is_number_float()) {
    const std::vector<std::string> parts = absl::StrSplit(value.dump(), 'e');
    if (parts[0].contains('.')) most = parts[0].size() - parts[0].find('.') - 1;
    if (parts.size() > 1) most -= std::stoi(parts[1]);
  }
  return most;
}

void ExpectNear(const Json& actual, const Json& stated, double tolerance) {
  if (stated.is_array() && actual.is_array() && stated.size() == actual.size()) {
    for (size_t at = 0; at < stated.size(); ++at) ExpectNear(actual[at], stated[at], tolerance);
  } else if (stated.is_number_float() && actual.is_number()) {
    EXPECT_NEAR(actual.get<double>(), stated.get<double>(), tolerance);
  } else {
    EXPECT_EQ(actual, stated);
  }
}

class Examples : public DaemonTest {
 protected:
  void CheckAll(int devices) {
    StartDaemon(devices);
    int checked = 0;
    for (const auto& entry : std::filesystem::recursive_directory_iterator("examples")) {
      if (entry.path().extension() != ".yaml") continue;
      std::string line;
      std::getline(std::ifstream(entry.path()), line);
      if (line.starts_with("# answer, ")) continue;
      SCOPED_TRACE(entry.path().string() + " " + line);
      ASSERT_TRUE(line.starts_with(kAnswer));
      Check(entry.path(), line, devices);
      ++checked;
    }
    EXPECT_GE(checked, 8);
  }

 private:
  void Check(const std::string& job, const std::string& line, int devices) {
    std::vector<std::string> command = {"run", job, "--json"};
    if (devices == 1 && line.contains("needs two devices")) {
      const ProgramResult refused = Weft(command);
      EXPECT_EQ(refused.exit_code, 2);
      EXPECT_THAT(refused.err, HasSubstr("device:1"));
      return;
    }
    const bool rounded = line.contains("to the digits shown");
    CheckRun(command, line.substr(kAnswer.size()), rounded);
    for (size_t at = 0; (at = line.find("with --", at)) != line.npos;) {
      const size_t colon = line.find(": ", at);
      std::vector<std::string> with_flags = absl::StrSplit(line.substr(at, colon - at), ' ');
      with_flags.erase(with_flags.begin());
      with_flags.insert(with_flags.begin(), command.begin(), command.end());
      CheckRun(with_flags, line.substr(colon + 2), rounded);
      at = colon;
    }
  }

  void CheckRun(const std::vector<std::string>& command, const std::string& answer, bool rounded) {
    const auto expect = [&](const Json& actual, const Json& stated) {
      ExpectNear(actual, stated, rounded ? 0.5 * std::pow(10, -MostDecimals(stated)) : 0);
    };
    const ProgramResult result = Weft(command);
    ASSERT_EQ(result.exit_code, 0) << result.err;
    std::vector<Json> lines = JsonLines(result.out);
    ASSERT_FALSE(lines.empty());
    Json outputs = lines.back().at("outputs");
    lines.pop_back();
    if (!answer.starts_with("emits ")) {
      const Json stated = JsonAt(answer, 0);
      ASSERT_FALSE(stated.empty());
      for (const auto& [name, value] : stated.items()) expect(outputs[name], value);
      return;
    }
    const std::vector<std::string> words = absl::StrSplit(answer, ' ');
    Json emitted = Json::array();
    for (const Json& emit : lines) {
      if (emit.at("emit") == words[1]) emitted.push_back(emit.at("value"));
    }
    expect(emitted, JsonAt(answer, answer.find('[')));
    if (answer.contains("outputs the last") && !emitted.empty()) {
      EXPECT_EQ(outputs[words[1]], emitted.back());
    }
  }
};
WEFT_ON_EACH_BACKEND(Examples);

TEST_P(Examples, GiveTheirStatedAnswersOnOneDevice) { CheckAll(1); }
TEST_P(Examples, GiveTheirStatedAnswersOnTwoDevices) { CheckAll(2); }

TEST_P(Examples, TheLastCheckpointHasTheAnswer) {
  StartDaemon(1, {.state_dir = directory() / "state"});
  ASSERT_EQ(Weft({"data", "put", "rod", "examples/checkpoints/rod.mtx"}).exit_code, 0);
  const ProgramResult result = Weft({"run", "examples/checkpoints/relax.yaml", "--json"});
  ASSERT_EQ(result.exit_code, 0) << result.err;
  ExpectNear(JsonLines(result.out).back().at("outputs").at("middle"), 40.0, 5e-7);
  const client::Array saved = Must(connection().Download(client::ByName("rod@saved")));
  ExpectNear(saved.As<double>(), {0.0, 10.0, 20.0, 30.0, 40.0, 50.0, 60.0, 70.0, 80.0}, 5e-7);
}

}  // namespace
}  // namespace weft::test
