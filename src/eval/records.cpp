#include "eval/records.h"

#include <archive.h>
#include <archive_entry.h>
#include <csv.h>
#include <fmt/format.h>

#include <algorithm>
#include <array>

#include "base/mapped_file.h"
#include "text/strings.h"

namespace bitmill {
namespace {

namespace fs = std::filesystem;

using Row = std::vector<std::string>;

bool holds_data(const fs::path& name) {
  constexpr std::array kEndings{".csv", ".tsv", ".json", ".jsonl", ".txt"};
  return !name.filename().string().starts_with('.') &&
         std::ranges::contains(kEndings, lower_case(name.extension().string()));
}

// `room` is how many more bytes may be read.
void unpack(const fs::path& path, std::size_t& room, std::vector<DataFile>& files) {
  const std::string packed = read_file(path, kLargestDataSet);
  if (packed.starts_with("PAR1"))
    fail("{}: Parquet is not read; save it as JSON Lines", path.string());
  const std::unique_ptr<archive, int (*)(archive*)> reader(archive_read_new(), archive_read_free);
  // Not all filters: libarchive runs other programs for some.
  for (const auto support : {archive_read_support_filter_bzip2, archive_read_support_filter_gzip,
                             archive_read_support_filter_xz, archive_read_support_filter_zstd,
                             archive_read_support_format_tar, archive_read_support_format_zip,
                             archive_read_support_format_empty, archive_read_support_format_raw}) {
    support(reader.get());
  }
  const auto checked = [&](la_ssize_t result) {
    if (result >= 0) return result;
    const char* cause = archive_error_string(reader.get());
    fail("{}: cannot unpack: {}", path.string(), cause != nullptr ? cause : "it is damaged");
  };
  const auto spend = [&](std::size_t bytes) {
    if (bytes > room)
      fail("{}: holds more than the limit of {} bytes", path.string(), kLargestDataSet);
    room -= bytes;
  };
  checked(archive_read_open_memory(reader.get(), packed.data(), packed.size()));
  archive_entry* entry = nullptr;
  while (checked(archive_read_next_header(reader.get(), &entry)) != ARCHIVE_EOF) {
    constexpr std::size_t kHeaderBytes = 512;
    spend(kHeaderBytes);
    DataFile file{path, {}};
    std::array<char, 1 << 16> buffer;
    while (const auto size =
               checked(archive_read_data(reader.get(), buffer.data(), buffer.size()))) {
      spend(size);
      file.contents.append(buffer.data(), size);
    }
    if (archive_format(reader.get()) != ARCHIVE_FORMAT_RAW) {
      const char* member = archive_entry_pathname(entry);
      if (member == nullptr || !holds_data(member)) continue;
      file.name /= fs::path(member).relative_path();
    } else if (archive_filter_code(reader.get(), 0) != ARCHIVE_FILTER_NONE) {
      file.name.replace_extension();
    }
    files.push_back(std::move(file));
  }
}

void require_few(const fs::path& file, std::string_view text) {
  if (std::ranges::count(text, '\n') > Index{kMostRecords}) {
    fail("{}: has more than the limit of {} lines", file.string(), kMostRecords);
  }
}

// Calls take(place, line) for each line that is not blank.
template <class Take>
void each_line(const fs::path& file, std::string_view text, const Take& take) {
  require_few(file, text);
  Index number = 0;
  for (const std::string_view line : split_at(text, "\n")) {
    ++number;
    if (!is_blank(line)) take(fmt::format("line {}", number), line);
  }
}

struct Table {
  std::vector<Row> rows{1};
  std::string fault;
};

Table parse_table(std::string_view text, char separator) {
  constexpr std::size_t kMostColumns = 1024;
  Table table;
  const auto add_cell = [](void* cell, std::size_t size, void* target) {
    Row& row = static_cast<Table*>(target)->rows.back();
    if (row.size() < kMostColumns) row.emplace_back(static_cast<const char*>(cell), size);
  };
  const auto end_row = [](int /*ending*/, void* target) {
    std::vector<Row>& rows = static_cast<Table*>(target)->rows;
    if (std::ranges::all_of(rows.back(), is_blank)) rows.pop_back();
    rows.emplace_back();
  };
  csv_parser parser{};
  csv_init(&parser, CSV_STRICT | CSV_STRICT_FINI | CSV_APPEND_NULL);
  csv_set_delim(&parser, separator);
  // Spaces around a cell are part of it, and so of the prompt.
  csv_set_space_func(&parser, [](unsigned char) { return 0; });
  const bool whole =
      csv_parse(&parser, text.data(), text.size(), add_cell, end_row, &table) == text.size() &&
      csv_fini(&parser, add_cell, end_row, &table) == 0;
  csv_free(&parser);
  if (!whole)
    table.fault =
        fmt::format("row {}: a quotation mark is unpaired or out of place", table.rows.size());
  table.rows.pop_back();
  for (std::size_t i = 0; i < table.rows.size() && table.fault.empty(); ++i) {
    const std::size_t cells = table.rows[i].size();
    if (cells == 1) {
      table.fault = fmt::format("row {}: has no commas, semicolons or tabs", i + 1);
    } else if (cells != table.rows[0].size()) {
      table.fault = fmt::format("row {}: has {} cells, and the first row {}", i + 1, cells,
                                table.rows[0].size());
    }
  }
  return table;
}

}  // namespace

std::vector<DataFile> read_data_files(const fs::path& path) {
  std::vector<DataFile> files;
  std::size_t room = kLargestDataSet;
  if (!fs::is_directory(path)) {
    unpack(path, room, files);
  } else {
    for (const fs::directory_entry& entry : fs::recursive_directory_iterator(path)) {
      if (entry.is_regular_file() && holds_data(entry.path())) unpack(entry.path(), room, files);
    }
  }
  std::ranges::sort(files, {}, &DataFile::name);
  return files;
}

std::vector<Record> json_records(const fs::path& file, std::string_view text) {
  std::vector<Record> records;
  const auto add = [&](std::string place, std::string_view value) {
    Record& record = records.emplace_back(Record{file, std::move(place), {}});
    record.fields = record.examine([&] { return parse_json(value); });
  };
  if (Json::accept(text)) {
    add("line 1", text);
  } else {
    each_line(file, text, add);
  }
  return records;
}

std::vector<Record> csv_records(const fs::path& file, std::string_view text,
                                std::span<const std::string_view> columns) {
  require_few(file, text);
  Table table = parse_table(text, ',');
  for (const char separator : {';', '\t'}) {
    if (table.fault.empty()) break;
    if (Table other = parse_table(text, separator); other.fault.empty()) table = std::move(other);
  }
  if (!table.fault.empty()) fail("{}: {}", file.string(), table.fault);
  if (table.rows.empty()) return {};

  // Spreadsheets leave empty columns at the end.
  const auto ends_blank = [&](const Row& row) {
    return row.size() > columns.size() && is_blank(row.back());
  };
  while (std::ranges::all_of(table.rows, ends_blank)) {
    for (Row& row : table.rows) row.pop_back();
  }

  Row names;
  for (const std::string& cell : table.rows[0]) names.push_back(lower_case(without_space(cell)));
  const auto is_named = [&](std::string_view column) {
    return column.empty() || std::ranges::contains(names, column);
  };
  // A choice may well be called "a", so short names prove nothing.
  const bool has_header = std::ranges::any_of(
      columns, [&](std::string_view column) { return column.size() > 1 && is_named(column); });
  if (!has_header || !std::ranges::all_of(columns, is_named)) {
    bool fits = names.size() == columns.size();
    for (std::size_t i = 0; fits && has_header && i < names.size(); ++i) {
      fits = columns[i].empty() || names[i] == columns[i] || !is_named(columns[i]);
    }
    if (!fits) fail("{}: expected the columns {}", file.string(), fmt::join(columns, ","));
    names.assign(columns.begin(), columns.end());
  }
  std::vector<Record> records;
  for (std::size_t i = has_header ? 1 : 0; i < table.rows.size(); ++i) {
    Record& record = records.emplace_back(Record{file, fmt::format("row {}", i + 1), {}});
    for (std::size_t j = 0; j < names.size(); ++j) record.fields[names[j]] = table.rows[i][j];
  }
  return records;
}

std::vector<Record> line_records(const fs::path& file, std::string_view text,
                                 std::span<const std::string_view> columns) {
  std::vector<Record> records;
  std::size_t column = 0;
  each_line(file, text, [&](std::string place, std::string_view line) {
    if (column == 0) records.push_back({file, std::move(place), {}});
    records.back().fields[std::string(columns[column])] = line;
    column = (column + 1) % columns.size();
  });
  if (column != 0) {
    fail("{}: each item is {} lines, and the last has {}", file.string(), columns.size(), column);
  }
  return records;
}

}  // namespace bitmill
