#include "server/compiler/emit/specialised_entry.h"

#include <algorithm>
#include <bit>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"
#include "absl/strings/substitute.h"
#include "server/compiler/emit/stage_request.h"

namespace weft {
namespace {

using Array = SpecialisedKernel::Array;
using Loop = SpecialisedKernel::Loop;
using Schedule = SpecialisedKernel::Schedule;
using Stage = SpecialisedKernel::Stage;
using absl::StrCat;
using absl::Substitute;

// About as many instructions as a stage is left with, once its constants are folded.
constexpr uint32_t kInstructionsOfAStage = 16;
constexpr uint32_t kMaxBlockThreads = 1024;

std::array<uint32_t, 3> Extents(Dim3 dim) { return {dim.x, dim.y, dim.z}; }

// Joins the text that `one` gives for each dimension.
std::string EachDimension(std::string_view between,
                          absl::FunctionRef<std::string(size_t, char)> one) {
  return StrCat(one(0, 'x'), between, one(1, 'y'), between, one(2, 'z'));
}

std::string ToWord(const SpecialisedKernel::Number& number) {
  std::string text = StrCat("(", static_cast<uint64_t>(number.constant), "ULL");
  if (number.step != 0)
    absl::StrAppend(&text, " + ", static_cast<uint64_t>(number.step), "ULL * pass");
  if (number.argument)
    absl::StrAppend(&text, " + arguments.at[", *number.argument,
                    number.is_table ? " + pass]" : "]");
  return text + ")";
}

std::string ToUnsigned(const SpecialisedKernel::Number& number) {
  return "unsigned" + ToWord(number);
}

std::string GridOf(const Stage& stage) {
  return StrCat("uint3{",
                EachDimension(", ", [&](size_t d, char) { return ToUnsigned(stage.grid[d]); }),
                "}");
}

std::string IsWithin(const SpecialisedKernel::Box& box) {
  return EachDimension(" && ", [&](size_t d, char name) {
    return Substitute("weft::Within($0, $1, $2)", name, ToUnsigned(box.first[d]),
                      ToUnsigned(box.last[d]));
  });
}

class EntryWriter {
 public:
  EntryWriter(const SpecialisedKernel& kernel, FindLifted find_lifted)
      : kernel_(kernel),
        find_lifted_(find_lifted),
        block_(Extents(kernel.block)),
        items_(Extents(kernel.items)),
        is_tiled_(kernel.schedule == Schedule::kTiles) {}

  std::string Write(std::string_view name) const {
    std::string parameters;
    std::string targets;
    std::string start;
    for (size_t at = 0; at < kernel_.arrays.size(); ++at) {
      const Array& array = kernel_.arrays[at];
      absl::StrAppend(&parameters, "char* __restrict__ array", at, ", ");
      if (array.has_target) absl::StrAppend(&targets, "char* __restrict__ target", at, ", ");
      absl::SubstituteAndAppend(
          &start, "char* const a$0 = (char*)__builtin_assume_aligned(array$0, 16);\n", at);
      if (array.is_written && !is_tiled_ && kernel_.schedule != Schedule::kThreads)
        absl::StrAppend(&start, "weft::Share(a", at, ");\n");
    }
    const std::string shape = StrCat(name, "_shape");
    // A kernel with few threads may as well have all the registers, and a tiled one mustn't.
    return Substitute(
        "$0extern \"C\" __global__ void __launch_bounds__($1$2) $3($4const __grid_constant__ "
        "weft::Arguments<$5> arguments, const weft::Word* predicate) {\n"
        "if (!weft::Begin<$6>(predicate)) return;\n$7$8}\n",
        is_tiled_ ? ShapeOfTiles(shape) : "", kernel_.block.Volume(),
        is_tiled_ ? StrCat(", ", kMaxBlockThreads / kernel_.block.Volume())
        : kernel_.unrolled_instructions != 0 ? ", 1"
                                             : "",
        name, parameters + targets, kernel_.argument_words,
        Substitute("$0, $1", kernel_.overlaps, kernel_.triggers_early), start,
        kernel_.schedule == Schedule::kThreads    ? Threads()
        : kernel_.schedule == Schedule::kBlocks   ? Blocks()
        : kernel_.schedule == Schedule::kOneBlock ? OneBlock()
                                                  : Tiles(shape));
  }

