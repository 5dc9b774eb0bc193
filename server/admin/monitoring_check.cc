#include "server/admin/monitoring_check.h"

#include <map>

#include "absl/container/flat_hash_set.h"
#include "absl/status/status_macros.h"
#include "absl/strings/str_cat.h"
#include "common/record/monitoring.h"
#include "server/store/monitoring_index.h"

namespace probe {
namespace {

using keys::Table;

class IndexChecker {
 public:
  IndexChecker(const StoreReader& reader, uint32_t run,
               absl::FunctionRef<void(std::string_view, std::string_view)> damage,
               absl::FunctionRef<bool()> go_on)
      : reader_(reader), database_(reader.database()), run_(run), damage_(damage), go_on_(go_on) {}

  absl::Status Check() {
    ABSL_RETURN_IF_ERROR(Each(Table::kMonitoring, &IndexChecker::CheckRecord));
    ABSL_RETURN_IF_ERROR(Each(Table::kAlert, &IndexChecker::CheckAlert));
    ABSL_RETURN_IF_ERROR(Each(Table::kRaised, &IndexChecker::CheckRaised));
    if (raised_ != alerts_) {
      damage_("series", absl::StrCat("it has ", alerts_, " alerts, and lists ", raised_));
    }
    return Each(Table::kAttempt, &IndexChecker::CheckTotals);
  }

 private:
  struct Sums {
    uint64_t records = 0, readings = 0, alerts = 0;
    bool operator==(const Sums&) const = default;
  };

  absl::Status Each(Table table,
                    absl::Status (IndexChecker::*check)(std::string_view, std::string_view)) {
    return database_.Scan(keys::Prefix(table, run_), "",
                          [&](std::string_view key, std::string_view value) {
                            const absl::Status status = (this->*check)(key, value);
                            if (!status.ok()) damage_("record", status.message());
                            return go_on_();
                          });
  }

  void ExpectSeries(uint64_t id) {
    v1::Series series;
    if (described_.insert(id).second && !database_.Get(keys::Series(run_, id), series).ok()) {
      damage_("series", "a series has readings or alerts, and no description");
    }
  }

  absl::Status CheckRecord(std::string_view at, std::string_view value) {
    const AttemptKey key = keys::ParseAttempt(at);
    ABSL_ASSIGN_OR_RETURN(v1::Call call, ParseStored<v1::Call>(value));
    ABSL_RETURN_IF_ERROR(ValidateMonitoring(call));
    ++sums_[key].records;
    sums_[key].readings += call.monitoring().readings_size();
    const std::string where = absl::StrCat("step ", call.step(), " of rank ", key.rank);
    if (const absl::Status named = reader_.Resolve(key, call); !named.ok()) {
      damage_("missing_name", absl::StrCat("the readings of ", where, ": ", named.message()));
      return absl::OkStatus();
    }
    const MonitoringIndex index = IndexOf(key, call);
    for (const MonitoringIndex::Point& point : index.points) {
      ExpectSeries(point.series);
      // Its value may be that of a later record of the same step.
      v1::Reading figures;
      if (!database_.Get(point.key, figures).ok())
        damage_("series", "a reading of " + where + " is not in its series");
    }
    for (const KeyedAlert& keyed : index.alerts) {
      if (!database_.Get(keyed.key).ok()) damage_("series", "an alert of " + where + " is missing");
    }
    return absl::OkStatus();
  }

  absl::Status CheckAlert(std::string_view, std::string_view value) {
    ++alerts_;
    ABSL_ASSIGN_OR_RETURN(const auto alert, ParseStored<v1::RaisedAlert>(value));
    ++sums_[{run_, alert.rank(), alert.attempt()}].alerts;
    ExpectSeries(alert.series().id());
    return absl::OkStatus();
  }

  absl::Status CheckRaised(std::string_view, std::string_view alert) {
    ++raised_;
    if (!database_.Get(alert).ok()) damage_("series", "an alert is listed, and missing");
    return absl::OkStatus();
  }

  absl::Status CheckTotals(std::string_view at, std::string_view value) {
    // The rest of the check has told of a record that cannot be read.
    const absl::StatusOr<stored::Attempt> record = ParseStored<stored::Attempt>(value);
    if (!record.ok()) return absl::OkStatus();
    const v1::MonitoredAttempt& kept = record->monitored();
    const Sums& found = sums_[keys::ParseAttempt(at)];
    if (found != Sums{kept.records(), kept.readings(), kept.alerts()}) {
      damage_("totals", absl::StrCat("rank ", record->attempt().rank(), " counts ", kept.readings(),
                                     " readings and ", kept.alerts(), " alerts, and has ",
                                     found.readings, " and ", found.alerts));
    }
    return absl::OkStatus();
  }

  const StoreReader& reader_;
  const Database& database_;
  const uint32_t run_;
  const absl::FunctionRef<void(std::string_view, std::string_view)> damage_;
  const absl::FunctionRef<bool()> go_on_;
  std::map<AttemptKey, Sums> sums_;
  absl::flat_hash_set<uint64_t> described_;  // The series that have been looked for.
  uint64_t alerts_ = 0;
  uint64_t raised_ = 0;
};

}  // namespace

absl::Status CheckMonitoring(
    const StoreReader& reader, uint32_t run,
    absl::FunctionRef<void(std::string_view kind, std::string_view text)> damage,
    absl::FunctionRef<bool()> go_on) {
  return IndexChecker(reader, run, damage, go_on).Check();
}

}  // namespace probe
