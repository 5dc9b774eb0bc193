#include "msprobe/workbook/workbook_reader.h"

#include <array>
#include <cmath>
#include <memory>

#include <pugixml.hpp>
#include <zip.h>

#include "absl/status/status_macros.h"
#include "absl/strings/ascii.h"
#include "absl/strings/numbers.h"
#include "absl/strings/str_cat.h"

namespace probe {
namespace {

constexpr size_t kMostColumns = 16'384;
constexpr size_t kMostElementBytes = 16 << 20;
constexpr size_t kMostStringBytes = size_t{2} << 30;

// Parses each element called `tag` by itself, so that a sheet of any size can be read. Returns
// false if the archive has no such file, or once `visit` does.
absl::StatusOr<bool> ForEachElement(zip_t* archive, const std::string& name, std::string_view tag,
                                    absl::FunctionRef<absl::StatusOr<bool>(pugi::xml_node)> visit) {
  const std::unique_ptr<zip_file_t, int (*)(zip_file_t*)> file(zip_fopen(archive, name.c_str(), 0),
                                                               zip_fclose);
  if (file == nullptr) return false;
  const std::string opening = absl::StrCat("<", tag), closing = absl::StrCat("</", tag, ">");
  std::string text;
  std::array<char, 64 << 10> buffer;
  pugi::xml_document document;
  while (true) {
    const zip_int64_t count = zip_fread(file.get(), buffer.data(), buffer.size());
    if (count == 0) return true;
    if (count < 0) return absl::DataLossError(zip_file_strerror(file.get()));
    if (text.size() > kMostElementBytes) return absl::DataLossError("a row is too long");
    text.append(buffer.data(), count);
    size_t done = 0;
    for (size_t end = 0; (end = text.find(closing, done)) != std::string::npos;
         done = end + closing.size()) {
      const size_t start = text.rfind(opening, end);
      if (start == std::string::npos || start < done ||
          !document.load_buffer(&text[start], end + closing.size() - start,
                                pugi::parse_default | pugi::parse_ws_pcdata_single,
                                pugi::encoding_utf8)) {
        return absl::DataLossError(name + " is not valid XML");
      }
      ABSL_ASSIGN_OR_RETURN(const bool more, visit(document.first_child()));
      if (!more) return false;
    }
    text.erase(0, done);
  }
}

// Plain, or in runs of different formats.
std::string TextOf(pugi::xml_node string) {
  std::string text = string.child_value("t");
  for (const pugi::xml_node run : string.children("r")) text += run.child_value("t");
  return text;
}

std::vector<Cell> CellsOf(pugi::xml_node row, const std::vector<std::string>& shared) {
  std::vector<Cell> cells;
  for (const pugi::xml_node cell : row.children("c")) {
    size_t column = 0;
    for (const char* c = cell.attribute("r").value();
         absl::ascii_isupper(*c) && column <= kMostColumns; ++c) {
      column = 26 * column + (*c - 'A' + 1);
    }
    if (column > kMostColumns) break;
    cells.resize(std::max(column, cells.size() + 1));
    const std::string_view type = cell.attribute("t").value(), value = cell.child_value("v");
    if (size_t index = 0; type == "s" && absl::SimpleAtoi(value, &index) && index < shared.size()) {
      cells.back() = shared[index];
    } else if (double number = 0; (type.empty() || type == "n") &&
                                  absl::SimpleAtod(value, &number) && std::isfinite(number)) {
      cells.back() = number;
    } else {
      cells.back() = type == "inlineStr" ? TextOf(cell.child("is")) : std::string(value);
    }
  }
  return cells;
}

absl::Status ReadArchive(zip_t* archive, absl::FunctionRef<bool(const std::vector<Cell>&)> visit) {
  std::vector<std::string> shared;
  size_t bytes = 0;
  const auto keep = [&](pugi::xml_node string) -> absl::StatusOr<bool> {
    bytes += sizeof(std::string) + shared.emplace_back(TextOf(string)).size();
    if (bytes > kMostStringBytes) return absl::ResourceExhaustedError("it has over 2 GiB of text");
    return true;
  };
  ABSL_RETURN_IF_ERROR(ForEachElement(archive, "xl/sharedStrings.xml", "si", keep).status());
  for (int sheet = 1;; ++sheet) {
    ABSL_ASSIGN_OR_RETURN(
        const bool more,
        ForEachElement(archive, absl::StrCat("xl/worksheets/sheet", sheet, ".xml"), "row",
                       [&](pugi::xml_node row) { return visit(CellsOf(row, shared)); }));
    if (!more) return absl::OkStatus();
  }
}

}  // namespace

absl::Status ReadWorkbook(const std::filesystem::path& path,
                          absl::FunctionRef<bool(const std::vector<Cell>&)> visit) {
  const std::unique_ptr<zip_t, void (*)(zip_t*)> archive(
      zip_open(path.c_str(), ZIP_RDONLY, nullptr), zip_discard);
  absl::Status status = archive == nullptr ? absl::DataLossError("it is no workbook")
                                           : ReadArchive(archive.get(), visit);
  if (status.ok()) return status;
  return {status.code(), absl::StrCat("cannot read ", path.string(), ": ", status.message())};
}

}  // namespace probe
