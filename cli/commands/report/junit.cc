#include "absl/strings/str_join.h"
#include "cli/commands/report/contents.h"
#include "cli/commands/report/markup.h"
#include "cli/terminal/findings.h"

namespace probe {
namespace {

void AppendLine(pugi::xml_node element, std::string_view line) {
  element.text() = absl::StrCat(element.text().get(), MarkupText(line), "\n");
}

pugi::xml_node AddCase(pugi::xml_node suite, std::string_view group, std::string_view name) {
  return WithAttribute(WithAttribute(suite.append_child("testcase"), "classname", group), "name",
                       name);
}

pugi::xml_node ChildOf(pugi::xml_node parent, const char* tag) {
  return parent.child(tag).empty() ? parent.append_child(tag) : parent.child(tag);
}

// A case can have one failure, so the findings of one operator share it. Warnings fail nothing.
void AddFinding(pugi::xml_node test, const ReportedFinding& finding) {
  const bool failed = finding.outcome == v1::OUTCOME_FAIL;
  const pugi::xml_node element = ChildOf(test, failed ? "failure" : "system-out");
  if (failed && element.attribute("message").empty()) {
    WithAttribute(WithAttribute(element, "message", finding.headline), "type", finding.cause);
  }
  AppendLine(element, absl::StrCat(Word(finding.outcome), ": ", finding.headline));
  for (const auto& [label, text] : finding.facts) {
    AppendLine(element, absl::StrCat("  ", label, ": ", text));
  }
}

void SetCounts(pugi::xml_node element, pugi::xml_node suite) {
  for (const auto& [name, path] :
       {std::pair("tests", "testcase"), std::pair("failures", "testcase/failure"),
        std::pair("errors", "testcase/error"), std::pair("skipped", "testcase/skipped")}) {
    element.append_attribute(name) = suite.select_nodes(path).size();
  }
}

}  // namespace

std::string ReportJUnit(const ReportContents& contents) {
  pugi::xml_document document;
  pugi::xml_node suites = WithAttribute(document.append_child("testsuites"), "name", "probe");
  const pugi::xml_node suite =
      WithAttribute(suites.append_child("testsuite"), "name", contents.run);

  // Without this, a run that was not checked in full would show as green.
  pugi::xml_node coverage = AddCase(suite, "probe", "coverage");
  for (const auto& [kind, text] : contents.errors) {
    const pugi::xml_node error = ChildOf(coverage, "error");
    if (error.attribute("message").empty()) {
      WithAttribute(WithAttribute(error, "message", "could not tell: " + text), "type", kind);
    }
    AppendLine(error, text);
  }
  for (const std::string& line : contents.coverage)
    AppendLine(ChildOf(coverage, "system-out"), line);

  std::map<std::string, pugi::xml_node> cases;
  const auto case_of = [&](const std::string& op) {
    pugi::xml_node& test = cases[op];
    if (test.empty()) test = AddCase(suite, "probe.operators", op);
    return test;
  };
  for (const ReportedFinding& finding : contents.findings) AddFinding(case_of(finding.op), finding);
  for (const auto& [op, tally] : contents.operators) {
    pugi::xml_node test = case_of(op);
    if (!test.child("failure").empty()) continue;
    if (tally.counts.failed() > 0) {
      // It failed after the findings were read.
      WithAttribute(test.prepend_child("failure"), "message",
                    Counted(tally.counts.failed(), "call") + " failed");
    } else if (CheckedCalls(tally.counts) == 0) {
      WithAttribute(test.prepend_child("skipped"), "message",
                    tally.counts.pending() > 0 ? "not yet judged" : tally.why_skipped);
    }
  }
  SetCounts(suite, suite);
  SetCounts(suites, suite);
  return Serialised(document, pugi::format_indent);
}

}  // namespace probe
