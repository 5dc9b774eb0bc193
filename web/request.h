// A Request is one question from the page, as a route sees it: its parameters, and the runs that
// it may read.
#pragma once

#include <cstdint>
#include <optional>
#include <string>

#include "web/catalog.h"
#include "web/http.h"

namespace probe::ui {

// Errors are InvalidArgument, and name the parameter. An empty parameter is as good as none.
class Request {
 public:
  // The arguments must outlive this object.
  Request(const Catalog& catalog, const HttpRequest& http) : catalog_(catalog), http_(http) {}

  // Valid UTF-8.
  std::string Text(const std::string& key) const;
  // Without a `fallback`, it is required.
  absl::StatusOr<uint64_t> Number(const std::string& key,
                                  std::optional<uint64_t> fallback = std::nullopt) const;
  // The run or the dump that the parameter names.
  absl::StatusOr<Subject> Run(const std::string& key = "run") const;
  // Of "verdict", "op", "module", "name", "rank", "step" and "attempt", each written as for the
  // flag of `probe results`: "fail,warn", "0,4-6".
  absl::StatusOr<v1::Filter> Filter() const;
  // "rank:attempt:sequence".
  absl::StatusOr<v1::CallId> Id(const std::string& key = "id") const;

  // Long work should stop once nobody waits for it.
  bool Gone() const { return http_.gone(); }
  // For a query that is to be cancelled if the browser hangs up.
  Caller caller() const { return {.has_gone = http_.gone}; }
  // Puts such a query about the subject's run.
  template <typename Response, typename Query>
  absl::StatusOr<Response> Ask(const Subject& subject, Query query) const {
    query.set_run(subject.run);
    return subject.connection.Ask<Response>(query, caller());
  }

  const Catalog& catalog() const { return catalog_; }

 private:
  const Catalog& catalog_;
  const HttpRequest& http_;
};

}  // namespace probe::ui
