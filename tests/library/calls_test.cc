// The parts of the C++ library that take files, names and ids, through libweft.so alone.

#include <gmock/gmock.h>
#include <gtest/gtest.h>
#include <weft/weft.h>

#include <cstdlib>
#include <filesystem>
#include <fstream>
#include <future>
#include <optional>
#include <string>
#include <vector>

namespace weft {
namespace {

namespace fs = std::filesystem;
using ::testing::AllOf;
using ::testing::Contains;
using ::testing::ElementsAre;
using ::testing::Field;
using ::testing::HasSubstr;
using ::testing::IsEmpty;
using ::testing::Not;
using ::testing::Throws;
using ::testing::ThrowsMessage;
using Code = Error::Code;
using State = JobInfo::State;

auto ThrowsCode(Code code) { return Throws<Error>(Field(&Error::code, code)); }

class Calls : public ::testing::TestWithParam<std::string> {
 protected:
  void SetUp() override {
    if (on_gpu() && std::getenv("WEFT_TEST_CUDA") == nullptr) GTEST_SKIP();
    setenv("XDG_CACHE_HOME", ::testing::TempDir().c_str(), /*replace=*/1);
    client_ = Client::Local({.devices = on_gpu() ? "cuda:0" : "cpu"});
  }

  static bool on_gpu() { return GetParam() == "cuda"; }
  const Client& gpu() const { return client_.value(); }

  static fs::path Write(const std::string& name, std::string_view text) {
    const fs::path file = fs::path(::testing::TempDir()) / "données de test" / name;
    fs::create_directories(file.parent_path());
    std::ofstream(file, std::ios::binary) << text;
    return file;
  }

