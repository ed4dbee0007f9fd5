#include "server/compiler/analysis/polynomials.h"

#include <algorithm>

namespace weft::ptx {
namespace {

constexpr size_t kMaxTerms = 32;
constexpr size_t kMaxDegree = 8;

// Returns false if that overflows.
bool Add(Polynomial& sum, Term term, int64_t factor) {
  if (__builtin_mul_overflow(term.coefficient, factor, &term.coefficient)) return false;
  const auto like = std::ranges::find(sum, term.factors, &Term::factors);
  if (like == sum.end()) {
    sum.push_back(std::move(term));
  } else if (__builtin_add_overflow(like->coefficient, term.coefficient, &like->coefficient)) {
    return false;
  }
  std::erase_if(sum, [](const Term& one) { return one.coefficient == 0; });
  return sum.size() <= kMaxTerms;
}

}  // namespace

Polynomial Constant(int64_t value) { return value == 0 ? Polynomial() : Polynomial{{{}, value}}; }

std::optional<int64_t> AsConstant(const Polynomial& polynomial) {
  if (polynomial.empty()) return 0;
  if (polynomial.size() > 1 || !polynomial[0].factors.empty()) return std::nullopt;
  return polynomial[0].coefficient;
}

std::optional<Polynomial> Sum(const Polynomial& a, const Polynomial& b, int64_t factor) {
  Polynomial sum = a;
  for (const Term& term : b) {
    if (!Add(sum, term, factor)) return std::nullopt;
  }
  return sum;
}

std::optional<Polynomial> Product(const Polynomial& a, const Polynomial& b) {
  Polynomial product;
  for (const Term& first : a) {
    for (const Term& second : b) {
      Term term = {{}, first.coefficient};
      std::ranges::merge(first.factors, second.factors, std::back_inserter(term.factors));
      if (term.factors.size() > kMaxDegree || !Add(product, std::move(term), second.coefficient)) {
        return std::nullopt;
      }
    }
  }
  return product;
}

}  // namespace weft::ptx
