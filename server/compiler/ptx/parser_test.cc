// The parser, the printer, the binding of names and the verifier.
#include "server/compiler/ptx/parser.h"

#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include "absl/strings/str_cat.h"
#include "server/compiler/ptx/printer.h"
#include "server/compiler/ptx/verifier.h"

namespace weft::ptx {
namespace {

using testing::ElementsAre;
using testing::HasSubstr;

Function KernelWith(std::string_view body) {
  return std::get<Function>(
      Parse(absl::StrCat(".entry k(.param .u64 p) { .reg .b32 %r<3>; .reg .pred %p;", body, "}"))
          .definitions.at(0));
}

std::string ProblemWith(std::string_view body) {
  return std::string(
      Verify(KernelWith(body), [](std::string_view name) { return name == "table"; }).message());
}

TEST(Ptx, IsPrintedAsItWasMeant) {
  const Module module = Parse(R"(// A comment; .entry no() {
      .version 8.0
      .target sm_90a, texmode_independent
      .file 1 "a;b.cu"
      .global .attribute(.managed) .align 8 .u64 pointers[] = {generic(x)+4, 0}, x;
      .extern .shared.align 16 .b8 dynamic[];
      .extern .func (.param .b32 result) vprintf(.param .b64 a, .param .b64 b);
      .visible .entry k(.param .u64 .ptr .global .align 1 p) .maxntid 64, 1, 1 {
        .loc 1 2 3
        { .reg.b32 a, b<2>; $L: @!q ld.global.L1::no_allocate.v2.f32 {a, _}, [ p + -0x10 ]; }
        shfl.sync.up.b32 a|q, b1, 1, 0, -1; /* ; */ mul.f64 a, 1.5e-3, 0d3FF0000000000000;
        tex.1d.v2.f32.s32 {a, b}, [t, {c}]; call.uni (r), f, (); mov.u32 a, (1 << 3);
      }
      .section .debug_str { $L__info: .b8 95, 0 })");
  const std::string printed = Print(module);
  EXPECT_EQ(printed, R"(.version 8.0
.target sm_90a, texmode_independent
.file 1 "a;b.cu"
.global .attribute(.managed) .align 8 .u64 pointers[] = {generic(x)+4,0};
.global .attribute(.managed) .align 8 .u64 x;
.extern .shared .align 16 .b8 dynamic[];
.extern .func (.param .b32 result) vprintf(.param .b64 a, .param .b64 b)
;
.visible .entry k(.param .u64 .ptr .global .align 1 p)
.maxntid 64, 1, 1
{
.loc 1 2 3
{
.reg .b32 a;
.reg .b32 b<2>;
$L:
@!q ld.global.L1::no_allocate.v2.f32 {a, _}, [p+-16];
}
shfl.sync.up.b32 a|q, b1, 1, 0, -1;
mul.f64 a, 1.5e-3, 0d3FF0000000000000;
tex.1d.v2.f32.s32 {a, b}, [t, {c}];
call.uni (r), f, ();
mov.u32 a, (1 << 3);
}
.section .debug_str { $L__info: .b8 95, 0 }
)");
  EXPECT_EQ(Print(Parse(printed)), printed);
  EXPECT_EQ(std::get<Variable>(module.definitions[3]).bytes(), 16);
}

TEST(Ptx, ANameMeansItsInnermostDeclaration) {
  const Function kernel = KernelWith(R"(
      bra L; mov.u32 %r2, %tid.x;
      { .reg .b64 %r2; bra L; L: ld.param.u64 %r2, [p]; }
      L: mov.u32 %r3, table;)");
  std::vector<std::string> meanings;
  kernel.ForEachInstruction([&](const Instruction& instruction) {
    for (const Operand& operand : instruction.operands) {
      constexpr std::string_view kNames[] = {"module", "special", "parameter", "local", "label"};
      meanings.push_back(
          absl::StrCat(kNames[std::to_underlying(operand.binding)], operand.declaration));
    }
  });
  EXPECT_THAT(meanings, ElementsAre("label10", "local0", "special0", "label7", "local5",
                                    "parameter0", "module0", "module0"));
}

TEST(Ptx, TheVerifierRefusesWhatIsUnknownOrMalformed) {
  EXPECT_EQ(ProblemWith("L: @%p bra L; add.s32 %r0, %r1, 4; ld.global.u8 %r2, [table+1];"), "");
  for (const auto& [body, problem] : std::vector<std::pair<std::string, std::string>>{
           {"teleport.b32 %r0;", "k has an unknown instruction: teleport.b32 %r0;"},
           {"mov.u32 %r0, 1 + 2;", "an operand of an unknown form"},
           {"mov.u32 %r3, 0;", "an undeclared name"},
           {"{ L: } bra L;", "an undeclared name"},
           {"bra %r0;", "a jump to no label"},
           {"@%r0 ret;", "a guard that is no predicate"},
           {"add.s64 %r0, %r1, 4;", "a register of the wrong size"},
           {"ld.global.u64 %r0, [table];", "a register of the wrong size"},
           {"ld.global.u32 %r0;", "the wrong operands"},
           {".reg .pred %p;", "declared twice"},
           {"proto: .callprototype _ (.param .b32 _);", "an unknown statement"}}) {
    EXPECT_THAT(ProblemWith(body), HasSubstr(problem)) << body;
  }
}

TEST(Ptx, TextThatIsCutShortOrDeeplyNestedIsKeptAsUnknown) {
  for (const std::string& text :
       {std::string(".entry k() { ld.u32 a, [b"), std::string(".entry k(.param"), std::string("}"),
        std::string("/* ;"), ".entry k() { mov.b32 a, " + std::string(100'000, '{')}) {
    for (const Definition& definition : Parse(text).definitions) {
      EXPECT_EQ(std::get<Directive>(definition).name, "") << text.substr(0, 40);
    }
  }
}

}  // namespace
}  // namespace weft::ptx
