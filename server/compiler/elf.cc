#include "server/compiler/elf.h"

#include <elf.h>

#include <algorithm>
#include <cstring>
#include <optional>

namespace weft {
namespace {

constexpr unsigned kCudaEntryFlag = 0x10;  // In st_other.
constexpr unsigned kCudaObjectType = 13;
// Names may overlap in a file, so each needs a limit for their total to have one.
constexpr size_t kMaxNameBytes = 4096;

std::optional<std::string_view> Part(std::string_view file, uint64_t offset, uint64_t bytes) {
  if (offset > file.size() || bytes > file.size() - offset) return std::nullopt;
  return file.substr(offset, bytes);
}

template <typename T>
std::vector<T> ReadArray(std::string_view file, uint64_t offset, uint64_t count) {
  const std::optional<std::string_view> bytes = Part(file, offset, count * sizeof(T));
  if (!bytes || count == 0) return {};
  std::vector<T> array(count);
  std::memcpy(array.data(), bytes->data(), bytes->size());
  return array;
}

std::string_view ContentOf(std::string_view file, const Elf64_Shdr& section) {
  if (section.sh_type == SHT_NOBITS) return "";
  return Part(file, section.sh_offset, section.sh_size).value_or("");
}

}  // namespace

absl::StatusOr<std::vector<ElfSymbol>> ReadElfSymbols(std::string_view file, ElfKind kind) {
  const bool is_cubin = kind == ElfKind::kCubin;
  const auto header = ReadArray<Elf64_Ehdr>(file, 0, 1);
  if (header.empty() || !file.starts_with(ELFMAG) || header[0].e_ident[EI_CLASS] != ELFCLASS64 ||
      (is_cubin ? header[0].e_machine != EM_CUDA : header[0].e_type != ET_DYN)) {
    return absl::InvalidArgumentError(is_cubin ? "this is not a cubin"
                                               : "this is not a 64-bit shared library");
  }
  const auto sections = ReadArray<Elf64_Shdr>(file, header[0].e_shoff, header[0].e_shnum);
  const auto table =
      std::ranges::find(sections, is_cubin ? SHT_SYMTAB : SHT_DYNSYM, &Elf64_Shdr::sh_type);
  if (table == sections.end() || table->sh_link >= sections.size()) {
    return absl::InvalidArgumentError("the file is cut short or has no symbol table");
  }
  const std::string_view names = ContentOf(file, sections[table->sh_link]);
  std::vector<ElfSymbol> symbols;
  for (const Elf64_Sym& symbol :
       ReadArray<Elf64_Sym>(file, table->sh_offset, table->sh_size / sizeof(Elf64_Sym))) {
    const unsigned type = ELF64_ST_TYPE(symbol.st_info);
    if (symbol.st_shndx == SHN_UNDEF || symbol.st_shndx >= sections.size() ||
        symbol.st_name >= names.size() ||
        (type != STT_FUNC && type != STT_OBJECT && type != kCudaObjectType)) {
      continue;
    }
    const Elf64_Shdr& section = sections[symbol.st_shndx];
    const std::string_view name = names.substr(symbol.st_name, kMaxNameBytes);
    const bool is_kernel = is_cubin && (symbol.st_other & kCudaEntryFlag) != 0;
    symbols.push_back({
        .kind = type != STT_FUNC ? ElfSymbol::Kind::kVariable
                : is_kernel      ? ElfSymbol::Kind::kCudaKernel
                                 : ElfSymbol::Kind::kFunction,
        .name = name.substr(0, name.find('\0')),
        .bytes = symbol.st_size,
        .content = Part(ContentOf(file, section), symbol.st_value - section.sh_addr, symbol.st_size)
                       .value_or(""),
    });
  }
  return symbols;
}

}  // namespace weft