 private:
  std::string Thread(size_t d) const {
    return Substitute("weft::Below<$0>(threadIdx.$1)", block_[d], "xyz"[d]);
  }

  // Where the item `item` is in its block. A thread's items are neighbours, except along x, where
  // those of a warp must be.
  std::string Local(size_t d, std::string_view item) const {
    if (items_[d] == 1) return Thread(d);
    return d == 0 ? Substitute("$0 + $1 * $2", Thread(d), item, block_[d])
                  : Substitute("$0 * $2 + $1", Thread(d), item, items_[d]);
  }

  std::string EachItem(std::string_view code, bool is_unrolled = true) const {
    if (kernel_.items.Volume() == 1) return StrCat("{ constexpr unsigned item = 0;\n", code, "}\n");
    return Substitute("\n#pragma unroll$0\nfor (unsigned item = 0; item < $1; ++item) {\n$2}\n",
                      is_unrolled ? "" : " 1", kernel_.items.Volume(), code);
  }

  std::string Accessor(uint32_t at, bool is_inner) const {
    const Array& array = kernel_.arrays[at];
    if (array.home == Array::Home::kMemory) return Substitute("weft::Whole<$0>{a$0}", at);
    if (array.home == Array::Home::kRegisters)
      return Substitute("weft::InRegister<$0, $1>{own$0[item]}", at, array.bytes);
    if (array.is_mirrored && is_inner) {
      const auto& tile = kernel_.tiling.tile;
      return Substitute(
          "weft::Mirrored<$0, Shape, $1, $3, $4>{{weft_shared + $2, cells[item]}, own$0, item}", at,
          array.bytes, array.shared_at, kernel_.items.Volume(),
          items_[2] > 1   ? tile[0] * tile[1]
          : items_[1] > 1 ? tile[0]
                          : block_[0]);
    }
    return is_tiled_ ? Substitute("weft::InTile<$0, Shape, $1>{weft_shared + $2, cells[item]}", at,
                                  array.bytes, array.shared_at)
                     : Substitute("weft::Whole<$0>{weft_shared + $1}", at, array.shared_at);
  }

  // Runs the stage's threads that have these places.
  std::string Call(const Loop& loop, const Stage& stage, bool is_inner,
                   std::string_view places) const {
    std::string words;
    std::string accessors;
    for (const auto& [number, array] : stage.words) {
      absl::StrAppend(&words, array ? StrCat("weft::StartOf(", *array, ") + ") : "", ToWord(number),
                      ", ");
      if (array) absl::StrAppend(&accessors, ", ", Accessor(*array, is_inner));
    }
    LiftRequest request = RequestFor(kernel_, loop, stage, is_inner);
    const LinearForm x = CoordinateOf(kernel_, stage, 0);
    const std::string function =
        stage.kind == Stage::Kind::kCopy || stage.kind == Stage::Kind::kFill
            ? Substitute("weft::$0Stage<$1, $2>({$3, $4, $5}, $6, ",
                         stage.kind == Stage::Kind::kCopy ? "Copy" : "Fill", stage.unit_bytes,
                         request.items, x.steps[0], x.steps[1], x.steps[2], x.constant)
            : find_lifted_(stage.kernel, std::move(request)) + "(";
    return Substitute(
        "{ const weft::Word words[] = {$0 0}; const weft::Place places[] = {$1}; $2places, "
        "words$3); }\n",
        words, places, function, accessors);
  }