 private:
  std::optional<Client> client_;
};
INSTANTIATE_TEST_SUITE_P(On, Calls, ::testing::Values("cpu", "cuda"),
                         [](const auto& info) { return info.param; });

TEST_P(Calls, AModulesFileBringsItsHeadersUnlessTheOptionsReplaceThem) {
  Write("tens.h", "\xEF\xBB\xBF#define TENS 20\r\n");
  Write("ones.h", "#define ONES 9\n");
  const fs::path file = Write("Sum.CU",
                              "\xEF\xBB\xBF#include \"tens.h\"\r\n#include \"ones.h\"\r\n"
                              "__global__ void sum(int* x) { *x = HUNDREDS + TENS + ONES; }\r\n");
  Graph graph = gpu().NewGraph();
  graph.AddFile(file,
                {.headers = {{"ones.h", "#define ONES 3"}}, .defines = {{"HUNDREDS", "100"}}});
  const auto x = graph.Temporary<int>("x");
  graph.Kernel("sum", {.grid = {1}, .block = {1}}, {x.write()});
  EXPECT_EQ(graph.Run(RunOptions().Output(x)).Value(x), 123);
}

TEST_P(Calls, AFaultInAModulesFileNamesTheFile) {
  Graph graph = gpu().NewGraph();
  EXPECT_THAT([&] { graph.AddFile("gone.cu"); },
              ThrowsMessage<Error>(HasSubstr("gone.cu: can't read it")));
  EXPECT_THAT([&] { graph.AddFile(Write("notes.txt", "")); },
              ThrowsMessage<Error>(HasSubstr("name a .cu")));
  graph.AddFile(Write("broken.cu", "\n__global__ void broken() { oops(); }\n"));
  graph.Kernel("broken", {.grid = {1}, .block = {1}}, {});
  EXPECT_THAT([&] { graph.Compile(); }, ThrowsMessage<Error>(HasSubstr("broken.cu:2")));
}

TEST_P(Calls, ABundleOfOwnAndStoredArraysIsOneOperand) {
  Graph graph = gpu().NewGraph();
  const Array<int> stored = gpu().Upload<int>({1, 2});
  graph.Use("pair.left", stored);
  const auto right = graph.Filled<int>("pair.right", {2}, 10);
  const Data pair = graph.Bundle("pair", {"left", "right"});
  graph.ForEach("pair.right(i) += pair.left(i); pair.left(i) = -1;", right, {pair.update()});
  EXPECT_THAT(graph.Run(RunOptions().Output(right)).Get(right), ElementsAre(11, 12));
  EXPECT_THAT(stored.Download(), ElementsAre(-1, -1));

  graph.Bundle("lame", {"missing"});
  EXPECT_THAT([&] { graph.Compile(); }, ThrowsMessage<Error>(HasSubstr("missing")));
}

TEST_P(Calls, ExplainShowsTheTasksAndTheirCopiesAndRunsNothing) {
  const Array<int> x = gpu().Upload<int>({1});
  Graph graph = gpu().NewGraph();
  const auto by = graph.AddParameter<int>("by");
  graph.ForEach("x(i) += by;", x, {graph.Use("x", x).update()}).Named("bump");
  EXPECT_THAT(graph.Explain(RunOptions().Set(by, 1)),
              AllOf(HasSubstr("bump"), HasSubstr("x to device:0, 4 bytes")));
  EXPECT_THAT([&] { graph.Explain(); }, ThrowsMessage<Error>(HasSubstr("\"by\"")));
  EXPECT_THAT(x.Download(), ElementsAre(1));
}

TEST_P(Calls, ACapturedFunctionRunsOnAGpuAndIsRefusedOnTheCpu) {
  constexpr std::string_view kStub = R"(extern "C" const char* add(void*) { return nullptr; })";
  constexpr std::string_view kAdd = R"(
    #include <weft/capture.h>
    __global__ void Add(int* x, int by) { x[threadIdx.x] += by; }
    extern "C" const char* add(const WeftCapture* capture) {
      const WeftArgument* a = capture->arguments;
      Add<<<1, a[0].count, 0, capture->stream>>>((int*)a[0].data, *(const int*)a[1].value);
      return nullptr;
    })";
  const std::string source = Write("add.cu", on_gpu() ? kAdd : kStub);
  const std::string library = source + ".so";
  const std::string compiler =
      on_gpu() ? "nvcc -arch=native -Xcompiler=-fPIC -Iserver/worker/backend/cuda/include"
               : "${WEFT_CXX:-c++} -fPIC -xc++";
  ASSERT_EQ(std::system((compiler + " -shared '" + source + "' -o '" + library + "'").c_str()), 0);
  const Array<int> x = gpu().Upload<int>({1, 2});
  Graph graph = gpu().NewGraph();
  graph.AddFile(library);
  const auto by = graph.AddParameter<int>("by", 10);
  graph.Capture("add", {x.update(), by});
  if (!on_gpu()) {
    EXPECT_THAT([&] { graph.Compile(); }, ThrowsMessage<Error>(HasSubstr("GPU")));
    return;
  }
  graph.Run();
  graph.Run(RunOptions().Set(by, 100)).Wait();
  EXPECT_THAT(x.Download(), ElementsAre(111, 112));
}

TEST_P(Calls, AJobFileWithLargeValuesCanBeRunSubmittedAndRunAgain) {
  constexpr int64_t kCount = 100'000;
  const fs::path ones = Write("ones.npy", "");
  WriteNpy(ones, {{DType::kU8, {kCount}}, std::string(kCount, 1)});
  const JobFile file = JobFile::Read(Write("count.yaml", R"(
data: {x: {file: ones.npy}, n: {dtype: i64}}
tasks: [{for_each: "n.combine(x(i)++);", over: x, update: [x], reduce: {n: sum}}, {emit: n}]
outputs: [n])"));
  std::vector<std::string> heard;
  const JobListener listener = {.emitted = [&](const std::string& name, const Value& value) {
    heard.push_back(ToText(name, value));
  }};
  for (const JobResult& job : {gpu().Run(file, {}, listener),
                               gpu().Watch(gpu().Submit(file), listener), gpu().Run(file)}) {
    EXPECT_EQ(job.info.name, "count.yaml");
    EXPECT_THAT(job.Output("n").As<int64_t>(), ElementsAre(kCount));
  }
  EXPECT_THAT(heard, ElementsAre("n = 100000", "n = 100000"));
}

TEST_P(Calls, AFailedJobIsAResultWhoseOutputsThrow) {
  const JobResult job = gpu().Run(JobFile::Parse(R"(data: {more: {dtype: bool, fill: true}}
tasks: [{while: more, limit: 3, tasks: [{emit: more}]}]
outputs: [more])",
                                                 "endless.yaml"));
  EXPECT_EQ(job.info.state, State::kFailed);
  EXPECT_THAT([&] { job.Output("more"); }, Throws<Error>(Field(&Error::line, 2)));
}

TEST_P(Calls, NamedDataOfAnyTypeIsListedAndGivesAJobFileItsShape) {
  gpu().Put("w", {{DType::kI8, {2, 1}}, "\1\2"});
  const Array<int> unnamed = gpu().Upload<int>({1});
  EXPECT_THAT(gpu().ListData(), ElementsAre(Field(&DataInfo::name, "w")));
  EXPECT_EQ(ToJson(gpu().Get("w")), "[[1], [2]]");

  constexpr std::string_view kJob = "{data: {w: {stored: w}, z: {like: w, fill: 7}}, outputs: z}";
  const JobFileOptions options = {
      .stored = [&](const std::string& name) { return gpu().Inspect(name).layout; }};
  EXPECT_EQ(ToJson(gpu().Run(JobFile::Parse(kJob, "job", options)).Output("z")), "[[7], [7]]");
  gpu().Delete("w");
  EXPECT_THAT([&] { JobFile::Parse(kJob, "job", options); }, ThrowsCode(Code::kNotFound));
}

TEST_P(Calls, AGraphsJobCanBeFoundAndCancelledByItsId) {
  Graph graph = gpu().NewGraph();
  graph.Await("never");
  const Job job = graph.Run(RunOptions().Named("patient"));
  EXPECT_FALSE(gpu().FindJob(job.Id()).ended());
  EXPECT_THAT(gpu().ListJobs(), Contains(Field(&JobInfo::name, "patient")));
  EXPECT_EQ(gpu().Cancel(job.Id()).state, State::kCancelled);
  EXPECT_THAT([&] { job.Wait(); }, ThrowsCode(Code::kCancelled));
}

TEST_P(Calls, CloseEndsAnotherThreadsWatch) {
  const uint64_t id = gpu().Submit(JobFile::Parse("tasks: [{await: never}]", "patient"));
  auto watch = std::async(std::launch::async, [&] { gpu().Watch(id); }).share();
  EXPECT_THAT(gpu().Status().devices,
              ElementsAre(Field(&DaemonStatus::Device::backend, GetParam())));
  gpu().Close();
  EXPECT_THAT([&] { watch.get(); }, ThrowsCode(Code::kCancelled));
}

TEST_P(Calls, ATokensSecretIsGivenOnce) {
  const TokenInfo token = gpu().CreateToken({.note = "laptop"});
  EXPECT_THAT(token.secret, Not(IsEmpty()));
  EXPECT_THAT(gpu().ListTokens(), ElementsAre(AllOf(Field(&TokenInfo::note, "laptop"),
                                                    Field(&TokenInfo::secret, IsEmpty()))));
  gpu().RevokeToken(token.id);
  EXPECT_THAT(gpu().ListTokens(), IsEmpty());
}

}  // namespace
}  // namespace weft
