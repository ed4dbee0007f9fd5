// Expressions, and the views of data.

#include "client/transport/views.h"

#include <algorithm>

#include "absl/strings/str_cat.h"
#include "client/library/internals.h"

namespace weft::inline library {
namespace {

using detail::ExpressionState;
using Scalars = std::vector<std::shared_ptr<const detail::DataState>>;

// Protobuf limits how deeply messages nest.
constexpr int kMaxDepth = 32;

// Returns the expression's depth.
int Write(const Expression& expression, v1::Expression& message, Scalars& scalars) {
  const ExpressionState* state = Internals::StateOf(expression);
  if (state == nullptr) {
    message.set_number(Internals::NumberOf(expression));
    return 0;
  }
  message = state->message;
  scalars.insert(scalars.end(), state->scalars.begin(), state->scalars.end());
  return state->depth;
}

Expression Apply(v1::Expression::Operator op, const Expression& a, const Expression& b) {
  ExpressionState state;
  v1::Expression::Operation& operation = *state.message.mutable_operation();
  operation.set_operator_(op);
  state.depth = 1 + Write(a, *operation.mutable_left(), state.scalars);
  state.depth = std::max(state.depth, 1 + Write(b, *operation.mutable_right(), state.scalars));
  if (state.depth > kMaxDepth)
    detail::Refuse(
        absl::StrCat("an expression nests over ", kMaxDepth, " operations\n  simplify it"));
  return Internals::MakeExpression(std::move(state));
}

}  // namespace

Expression Internals::MakeExpression(ExpressionState state) {
  Expression expression = 0;
  expression.state_ = std::make_shared<ExpressionState>(std::move(state));
  return expression;
}

Expression::Expression(const Variable& variable) {
  ExpressionState state;
  state.message.set_parameter(variable.name);
  *this = Internals::MakeExpression(std::move(state));
}

Expression Expression::Of(const Data& scalar) {
  ExpressionState state;
  v1::DataRef& ref = *state.message.mutable_data();
  if (const detail::ViewState* view = Internals::ViewOf(scalar)) {
    ref = view->views;
    state.scalars = view->scalars;
  }
  ref.set_name(scalar.name());
  ref.mutable_tile()->Assign(Internals::TileOf(scalar).begin(), Internals::TileOf(scalar).end());
  state.scalars.push_back(Internals::StateOf(scalar));
  return Internals::MakeExpression(std::move(state));
}

Expression operator+(const Expression& a, const Expression& b) {
  return Apply(v1::Expression::ADD, a, b);
}
Expression operator-(const Expression& a, const Expression& b) {
  return Apply(v1::Expression::SUBTRACT, a, b);
}
Expression operator*(const Expression& a, const Expression& b) {
  return Apply(v1::Expression::MULTIPLY, a, b);
}
Expression operator/(const Expression& a, const Expression& b) {
  return Apply(v1::Expression::DIVIDE, a, b);
}
Expression operator%(const Expression& a, const Expression& b) {
  return Apply(v1::Expression::REMAINDER, a, b);
}
Expression Cdiv(const Expression& a, const Expression& b) {
  return Apply(v1::Expression::CEIL_DIVIDE, a, b);
}
Expression Min(const Expression& a, const Expression& b) {
  return Apply(v1::Expression::MIN, a, b);
}
Expression Max(const Expression& a, const Expression& b) {
  return Apply(v1::Expression::MAX, a, b);
}

Data Internals::WithView(const Data& data, v1::View view, const Scalars& scalars) {
  detail::ViewState state =
      data.view_ != nullptr ? *data.view_ : detail::ViewState{.shape = data.shape()};
  absl::StatusOr<Shape> shape = client::ShapeAfter(state.shape, view);
  if (!shape.ok())
    detail::Refuse(absl::StrCat("in a view of \"", data.name(), "\", ", shape.status().message()));
  state.shape = *std::move(shape);
  *state.views.add_views() = std::move(view);
  state.scalars.insert(state.scalars.end(), scalars.begin(), scalars.end());
  Data viewed = data;
  viewed.view_ = std::make_shared<detail::ViewState>(std::move(state));
  return viewed;
}

Data Data::slice(const std::vector<Index>& indices) const {
  v1::View view;
  v1::View::Indices& slice = *view.mutable_slice();
  Scalars scalars;
  for (const Index& index : indices) {
    v1::View::Index& message = *slice.add_indices();
    if (index.step == 0) detail::Refuse("a slice's step can't be 0");
    message.set_step(index.step);
    if (index.at) Write(*index.at, *message.mutable_at(), scalars);
    if (index.begin) Write(*index.begin, *message.mutable_begin(), scalars);
    if (index.end) Write(*index.end, *message.mutable_end(), scalars);
  }
  return Internals::WithView(*this, std::move(view), scalars);
}

Data Data::reshape(const Shape& shape) const {
  v1::View view;
  view.mutable_reshape()->mutable_values()->Assign(shape.begin(), shape.end());
  return Internals::WithView(*this, std::move(view));
}

Data Data::transpose(const Shape& axes) const {
  v1::View view;
  view.mutable_transpose()->mutable_values()->Assign(axes.begin(), axes.end());
  return Internals::WithView(*this, std::move(view));
}

}  // namespace weft::inline library