  static std::string PlaceAt(const Stage& stage, std::string_view coordinates,
                             std::string_view variables) {
    return Substitute("weft::PlaceAt<$0>($1, {$2}, $3)", absl::StrJoin(Extents(stage.block), ", "),
                      coordinates, variables, GridOf(stage));
  }

  // Runs the thread at x, y and z.
  std::string CallAt(const Loop& loop, const Stage& stage) const {
    return Call(loop, stage, /*is_inner=*/false, PlaceAt(stage, "x, y, z", "x, y, z"));
  }

  std::string CallInBlock(const Loop& loop, const Stage& stage, std::string_view block) const {
    return Call(
        loop, stage, /*is_inner=*/false,
        Substitute("weft::PlaceIn<$0>($1, $2)", absl::StrJoin(block_, ", "), block, GridOf(stage)));
  }

  std::string Loops(absl::FunctionRef<std::string(const Loop&, const Stage&)> run,
                    uint32_t unrolled_instructions = 0) const {
    std::string text;
    for (const Loop& loop : kernel_.loops) {
      const size_t together = unrolled_instructions / (kInstructionsOfAStage * loop.stages.size());
      // NVRTC would give the pragma of a loop with one pass to a loop inside it.
      text +=
          loop.passes == SpecialisedKernel::Number{.constant = 1}
              ? "{ constexpr unsigned pass = 0;\n"
              : Substitute("#pragma unroll $0\nfor (weft::Word pass = 0; pass < $1; ++pass) {\n",
                           std::bit_floor(std::max<size_t>(together, 1)), ToWord(loop.passes));
      for (const Stage& stage : loop.stages)
        absl::StrAppend(&text, stage.follows_barrier ? "__syncthreads();\n" : "", "{ ",
                        run(loop, stage), "}\n");
      text += "}\n";
    }
    return text;
  }

  std::string Threads() const {
    const auto coordinate = [&](size_t d, std::string_view item) {
      return Substitute("weft::Word(start_$0) + $1 * $2", "xyz"[d], items_[d] == 1 ? "0" : item,
                        d == 0 ? block_[d] : 1);
    };
    const std::string start = EachDimension("", [&](size_t d, char name) {
      const bool is_one = kernel_.box.first[d] == kernel_.box.last[d];
      return Substitute("const unsigned start_$0 = $1 + $2 * $3 + $4;\n", name,
                        ToUnsigned(kernel_.box.first[d]),
                        is_one ? "0" : StrCat("blockIdx.", std::string(1, name)),
                        block_[d] * items_[d], Local(d, "0"));
    });
    const std::string outer =
        EachItem(StrCat(EachDimension("",
                                      [&](size_t d, char name) {
                                        return Substitute("const unsigned $0 = $1;\n", name,
                                                          coordinate(d, "item"));
                                      }),
                        "if (", IsWithin(kernel_.box), ") {\n",
                        Loops([&](const Loop& loop, const Stage& stage) {
                          return StrCat("if (", IsWithin(stage.box), ") ", CallAt(loop, stage));
                        }),
                        "}\n"),
                 /*is_unrolled=*/false);
    if (kernel_.inner.last[0] == SpecialisedKernel::Number{.constant = -1}) return start + outer;

    const std::string is_inner = EachDimension(" && ", [&](size_t d, char name) {
      return Substitute("weft::Within(start_$0, $1, $2 - $3)", name,
                        ToUnsigned(kernel_.inner.first[d]), ToUnsigned(kernel_.inner.last[d]),
                        (items_[d] - 1) * (d == 0 ? block_[d] : 1));
    });
    const auto all_items = [&](const Loop& loop, const Stage& stage) {
      std::string places;
      for (uint32_t item = 0; item < kernel_.items.Volume(); ++item) {
        const std::string at =
            EachDimension(", ", [&](size_t d, char) { return coordinate(d, StrCat(item)); });
        absl::StrAppend(&places, PlaceAt(stage, at, at), ", ");
      }
      return Call(loop, stage, /*is_inner=*/true, places);
    };
    return Substitute("$0if ($1) {\n$2} else {$3}\n", start, is_inner,
                      Loops(all_items, kernel_.unrolled_instructions), outer);
  }

