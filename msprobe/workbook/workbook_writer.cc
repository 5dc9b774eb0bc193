#include "msprobe/workbook/workbook_writer.h"

#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

#include <array>
#include <charconv>

#include <zip.h>
#include <zlib.h>

#include "absl/strings/ascii.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_format.h"
#include "common/base/files.h"
#include "common/base/text.h"

namespace probe {
namespace {

constexpr size_t kBufferBytes = 256 << 10;
constexpr std::string_view kDeclaration =
    R"(<?xml version="1.0" encoding="UTF-8" standalone="yes"?>)";
constexpr std::string_view kMain = "http://schemas.openxmlformats.org/spreadsheetml/2006/main";
constexpr std::string_view kPackage = "http://schemas.openxmlformats.org/package/2006";
constexpr std::string_view kRelations =
    "http://schemas.openxmlformats.org/officeDocument/2006/relationships";
constexpr std::string_view kTypes = "application/vnd.openxmlformats-officedocument.spreadsheetml.";

// The formats of cells are numbered as Highlight is. The first two fills are required.
constexpr std::string_view kStyles =
    R"(<fonts count="1"><font><sz val="11"/><name val="Calibri"/></font></fonts>)"
    R"(<fills count="4"><fill><patternFill patternType="none"/></fill>)"
    R"(<fill><patternFill patternType="gray125"/></fill>)"
    R"(<fill><patternFill patternType="solid"><fgColor rgb="FFFFFF00"/></patternFill></fill>)"
    R"(<fill><patternFill patternType="solid"><fgColor rgb="FFFF0000"/></patternFill></fill></fills>)"
    R"(<borders count="1"><border/></borders><cellStyleXfs count="1"><xf/></cellStyleXfs>)"
    R"(<cellXfs count="3"><xf xfId="0"/><xf fillId="2" xfId="0" applyFill="1"/>)"
    R"(<xf fillId="3" xfId="0" applyFill="1"/></cellXfs>)"
    R"(<cellStyles count="1"><cellStyle name="Normal" xfId="0" builtinId="0"/></cellStyles>)";

void AppendText(std::string_view text, std::string& xml) {
  std::string valid;
  if (std::ranges::any_of(text, [](unsigned char c) { return c >= 0x80; }))
    text = valid = ValidUtf8(text);
  size_t characters = 0;
  for (size_t i = 0; i < text.size(); ++i) {
    const auto c = static_cast<unsigned char>(text[i]);
    // Excel counts in UTF-16.
    characters += (c & 0xc0) == 0x80 ? 0 : c >= 0xf0 ? 2 : 1;
    if (characters > WorkbookWriter::kMostCharacters) return;
    if (c == '<' || c == '>' || c == '&') {
      xml += c == '<' ? "&lt;" : c == '>' ? "&gt;" : "&amp;";
    } else if (c < ' ' && c != '\t' && c != '\n') {
      xml += '?';  // XML cannot hold it,
    } else if (c == 0xef &&
               (text.substr(i, 3) == "\xef\xbf\xbe" || text.substr(i, 3) == "\xef\xbf\xbf")) {
      xml += '?';  // nor these.
      i += 2;
    } else if (c == '_' && text.substr(i, 2) == "_x" && i + 6 < text.size() && text[i + 6] == '_' &&
               std::ranges::all_of(text.substr(i + 2, 4), absl::ascii_isxdigit)) {
      xml += "_x005F_";  // Else Excel would take it for an escape.
    } else {
      xml += text[i];
    }
  }
}

}  // namespace

// One file of the archive. It is deflated into the spool, from which libzip copies it as it is.
class WorkbookWriter::Part {
 public:
  Part(std::string name, int spool)
      : name_(std::move(name)), spool_(spool), start_(lseek(spool, 0, SEEK_CUR)) {
    deflateInit2(&stream_, Z_BEST_SPEED, Z_DEFLATED, -MAX_WBITS, 8, Z_DEFAULT_STRATEGY);
  }
  Part(const Part&) = delete;
  Part& operator=(const Part&) = delete;
  ~Part() { deflateEnd(&stream_); }

  // Returns false, with errno set, if the spool takes no more.
  bool Write(std::string_view bytes, bool last) {
    crc_ = crc32_z(crc_, reinterpret_cast<const Bytef*>(bytes.data()), bytes.size());
    stream_.next_in = reinterpret_cast<Bytef*>(const_cast<char*>(bytes.data()));
    stream_.avail_in = bytes.size();
    do {
      std::array<char, 64 << 10> out;
      stream_.next_out = reinterpret_cast<Bytef*>(out.data());
      stream_.avail_out = out.size();
      errno = ENOSPC;  // What a short write means.
      if (deflate(&stream_, last ? Z_FINISH : Z_NO_FLUSH) == Z_STREAM_ERROR) return false;
      const size_t size = out.size() - stream_.avail_out;
      if (std::cmp_not_equal(write(spool_, out.data(), size), size)) return false;
    } while (stream_.avail_out == 0);
    return true;
  }

