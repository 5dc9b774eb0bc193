#include "server/store/notices.h"

#include "absl/container/flat_hash_set.h"
#include "absl/status/status_macros.h"
#include "server/store/keys.h"

namespace probe {

absl::Status Notices::WriteWith(Database::Batch& batch, const Found& failures) {
  if (failures.empty()) return database_.Write(batch);
  absl::MutexLock lock(mu_);
  absl::flat_hash_set<std::string> seen;
  bool any_new = false;
  for (const auto& [run, failure] : failures) {
    const std::string key = keys::Notice(run, failure);
    if (!seen.insert(key).second || database_.Get(key).ok()) continue;
    stored::Notice notice;
    *notice.mutable_failure() = failure;
    batch.Put(key, notice);
    any_new = true;
  }
  ABSL_RETURN_IF_ERROR(database_.Write(batch));
  if (any_new) ++version_;
  return absl::OkStatus();
}

absl::Status Notices::Update(uint32_t run, const v1::Failure& failure,
                             absl::FunctionRef<void(stored::Notice&)> change) {
  absl::MutexLock lock(mu_);
  Database::Batch batch(database_);
  const std::string key = keys::Notice(run, failure);
  stored::Notice notice;
  if (absl::Status read = database_.Get(key, notice); !read.ok() && !absl::IsNotFound(read))
    return read;
  change(notice);
  notice.has_failure() ? batch.Put(key, notice) : batch.Delete(key);
  ABSL_RETURN_IF_ERROR(deleted_.UnlessDeleted(run, [&] { return database_.Write(batch); }));
  ++version_;
  return absl::OkStatus();
}

absl::StatusOr<std::vector<stored::Notice>> Notices::OfRun(uint32_t run) const {
  std::vector<stored::Notice> notices;
  ABSL_RETURN_IF_ERROR(database_.Scan(keys::Prefix(keys::Table::kNotice, run), "",
                                      [&](auto, std::string_view value) -> absl::StatusOr<bool> {
                                        ABSL_RETURN_IF_ERROR(
                                            ParseStored(value, notices.emplace_back()));
                                        return true;
                                      }));
  return notices;
}

absl::StatusOr<Notices::ByRun> Notices::Select(
    absl::FunctionRef<bool(const stored::Notice&)> wanted) const {
  ByRun found;
  const auto visit = [&](std::string_view key, std::string_view value) -> absl::StatusOr<bool> {
    ABSL_ASSIGN_OR_RETURN(auto notice, ParseStored<stored::Notice>(value));
    if (wanted(notice)) found[keys::ParseRun(key)].push_back(std::move(notice));
    return true;
  };
  ABSL_RETURN_IF_ERROR(database_.Scan(keys::Prefix(keys::Table::kNotice), "", visit));
  return found;
}

}  // namespace probe
