#include "cli/report/page.h"

#include <fmt/format.h>

#include <map>

#include "cli/terminal.h"
#include "text/strings.h"

namespace bitmill::cli {
namespace {

constexpr std::string_view kHead = R"(<!DOCTYPE html>
<html lang="en">
<meta charset="utf-8">
<meta name="viewport" content="width=device-width, initial-scale=1">
<meta name="generator" content="bitmill )" BITMILL_VERSION R"(">
<meta http-equiv="Content-Security-Policy" content="default-src 'none'; style-src 'unsafe-inline'">
<style>
:root { color-scheme: light dark; --ink: #1c2128; --faint: #59636e; --rule: #d8dee4; --paper: #fff }
@media (prefers-color-scheme: dark) {
  :root { --ink: #e6edf3; --faint: #9aa5b1; --rule: #343b44; --paper: #12161c }
}
body { margin: 0 auto; padding: 1rem; max-width: 68rem; font: 15px/1.5 system-ui, sans-serif;
  color: var(--ink); background: var(--paper); overflow-wrap: anywhere }
h1 { font-size: 1.6rem; line-height: 1.25 }
h2 { margin: 2.2rem 0 .4rem; font-size: 1.2rem }
h3, summary { margin: .8rem 0 .3rem; font-size: 1rem; font-weight: 600 }
summary { cursor: pointer }
.note { margin: .3rem 0; color: var(--faint); font-size: .87rem }
.scroll { overflow-x: auto }
table { border-collapse: collapse; font-size: .87rem; font-variant-numeric: tabular-nums;
  white-space: nowrap }
th, td { padding: .3rem .6rem; border-bottom: 1px solid var(--rule); text-align: right }
tr > :first-child { position: sticky; left: 0; padding-left: 0; background: var(--paper);
  text-align: left }
.figures tr > :first-child { min-width: 8rem; white-space: normal }
.map { font-size: .72rem }
.map th, .map td { padding: .05rem .3rem; border: 1px solid var(--paper); text-align: center }
.map thead th { overflow-wrap: normal; white-space: normal }
.maps { display: flex; flex-wrap: wrap; gap: 0 2.5rem }
.maps > * { max-width: 100% }
.bits { background: rgb(47 129 247 / calc(var(--share) * .7)) }
.harm { background: rgb(240 100 30 / calc(var(--share) * .75)) }
svg { width: 34rem }
svg text { fill: var(--faint); font-size: 12px }
svg line { stroke: var(--rule) }
svg .point line { stroke: #1f6feb; stroke-width: 2 }
svg circle { fill: #1f6feb }
svg .point text { fill: #fff; font-size: 11px; font-weight: 600 }
blockquote { margin: .8rem 0 0; padding-left: .8rem; border-left: 3px solid var(--rule);
  white-space: pre-wrap }
.lead { color: var(--faint) }
code { white-space: pre-wrap }
</style>
)";

// For text and for quoted attributes.
std::string escaped(std::string_view text) {
  std::string safe;
  for (const char letter : printable(as_valid_utf8(text), "\n\t")) {
    const bool special = std::string_view("&<>\"'").contains(letter);
    safe += special ? fmt::format("&#{};", int{letter}) : std::string(1, letter);
  }
  return safe;
}

std::string note(std::string_view text) {
  return text.empty() ? "" : fmt::format("<p class=note>{}</p>\n", escaped(text));
}

// The attributes that tint an element by `share`, from 0 to 1.
std::string tint(std::string_view kind, double share, std::string_view title) {
  return fmt::format(R"(class={} style="--share:{:.2f}" title="{}")", kind,
                     share > 0 ? std::min(share, 1.0) : 0, escaped(title));
}

std::string table_section(const Table& table) {
  std::string rows;
  for (const std::vector<std::string>& row : table.rows) {
    rows += "<tr>";
    for (const std::string& cell : row) {
      rows += fmt::format("<{0}>{1}</{0}>", &row == table.rows.data() ? "th" : "td", escaped(cell));
    }
    rows += "</tr>\n";
  }
  return fmt::format("<h2>{}</h2>\n<div class=scroll><table class=figures>\n{}</table></div>\n{}",
                     table.title, rows, note(table.note));
}

// Maps values from `low` to `high` onto pixels.
struct Axis {
  double low;
  double high;
  double start;
  double end;

  double operator()(double value) const {
    return std::lerp(start, end, (value - low) / (high - low));
  }
};

// KL, on a logarithmic scale, against size. Points are numbered, as names would overlap.
std::string chart_section(const Assessment& assessment, const std::vector<std::string>& names) {
  struct Point {
    std::string name;
    Index bytes;
    Estimate kl;
  };
  std::vector<Point> points;
  for (std::size_t i = 0; i < names.size(); ++i) {
    const AssessedModel& model = assessment.models[i];
    if (!model.divergence || !std::isfinite(model.divergence->kl.mean)) continue;
    points.push_back({names[i], model.size.bytes, model.divergence->kl});
  }
  if (points.empty()) return "";
  const auto height = [](double kl) { return std::log10(std::max(kl, 1e-6)); };
  const auto [smallest, largest] = std::ranges::minmax(points, {}, &Point::bytes);
  const auto [best, worst] =
      std::ranges::minmax(points, {}, [](const Point& one) { return one.kl.mean; });
  const Index margin = std::max((largest.bytes - smallest.bytes) / 8, largest.bytes / 50);
  const Axis x{static_cast<double>(std::max<Index>(0, smallest.bytes - margin)),
               static_cast<double>(largest.bytes + margin), 56, 384};
  const Axis y{height(best.kl.mean) - 0.35, height(worst.kl.mean) + 0.35, 240, 12};

  std::string drawing;
  for (int power = -7; power <= 3; ++power) {
    for (const double digit : {1, 2, 5}) {
      const double level = power + std::log10(digit);
      if (level < y.low || level > y.high || (digit > 1 && y.high - y.low > 3)) continue;
      drawing += fmt::format(R"(<line x1="{0}" x2="{1}" y1="{2:.1f}" y2="{2:.1f}"/>)"
                             R"(<text x="50" y="{2:.1f}" dy="4" text-anchor="end">{3:g}</text>)",
                             x.start, x.end, y(level), std::pow(10, level));
    }
  }
  for (const double share : {0.1, 0.5, 0.9}) {
    const double bytes = std::lerp(x.low, x.high, share);
    drawing += fmt::format(R"(<line x1="{0:.1f}" x2="{0:.1f}" y1="{1}" y2="{2}"/>)"
                           R"(<text x="{0:.1f}" y="258" text-anchor="middle">{3}</text>)",
                           x(bytes), y.start, y.end, format_bytes(static_cast<Index>(bytes)));
  }
  std::string key;
  for (const Point& point : points) {
    const auto level = [&](double errors) {
      return y(std::clamp(height(point.kl.mean + errors * point.kl.standard_error), y.low, y.high));
    };
    const std::string label = escaped(
        fmt::format("{}: {}, KL {:.4f}", point.name, format_bytes(point.bytes), point.kl.mean));
    drawing += fmt::format(
        R"(<g class="point"><title>{0}</title><line x1="{1:.1f}" x2="{1:.1f}" y1="{2:.1f}" y2="{3:.1f}"/>)"
        R"(<circle cx="{1:.1f}" cy="{4:.1f}" r="7"/>)"
        R"(<text x="{1:.1f}" y="{4:.1f}" dy="4" text-anchor="middle">{5}</text></g>)",
        label, x(static_cast<double>(point.bytes)), level(-2), level(2), level(0),
        &point - points.data() + 1);
    key += fmt::format("<li>{}</li>", label);
  }
  return fmt::format(
      "<h2>KL against size</h2>\n{}<div class=maps>\n"
      R"(<svg viewBox="0 0 400 266" role="img" aria-label="KL against size">{}</svg>)"
      "\n<ol>{}</ol></div>\n",
      note("Lower and further left is better. Bars reach two standard errors."), drawing, key);
}

// A grid with a row for each layer and a column for each role. Other tensors have a row each.
class TensorMap {
 public:
  void add(const std::string& tensor, std::string_view attributes, std::string_view contents) {
    const auto [layer, role] = role_of(tensor);
    if (layer < 0) {
      others_.emplace_back(role, fmt::format("{}>{}", attributes, contents));
      return;
    }
    roles_.insert(role);
    layers_[layer][role] = fmt::format("{}>{}", attributes, contents);
  }

  std::string html() const {
    std::string html = "<div class=scroll><table class=map><thead><tr><th>Layer</th>";
    for (const std::string& role : roles_)
      html += fmt::format("<th>{}</th>", escaped(replace_all(role, "_", " ")));
    html += "</tr></thead>\n";
    for (const auto& [layer, cells] : layers_) {
      html += fmt::format("<tr><th>{}</th>", layer);
      for (const std::string& role : roles_) {
        html += fmt::format("<td {}</td>", cells.contains(role) ? cells.at(role) : ">");
      }
      html += "</tr>\n";
    }
    for (const auto& [role, cell] : others_) {
      html += fmt::format("<tr><th colspan=3>{}</th><td colspan={} {}</td></tr>\n", escaped(role),
                          std::max<Index>(1, std::ssize(roles_) - 2), cell);
    }
    return html + "</table></div>\n";
  }

 private:
  std::set<std::string> roles_;
  std::map<Index, std::map<std::string, std::string>> layers_;
  std::vector<std::pair<std::string, std::string>> others_;
};

// `largest_error` is that of all the models, so that their tints compare.
std::string tensor_maps(const AssessedModel& model, double largest_error) {
  TensorMap bits;
  TensorMap errors;
  for (const auto& [tensor, error] : model.tensors) {
    const double size = tensor.format->bits_per_weight();
    const std::string title = fmt::format("{}: {}", tensor.name, tensor.format->name);
    bits.add(tensor.name, tint("bits", (size - 1) / 8, title), fmt::format("{:.1f}", size));
    if (!error) continue;
    errors.add(tensor.name, tint("harm", *error / largest_error, title),
               fmt::format("{:.1f}", 100 * *error));
  }
  return fmt::format(
      "<div class=maps><div><h3>Bits per weight</h3>{}</div>{}</div>\n", bits.html(),
      model.divergence ? fmt::format("<div><h3>Error, %</h3>{}</div>", errors.html()) : "");
}

std::string outlier_section(const Assessment& assessment, const std::string& name) {
  if (assessment.outliers.empty()) return "";
  TensorMap map;
  for (const auto& [reader, channels] : assessment.outliers) {
    std::vector<std::string> lines;
    lines.reserve(channels.size());
    for (const auto& channel : channels) {
      lines.push_back(fmt::format("{}&nbsp;<b>×{:.0f}</b>", channel.number, channel.times_median));
    }
    map.add(reader, tint("harm", std::log10(channels[0].times_median / 4) / 2, reader),
            fmt::format("{}", fmt::join(lines, ", ")));
  }
  return "<h2>Outlier channels</h2>\n" +
         note(fmt::format(
             "In {}, the largest channels of what each matrix reads, as multiples of the "
             "median channel's root mean square. Errors in their columns count for most.",
             name)) +
         map.html();
}

std::string passage_quote(const Passage& passage) {
  constexpr double kFullTintKl = 2;
  std::string pieces;
  for (const Passage::Piece& piece : passage.pieces) {
    const bool worst = &piece == &passage.pieces[passage.worst];
    pieces += fmt::format("<{0} {1}>{2}</{0}>", worst ? "u" : "span",
                          tint("harm", piece.kl / kFullTintKl, fmt::format("KL {:.3f}", piece.kl)),
                          escaped(piece.text));
  }
  const auto quoted = [](const std::string& token) {
    return "“<code>" + escaped(printable(token)) + "</code>”";
  };
  const std::string expectations =
      passage.choice == passage.original_choice
          ? fmt::format("both expected {}, with different confidence", quoted(passage.choice))
          : fmt::format("the original expected {} and this model {}",
                        quoted(passage.original_choice), quoted(passage.choice));
  return fmt::format(
      "<blockquote><span class=lead>…{}</span>{}</blockquote>\n"
      "<p class=note>Mean KL {:.3f}. At the underlined token {}.</p>\n",
      escaped(passage.lead_in), pieces, passage.mean_kl, expectations);
}

// A part for each model that has one; all but the first start folded.
template <class Write>
std::string section_by_model(const Assessment& assessment, std::string_view title,
                             std::string_view explanation, const Write& write) {
  const std::vector<std::string> names = short_names(assessment);
  std::string parts;
  for (std::size_t i = 0; i < names.size(); ++i) {
    const std::string part = write(assessment.models[i]);
    if (part.empty()) continue;
    parts += fmt::format("<details{}><summary>{}</summary>\n{}</details>\n",
                         parts.empty() ? " open" : "", escaped(names[i]), part);
  }
  return parts.empty() ? "" : fmt::format("<h2>{}</h2>\n{}{}", title, note(explanation), parts);
}

}  // namespace

std::string as_page(const Assessment& assessment, const std::vector<Table>& tables) {
  const std::vector<std::string> names = short_names(assessment);
  const std::string title =
      escaped(assessment.has_original ? fmt::format("What {} lost", names[0]) : "Evaluation");
  std::string page = fmt::format("{0}<title>{1}</title>\n<h1>{1}</h1>\n", kHead, title);
  page += chart_section(assessment, names);
  for (const Table& table : tables) page += table_section(table);

  double largest_error = 0;
  for (const AssessedModel& model : assessment.models) {
    for (const TensorLoss& loss : model.tensors)
      largest_error = std::max(largest_error, loss.error.value_or(0));
  }
  page += section_by_model(
      assessment, "Tensors",
      "Error is the norm of a matrix's difference from the original's, over the original's norm. "
      "Error feedback raises it while lowering KL.",
      [&](const AssessedModel& model) {
        return model.tensors.empty() ? "" : tensor_maps(model, largest_error);
      });
  page += outlier_section(assessment, names[0]);
  page +=
      section_by_model(assessment, "Passages that changed most",
                       "The stronger a token's tint, the more the prediction in its place changed.",
                       [](const AssessedModel& model) {
                         std::string quotes;
                         for (const Passage& passage : model.passages)
                           quotes += passage_quote(passage);
                         return quotes;
                       });
  return page + note("Measured with bitmill " BITMILL_VERSION ".") + "</html>\n";
}

}  // namespace bitmill::cli
