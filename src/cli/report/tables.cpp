#include "cli/report/tables.h"

#include <fmt/format.h>

#include "cli/terminal.h"
#include "text/strings.h"

namespace bitmill::cli {
namespace {

using Row = std::vector<std::string>;

constexpr const char* kNone = "–";

std::string plus_minus(Estimate value, int decimals, double factor = 1) {
  return fmt::format("{:.{}f} ± {:.{}f}", factor * value.mean, decimals,
                     factor * value.standard_error, decimals);
}

std::string score_cell(const Interval& score) {
  return fmt::format("{:.1f} ({:.1f} to {:.1f})", 100 * score.mean, 100 * score.low,
                     100 * score.high);
}

// A row for each model, which starts with its name.
class TableMaker {
 public:
  explicit TableMaker(const Assessment& assessment)
      : assessment_(assessment), names_(short_names(assessment)) {
    if (assessment.has_original) names_[0] += " (original)";
  }

  Table summary(const std::string& text_name) const {
    Table table{"Size and perplexity", "", {{"Model", "Size", "Bits"}}};
    if (assessment_.scored_tokens == 0) {
      table.title = "Size";
    } else {
      table.note = fmt::format("On {} tokens of {}; ± is one standard error.",
                               format_count(assessment_.scored_tokens), text_name);
      table.rows[0].emplace_back("Perplexity");
    }
    if (assessment_.models.back().divergence)
      append(table.rows[0], {"Ratio to original", "Same top token, %"});
    for (const AssessedModel& model : assessment_.models) {
      Row& row = add_row(table, model);
      append(row,
             {format_bytes(model.size.bytes), fmt::format("{:.2f}", model.size.bits_per_weight())});
      if (model.perplexity) row.push_back(plus_minus(*model.perplexity, 4));
      if (const auto& divergence = model.divergence) {
        append(row,
               {plus_minus(divergence->perplexity_ratio, 4), plus_minus(divergence->top1, 1, 100)});
      }
      row.resize(table.rows[0].size(), kNone);
    }
    return table;
  }

  Table divergences() const {
    Table table{"KL from the original",
                "In nats a token, on the same text.",
                {{"Model", "Mean", "Median", "99%", "99.9%", "Maximum"}}};
    for (const AssessedModel& model : assessment_.models) {
      if (const auto& kl = model.divergence) {
        append(add_row(table, model),
               {plus_minus(kl->kl, 4), plus_minus(kl->kl_median, 4),
                plus_minus(kl->kl_99th_percentile, 3), plus_minus(kl->kl_99_9th_percentile, 3),
                plus_minus(kl->kl_maximum, 3)});
      }
    }
    return table;
  }

  Table scores() const {
    Table table{"Tasks", "Percent, with 95% intervals.", {{"Model"}}};
    for (const Task& task : assessment_.tasks) {
      table.rows[0].push_back(task.title);
      table.note += fmt::format(
          " {}: {} of {} questions{}{}.", task.title, task.metrics[0],
          format_count(std::ssize(task.questions)),
          task.shots ? fmt::format(", {}-shot", *task.shots) : "",
          task.most_tokens > 0 ? fmt::format(", up to {} tokens", task.most_tokens) : "");
    }
    if (has_mean()) table.rows[0].emplace_back("Mean");
    for (const AssessedModel& model : assessment_.models) {
      Row& row = add_row(table, model);
      for (const TaskResult& result : model.tasks) row.push_back(score_cell(result.metrics[0]));
      if (has_mean()) row.push_back(score_cell(overall(model.tasks).score));
    }
    return table;
  }

  Table changes() const {
    Table table{"Change from the original",
                "Question by question, in points, with 95% intervals. A difference is real if its "
                "interval leaves out zero.",
                {{"Model", "Task", "Now right", "Now wrong", "Difference", "Real?"}}};
    for (const AssessedModel& model : assessment_.models) {
      const auto add = [&](const std::string& title, const std::optional<Change>& change) {
        if (!change) return;
        const Interval& difference = change->difference;
        append(add_row(table, model),
               {title, format_count(change->gained), format_count(change->lost),
                fmt::format("{:+.1f} ({:+.1f} to {:+.1f})", 100 * difference.mean,
                            100 * difference.low, 100 * difference.high),
                !difference.excludes_zero() ? "not shown"
                : difference.mean < 0       ? "yes, worse"
                                            : "yes, better"});
      };
      for (std::size_t i = 0; i < model.tasks.size(); ++i) {
        add(assessment_.tasks[i].title, model.tasks[i].change);
      }
      if (has_mean()) add("Mean", overall(model.tasks).change);
    }
    return table;
  }

