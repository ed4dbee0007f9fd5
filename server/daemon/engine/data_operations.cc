#include "server/daemon/engine/data_operations.h"

#include <algorithm>
#include <utility>

#include "server/daemon/engine/backing_warnings.h"

namespace weft {
namespace {

// Less than this is copied sooner than another thread would wake.
constexpr uint64_t kInlineCopyBytes = 1 << 20;
// A device's copy is several times as fast as a stream, so each part is there before it is wanted.
constexpr uint64_t kFirstPartBytes = 8 << 20;
constexpr uint64_t kPartGrowth = 3;

}  // namespace

bool DataOperations::Start(DataOperation& operation) {
  StoredData& data = *operation.data;
  if (!operation.joins_read_loan || data.read_loan.expired()) {
    if (data.held() || !data.claims.IsIdle(in_flight_)) return false;
    data.claims.Disturb();
  }
  if (operation.changes_value && !data.frozen && WarnBackings({&operation.data, 1}, deferred_work_))
    return false;
  if (operation.reads_value) {
    const absl::StatusOr<bool> loaded =
        loader_.Load(operation.data, operation.pin, Loader::Purpose::kCall);
    if (loaded.ok() && !*loaded) return false;
    data.load_failure = loaded.status();  // For AdmitReader to give.
  }
  const bool starts = !operation.reserve || operation.reserve();
  if (starts) std::move(operation.apply)(data);
  if (operation.reads_value) data.load_failure = absl::OkStatus();
  if (starts && operation.changes_value) CallOffWarning(data, in_flight_, deferred_work_);
  return starts;
}

DataOperation DataOperations::Change(DataRef data, bool changes_value, Done<absl::Status> done,
                                     absl::AnyInvocable<void(StoredData&)> change) {
  return {std::move(data),
          [this, changes_value, done = std::move(done),
           change = std::move(change)](StoredData& target) mutable {
            const absl::Status admitted = target.Admit(changes_value);
            if (admitted.ok()) change(target);
            deferred_work_.Reply(std::move(done), admitted);
          },
          changes_value};
}

DataOperation DataOperations::Download(DataRef data, Done<absl::StatusOr<HostArray>> done,
                                       OnArrival on_arrival) {
  return {
      data,
      [this, data, done = std::move(done),
       on_arrival = std::move(on_arrival)](StoredData& source) mutable {
        auto transfers = data_store_.BeginDownload(source);
        if (absl::IsResourceExhausted(transfers.status())) {
          evictor_.MakeHostRoom(2 * source.layout.bytes());
          transfers = data_store_.BeginDownload(source);
        }
        if (!transfers.ok()) return deferred_work_.Reply(std::move(done), transfers.status());
        if (transfers->empty())
          return deferred_work_.Reply(std::move(done), DataStore::EndDownload(source));
        auto end = [data, done = std::move(done)](const absl::Status& status) mutable {
          status.ok() ? std::move(done)(DataStore::EndDownload(*data)) : std::move(done)(status);
        };
        if (on_arrival && source.pieces.size() == 1)
          return CopyInParts(data, transfers->front(), 0, std::move(on_arrival), std::move(end));
        Copy(
            data,
            [&device_manager = memory_.device_manager(), copies = *std::move(transfers)] {
              return device_manager.Copy(copies);
            },
            std::move(end));
      },
      /*changes_value=*/false, /*reads_value=*/true};
}

DataOperation DataOperations::UploadFrom(DataRef data, SharedBytes from, Done<absl::Status> done) {
  return {data,
          [this, data, from = std::move(from), done = std::move(done)](StoredData& target) mutable {
            if (const absl::Status admitted = target.Admit(/*change=*/true); !admitted.ok())
              return deferred_work_.Reply(std::move(done), admitted);
            evictor_.MakeHostRoom(target.layout.bytes());
            absl::StatusOr<HostArray> value = data_store_.Allocate(target.layout);
            if (!value.ok()) return deferred_work_.Reply(std::move(done), value.status());
            auto fill = [value = *value, from]() mutable {
              value.Write(0, {from.memory->data() + from.offset, value.layout().bytes()});
              return absl::OkStatus();
            };
            if (target.layout.bytes() < kInlineCopyBytes) {
              DataStore::Overwrite(target, *value);
              return deferred_work_.Reply(std::move(done), fill());
            }
            Copy(data, std::move(fill),
                 [data, value = *std::move(value),
                  done = std::move(done)](const absl::Status& status) mutable {
                   DataStore::Overwrite(*data, value);
                   std::move(done)(status);
                 });
          },
          /*changes_value=*/true};
}

DataOperation DataOperations::DownloadInto(DataRef data, SharedBytes to, Done<absl::Status> done) {
  return Download(std::move(data), [this, to = std::move(to), done = std::move(done)](
                                       absl::StatusOr<HostArray> value) mutable {
    if (!value.ok()) return std::move(done)(value.status());
    const uint64_t bytes = value->layout().bytes();
    auto deliver = [value = *std::move(value), to = std::move(to), bytes] {
      value.Read(0, {to.memory->data() + to.offset, bytes});
      return absl::OkStatus();
    };
    if (bytes < kInlineCopyBytes) return std::move(done)(deliver());
    deferred_work_.InBackground(std::move(deliver), std::move(done));
  });
}

void DataOperations::Copy(const DataRef& data, absl::AnyInvocable<absl::Status() &&> copy,
                          Done<absl::Status> then) {
  data->holder = Holder::kCopy;
  deferred_work_.InBackground(
      [data, copy = std::move(copy)]() mutable { return std::move(copy)(); },
      [this, data, then = std::move(then)](const absl::Status& status) mutable {
        data->holder = Holder::kNobody;
        deferred_work_.Rescan();
        std::move(then)(status);
      });
}

void DataOperations::CopyInParts(const DataRef& data, const DeviceManager::Transfer& whole,
                                 uint64_t arrived, OnArrival on_arrival, Done<absl::Status> then) {
  DeviceManager::Transfer part = whole;
  part.from.offset += arrived;
  part.to.offset += arrived;
  part.bytes = std::min(whole.bytes - arrived, std::max(kFirstPartBytes, kPartGrowth * arrived));
  arrived += part.bytes;
  Copy(
      data,
      [&device_manager = memory_.device_manager(), part] {
        return device_manager.Copy({&part, 1});
      },
      [this, data, whole, arrived, on_arrival = std::move(on_arrival),
       then = std::move(then)](const absl::Status& status) mutable {
        if (!status.ok() || arrived == whole.bytes) return std::move(then)(status);
        on_arrival({data->layout, {data->pieces.front().instances[0]}}, arrived);
        CopyInParts(data, whole, arrived, std::move(on_arrival), std::move(then));
      });
}

}  // namespace weft
