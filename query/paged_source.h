// A PagedSource reads a run's records through Queries, a page at a time, with the requests
// ListSteps, ReadCalls and ReadChunks. It works alike on a shard, an engine and a remote server.
#pragma once

#include <map>
#include <memory>
#include <string>
#include <tuple>
#include <vector>

#include "comparator/analysis/run_source.h"
#include "query/queries.h"

namespace probe {

// It has the records that were stored when their steps were listed. A cursor holds one page.
class PagedSource final : public RunSource {
 public:
  // Lists the ranks, attempts and steps of `filter`. `queries` must outlive the source.
  static absl::StatusOr<std::unique_ptr<PagedSource>> Open(const Queries& queries, Caller caller,
                                                           std::string run,
                                                           const v1::Filter& filter);

  // Makes a source with no attempt, for a caller that lists the steps in another way.
  PagedSource(const Queries& queries, Caller caller, std::string run, v1::Filter filter = {});
  // Adds one response of such a listing. They must come by rank and attempt.
  void Add(const v1::ListStepsResponse& page);

  // The run's name, without the id of its job.
  const std::string& name() const override { return name_; }
  const std::vector<SourceAttempt>& attempts() const override { return attempts_; }
  v1::Completeness completeness() const override;
  absl::StatusOr<std::unique_ptr<CallCursor>> Open(const SourceAttempt& attempt,
                                                   uint64_t step) override;

 private:
  class Cursor;

  const Queries& queries_;
  const Caller caller_;
  const std::string run_;
  const std::string name_;
  const v1::Filter filter_;
  std::vector<SourceAttempt> attempts_;
  // The first and last sequence, by rank, attempt and step.
  std::map<std::tuple<uint32_t, uint32_t, uint64_t>, std::pair<uint64_t, uint64_t>> spans_;
};

// As RunSource::completeness, for a source that has these attempts and was opened with `filter`.
v1::Completeness CompletenessOf(const std::vector<SourceAttempt>& attempts,
                                const v1::Filter& filter);

}  // namespace probe