  std::string Blocks() const {
    return Loops(
        [&](const Loop& loop, const Stage& stage) { return CallInBlock(loop, stage, "blockIdx"); });
  }

  std::string InOneBlock(const Loop& loop, const Stage& stage) const {
    if (stage.keeps_blocks) {
      return Substitute(
          "const uint3 grid = $0;\n#pragma unroll 1\n"
          "for (unsigned block = 0; block < grid.x * grid.y * grid.z; ++block) {\n"
          "if (block != 0) __syncthreads();\n$1}\n",
          GridOf(stage),
          CallInBlock(loop, stage,
                      "uint3{block % grid.x, block / grid.x % grid.y, block / grid.x / grid.y}"));
    }
    const uint32_t threads = kernel_.block.Volume();
    const uint32_t width = stage.is_flat || threads % 32 != 0 ? threads : 32;
    const std::string starts[] = {StrCat("thread % ", width), StrCat("thread / ", width), "0"};
    const uint32_t steps[] = {width, threads / width, 1};
    const std::vector<LiftRequest::Setting> settings =
        RequestFor(kernel_, loop, stage, /*is_inner=*/false).settings;
    std::string text;
    for (size_t d = 3; d-- > 0;) {
      const bool is_once = std::ranges::all_of(
          settings, [&](const auto& one) { return one.most[d] - one.least[d] < steps[d]; });
      const std::string first =
          Substitute("unsigned $0 = $1 + $2", "xyz"[d], ToUnsigned(stage.box.first[d]),
                     stage.is_flat && d == 1 ? "0" : starts[d]);
      const std::string test =
          Substitute("int($0) <= int($1)", "xyz"[d], ToUnsigned(stage.box.last[d]));
      text += is_once ? Substitute("if ($0; $1) ", first, test)
                      : Substitute("\n#pragma unroll 1\nfor ($0; $1; $2 += $3) ", first, test,
                                   "xyz"[d], steps[d]);
    }
    return text + CallAt(loop, stage);
  }

  std::string OneBlock() const {
    std::string load;
    std::string store;
    for (size_t at = 0; at < kernel_.arrays.size(); ++at) {
      const Array& array = kernel_.arrays[at];
      const std::string copy =
          Substitute("weft::CopyArray<$0, $1>", array.bytes, kernel_.block.Volume());
      if (array.is_loaded)
        absl::SubstituteAndAppend(&load, "$0(weft_shared + $1, a$2, thread);\n", copy,
                                  array.shared_at, at);
      if (array.is_stored)
        absl::SubstituteAndAppend(&store, "$0(a$2, weft_shared + $1, thread);\n", copy,
                                  array.shared_at, at);
    }
    return Substitute(
        "const unsigned thread = ($0 * $1 + $2) * $3 + $4;\n$5$6__syncthreads();\n$7", Thread(2),
        block_[1], Thread(1), block_[0], Thread(0), load,
        Loops([&](const Loop& loop, const Stage& stage) { return InOneBlock(loop, stage); }),
        store);
  }

  std::string ShapeOfTiles(std::string_view name) const {
    const SpecialisedKernel::Tiling& tiling = kernel_.tiling;
    std::string text = Substitute(
        "struct $0 {\nstatic constexpr int kCells = $1;\nstatic constexpr bool kWraps = $2;\n",
        name, tiling.cells, tiling.wraps);
    for (const auto& [function, values] :
         {std::pair("Domain", tiling.domain), std::pair("Tile", tiling.tile),
          std::pair("Halo", tiling.halo), std::pair("Edge", tiling.edge)}) {
      absl::SubstituteAndAppend(
          &text,
          "static WEFT_INLINE constexpr int $0(int d) { return d == 0 ? $1 : d == 1 ? $2 : $3; }\n",
          function, values[0], values[1], values[2]);
    }
    return text + "};\n";
  }

