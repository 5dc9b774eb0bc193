#include "absl/strings/ascii.h"
#include "absl/strings/escaping.h"
#include "cli/commands/report/contents.h"
#include "cli/commands/report/markup.h"

namespace probe {
namespace {

// It is written as an element's text, so it can hold no angle bracket and no ampersand.
constexpr const char* kStyle = R"(
:root { color-scheme: light dark; }
body { font: 15px/1.5 system-ui, sans-serif; max-width: 64rem; margin: 2rem auto; padding: 0 1rem;
  overflow-wrap: anywhere; }
h1 { font-size: 1.6rem; margin-bottom: 0; }
h2 { font-size: 1.2rem; margin-top: 2.2rem; }
h3 { font-size: 1.05rem; margin: 0; }
h4 { margin: 1rem 0 .3rem; }
section { border: 1px solid #8886; border-radius: 6px; padding: 1rem; margin: 1rem 0; }
table { border-collapse: collapse; width: 100%; font-variant-numeric: tabular-nums; }
th, td { text-align: left; vertical-align: top; padding: .25rem .8rem .25rem 0;
  border-bottom: 1px solid #8884; }
th { overflow-wrap: normal; }
dl { display: grid; grid-template-columns: max-content 1fr; gap: .15rem 1rem; }
dt, .aside { color: light-dark(#555, #aaa); }
dd { margin: 0; }
pre { margin: 0; font-size: 13px; white-space: pre-wrap; }
.lead { font-size: 1.2rem; margin-top: .3rem; }
.fail { color: light-dark(#b3261e, #ff8a80); }
.warn { color: light-dark(#8a5a00, #ffc857); }
)";

void AddTable(pugi::xml_node parent, const Rows& rows) {
  pugi::xml_node table = parent.append_child("table");
  for (const auto& row : rows) {
    const pugi::xml_node line = table.append_child("tr");
    for (const std::string& cell : row) AddElement(line, &row == rows.data() ? "th" : "td", cell);
  }
}

void AddLines(pugi::xml_node parent, std::string_view title,
              const std::vector<std::string>& lines) {
  if (lines.empty()) return;
  AddElement(parent, "h4", title);
  for (const std::string& line : lines) AddElement(parent, "pre", line);
}

void AddFinding(pugi::xml_node parent, const ReportedFinding& finding) {
  pugi::xml_node section = parent.append_child("section");
  const pugi::xml_node heading = section.append_child("h3");
  const std::string word = Word(finding.outcome);
  WithAttribute(AddElement(heading, "span", absl::AsciiStrToUpper(word) + " "), "class", word);
  AddElement(heading, "span", finding.op);
  AddElement(section, "div", finding.headline);
  const pugi::xml_node facts = section.append_child("dl");
  for (const auto& [label, text] : finding.facts) {
    AddElement(facts, "dt", label);
    AddElement(facts, "dd", text);
  }
  AddLines(section, "Arguments", finding.arguments);
  AddLines(section, "Results and writes", finding.results);
  if (!finding.checks.empty()) {
    AddElement(section, "h4", "Against the reference");
    AddTable(section, finding.checks);
  }
  AddLines(section, "Stack, innermost first", finding.stack);
  if (finding.files.empty()) return;
  AddElement(section, "h4", "Repro: save both files side by side, and run the script");
  for (const auto& [name, bytes] : finding.files) {
    pugi::xml_node link = AddElement(section.append_child("div"), "a", name);
    WithAttribute(link, "download", name);
    link.append_attribute("href") =
        "data:application/octet-stream;base64," + absl::Base64Escape(bytes);
  }
}

Rows OperatorRows(const ReportContents& contents) {
  std::vector<std::pair<std::string, OperatorTally>> operators(contents.operators.begin(),
                                                               contents.operators.end());
  std::ranges::stable_sort(operators, {}, [](const auto& entry) {
    return std::pair(entry.second.counts.failed() == 0, entry.second.counts.warned() == 0);
  });
  Rows rows = {{"Operator", "Failed", "Warned", "Passed", "Pending", "Skipped"}};
  for (const auto& [op, tally] : operators) {
    const v1::Counts& c = tally.counts;
    rows.push_back({op, WithCommas(c.failed()), WithCommas(c.warned()), WithCommas(c.passed()),
                    WithCommas(c.pending()),
                    WithCommas(c.skipped()) +
                        (tally.why_skipped.empty() ? "" : " (" + tally.why_skipped + ")")});
  }
  return rows;
}

void AddHead(pugi::xml_node head, const std::string& run) {
  WithAttribute(head.append_child("meta"), "charset", "utf-8");
  WithAttribute(WithAttribute(head.append_child("meta"), "http-equiv", "Content-Security-Policy"),
                "content", "default-src 'none'; style-src 'unsafe-inline'");
  WithAttribute(WithAttribute(head.append_child("meta"), "name", "viewport"), "content",
                "width=device-width, initial-scale=1");
  AddElement(head, "title", "probe report: " + run);
  head.append_child("style").text() = kStyle;
}

}  // namespace

std::string ReportPage(const ReportContents& contents) {
  pugi::xml_document document;
  document.append_child(pugi::node_doctype).set_value("html");
  pugi::xml_node html = WithAttribute(document.append_child("html"), "lang", "en");
  AddHead(html.append_child("head"), contents.run);
  pugi::xml_node body = html.append_child("body");
  AddElement(body, "h1", contents.run);
  std::string conclusion = contents.conclusion;
  conclusion.front() = absl::ascii_toupper(conclusion.front());
  WithAttribute(AddElement(body, "p", conclusion + (conclusion.ends_with('.') ? "" : ".")), "class",
                "lead");
  const pugi::xml_node coverage = body.append_child("ul");
  for (const std::string& line : contents.coverage) AddElement(coverage, "li", line);
  WithAttribute(
      AddElement(
          body, "p",
          absl::StrCat("probe " PROBE_VERSION
                       " recorded the operator calls of a PyTorch job, and ran each again from the "
                       "same inputs: in float64 (the reference), and in the same types on the "
                       "server that checked it (the bench). A score is an error as a multiple of "
                       "what rounding "
                       "allows, so one above 1 fails. ",
                       contents.values ? "This report holds values of the job's tensors."
                                       : "This report holds no value or statistic of a tensor.")),
      "class", "aside");
  if (!contents.findings.empty()) AddElement(body, "h2", "Findings, worst and earliest first");
  for (const ReportedFinding& finding : contents.findings) AddFinding(body, finding);
  AddElement(body, "h2", "Where it ran");
  AddTable(body, contents.devices);
  if (!contents.operators.empty()) {
    AddElement(body, "h2", "Calls of each operator");
    AddTable(body, OperatorRows(contents));
  }
  return Serialised(document, pugi::format_indent | pugi::format_no_declaration |
                                  pugi::format_no_empty_element_tags);
}

}  // namespace probe