  // With a column for each model, as there are many.
  Table other_metrics() const {
    Table table{"Other metrics", "", {{"Metric"}}};
    append(table.rows[0], names_);
    for (std::size_t i = 0; i < assessment_.tasks.size(); ++i) {
      const Task& task = assessment_.tasks[i];
      for (std::size_t metric = 1; metric < task.metrics.size(); ++metric) {
        Row& row = table.rows.emplace_back(Row{task.title + " " + task.metrics[metric]});
        for (const AssessedModel& model : assessment_.models) {
          row.push_back(score_cell(model.tasks[i].metrics[metric]));
        }
      }
    }
    return table;
  }

 private:
  static void append(Row& row, const Row& cells) {
    row.insert(row.end(), cells.begin(), cells.end());
  }

  bool has_mean() const { return assessment_.tasks.size() > 1; }

  Row& add_row(Table& table, const AssessedModel& model) const {
    return table.rows.emplace_back(Row{names_[&model - assessment_.models.data()]});
  }

  const Assessment& assessment_;
  Row names_;
};

// Names come from the user, and must not turn into links, tags or further cells.
}  // namespace

std::string markdown_text(std::string_view text) {
  std::string escaped;
  for (const char letter : printable(as_valid_utf8(text))) {
    if (std::string_view("\\`*_[]<>|&~$").contains(letter)) escaped += '\\';
    escaped += letter;
  }
  return escaped;
}

std::vector<std::string> short_names(const Assessment& assessment) {
  std::vector<std::string> names;
  for (const AssessedModel& model : assessment.models) {
    const std::string_view whole = trim_end(model.name, [](char32_t code) { return code == '/'; });
    std::size_t slash = whole.rfind('/');
    const auto is_shared = [&](const AssessedModel& other) {
      return other.name != model.name && ("/" + other.name).ends_with(whole.substr(slash));
    };
    while (slash != std::string::npos && slash > 0 &&
           std::ranges::any_of(assessment.models, is_shared)) {
      slash = whole.rfind('/', slash - 1);
    }
    names.emplace_back(whole.substr(slash + 1));
  }
  return names;
}

std::vector<Table> make_tables(const Assessment& assessment, const std::string& text_name) {
  const TableMaker maker(assessment);
  std::vector tables{maker.summary(text_name), maker.divergences()};
  if (!assessment.tasks.empty()) {
    tables.insert(tables.end(), {maker.scores(), maker.changes(), maker.other_metrics()});
  }
  std::erase_if(tables, [](const Table& table) { return table.rows.size() == 1; });
  return tables;
}

std::string as_plain_text(const std::vector<Table>& tables) {
  std::vector<std::string> parts;
  for (const Table& table : tables) {
    Row lines(table.rows.size());
    for (std::size_t column = 0; column < table.rows[0].size(); ++column) {
      Index width = 0;
      for (const Row& row : table.rows)
        width = std::max(width, characters_in(printable(row[column])));
      for (std::size_t i = 0; i < lines.size(); ++i) {
        const std::string cell = printable(table.rows[i][column]);
        lines[i] += "  " + cell;
        if (column + 1 < table.rows[0].size()) lines[i].append(width - characters_in(cell), ' ');
      }
    }
    if (!table.note.empty()) lines.push_back("  " + printable(table.note));
    parts.push_back(fmt::format("{}\n{}\n", table.title, fmt::join(lines, "\n")));
  }
  return fmt::format("{}", fmt::join(parts, "\n"));
}

std::string as_markdown(const std::vector<Table>& tables) {
  std::string text;
  for (const Table& table : tables) {
    text += fmt::format("### {}\n\n", table.title);
    for (const Row& row : table.rows) {
      for (const std::string& cell : row) text += fmt::format("| {} ", markdown_text(cell));
      text += "|\n";
      if (&row == table.rows.data())
        text += fmt::format("|{}|\n", fmt::join(Row(row.size(), "---"), "|"));
    }
    text += table.note.empty() ? "\n" : fmt::format("\n{}\n\n", markdown_text(table.note));
  }
  return text + "Measured with bitmill " BITMILL_VERSION ".\n";
}

}  // namespace bitmill::cli