  std::string InTile(const Loop& loop, const Stage& stage, bool is_inner) const {
    const std::string coordinates = EachDimension("", [&](size_t d, char name) {
      return Substitute("const unsigned $0 = $1 + at[0] * $2 + at[1] * $3 + at[2] * $4;\n", name,
                        stage.origin[d], stage.axes[d][0], stage.axes[d][1], stage.axes[d][2]);
    });
    const bool has_all = is_inner && HasAllInnerCells(kernel_, loop, stage);
    return EachItem(
        Substitute("const unsigned* const at = cells[item].at;\n$0if ($1) $2", coordinates,
                   has_all ? "true" : IsWithin(stage.box),
                   Call(loop, stage, is_inner, PlaceAt(stage, "x, y, z", "at[0], at[1], at[2]"))));
  }

  std::string WholeTile(bool is_inner) const {
    std::string declarations;
    std::string load;
    std::string store;
    for (size_t at = 0; at < kernel_.arrays.size(); ++at) {
      const Array& array = kernel_.arrays[at];
      const auto copy = [&](std::string_view to, std::string_view from) {
        return Substitute("weft::CopyBytes<$0>($1, $2);\n", array.bytes, to, from);
      };
      const std::string in_tile =
          Substitute("weft_shared + $0 + cells[item].in_tile * $1", array.shared_at, array.bytes);
      const bool is_mirrored = array.is_mirrored && is_inner;
      const bool in_registers = array.home == Array::Home::kRegisters || is_mirrored;
      const std::string held = in_registers ? Substitute("(char*)&own$0[item]", at) : in_tile;
      const std::string element =
          StrCat(at, " + cells[item].element * weft::Word{", array.bytes, "}");
      if (in_registers)
        absl::SubstituteAndAppend(&declarations, "weft::UnitOf<$0>::Type own$1[$2] = {};\n",
                                  array.bytes, at, kernel_.items.Volume());
      if (is_inner ? array.is_loaded_inside : array.is_loaded)
        load += copy(held, "a" + element) + (is_mirrored ? copy(in_tile, held) : "");
      if (is_inner ? array.is_stored_inside : array.is_stored)
        store += copy((array.has_target ? "target" : "a") + element, held);
    }
    return StrCat(
        declarations,
        EachItem(Substitute("cells[item] = weft::Tile<Shape>::Locate<$0>($1);\n$2", is_inner,
                            EachDimension(", ", [&](size_t d, char) { return Local(d, "item"); }),
                            load)),
        Loops([&](const Loop& loop, const Stage& stage) { return InTile(loop, stage, is_inner); }),
        EachItem(StrCat("if (cells[item].is_own) {\n", store, "}\n")));
  }

  std::string Tiles(std::string_view shape) const {
    return Substitute(
        "using Shape = $0;\nweft::Cell cells[$1];\nif (weft::Tile<Shape>::IsInner()) {$2} else "
        "{$3}\n",
        shape, kernel_.items.Volume(), WholeTile(/*is_inner=*/true), WholeTile(/*is_inner=*/false));
  }

  const SpecialisedKernel& kernel_;
  const FindLifted find_lifted_;
  const std::array<uint32_t, 3> block_;
  const std::array<uint32_t, 3> items_;
  const bool is_tiled_;
};

}  // namespace

std::string WriteSpecialisedEntry(const SpecialisedKernel& kernel, std::string_view name,
                                  FindLifted find_lifted) {
  return EntryWriter(kernel, find_lifted).Write(name);
}

std::vector<uint32_t> ParameterBytes(const SpecialisedKernel& kernel) {
  std::vector<uint32_t> bytes(
      kernel.arrays.size() + std::ranges::count_if(kernel.arrays, &Array::has_target),
      kArgumentAlignment);
  bytes.insert(bytes.end(), {kernel.argument_words * kArgumentAlignment, kArgumentAlignment});
  return bytes;
}

}  // namespace weft
