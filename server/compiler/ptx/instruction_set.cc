#include "server/compiler/ptx/instruction_set.h"

#include <algorithm>

#include "absl/base/no_destructor.h"
#include "absl/container/flat_hash_map.h"
#include "absl/strings/numbers.h"
#include "absl/strings/str_split.h"

namespace weft::ptx {
namespace {

template <typename Value>
class Table {
 public:
  // Each row has words with spaces between them.
  Table(std::initializer_list<std::pair<Value, std::string_view>> rows) {
    for (const auto& [value, words] : rows) {
      for (const std::string_view word : absl::StrSplit(words, ' ')) values_[word] = value;
    }
  }

  std::optional<Value> Find(std::string_view word) const {
    const auto found = values_.find(word);
    return found == values_.end() ? std::nullopt : std::optional(found->second);
  }

 private:
  absl::flat_hash_map<std::string_view, Value> values_;
};

}  // namespace

std::optional<Role> RoleOf(const Instruction& instruction) {
  using enum Role;
  static const absl::NoDestructor<Table<Role>> kRoles(Table<Role>{
      {kArithmetic,
       "add sub addc subc madc div rem abs neg min max fma rcp sqrt rsqrt sin cos lg2 ex2 tanh "
       "copysign and or xor not cnot brev"},
      {kCompute,
       "mul mad mul24 mad24 sad popc clz bfind fns bfe bfi bmsk szext dp4a dp2a testp set setp "
       "selp slct lop3 shf shl shr mov prmt cvt cvta isspacep createpolicy activemask nanosleep "
       "pmevent vadd vsub vabsdiff vmin vmax vshl vshr vmad vset vadd2 vsub2 vavrg2 vabsdiff2 "
       "vmin2 vmax2 vset2 vadd4 vsub4 vavrg4 vabsdiff4 vmin4 vmax4 vset4 weft"},
      {kMemory, "ld st atom red membar fence prefetch prefetchu applypriority discard sust sured"},
      {kReadOnlyCache, "ldu tex tld4 txq suld suq istypep"},
      {kAsynchronous, "cp mbarrier wgmma"},
      {kBarrier, "bar barrier"},
      {kCollective, "shfl vote match redux elect mma wmma ldmatrix stmatrix movmatrix"},
      {kBranch, "bra brx"},
      {kCall, "call"},
      {kEnd, "ret exit"},
      {kTrap, "trap brkpt"},
      {kResources, "alloca stacksave stackrestore setmaxnreg"},
      {kLaunch, "griddepcontrol mapa getctarank clusterlaunchcontrol"}});
  const std::optional<Role> role = kRoles->Find(instruction.opcode);
  if (!role) return std::nullopt;
  const auto names_cluster = [](std::string_view modifier) { return modifier.contains("cluster"); };
  if (std::ranges::any_of(instruction.modifiers, names_cluster)) return kLaunch;
  return instruction.Has("async") || instruction.Has("arrive") ? kAsynchronous : role;
}

bool IsPure(const Instruction& instruction) {
  constexpr std::string_view kImpure[] = {"addc",       "subc",      "madc",
                                          "activemask", "nanosleep", "pmevent"};
  const std::optional<Role> role = RoleOf(instruction);
  return (role == Role::kArithmetic || role == Role::kCompute) &&
         !std::ranges::contains(kImpure, instruction.opcode);
}

bool IsOrdered(const Instruction& instruction) {
  constexpr std::string_view kOrders[] = {"volatile", "relaxed", "acquire", "release", "cv"};
  return std::ranges::any_of(kOrders,
                             [&](std::string_view order) { return instruction.Has(order); });
}

bool MayBeGlobal(const Instruction& instruction) {
  return instruction.Has("global") ||
         std::ranges::none_of(instruction.modifiers, [](std::string_view word) {
           return word.starts_with("shared") || word.starts_with("param") || word == "local" ||
                  word == "const";
         });
}

std::optional<GlobalAccess> GlobalAccessOf(const Instruction& instruction) {
  const std::string& opcode = instruction.opcode;
  const std::vector<Operand>& operands = instruction.operands;
  GlobalAccess access;
  if (opcode == "cp" && (instruction.Has("ca") || instruction.Has("cg"))) {
    // With a further operand it may read less than it copies.
    if (operands.size() != (instruction.Has("L2::cache_hint") ? 4 : 3) ||
        !absl::SimpleAtoi(operands[2].text, &access.bytes))
      return std::nullopt;
    access.loads = true;
  } else if (const std::optional<Type> type = instruction.type()) {
    const uint32_t count = instruction.Has("v2")   ? 2
                           : instruction.Has("v4") ? 4
                           : instruction.Has("v8") ? 8
                                                   : 1;
    access.bytes = count * type->bits / 8;
    access.loads = opcode == "ld" || opcode == "ldu" || opcode == "atom" || opcode == "red";
    access.stores = opcode == "st" || opcode == "atom" || opcode == "red";
  }
  access.address = opcode == "st" || opcode == "red" ? 0 : 1;
  const bool has_address =
      access.address < operands.size() && operands[access.address].kind == Operand::Kind::kAddress;
  if (!(access.loads || access.stores) || !has_address || access.bytes == 0 ||
      !MayBeGlobal(instruction))
    return std::nullopt;
  return access;
}

std::optional<Scope> SpecialRegisterScope(std::string_view name) {
  using enum Scope;
  static const absl::NoDestructor<Table<Scope>> kScopes(Table<Scope>{
      {kThread,
       "_ WARP_SZ %tid %ntid %laneid %warpid %nwarpid %smid %nsmid %lanemask_eq %lanemask_le "
       "%lanemask_lt %lanemask_ge %lanemask_gt %clock %clock_hi %clock64 %globaltimer "
       "%globaltimer_lo %globaltimer_hi %dynamic_smem_size"},
      {kPlaceInGrid, "%ctaid %nctaid"},
      {kEntry, "%total_smem_size %aggr_smem_size"},
      {kLaunch,
       "%gridid %is_explicit_cluster %clusterid %nclusterid %cluster_ctaid %cluster_nctaid "
       "%cluster_ctarank %cluster_nctarank %current_graph_exec"}});
  if (name.starts_with("%envreg")) return kLaunch;
  if (name.starts_with("%reserved_smem_offset")) return kEntry;
  return kScopes->Find(name);
}

}  // namespace weft::ptx
