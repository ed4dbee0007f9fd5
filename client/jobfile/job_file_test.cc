#include "client/jobfile/job_file.h"

#include <gmock/gmock.h>
#include <google/protobuf/text_format.h>
#include <gtest/gtest.h>

#include <fstream>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"
#include "absl/strings/str_replace.h"
#include "client/formats/npy.h"
#include "client/transport/error.h"
#include "client/transport/temp_directory.h"

namespace weft::client {
namespace {

using ::testing::AllOf;
using ::testing::ElementsAre;
using ::testing::HasSubstr;
using ::testing::IsEmpty;
using ::testing::Not;

std::string Text(const google::protobuf::Message& message) {
  google::protobuf::TextFormat::Printer printer;
  printer.SetSingleLineMode(true);
  printer.SetUseShortRepeatedPrimitives(true);
  std::string text;
  EXPECT_TRUE(printer.PrintToString(message, &text));
  return absl::StrReplaceAll(text, {{"\"", "'"}});
}

class Loader : public ::testing::Test {
 protected:
  Loader() { options_.directory = directory_.path(); }

  void Write(const std::string& name, std::string_view content) {
    std::filesystem::create_directories((directory_.path() / name).parent_path());
    std::ofstream(directory_.path() / name) << content;
  }
  v1::Graph Load(std::string_view text) { return LoadJobText(text, "job.yaml", options_).value(); }
  std::string Fault(std::string_view text) {
    return std::string(LoadJobText(text, "job.yaml", options_).status().message());
  }

  static std::string WithTask(std::string_view task) {
    return absl::StrCat(
        "sizes: {n: 4}\nparams: {a: {dtype: f32, value: 2}}\n"
        "data: {x: {dtype: i8, shape: [n]}, t: {dtype: f64}, "
        "A: {dtype: f64, shape: [5, 5], tile: [3, 3]}}\ntasks:\n- ",
        task);
  }
  std::string Task(std::string_view task) { return Text(Load(WithTask(task)).tasks(0)); }

