// The data that a session keeps.

#include <algorithm>
#include <numeric>

#include "absl/functional/overload.h"
#include "absl/strings/str_cat.h"
#include "client/library/job_stream.h"
#include "client/library/messages.h"
#include "client/transport/error.h"
#include "client/transport/views.h"

namespace weft::inline library {
namespace detail {

void Throw(const absl::Status& status) { throw FromMessage(client::ErrorOf(status)); }

void Refuse(const std::string& message) {
  throw Error(Error::Code::kInvalidArgument, WithOrigins(message));
}

void CheckType(DType found, uint32_t struct_bytes, const ElementType& wanted) {
  if (found == wanted.dtype && (found != DType::kStruct || struct_bytes == wanted.bytes)) return;
  const auto name = [](DType dtype, uint32_t bytes) {
    return dtype == DType::kStruct ? absl::StrCat("a struct of ", bytes, " bytes")
                                   : client::DTypeName(static_cast<v1::DType>(dtype));
  };
  Refuse(absl::StrCat("the data is ", name(found, struct_bytes), ", not ",
                      name(wanted.dtype, wanted.bytes), "\n  ask for it as its own type"));
}

v1::Layout ToLayout(const ElementType& type, const Shape& shape, const Shape& tile) {
  v1::Layout layout = client::MakeLayout(static_cast<v1::DType>(type.dtype), shape);
  layout.mutable_tile()->Assign(tile.begin(), tile.end());
  if (type.dtype == DType::kStruct) {
    layout.set_struct_name(type.struct_name);
    layout.set_struct_bytes(type.bytes);
  }
  return layout;
}

v1::Scalar ToMessage(const Scalar& scalar) {
  v1::Scalar message;
  std::visit(absl::Overload{[&](bool value) { message.set_boolean(value); },
                            [&](int64_t value) { message.set_integer(value); },
                            [&](uint64_t value) { message.set_unsigned_integer(value); },
                            [&](double value) { message.set_real(value); },
                            [&](const std::complex<double>& value) {
                              message.mutable_complex()->set_real(value.real());
                              message.mutable_complex()->set_imaginary(value.imag());
                            },
                            [&](const std::string& value) { message.set_raw(value); }},
             scalar.value);
  return message;
}

Stored::~Stored() {
  if (!named) stream->AfterJobs().FreeData(client::ById(id)).IgnoreError();
}

}  // namespace detail

namespace {

using detail::Must;

std::string_view AsChars(std::span<const std::byte> bytes) {
  return {reinterpret_cast<const char*>(bytes.data()), bytes.size()};
}

Data Keep(const std::shared_ptr<detail::JobStream>& stream, const v1::DataInfo& info,
          Here here = {}) {
  const v1::DataHandle handle =
      info.name().ends_with("@saved") ? client::ByName(info.name()) : client::ById(info.id());
  detail::DataState state = {
      .stored = std::make_shared<detail::Stored>(
          stream, info.id(), !info.name().empty(), handle,
          info.name().empty() ? std::make_unique<detail::Origin>(info.id(), here) : nullptr)};
  state.declaration.set_name(absl::StrCat("data_", info.id()));
  *state.declaration.mutable_stored() = handle;
  *state.declaration.mutable_layout() = info.layout();
  return Internals::MakeData(std::move(state));
}

}  // namespace

Data Internals::MakeData(detail::DataState state) {
  Data data;
  data.state_ = std::make_shared<detail::DataState>(std::move(state));
  return data;
}

const detail::Stored& Internals::StoredOf(const Data& data) {
  if (data.state_->stored == nullptr) {
    detail::Refuse(absl::StrCat("\"", data.name(),
                                "\" is a graph's own data, which exists only within a job\n"
                                "  use RunOptions::Input and Output, or make it with the client"));
  }
  if (!data.tile_.empty() || data.view_ != nullptr) {
    detail::Refuse("a tile or a view can be used only by a task\n  use the whole array here");
  }
  return *data.state_->stored;
}

SharedBytes Internals::MakeShared(detail::SharedState state) {
  SharedBytes shared;
  shared.bytes_ = std::as_writable_bytes(state.memory->bytes());
  shared.state_ = std::make_shared<detail::SharedState>(std::move(state));
  return shared;
}

v1::SharedRange Internals::RangeOf(const SharedBytes& shared, const detail::Session& session) {
  if (shared.state_ == nullptr || shared.state_->session.get() != &session) {
    detail::Refuse("the shared array is not this client's\n  make it with this client's Share");
  }
  return shared.state_->memory->Range(0, shared.bytes_.size());
}

const std::string& Data::name() const { return state_->declaration.name(); }

Shape Data::shape() const {
  if (view_ != nullptr) {
    if (!std::ranges::contains(view_->shape, client::kLateExtent)) return view_->shape;
    detail::Refuse(absl::StrCat("the shape of this slice of \"", name(),
                                "\" is known only when the job runs"));
  }
  const v1::Layout& layout = state_->declaration.layout();
  Shape shape(layout.shape().begin(), layout.shape().end());
  for (size_t axis = 0; axis < tile_.size(); ++axis) {
    shape[axis] = std::min(layout.tile(axis), shape[axis] - tile_[axis] * layout.tile(axis));
  }
  return shape;
}

int64_t Data::size() const {
  const Shape extents = shape();
  return std::accumulate(extents.begin(), extents.end(), int64_t{1}, std::multiplies());
}

Shape Data::tiles() const {
  const v1::Layout& layout = state_->declaration.layout();
  Shape counts(view_ != nullptr ? view_->shape.size() : layout.shape_size(), 1);
  if (!tile_.empty() || view_ != nullptr || layout.tile_size() != layout.shape_size())
    return counts;
  for (size_t axis = 0; axis < counts.size(); ++axis) {
    const int64_t tile = layout.tile(axis);
    counts[axis] = tile > 0 ? (layout.shape(axis) + tile - 1) / tile : 0;
  }
  return counts;
}

Data Data::Tile(Shape index) const {
  const auto within = [](int64_t at, int64_t count) { return at >= 0 && at < count; };
  if (!tile_.empty() || view_ != nullptr ||
      state_->declaration.layout().tile_size() != index.size() ||
      !std::ranges::equal(index, tiles(), within)) {
    detail::Refuse(absl::StrCat("\"", name(), "\" has no such tile\n  give tiled data an index ",
                                "for each dimension, from 0 and below tiles()"));
  }
  Data tile = *this;
  tile.tile_ = std::move(index);
  return tile;
}

void Data::Freeze() const {
  const detail::Stored& stored = Internals::StoredOf(*this);
  Must(stored.stream->AfterJobs().FreezeData(stored.handle));
}

void Data::Save() const {
  const detail::Stored& stored = Internals::StoredOf(*this);
  stored.stream->Read(stored.id, [&](auto& daemon) { return daemon.SaveData(stored.handle); });
}

void Data::UploadBytes(std::span<const std::byte> bytes) const {
  const detail::Stored& stored = Internals::StoredOf(*this);
  Must(stored.stream->AfterJobs().Upload(stored.handle, AsChars(bytes)));
  stored.stream->NoteOverwritten(stored.id);
}

void Data::UploadShared(const SharedBytes& from) const {
  const detail::Stored& stored = Internals::StoredOf(*this);
  const v1::SharedRange range = Internals::RangeOf(from, *stored.stream->session());
  Must(stored.stream->AfterJobs().Upload(stored.handle, range));
  stored.stream->NoteOverwritten(stored.id);
}

std::string Data::DownloadBytes() const {
  const detail::Stored& stored = Internals::StoredOf(*this);
  const auto download = [&](auto& daemon) { return daemon.Download(stored.handle); };
  return stored.stream->Read(stored.id, download).bytes;
}

void Data::DownloadShared(const SharedBytes& to) const {
  const detail::Stored& stored = Internals::StoredOf(*this);
  const v1::SharedRange range = Internals::RangeOf(to, *stored.stream->session());
  stored.stream->Read(stored.id,
                      [&](auto& daemon) { return daemon.Download(stored.handle, range); });
}

Data Client::Make(const ElementType& type, const Shape& shape, const ArrayOptions& options,
                  std::optional<std::span<const std::byte>> bytes, Here here) const {
  v1::DeclareDataRequest request;
  *request.mutable_layout() = detail::ToLayout(type, shape, options.tile);
  request.set_name(options.name);
  detail::Session& session = *stream_->session();
  if (options.name.empty()) request.set_session_id(session.Id());
  client::Connection& connection =
      options.name.empty() ? session.connection() : stream_->AfterJobs();
  return Keep(
      stream_,
      Must(bytes ? connection.Upload(request, AsChars(*bytes)) : connection.DeclareData(request)),
      here);
}

Data Client::Find(const ElementType& type, const std::string& name) const {
  const v1::DataInfo info =
      Must(stream_->session()->connection().InspectData(client::ByName(name)));
  detail::CheckType(static_cast<DType>(info.layout().dtype()), info.layout().struct_bytes(), type);
  return Keep(stream_, info);
}

void Client::Delete(const std::string& name) const {
  Must(stream_->AfterJobs().FreeData(client::ByName(name)));
}

SharedBytes Client::ShareBytes(size_t count, size_t element_bytes) const {
  uint64_t bytes = 0;
  if (__builtin_mul_overflow(count, element_bytes, &bytes)) {
    detail::Refuse(absl::StrCat("no memory holds ", count, " elements"));
  }
  const std::shared_ptr<detail::Session>& session = stream_->session();
  return Internals::MakeShared({session, Must(session->connection().ShareMemory(bytes))});
}

Graph Client::NewGraph() const { return Internals::MakeGraph(stream_); }

void Client::Signal(const std::string& event) const {
  Must(stream_->session()->connection().Signal(event));
}

bool Client::Await(const std::string& event,
                   std::optional<std::chrono::duration<double>> timeout) const {
  const absl::Status status = stream_->AfterJobs().Await(
      event, timeout ? absl::Seconds(timeout->count()) : absl::InfiniteDuration());
  if (!absl::IsDeadlineExceeded(status)) Must(status);
  return status.ok();
}

}  // namespace weft::inline library
