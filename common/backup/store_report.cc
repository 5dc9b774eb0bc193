#include "common/backup/store_report.h"

#include <cstdio>

#include "absl/strings/str_cat.h"
#include "common/base/quantities.h"
#include "common/base/text.h"
#include "common/view/print.h"
#include "probe/view/commands.pb.h"

namespace probe {

std::string DamageText(const v1::CheckStoreResponse::Damage& damage) {
  std::string line = damage.run().empty() ? "" : absl::StrCat("run \"", damage.run(), "\": ");
  line += damage.first();
  if (damage.count() > 1)
    absl::StrAppend(&line, " (and ", WithCommas(damage.count() - 1), " more)");
  return line;
}

void PrintStoreReport(const v1::CheckStoreResponse& report, bool json) {
  for (const v1::CheckStoreResponse::Damage& damage : report.damage()) {
    if (json) {
      view::Damage row;
      row.set_run(damage.run());
      row.set_kind(damage.kind());
      row.set_count(damage.count());
      row.set_first(damage.first());
      std::puts(ToJson(row).c_str());
      continue;
    }
    std::puts(Printable(DamageText(damage)).c_str());
  }
  std::string totals =
      absl::StrCat(report.damage().empty() ? "No damage" : "DAMAGED", "; read ",
                   Counted(report.runs(), "run"), ", ", Counted(report.calls(), "call"), " and ",
                   BytesText(report.chunk_bytes()), " of tensors\n");
  if (report.incomplete_calls() > 0) {
    absl::StrAppend(&totals, "Tensors never arrived for ",
                    Counted(report.incomplete_calls(), "call"), "\n");
  }
  std::fputs(totals.c_str(), json ? stderr : stdout);
}

}  // namespace probe
