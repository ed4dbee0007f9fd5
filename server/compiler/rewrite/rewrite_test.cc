// What the rewrites make of small pieces of PTX.
#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_replace.h"
#include "base/status_macros.h"
#include "server/compiler/ptx/parser.h"
#include "server/compiler/rewrite/batch.h"
#include "server/compiler/rewrite/pin.h"
#include "server/compiler/rewrite/stage.h"

namespace weft::ptx {
namespace {

using testing::AllOf;
using testing::HasSubstr;
using testing::Not;

struct Text {
  std::string body;
  std::string parameters;
  std::string before;  // Other definitions.
  bool has_changing_constants = false;
};

template <typename Make>
auto Rewritten(const Text& text, Make make) -> decltype(make(Closure(), VariantRequest())) {
  const Module module = Parse(absl::StrCat(
      text.before, ".visible .entry k(", text.parameters, ") {",
      ".reg .b32 %r<4>; .reg .f32 %f<4>; .reg .b64 %rd<4>; .reg .pred %p<4>;", text.body, "}"));
  WEFT_ASSIGN_OR_RETURN(const Closure kernel, CallGraph(module).ClosureOf("k"));
  return make(kernel, {.prefix = "own_", .has_changing_constants = text.has_changing_constants});
}

absl::StatusOr<StageCode> StageOf(const Text& text) { return Rewritten(text, MakeStage); }
absl::StatusOr<BatchedEntry> BatchOf(const Text& text) { return Rewritten(text, MakeBatchedEntry); }
std::string OnOneLine(std::string_view text) { return absl::StrReplaceAll(text, {{"\n", " "}}); }

TEST(Pin, RoundsWhereverTheAssemblerCouldChoose) {
  const auto pinned = [](std::string_view body) {
    const std::string text = absl::StrCat(".func f() {", body, "}");
    return PinArithmetic(text, Parse(text)).substr(11);
  };
  EXPECT_EQ(pinned("mul.f32 a, b, c; @p add.ftz.sat.f32 a, b, c;\n{sub.f16x2 a, b, c;}\n"
                   "mul.bf16 a, b, c; mul .f64 a, b, (1.0 / 3);"),
            "mul.rn.f32 a, b, c; @p add.rn.ftz.sat.f32 a, b, c;\n{sub.rn.f16x2 a, b, c;}\n"
            "mul.rn.bf16 a, b, c; mul.rn .f64 a, b, (1.0 / 3);}");
  const std::string settled =
      "mul.rz.f32 a, b, c; add.rn.f64 a, b, c; mul.wide.s32 a, b, c; atom.add.f32 a, [b], c; "
      "fma.rn.f32 a, b, c, d; call mul; // mul.f32\n";
  EXPECT_EQ(pinned(settled), settled + "}");
}

TEST(Stages, ReadTheirArgumentsFromTheRowAndNothingByANonCoherentLoad) {
  const Text text = {
      "ld.param.u64 %rd2, [b+8]; ld.param.u64 %rd1, [c]; ld.global.nc.v2.f32 {%f1, %f2}, [%rd1]; "
      "ret;",
      ".param .u8 a, .param .align 4 .b8 b[60], .param .u64 c"};
  EXPECT_THAT(OnOneLine(StageOf(text)->body),
              HasSubstr("mov.b64 %rd2, weft_word2; ld.shared.u64 %rd1, [weft_arguments+72]; "
                        "ld.global.v2.f32 {%f1, %f2}, [%rd1]; bra weft_end;"));
}

TEST(Stages, TakeEachPartOfAWordWithItsSignAndItsGuard) {
  const Text text = {"@%p1 ld.param.s8 %r1, [a+5]; ld.param.v2.f32 {_, %f1}, [a];",
                     ".param .align 8 .b8 a[8]"};
  EXPECT_THAT(
      OnOneLine(StageOf(text)->body),
      AllOf(HasSubstr("@%p1 shr.b64 weftc_bits, weft_word0, 40; @%p1 cvt.s8.u64 %r1, weftc_bits;"),
            HasSubstr("weft_word0, 32; .reg .b32 weftc_part; cvt.u32.u64 weftc_part, weftc_bits; "
                      "mov.b32 %f1, weftc_part;")));
}

TEST(Stages, FollowAParametersAddressOnlyWhileItIsFixed) {
  const std::string parameters = ".param .u32 a, .param .align 8 .b8 b[16]";
  EXPECT_THAT(StageOf({"mov.b64 %rd1, b; ld.param.u64 %rd2, [%rd1+8];", parameters})->body,
              HasSubstr("mov.b64 %rd2, weft_word2;"));
  EXPECT_THAT(OnOneLine(StageOf({"mov.b64 %rd1, b; L: ld.param.u64 %rd2, [%rd1]; "
                                 "add.s64 %rd1, %rd1, 8; @%p1 bra L;",
                                 parameters})
                            ->body),
              HasSubstr("add.u64 %rd1, weft_arguments, 8; L: ld.shared.u64 %rd2, [%rd1];"));
}

TEST(Stages, EndTheirThreadsIfOthersMayBeWaitingForThem) {
  const auto stage_that_tests = [](const char* index, const char* form, const char* wait) {
    return StageOf({absl::StrCat("mov.u32 %r3, ", index, "; setp.eq.u32 %p1, %r3, 0; ",
                                 absl::StrReplaceAll(form, {{"WAIT", wait}}))})
        .value();
  };
  for (const char* wait : {"shfl.sync.idx.b32 %r1, %r2, 0, 31, -1;", "bar.warp.sync -1;",
                           "vote.sync.ballot.b32 %r1, %p2, -1;", "match.any.sync.b32 %r1, %r2, -1;",
                           "redux.sync.add.s32 %r1, %r2, -1;", "bar.sync 0;"}) {
    for (const char* form : {"@%p1 bra done; WAIT done: ret;", "@%p1 ret; WAIT", "@%p1 WAIT",
                             "again: WAIT @%p1 bra again;", "bar.sync 0; @%p1 exit; WAIT",
                             "list: .branchtargets a, b; brx.idx %r3, list; a: WAIT b: ret;"}) {
      const StageCode leaves = stage_that_tests("%tid.x", form, wait);
      EXPECT_FALSE(leaves.may_loop) << form << wait;
      EXPECT_THAT(leaves.body, HasSubstr("weft_end:\nexit;"));
    }
    for (const char* form : {"WAIT @%p1 bra done; done: ret;", "@%p1 trap; WAIT",
                             "again: WAIT @%p1 bra again; bar.sync 0; @%p1 ret;",
                             "bra late; early: WAIT ret; late: bra early;"}) {
      const StageCode stays = stage_that_tests("%tid.x", form, wait);
      EXPECT_TRUE(stays.may_loop) << form << wait;
      EXPECT_THAT(stays.body, Not(HasSubstr("exit")));
    }
    // A whole block leaves together.
    EXPECT_TRUE(stage_that_tests("%ctaid.x", "@%p1 ret; WAIT", wait).may_loop) << wait;
  }
}

TEST(Stages, SayWhetherTheyLoop) {
  EXPECT_TRUE(StageOf({"again: @%p1 bra again;"})->loops_or_calls);
  EXPECT_FALSE(StageOf({"bra late; early: ret; late: bra early;"})->loops_or_calls);
}

TEST(Variants, AreNotMadeOfCodeThatWouldBehaveDifferently) {
  const std::string load = "ld.const.f32 %f1, [weight];";
  const std::string weight = ".const .f32 weight = 0f3F800000;";
  EXPECT_THAT(StageOf({load, "", weight})->declarations, HasSubstr("own_weight = 0f3F800000;"));
  for (const Text& text : std::vector<Text>{
           {"mov.u64 %rd1, %gridid;"},
           {"mov.u32 %r1, %envreg1;"},
           {"barrier.cluster.arrive;"},
           {"teleport.b32 %r1;"},
           {".reg .u32 weft_block_x;"},
           {load, "", weight, /*has_changing_constants=*/true},
           {"st.global.u32 [count], %r1;", "", ".global .u32 count;"},
           {"mov.u64 %rd1, f;", "", ".func f() { ret; }"},
           {"call elsewhere;", "", ".extern .func elsewhere();"},
           {"mov.u64 %rd1, a; cvta.param.u64 %rd2, %rd1;", ".param .align 16 .b8 a[16]"}}) {
    for (const absl::Status& status : {StageOf(text).status(), BatchOf(text).status()}) {
      EXPECT_FALSE(status.ok() || absl::IsInternal(status)) << text.body << status;
    }
  }
  const Text texture = {"tex.1d.v4.f32.s32 {%f0, %f1, %f2, %f3}, [%rd1, {%r1}];"};
  EXPECT_FALSE(StageOf(texture).ok());
  EXPECT_TRUE(BatchOf(texture).ok());
}

TEST(Batches, GiveTheKernelAndItsFunctionsTheirRowsPlace) {
  const Text text = {"mov.u32 %r1, %ctaid.z; ld.global.nc.u32 %r2, [%rd1]; call f;", "",
                     ".func f() { .reg .b32 %r; mov.u32 %r, %nctaid.y; ret; }"};
  EXPECT_THAT(
      BatchOf(text)->definitions,
      AllOf(HasSubstr("mov.u32 %r1, weft_block_z;\nld.global.nc.u32 %r2, [%rd1];\ncall own_f;"),
            HasSubstr("st.shared.b32 [weft_place_own_+16], weft_grid_y;"),
            HasSubstr("ld.shared.b32 %r, [weft_place_own_+16];")));
}

}  // namespace
}  // namespace weft::ptx
