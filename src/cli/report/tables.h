#pragma once

#include <string>
#include <vector>

#include "pipeline/evaluate.h"

// An assessment as tables, which the terminal, a model card and the page all show.
namespace bitmill::cli {

struct Table {
  std::string title;
  std::string note;
  std::vector<std::vector<std::string>> rows;  // The headings come first.
};

// For each model, the shortest ending of its name that no other has.
std::vector<std::string> short_names(const Assessment& assessment);

// `text_name` says what perplexity and KL were measured on.
std::vector<Table> make_tables(const Assessment& assessment, const std::string& text_name);

std::string as_plain_text(const std::vector<Table>& tables);
std::string as_markdown(const std::vector<Table>& tables);
std::string markdown_text(std::string_view text);

}  // namespace bitmill::cli
