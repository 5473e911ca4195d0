#include "pipeline/work_folder.h"

#include "base/mapped_file.h"
#include "base/progress.h"
#include "containers/paths.h"

namespace bitmill {
namespace {

namespace fs = std::filesystem;

constexpr int kWorkVersion = 1;

}  // namespace

WorkFolder::WorkFolder(std::span<StagedOutput* const> outputs, Json brief)
    : path_(outputs[0]->scratch_path()) {
  brief["version"] = kWorkVersion;
  brief["program"] = BITMILL_VERSION;
  const std::optional<Json> earlier = recall("brief");
  if (earlier == brief) {
    notice(fmt::format("Going on from the unfinished work in {}.", path_.parent_path().string()));
    return;
  }
  if (earlier)
    notice("The model, the text or the options have changed, so the unfinished work is dropped.");
  // The brief goes first, so that nothing can outlast it.
  std::error_code absent;
  fs::remove(path_ / "brief.cbor", absent);
  for (const StagedOutput* output : outputs) output->clear();
  fs::create_directories(path_);
  keep("brief", brief);
}

void WorkFolder::keep(const std::string& name, const Json& record) const {
  const fs::path next = path_ / "next";
  const OutputFile file(next);
  file.write_at(0, std::as_bytes(std::span<const std::uint8_t>(Json::to_cbor(record))));
  file.flush();
  fs::rename(next, path_ / (name + ".cbor"));
}

std::optional<Json> WorkFolder::recall(const std::string& name) const {
  const fs::path path = path_ / (name + ".cbor");
  if (!is_present(path)) return std::nullopt;
  Json record =
      Json::from_cbor(read_file(path, SIZE_MAX / 2), /*strict=*/true, /*allow_exceptions=*/false);
  return record.is_discarded() ? std::nullopt : std::optional(std::move(record));
}

Json describe_files(const fs::path& path) {
  Json files = Json::array();
  if (!is_present(path)) return files;
  const bool is_folder = fs::is_directory(path);
  const fs::path folder = is_folder ? path : fs::absolute(path).parent_path();
  const std::string own = path.filename();
  const std::size_t mark = own.rfind("-00001-of-");
  for (const std::string& name :
       is_folder || mark != std::string::npos ? names_in(folder) : std::vector{own}) {
    const fs::path file = folder / name;
    if ((!is_folder && !name.starts_with(own.substr(0, mark))) || !fs::is_regular_file(file))
      continue;
    // The outputs and logs that people leave in a model's folder are no part of it.
    if (is_folder && !name.ends_with(".safetensors") && !name.ends_with(".json") &&
        !name.ends_with(".model") && !name.ends_with(".jinja"))
      continue;
    files.push_back({fs::canonical(file).string(), fs::file_size(file),
                     fs::last_write_time(file).time_since_epoch().count()});
  }
  return files;
}

}  // namespace bitmill
