// What the store keeps beside a record of the monitor's, so that a query need not read the records.
#pragma once

#include <cstdint>
#include <string>
#include <utility>
#include <vector>

#include "probe/v1/monitor.pb.h"
#include "server/store/keys.h"

namespace probe {

// These need the text of the names.
uint64_t SeriesId(const v1::Monitoring& monitoring, const v1::Reading& reading);
v1::Series SeriesOf(const v1::Monitoring& monitoring, const v1::Reading& reading);

// An alert as it is stored: of its series it has only the id.
struct KeyedAlert {
  std::string key;  // In the order of ListAlertsRequest.ORDER_UNSPECIFIED.
  v1::RaisedAlert alert;
};

// The last micro step that the record has a reading of; UINT32_MAX if it has none. A gradient that
// is measured once a step came about in that one's backward pass.
uint32_t LastMicroStep(const v1::Monitoring& monitoring);

// The alert's place is filled in, and the rest left to the caller. `number` tells it from the
// attempt's other alerts on the series in that step.
KeyedAlert AlertOn(const AttemptKey& key, uint64_t step, const v1::Series& series,
                   uint32_t last_micro_step, uint64_t number);

struct MonitoringIndex {
  struct Point {
    uint64_t series = 0;
    std::string key;
    std::string value;  // A v1::Reading with nothing but its figures.
    int reading = 0;    // Its position in the record.
  };
  // A reading with no statistics, such as a histogram, has none.
  std::vector<Point> points;
  std::vector<KeyedAlert> alerts;
  bool non_finite = false;  // Some reading is, by IsNonFinite.
};

// Of a valid, resolved record.
MonitoringIndex IndexOf(const AttemptKey& key, const v1::Call& call);

}  // namespace probe