  bool AddTo(zip_t* archive) {
    zip_source_t* source = zip_source_function(archive, Serve, this);
    if (source != nullptr && zip_file_add(archive, name_.c_str(), source, 0) >= 0) return true;
    zip_source_free(source);
    return false;
  }

 private:
  static zip_int64_t Serve(void* state, void* data, zip_uint64_t size, zip_source_cmd_t command) {
    Part& part = *static_cast<Part*>(state);
    switch (command) {
      case ZIP_SOURCE_SUPPORTS:
        return ZIP_SOURCE_SUPPORTS_READABLE;
      case ZIP_SOURCE_OPEN:
        part.served_ = 0;
        return 0;
      case ZIP_SOURCE_READ: {
        const ssize_t count =
            pread(part.spool_, data, std::min(size, part.stream_.total_out - part.served_),
                  part.start_ + static_cast<off_t>(part.served_));
        part.served_ += std::max<ssize_t>(count, 0);
        return count;
      }
      case ZIP_SOURCE_STAT: {
        auto& stat = *static_cast<zip_stat_t*>(data);
        zip_stat_init(&stat);
        stat.valid = ZIP_STAT_SIZE | ZIP_STAT_COMP_SIZE | ZIP_STAT_COMP_METHOD | ZIP_STAT_CRC;
        stat.size = part.stream_.total_in;
        stat.comp_size = part.stream_.total_out;
        stat.comp_method = ZIP_CM_DEFLATE;
        stat.crc = part.crc_;
        return sizeof stat;
      }
      case ZIP_SOURCE_ERROR: {
        const zip_error_t error{ZIP_ER_READ, errno, nullptr};
        return zip_error_to_data(&error, data, size);
      }
      default:
        return 0;
    }
  }

  const std::string name_;
  const int spool_;
  const off_t start_;
  z_stream stream_ = {};
  uint32_t crc_ = 0;
  zip_uint64_t served_ = 0;
};

WorkbookWriter::WorkbookWriter(std::filesystem::path path) : path_(std::move(path)) {
  std::string spool = (path_.parent_path() / ".probe-XXXXXX").string();
  spool_ = mkostemp(spool.data(), O_CLOEXEC);
  if (spool_ < 0 || unlink(spool.c_str()) != 0) Fail();
}

WorkbookWriter::~WorkbookWriter() {
  if (spool_ >= 0) close(spool_);
}

void WorkbookWriter::Fail() {
  const int error = errno;
  status_.Update(absl::ErrnoToStatus(error == 0 ? EIO : error, "cannot write " + path_.string()));
}

void WorkbookWriter::AddPart(std::string name, std::string_view xml) {
  parts_.push_back(std::make_unique<Part>(std::move(name), spool_));
  if (!parts_.back()->Write(absl::StrCat(kDeclaration, xml), /*last=*/true)) Fail();
}

void WorkbookWriter::BeginSheet() {
  sheet_names_.push_back(++continuations_ == 1 ? name_ : absl::StrCat(name_, " ", continuations_));
  parts_.push_back(std::make_unique<Part>(
      absl::StrCat("xl/worksheets/sheet", sheet_names_.size(), ".xml"), spool_));
  xml_ = absl::StrCat(
      kDeclaration, R"(<worksheet xmlns=")", kMain,
      R"("><sheetViews><sheetView workbookViewId="0">)",
      R"(<pane ySplit="1" topLeftCell="A2" activePane="bottomLeft" state="frozen"/>)",
      R"(</sheetView></sheetViews><cols><col min="1" max="1" width="50" customWidth="1"/></cols><sheetData>)");
  rows_ = 0;
  Add({{header_.begin(), header_.end()}});
}

void WorkbookWriter::EndSheet() {
  if (rows_ == 0) return;
  if (!parts_.back()->Write(xml_ + "</sheetData></worksheet>", /*last=*/true)) Fail();
  rows_ = 0;
}

void WorkbookWriter::AddSheet(std::string name, std::vector<std::string> header) {
  EndSheet();
  name_ = std::move(name);
  header_ = std::move(header);
  continuations_ = 0;
  BeginSheet();
}

