#include "client/formats/npy.h"
#include "tests/cli/json_lines.h"
#include "tests/support/fixture.h"

namespace weft::test {
namespace {

using ::testing::HasSubstr;

// Tasks start on line 7.
constexpr char kHead[] = R"(modules: [k.cu]
data:
  x: {dtype: f32, shape: [4], fill: 1}
  y: {dtype: f32, shape: [3]}
  z: {dtype: i32, shape: [4], fill: 1}
tasks:
)";

class BadInput : public DaemonTest {
 protected:
  BadInput() { WriteFile("k.cu", "__global__ void scale(float* x, float a) { x[0] *= a; }\n"); }

  void ExpectFailure(int exit_code, const std::string& job, const std::vector<std::string>& parts) {
    SCOPED_TRACE(job);
    const ProgramResult result = Weft({"run", WriteFile("job.yaml", job), "--json"});
    EXPECT_EQ(result.exit_code, exit_code) << result.err;
    Json last = LastLine(result.out);
    ASSERT_EQ(last["state"], "failed");
    EXPECT_EQ(result.err, last["error"].get<std::string>() + "\n");
    for (const std::string& part : parts) EXPECT_THAT(result.err, HasSubstr(part));
    ExpectToServeOn();
  }

  void ExpectRefused(const std::string& task, const std::vector<std::string>& parts) {
    ExpectFailure(2, kHead + task, parts);
  }

  void ExpectToServeOn() {
    const client::JobResult job = Run(R"(
data: {t: {dtype: i32, fill: 6}}
tasks: [{for_each: "t *= 7;", update: [t]}]
outputs: [t])");
    ASSERT_THAT(job, Succeeded());
    EXPECT_EQ(job.outputs.at("t").As<int32_t>(), std::vector{42});
  }
};
WEFT_ON_EACH_BACKEND(BadInput);

TEST_P(BadInput, AMisspeltKeyIsRefusedWithTheRightOne) {
  ExpectRefused("- for_each: x(i) = 0;\n  over: x\n  wirte: [x]", {"job.yaml:9:", "\"write\""});
}

TEST_P(BadInput, AnUnknownNameIsRefused) {
  ExpectRefused("- {name: show, emit: w}", {"job.yaml:7:", "\"show\"", "\"w\""});
  ExpectRefused("- {kernel: scal, grid: 1, block: 1}", {"job.yaml:7:", "scal"});
  ExpectRefused("- {for_each: \"x.combine(0, 1);\", reduce: {x: summ}}", {"job.yaml:7:", "summ"});
  ExpectRefused("- {emit: x, after: [nobody]}", {"job.yaml:7:", "nobody"});
  ExpectRefused("- {emit: x, place: \"device:9\"}", {"job.yaml:7:", "device:9"});
  ExpectFailure(2, "\ndata: {w: {stored: gone}}\noutputs: [w]", {"job.yaml:2:", "gone"});
}

TEST_P(BadInput, AWrongTypeOrShapeIsRefused) {
  ExpectRefused("- {copy: x, to: z}", {"job.yaml:7:", "f32", "i32"});
  ExpectRefused("- {copy: x, to: y}", {"job.yaml:7:", "f32[4]", "f32[3]"});
  ExpectRefused("- {fill: z, value: 0.5}", {"job.yaml:7:", "i32"});
  ExpectFailure(2, "data:\n  x: {dtype: f33}", {"job.yaml:2:", "\"x\"", "f33"});
}

TEST_P(BadInput, AReadOfNothingIsRefused) {
  ExpectRefused("- {name: use, for_each: \"x(0) = y(0);\", read: [y], update: [x]}",
                {"job.yaml:7:", "\"use\"", "\"y\"", "no value"});
  ExpectRefused("outputs: [y]", {"job.yaml:", "\"y\"", "no value"});
}

TEST_P(BadInput, AWrongKernelArgumentIsRefused) {
  for (const char* arguments : {"{update: x}", "{update: x}, {f64: 2}", "{update: x}, {i32: 2}",
                                "{update: z}, {f32: 2}", "{f32: 2}, {update: x}"}) {
    ExpectRefused(std::string("- {kernel: scale, grid: 1, block: 1, args: [") + arguments + "]}",
                  {"job.yaml:7:", "scale", "argument"});
  }
}

TEST_P(BadInput, ACompileErrorInABodyPointsAtItsLine) {
  ExpectRefused("- over: x\n  update: [x]\n  for_each: |\n    x(i) = 1;\n    x(i) += oops;\n",
                {"job.yaml:11", "oops"});
  ExpectRefused("- {for_each: \"x(0) = 1;\", read: [x]}", {"job.yaml:7"});
}

TEST_P(BadInput, ACompileErrorInAModuleOrItsHeaderPointsAtItsLine) {
  const std::string task = "- {kernel: broken, grid: 1, block: 1}";
  WriteFile("k.cu", "\r\n\r\n__global__ void broken() { oops(); }\r\n");
  ExpectRefused(task, {"k.cu:3", "oops"});
  WriteFile("k.cu", "#include \"inc/a.h\"\n__global__ void broken() { f(); }\n");
  WriteFile("inc/a.h", "#include \"b.h\"\n");
  WriteFile("inc/b.h", "\n__device__ int f() { return oops; }\n");
  ExpectRefused(task, {"inc/b.h:2", "oops"});
}

TEST_P(BadInput, ATruncatedNpyFileIsRefusedByName) {
  const client::File file{directory() / "cut.npy"};
  Must(client::WriteNpy(file, {client::MakeLayout(v1::U8, {100}), std::string(100, 'a')}));
  std::filesystem::resize_file(file.path(), 150);
  ExpectFailure(2, "data:\n  x: {file: cut.npy}", {"job.yaml:2:", "\"x\"", "cut.npy", "truncated"});
  const ProgramResult put = Weft({"data", "put", "x", file.name});
  EXPECT_EQ(put.exit_code, 2);
  EXPECT_THAT(put.err, HasSubstr("cut.npy: the file is truncated"));
}

TEST_P(BadInput, AJobThatFailsWhileRunningExitsWithOne) {
  ExpectFailure(1, R"(data: {more: {dtype: bool, fill: true}}
tasks:
  - {while: more, limit: 3, tasks: [{emit: more}]})",
                {"job.yaml:3:", "limit"});
}

}  // namespace
}  // namespace weft::test