  const TempDirectory directory_ = TempDirectory::Create().value();
  LoadOptions options_;
};

TEST_F(Loader, JsonCrlfAndByteOrderMarksChangeNothing) {
  const std::string clean = Text(Load("data: {x: {dtype: f32, values: [1]}}\noutputs: [x]\n"));
  EXPECT_EQ(Text(Load("\xEF\xBB\xBF"
                      "data: {x: {dtype: FLOAT32, values: [1]}}\r\noutputs: x\r\n")),
            clean);
  EXPECT_EQ(
      Text(Load("{\"data\":{\"x\":{\"dtype\":\"f32\",\"values\":[1.0]}},\n\t\"outputs\":[\"x\"]}")),
      clean);
}

TEST_F(Loader, WordsThatOldYamlTakesForBooleansStayNames) {
  const v1::Graph graph = Load(
      "sizes: {n: 2, on: n}\ndata: {y: {dtype: u8, shape: on}, no: {like: y}}\noutputs: [y, no]");
  EXPECT_THAT(graph.outputs(), ElementsAre("y", "no"));
  EXPECT_EQ(LayoutName(graph.data(1).layout()), "u8[2]");
}

TEST_F(Loader, SizesAndDataMayReferToLaterOnes) {
  const v1::Graph graph = Load(
      "sizes: {n: 2 * x.extent(0)}\ndata: {y: {dtype: i8, shape: [n]}, x: {values: [1, 2.5]}}");
  EXPECT_EQ(LayoutName(graph.data(0).layout()), "i8[4]");
  EXPECT_EQ(graph.data(1).values(), BytesOf<double>({1, 2.5}));
  EXPECT_THAT(Fault("sizes: {n: m, m: n}"), HasSubstr("\"n\" depends on itself"));
}

TEST_F(Loader, FlagsSetSizesAndParameters) {
  options_.parameters = {{"n", "6"}, {"a", "0.5"}};
  const v1::Graph graph = Load(WithTask("emit: x"));
  EXPECT_EQ(graph.sizes(0).value(), 6);
  EXPECT_EQ(graph.parameters(0).value().real(), 0.5);
  EXPECT_EQ(LayoutName(graph.data(0).layout()), "i8[6]");
  options_.parameters = {{"n", "1.5"}};
  EXPECT_THAT(Fault(WithTask("emit: x")), HasSubstr("--param n: \"1.5\" isn't an integer"));
  options_.parameters = {{"size", "1"}};
  EXPECT_THAT(Fault(WithTask("emit: x")),
              HasSubstr("no parameter or size \"size\"\n  it has a, n"));
}

TEST_F(Loader, AFileFromAFlagBringsItsShapeUnlessTheJobFixesOne) {
  ASSERT_TRUE(WriteNpy({"x.npy", directory_.path()}, {MakeLayout(v1::U8, {3}), "abc"}).ok());
  options_.data_files = {{"x", "x.npy"}};
  const v1::Graph graph = Load("data: {x: {dtype: u8, values: [1]}, y: {like: x}}");
  EXPECT_EQ(graph.data(0).values(), "abc");
  EXPECT_EQ(LayoutName(graph.data(1).layout()), "u8[3]");
  EXPECT_EQ(Load("data: {x: {file: missing.npy}}").data(0).values(), "abc");
  EXPECT_THAT(Fault("data: {x: {dtype: u8, shape: [2]}}"), HasSubstr("shape [3], not [2]"));
  EXPECT_THAT(Fault("data: {x: {dtype: f32}}"), HasSubstr("x.npy holds u8, not f32"));
}

// A list of 400 rows [i, -i.5], one to a line, in which row 300 is `odd` if that is given.
std::string LongList(std::string_view odd = "") {
  std::string list = "[";
  for (int i = 0; i < 400; ++i) {
    const std::string row = absl::StrCat("[", i, ", -", i, ".5]");
    absl::StrAppend(&list, i == 300 && !odd.empty() ? odd : row, ",\r\n    ");
  }
  return list + "]";
}

TEST_F(Loader, ALongListOfValuesMeansWhatTheParserWouldMakeOfIt) {
  for (const std::string_view odd : {"", "[n, n-1]", "[1, 2 * n]", "[1]", "7", "[1, [2]]", "[1,,2]",
                                     "[1, nope]", "[null, 1]", "[1, 1e999]", "[1, 2j]", "[1 2]"}) {
    // An anchor keeps the list from being packed.
    const auto outcome = [&](std::string_view anchor) {
      const auto graph =
          LoadJobText(absl::StrCat("sizes: {n: 4}\ndata:\n  x:\n    values: ", anchor,
                                   LongList(odd), "\n  y: {like: x}"),
                      "job.yaml", options_);
      return graph.ok() ? Text(*graph) : std::string(graph.status().message());
    };
    EXPECT_EQ(outcome(""), outcome("&a ")) << odd;
  }
  EXPECT_THAT(Fault("data:\n  x:\n    values: " + LongList("[1]")),
              HasSubstr("job.yaml:303: data \"x\": the values aren't rectangular"));
}

TEST_F(Loader, ALongListOutsideDataIsLeftAsItIs) {
  const std::string numbers = absl::StrCat("[", absl::StrJoin(std::vector(600, 7), ", "), "]");
  const v1::Graph graph =
      Load(absl::StrCat("modules: [{source: '// values: ", numbers, "'}]\n# values: ", numbers,
                        "\ndata: {x: {dtype: u8, values: ", numbers, "}}"));
  EXPECT_EQ(graph.modules(0).source(), "// values: " + numbers);
  EXPECT_EQ(graph.data(0).values(), std::string(600, 7));
}

TEST_F(Loader, LargeValuesAreUploadedOnceTheFileHasProvedGood) {
  const Array large{MakeLayout(v1::U8, {1 << 20}), std::string(1 << 20, 'a')};
  ASSERT_TRUE(WriteNpy({"x.npy", directory_.path()}, large).ok());
  Write("child.yaml", "data: {x: {file: x.npy, tile: [1000]}}");
  int uploads = 0;
  options_.upload = [&](const Array& value) {
    EXPECT_EQ(value.bytes, large.bytes);
    EXPECT_THAT(value.layout.tile(), ElementsAre(1000));
    v1::DataInfo info;
    info.set_id(70 + ++uploads);
    return info;
  };
  EXPECT_THAT(Fault("tasks: [{graph: child.yaml}, {emit: z}]"), HasSubstr("unknown data"));
  EXPECT_EQ(uploads, 0);
  const v1::Graph graph =
      Load("tasks: [{graph: child.yaml}, {repeat: 2, tasks: [{graph: child.yaml}]}]");
  EXPECT_EQ(uploads, 1);
  EXPECT_EQ(graph.tasks(1).repeat().tasks(0).graph().graph().data(0).copy_of().id(), 71);
}

TEST_F(Loader, StoredDataIsInspectedOnlyForItsShape) {
  options_.inspect = [](const std::string&) { return absl::UnavailableError("no daemon"); };
  EXPECT_EQ(Load("data: {w: {stored: weights}}\ntasks: [{emit: w}]").data(0).stored().name(),
            "weights");
  EXPECT_TRUE(absl::IsUnavailable(
      LoadJobText("data: {w: {stored: weights}, z: {like: w}}", "job.yaml", options_).status()));
}

TEST_F(Loader, BundlesHaveMembers) {
  Write("s.mtx", "%%MatrixMarket matrix coordinate real general\r\n1 3 1\r\n1 2 5\r\n");
  const std::string data =
      "data: {S: {file: s.mtx, format: csr, dtype: f32}, B: {frozen: true, bundle: {"
      "m: {dtype: {struct: P, bytes: 2}, shape: S.extent(1), fill: 0}}}}\n";
  const v1::Graph graph = Load(data + "outputs: [S, B.m, S.value]");
  EXPECT_THAT(graph.outputs(), ElementsAre("S.row_start", "S.column", "S.value", "B.m"));
  EXPECT_EQ(graph.data(3).values(), BytesOf<float>({5}));
  EXPECT_EQ(LayoutName(graph.data(5).layout()), "P[3]");
  EXPECT_EQ(graph.data(5).fill().raw(), std::string(2, '\0'));
  EXPECT_TRUE(graph.data(5).frozen());
  EXPECT_THAT(Fault(data + "tasks: [{call: spmv, args: {a: S, x: S.value}}]"),
              HasSubstr("x is f32[1], but a has 3 columns"));

  Write("child.yaml", "data: {M: {format: csr}, v: {like: M.value, shape: M.extent(1)}}");
  EXPECT_THAT(Text(Load(data + "tasks: [{graph: child.yaml, bind: {M: S}}]").tasks(0)),
              HasSubstr("'v' layout { dtype: F32 shape: [3] }"));
}

TEST_F(Loader, OverTakesDataTilesSlicesExtentsAndRanges) {
  EXPECT_THAT(Task("{for_each: ;, over: x}"), HasSubstr("over { end: 4 } body_line"));
  EXPECT_THAT(Task("{for_each: ;, over: 'A.tile(0, 1)'}"), HasSubstr("{ end: 3 } over { end: 2 }"));
  EXPECT_THAT(Task("{for_each: ;, over: 'A.tile(0, 1).extent(1)'}"),
              HasSubstr("' over { end: 2 } b"));
  EXPECT_THAT(Task("{for_each: ;, over: 'x[1:]'}"),
              HasSubstr("over_data { name: 'x' views { slice { indices { begin { number: 1 } }"));
  EXPECT_THAT(Task("{for_each: ;, over: [n, [3, 1]]}"),
              HasSubstr("{ end: 4 } over { begin: 3 end: 1 }"));
  EXPECT_THAT(Task("{for_each: ;, over: t}"), Not(HasSubstr("over")));
}

TEST_F(Loader, ReductionsMayResetAndRenameTheirData) {
  EXPECT_THAT(
      Task("{for_each: ;, reduce: {t: max, u: {op: sum, reset: true, data: 'A.tile(1, 0)'}}}"),
      AllOf(HasSubstr("{ name: 't' } access: REDUCE op: 'max' }"),
            HasSubstr("tile: [1, 0] } access: REDUCE op: 'sum' reset: true name: 'u'")));
}

TEST_F(Loader, KernelsTakeEveryKindOfArgument) {
  EXPECT_THAT(
      Task("{kernel: f<int>, grid: n / 2, block: [1, 2], symbols: {c: {read: t}}, args: [null, "
           "{param: a}, {U8: n * 2}, {struct: [{c64: 1-2j}, {update: x}]}, {op: or, reduce: t}]}"),
      HasSubstr(
          "name: 'f<int>' grid: [2] block: [1, 2] arguments { null: true } "
          "arguments { parameter: 'a' } arguments { value { dtype: U8 value { integer: 8 } } } "
          "arguments { struct_value { fields { value { dtype: C64 value { complex { real: 1 "
          "imaginary: -2 } } } } fields { operand { data { name: 'x' } access: UPDATE } } } } "
          "arguments { operand { data { name: 't' } access: REDUCE op: 'or' } } "
          "symbols { key: 'c' value { name: 't' } }"));
}

TEST_F(Loader, AFactorIsANumberAParameterOrData) {
  EXPECT_THAT(Task("{call: gemm, args: {alpha: -1, beta: t, trans_a: true, uplo: Upper}}"),
              AllOf(HasSubstr("'alpha' value { scalar { integer: -1"),
                    HasSubstr("'beta' value { data { name: 't'"), HasSubstr("boolean: true"),
                    HasSubstr("word: 'upper'")));
  EXPECT_THAT(Task("{call: gemm, args: {alpha: a}}"), HasSubstr("parameter: 'a'"));
  EXPECT_THAT(
      Task("{repeat: a, index: s, tasks: [{fill: x, value: a}]}"),
      AllOf(HasSubstr("repeat { parameter: 'a' index: 's'"), HasSubstr("} parameter: 'a'")));
}

TEST_F(Loader, ForWritesItsTasksOutWithTheVariablesThatTheyMention) {
  const v1::Graph graph = Load(WithTask(R"({for: k, range: [1, 3], place: HOST, tasks: [
      {for: c, range: [0, k], tasks: [{for_each: "x(i) = k; // c", over: x, write: x}]}]})"));
  ASSERT_EQ(graph.tasks_size(), 3);
  EXPECT_THAT(Text(graph.tasks(2)), AllOf(HasSubstr("place: 'host'"),
                                          HasSubstr("} constants { name: 'k' value: 2 } body")));
}

TEST_F(Loader, AfterALoopMeansAfterWhateverItWroteOut) {
  const v1::Graph graph = Load(R"(
tasks:
- {for: r, range: 0, name: none, tasks: [{signal: e, name: never}]}
- {for: r, range: 2, name: all, tasks: [{signal: e, name: own}, {signal: e}]}
- {signal: e, after: [none, never]}
- {signal: e, after: [all, typo]})");
  EXPECT_THAT(graph.tasks(4).after(), IsEmpty());
  EXPECT_THAT(graph.tasks(5).after(), ElementsAre("own", "all", "typo"));
}

TEST_F(Loader, AChildTakesItsShapesFromWhatIsBoundToIt) {
  Write("sub/step.yaml",
        "sizes: {m: 1}\nparams: {p: {dtype: i8}}\ndata: {u: {dtype: f64}, v: {like: u}}");
  EXPECT_THAT(
      Task("{graph: sub/step.yaml, bind: {u: 'A.tile(1, 1)'}, sizes: {m: n}, params: {p: 3}}"),
      AllOf(HasSubstr(
                "'v' layout { dtype: F64 shape: [2, 2] } location { file: 'sub/step.yaml' line: 3"),
            HasSubstr("sizes { name: 'm' value: 4 }"), HasSubstr("I8 value { integer: 3 }")));
  EXPECT_THAT(Fault(WithTask("{graph: sub/step.yaml, bind: {u: x}}")),
              HasSubstr("holds i8, not f64"));
  EXPECT_THAT(Fault(WithTask("{graph: sub/step.yaml, sizes: {q: 1}}")), HasSubstr("no size \"q\""));
  Write("loop.yaml", "tasks: [{graph: ./loop.yaml}]");
  EXPECT_THAT(Fault("tasks: [{graph: loop.yaml}]"), HasSubstr("contains itself"));
}

TEST_F(Loader, EachHeaderIsSentOnceUnderANameOfItsOwn) {
  Write("src/k.cu", "#include \"a.h\"\n # include <lib/b.h>\n#include <cub/cub.cuh>\n");
  Write("src/a.h", "#include \"../inc/lib/b.h\"\n");
  Write("inc/lib/b.h", "#include \"a.h\"\n");
  Write("inc/lib/a.h", "int other;\n#include \"b.h\"\n");
  const v1::Module module =
      Load("modules: [{file: src/k.cu, include: inc, define: {T: 32}}]").modules(0);
  ASSERT_EQ(module.headers_size(), 3);
  EXPECT_EQ(module.headers(0).text(), "#include <lib/b.h>\n");
  EXPECT_EQ(module.headers(1).text(), "#include <" + module.headers(2).name() + ">\n");
  EXPECT_NE(module.headers(2).name(), "a.h");
  EXPECT_EQ(module.headers(2).file(), "inc/lib/a.h");
  EXPECT_EQ(module.defines().at("T"), "32");
}

TEST_F(Loader, ADefineHasTheMeaningOfItsYamlValue) {
  const v1::Module module = Load(R"(modules:
  - {source: "", define: {A: True, B: FALSE, C: true, D: , E: "True", F: -.inf, G: on}})")
                                .modules(0);
  std::vector<std::string> values;
  for (const char* name : {"A", "B", "C", "D", "E", "F", "G"}) {
    values.push_back(module.defines().at(name));
  }
  EXPECT_THAT(values, ::testing::ElementsAre("1", "0", "1", "1", "True", "-INFINITY", "on"));
}

TEST_F(Loader, CodeKeepsItsTrueLine) {
  const v1::Graph graph = Load(R"(# é
modules:
  - source: |
      int a;
operators:
  last: {identity: "0", combine: b}
tasks:
  - name: block
    for_each: &body |-
      ;
  - for_each:
      ";"
)");
  EXPECT_EQ(graph.modules(0).location().line(), 4);
  EXPECT_EQ(graph.operators(0).location().line(), 6);
  EXPECT_EQ(graph.tasks(0).location().line(), 8);
  EXPECT_EQ(graph.tasks(0).for_each().body_line(), 10);
  EXPECT_EQ(graph.tasks(1).for_each().body_line(), 12);
}

TEST_F(Loader, AliasesAndMergesWork) {
  const v1::Graph graph = Load("data: {x: &v {dtype: i8, shape: 2}, y: {<<: *v, shape: 3}, z: *v}");
  EXPECT_EQ(LayoutName(graph.data(1).layout()), "i8[3]");
  EXPECT_EQ(LayoutName(graph.data(2).layout()), "i8[2]");
}

TEST_F(Loader, AFaultyTaskIsNamedWithItsLineAndWhatToDo) {
  const std::pair<const char*, const char*> cases[] = {
      {"{for_each: ;, wirte: x}", "unknown key \"wirte\"\n  did you mean \"write\"?"},
      {"{foreach: ;}", "did you mean \"for_each\"?"},
      {"{emit: x, emit: t}", "\"emit\" is given twice"},
      {"{emit: x, copy: t}", "both emit and copy"},
      {"{name: show, emit: xx}", "task \"show\": unknown data \"xx\"\n  did you mean \"x\"?"},
      {"{emit: A.tile(0, 1)}", "put a value that has commas in quotes"},
      {"{for: r, range: 3, tasks: [{emit: 'A.tile(r, 0)'}]}", "(r = 2): \"A\" has no tile (2, 0)"},
      {"{for: r, range: 0, tasks: [{emitt: x}]}", "did you mean \"emit\"?"},
      {"{for: n, range: 1, tasks: []}", "\"n\" is already a name"},
      {"{for: i, range: 1, tasks: [{for_each: x(i) = 0;, over: x}]}", "both an index"},
      {"{fill: x, value: 300}", "300 doesn't fit i8"},
      {"{fill: t, value: 1/2}", "would divide integers"},
      {"{kernel: f, grid: 1, block: a}", "\"a\" has no value until the job runs"},
      {"{kernel: f, grid: 1, block: 1, args: [[3]]}", "such as x, n - 1"},
      {"{emit: x, place: gpu}", "use host or device:N"},
      {"{repeat: -1, tasks: []}", "can't make -1 passes"},
  };
  for (const auto& [task, message] : cases) {
    EXPECT_THAT(Fault(WithTask(task)), AllOf(HasSubstr("job.yaml:5: "), HasSubstr(message)))
        << task;
  }
  const v1::Error error = ErrorOf(LoadJobText(WithTask("{name: show, emit: z}"), "j").status());
  EXPECT_THAT(Text(error), HasSubstr("location { file: 'j' line: 5 } task: 'show' data: 'z'"));
}

TEST_F(Loader, AFaultyFileIsNamedWithItsLine) {
  const std::pair<const char*, const char*> cases[] = {
      {"# nothing\n", "job.yaml: the file is empty"},
      {"tasks: []\n---\ntasks: []", "job.yaml:3: a second document"},
      {"tasks: [\n", "job.yaml:1: this isn't valid YAML"},
      {"data:\n\tx: {}\n\ty: {}", "indented with a tab"},
      {"data:\u00A0\n  x: {}", "line 1 has a no-break space"},
      {"```yaml\ntasks: []\n```", "Markdown fence"},
      {"{},", "this isn't valid YAML"},
      {"\n# caf\xE9\n", "job.yaml:2: this isn't UTF-8"},
      {"data:\n  x: {values: [[1], [2, 3]]}",
       "job.yaml:2: data \"x\": the values aren't rectangular"},
      {"data:\n  x: {fill: 0}", "job.yaml:2: data \"x\": it has no type"},
      {"data:\n  x:\n    dtype:\n\n    fill: 0", "job.yaml:3: data \"x\": expected a type"},
      {"data: {x: {dtype: f32, shape: [4294967296, 4294967296]}}", "more than 2^63 bytes"},
      {"modules: [gone.cu]", "job.yaml:1: gone.cu: can't read it"},
      {"tasks: &a [*a]", "inside the value that it names"},
  };
  for (const auto& [text, message] : cases) EXPECT_THAT(Fault(text), HasSubstr(message)) << text;
}

TEST_F(Loader, WhatWouldGrowWithoutBoundIsRefused) {
  EXPECT_THAT(Fault("tasks: [{for: r, range: 1e15, tasks: [{signal: e}]}]"),
              HasSubstr("4000000 tasks"));
  EXPECT_THAT(Fault("tasks: [{for: r, range: 1e15, tasks: [{for: c, range: 0, tasks: []}]}]"),
              HasSubstr("passes"));
  EXPECT_THAT(Fault("tasks: " + std::string(100000, '[')), HasSubstr("nest more than"));
  std::string aliases = "a0: &a0 [1, 1]\n";
  for (int n = 1; n < 60; ++n) {
    absl::StrAppend(&aliases, "a", n, ": &a", n, " [*a", n - 1, ", *a", n - 1, "]\n");
  }
  EXPECT_THAT(Fault(aliases), HasSubstr("aliases expand"));
}

}  // namespace
}  // namespace weft::client