void WorkbookWriter::Add(const SheetRow& row) {
  if (rows_ == kMostRows) {
    EndSheet();
    BeginSheet();
  }
  // Cells that do not name their places follow each other, and compress far better.
  const std::string_view open = row.highlight == Highlight::kNone     ? "<c"
                                : row.highlight == Highlight::kYellow ? R"(<c s="1")"
                                                                      : R"(<c s="2")";
  absl::StrAppend(&xml_, R"(<row r=")", ++rows_, R"(">)");
  for (const Cell& cell : row.cells) {
    xml_ += open;
    if (const double* number = std::get_if<double>(&cell)) {
      std::array<char, 32> digits;
      const char* end = std::to_chars(digits.begin(), digits.end(), *number).ptr;
      absl::StrAppend(&xml_, "><v>", std::string_view(digits.data(), end), "</v></c>");
    } else if (const std::string& text = std::get<std::string>(cell); text.empty()) {
      xml_ += "/>";
    } else {
      const bool spaced = absl::ascii_isspace(text.front()) || absl::ascii_isspace(text.back());
      xml_ +=
          spaced ? R"( t="inlineStr"><is><t xml:space="preserve">)" : R"( t="inlineStr"><is><t>)";
      AppendText(text, xml_);
      xml_ += "</t></is></c>";
    }
  }
  xml_ += "</row>";
  if (xml_.size() < kBufferBytes) return;
  if (!parts_.back()->Write(xml_, /*last=*/false)) Fail();
  xml_.clear();
}

absl::Status WorkbookWriter::Finish() {
  EndSheet();
  std::string sheets, relations, types;
  const auto relation = [](std::string_view id, std::string_view type, std::string_view target) {
    return absl::StrFormat(R"(<Relationship Id="%s" Type="%s/%s" Target="%s"/>)", id, kRelations,
                           type, target);
  };
  const auto type = [](std::string_view part, std::string_view kind) {
    return absl::StrFormat(R"(<Override PartName="/xl/%s" ContentType="%s%s+xml"/>)", part, kTypes,
                           kind);
  };
  const auto related = [](std::string_view all) {
    return absl::StrFormat(R"(<Relationships xmlns="%s/relationships">%s</Relationships>)",
                           kPackage, all);
  };
  for (size_t i = 1; i <= sheet_names_.size(); ++i) {
    const std::string part = absl::StrCat("worksheets/sheet", i, ".xml");
    absl::StrAppendFormat(&sheets, R"(<sheet name="%s" sheetId="%d" r:id="rId%d"/>)",
                          sheet_names_[i - 1], i, i);
    relations += relation(absl::StrCat("rId", i), "worksheet", part);
    types += type(part, "worksheet");
  }
  AddPart(
      "[Content_Types].xml",
      absl::StrFormat(
          R"(<Types xmlns="%s/content-types"><Default Extension="xml" ContentType="application/xml"/>)"
          R"(<Default Extension="rels" ContentType="application/vnd.openxmlformats-package.relationships+xml"/>%s%s%s</Types>)",
          kPackage, type("workbook.xml", "sheet.main"), type("styles.xml", "styles"), types));
  AddPart("_rels/.rels", related(relation("rId1", "officeDocument", "xl/workbook.xml")));
  AddPart(
      "xl/workbook.xml",
      absl::StrFormat(
          R"(<workbook xmlns="%s" xmlns:r="%s"><bookViews><workbookView/></bookViews><sheets>%s</sheets></workbook>)",
          kMain, kRelations, sheets));
  AddPart("xl/_rels/workbook.xml.rels",
          related(relations + relation("styles", "styles", "styles.xml")));
  AddPart("xl/styles.xml",
          absl::StrFormat(R"(<styleSheet xmlns="%s">%s</styleSheet>)", kMain, kStyles));
  if (!status_.ok()) return status_;

  zip_t* archive = zip_open(path_.c_str(), ZIP_CREATE | ZIP_TRUNCATE, nullptr);
  if (archive == nullptr) return Fail(), status_;
  // Readers look for the table of contents among the first files.
  std::ranges::rotate(parts_, parts_.begin() + static_cast<int>(sheet_names_.size()));
  if (!std::ranges::all_of(parts_, [&](const auto& part) { return part->AddTo(archive); }) ||
      zip_close(archive) != 0) {
    status_ = absl::UnavailableError(
        absl::StrCat("cannot write ", path_.string(), ": ", zip_strerror(archive)));
    zip_discard(archive);
  } else if (chmod(path_.c_str(), kOwnerAndGroup) != 0) {
    Fail();
  }
  return status_;
}

}  // namespace probe
