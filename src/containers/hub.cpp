#include "containers/hub.h"

#include <strings.h>
#include <sys/file.h>

#include <algorithm>
#include <cctype>
#include <charconv>

#include "base/mapped_file.h"
#include "base/output.h"
#include "base/progress.h"
#include "containers/download.h"
#include "containers/json_file.h"
#include "containers/paths.h"
#include "containers/safetensors.h"

namespace bitmill {

namespace fs = std::filesystem;

namespace {

constexpr std::string_view kRepositoryPrefix = "models--";
constexpr std::size_t kCommitDigits = 40;
constexpr std::size_t kSha256Digits = 64;
constexpr std::size_t kLongestWord = 96;
constexpr std::size_t kLargestSmallFile = 4096;
constexpr Index kLargestListing = 32 << 20;

bool is_hex(std::string_view text, std::size_t digits) {
  return text.size() == digits && text.find_first_not_of("0123456789abcdef") == std::string::npos;
}

// Safe as one part of a path or an address.
bool is_plain_word(std::string_view text) {
  return !text.empty() && text.size() <= kLongestWord && !text.starts_with('.') &&
         std::ranges::all_of(text, [](unsigned char code) {
           return std::isalnum(code) != 0 || code == '-' || code == '_' || code == '.';
         });
}

std::string trimmed(const std::string& text, std::string_view unwanted = " \t\r\n") {
  const std::size_t first = text.find_first_not_of(unwanted);
  if (first == std::string::npos) return "";
  return text.substr(first, text.find_last_not_of(unwanted) + 1 - first);
}

std::optional<Index> parse_count(std::string_view text) {
  Index count = 0;
  const auto [end, error] = std::from_chars(text.begin(), text.end(), count);
  return error == std::errc() && end == text.end() && count >= 0 ? std::optional(count)
                                                                 : std::nullopt;
}

bool is_switched_on(const char* variable) {
  const std::string value = environment(variable);
  return std::ranges::any_of(std::array{"1", "on", "yes", "true"}, [&](const char* word) {
    return strcasecmp(value.c_str(), word) == 0;
  });
}

fs::path path_setting(const char* variable, const fs::path& otherwise) {
  const std::string value = environment(variable);
  if (value.starts_with("~/")) return environment("HOME") + value.substr(1);
  return value.empty() ? otherwise : fs::path(value);
}

fs::path hf_home() { return path_setting("HF_HOME", user_caches() / "huggingface"); }

bool is_offline() {
  return is_switched_on("HF_HUB_OFFLINE") || is_switched_on("TRANSFORMERS_OFFLINE");
}

fs::path repository_folder(std::string name) {
  if (const std::size_t slash = name.find('/'); slash != std::string::npos) {
    name.replace(slash, 1, "--");
  }
  return path_setting("HF_HUB_CACHE", path_setting("HUGGINGFACE_HUB_CACHE", hf_home() / "hub")) /
         (std::string(kRepositoryPrefix) + name);
}

std::string contents_if_any(const fs::path& path) {
  return is_present(path) ? trimmed(read_file(path, kLargestSmallFile)) : "";
}

std::string access_token() {
  if (is_switched_on("HF_HUB_DISABLE_IMPLICIT_TOKEN")) return "";
  for (const char* variable : {"HF_TOKEN", "HUGGING_FACE_HUB_TOKEN"}) {
    if (std::string token = trimmed(environment(variable)); !token.empty()) return token;
  }
  return contents_if_any(path_setting("HF_TOKEN_PATH", hf_home() / "token"));
}

HttpClient make_client(const std::string& usual_endpoint, const std::string& token) {
  constexpr Index kUsualStallSeconds = 60;
  const std::string endpoint = environment("HF_ENDPOINT");
  return {endpoint.empty() ? usual_endpoint : endpoint, token,
          parse_count(environment("HF_HUB_DOWNLOAD_TIMEOUT")).value_or(kUsualStallSeconds)};
}

HttpResponse get_listing(HttpClient& client, const std::string& path, std::string& body) {
  body.clear();
  return client.get(path, 0, [&](Index offset, std::string_view piece) {
    if (offset > kLargestListing) fail("the list is too long");
    body += piece;
  });
}

// The hub answers alike for a model that does not exist and one that is private.
[[noreturn]] void fail_with_refusal(const HttpClient& client, const HttpResponse& response) {
  const std::string code = response.header("x-error-code");
  if (code == "RevisionNotFound") fail("the model on the hub has no such revision");
  const std::string_view advice =
      client.has_token() ? "check that your token may read it" : "set HF_TOKEN";
  if (code == "GatedRepo") fail("the model is gated: accept its terms on the hub, and {}", advice);
  fail("{} does not offer it (HTTP status {}); if it is private or gated, {}", client.origin(),
       response.status, advice);
}

// The lock that huggingface_hub takes too. It ends with the descriptor.
void wait_for_lock(const Descriptor& lock, const std::string& file) {
  if (flock(lock.number(), LOCK_EX | LOCK_NB) == 0 || errno != EWOULDBLOCK) return;
  notice(fmt::format("Waiting for another program that is downloading {}", file));
  while (flock(lock.number(), LOCK_EX) != 0 && errno == EINTR) continue;
}

void put_in_cache(const fs::path& path, const std::string& contents) {
  fs::create_directories(path.parent_path());
  const fs::path fresh = fmt::format("{}.{}", path.string(), getpid());
  write_file(fresh, contents);
  fs::rename(fresh, path);
}

void record_commit(const fs::path& reference, const std::string& commit) {
  if (contents_if_any(reference) != commit) put_in_cache(reference, commit);
}

void link_into_snapshot(const fs::path& blob, const fs::path& link) {
  fs::create_directories(link.parent_path());
  if (is_present(link)) return;
  fs::remove(link);  // It may dangle.
  std::error_code no_links;
  fs::create_symlink(blob.lexically_relative(link.parent_path()), link, no_links);
  if (no_links) fs::rename(blob, link);
}

template <class Action>
void with_cache_context(std::string_view context, const Action& action) {
  try {
    with_json_context(context, action);
  } catch (const fs::filesystem_error& error) {
    fail("{}: cannot write {}: {}; HF_HOME moves the cache", context, error.path1().string(),
         error.code().message());
  }
}

// A page of the dataset viewer's rows, from the cache if it is there.
Json page_of_rows(const HubSplit& split, Index offset, std::optional<HttpClient>& client) {
  constexpr Index kPageRows = 100;  // The most that it gives.
  const fs::path cached = hf_home() / "bitmill" / split.dataset / split.config / split.split /
                          fmt::format("{}.json", offset);
  if (is_present(cached)) return read_json(cached);
  if (is_offline()) fail("not in the cache, and HF_HUB_OFFLINE forbids asking the hub");
  if (!client) client.emplace(make_client("https://datasets-server.huggingface.co", ""));
  const std::string path =
      fmt::format("/rows?dataset={}&config={}&split={}&offset={}&length={}",
                  url_escape(split.dataset, false), split.config, split.split, offset, kPageRows);
  std::string body;
  const HttpResponse response = with_retries([&] { return get_listing(*client, path, body); });
  if (!response.ok()) fail("{} answers with HTTP status {}", client->origin(), response.status);
  Json page = parse_json(body);
  if (page.at("rows").empty()) fail("the rows from {} on are missing", offset);
  for (const Json& row : page.at("rows")) {
    if (!row.at("truncated_cells").empty()) fail("the hub has cut a row short");
  }
  put_in_cache(cached, body);
  return page;
}

}  // namespace

fs::path user_caches() {
  return path_setting("XDG_CACHE_HOME", path_setting("HOME", ".") / ".cache");
}

std::string fetch_rows(const HubSplit& split) {
  constexpr Index kMostRows = 100'000;
  std::string lines;
  with_cache_context(split.dataset, [&] {
    std::optional<HttpClient> client;
    Json page = page_of_rows(split, 0, client);
    const auto total = page.at("num_rows_total").get<Index>();
    if (total > kMostRows) fail("has more than the limit of {} rows", kMostRows);
    std::optional<Progress> progress;
    if (client) progress.emplace("Downloading " + split.dataset, static_cast<double>(total));
    for (Index done = 0;; page = page_of_rows(split, done, client)) {
      for (const Json& row : page.at("rows")) lines += row.at("row").dump() + '\n';
      if (progress) progress->advance(static_cast<double>(page.at("rows").size()));
      done += std::ssize(page.at("rows"));
      if (done >= total) break;
    }
  });
  return lines;
}

bool is_hub_name(std::string_view text) {
  if (text.ends_with(".gguf") || text.ends_with(".safetensors") || text.ends_with(".json") ||
      text.contains("--")) {
    return false;
  }
  const std::size_t slash = text.find('/');
  return is_plain_word(text.substr(0, slash)) &&
         (slash == std::string_view::npos || is_plain_word(text.substr(slash + 1)));
}

std::optional<std::string> hub_name_of(const fs::path& folder) {
  std::string name = folder.parent_path().parent_path().filename();
  if (folder.parent_path().filename() != "snapshots" || !name.starts_with(kRepositoryPrefix)) {
    return std::nullopt;
  }
  name.erase(0, kRepositoryPrefix.size());
  if (const std::size_t dashes = name.find("--"); dashes != std::string::npos) {
    name.replace(dashes, 2, "/");
  }
  return name;
}

HubModel::HubModel(std::string name, const std::string& revision)
    : name_(std::move(name)), repository_(repository_folder(name_)) {
  if (!is_hub_name(name_)) fail("{}: no such file or folder", name_);
  if (!stays_inside(revision)) fail("{}: \"{}\" is not a revision", name_, revision);
  if (is_offline()) {
    if (use_cache(revision)) return;
    fail("{}: no such file or folder, nor in the cache, and HF_HUB_OFFLINE forbids asking the hub",
         name_);
  }
  try {
    with_cache_context(fmt::format("asking the hub for revision {}", revision),
                       [&] { ask_hub(revision); });
  } catch (const Error& error) {
    client_.reset();
    if (!use_cache(revision)) fail("{}: no such file or folder; {}", name_, error.what());
    notice(fmt::format("Using the cached copy of {}, after a failure in {}", name_, error.what()));
  }
}

void HubModel::ask_hub(const std::string& revision) {
  HttpClient& client = client_.emplace(make_client("https://huggingface.co", access_token()));
  std::string body;
  const HttpResponse response = get_listing(
      client, fmt::format("/api/models/{}/revision/{}", name_, url_escape(revision, false)), body);
  if (!response.ok()) fail_with_refusal(client, response);
  const Json listing = parse_json(body);
  const auto commit = listing.at("sha").get<std::string>();
  if (!is_hex(commit, kCommitDigits)) fail("\"{:.100}\" is not a commit", commit);
  for (const Json& sibling : listing.at("siblings")) {
    auto file = sibling.at("rfilename").get<std::string>();
    if (!stays_inside(file)) fail("the file {:.200} is outside the model's folder", file);
    (!file.contains('/') ? names_ : nested_names_).push_back(std::move(file));
  }
  std::ranges::sort(names_);
  folder_ = repository_ / "snapshots" / commit;
  fs::create_directories(folder_);
  if (revision != commit) record_commit(repository_ / "refs" / revision, commit);
}

bool HubModel::use_cache(const std::string& revision) {
  const std::string commit =
      is_hex(revision, kCommitDigits) ? revision : contents_if_any(repository_ / "refs" / revision);
  folder_ = repository_ / "snapshots" / commit;
  if (!is_hex(commit, kCommitDigits) || !is_present(folder_)) return false;
  names_ = names_in(folder_);
  return !names_.empty();
}

void HubModel::fetch(const std::string& file) {
  const bool is_listed =
      std::ranges::contains(names_, file) || std::ranges::contains(nested_names_, file);
  if (!client_ || !is_listed || is_present(folder_ / file)) return;
  HttpClient& client = *client_;
  with_cache_context(fmt::format("{}: {}", name_, file), [&] { download_file(client, file); });
}

void HubModel::fetch_weights() {
  const auto is_weights = [](const std::string& file) { return file.ends_with(".safetensors"); };
  if (!client_ && std::ranges::none_of(names_, is_weights)) {
    fail("{}: the cache has no safetensors weights for it, and the hub is not at hand", name_);
  }
  for (const std::string& file : names_) {
    if (file.ends_with(kSafetensorsIndexEnding)) fetch(file);
  }
  for (const std::string& shard : shard_names(folder_, names_)) fetch(shard);
}

void HubModel::download_file(HttpClient& client, const std::string& file) const {
  const std::string path =
      fmt::format("/{}/resolve/{}/{}", name_, folder_.filename().string(), url_escape(file, true));
  // Of a large file, the hub gives the facts in its redirect to the server that stores it.
  const HttpResponse facts = with_retries([&] { return client.head(path, "x-linked-size"); });
  if (facts.status / 100 > 3) fail_with_refusal(client, facts);
  const auto fact = [&](std::string_view linked, std::string_view direct) {
    return facts.header(facts.headers.contains(linked) ? linked : direct);
  };
  const auto size = parse_count(fact("x-linked-size", "content-length"));
  const std::string tag = fact("x-linked-etag", "etag");
  const std::string id = trimmed(tag.substr(tag.starts_with("W/") ? 2 : 0), "\"");
  if (!size || !is_plain_word(id)) fail("{} gives no usable size and ETag", client.origin());

  const fs::path blob = repository_ / "blobs" / id;
  const fs::path locks = repository_.parent_path() / ".locks" / repository_.filename();
  fs::create_directories(blob.parent_path());
  fs::create_directories(locks);
  const Descriptor lock(locks / (id + ".lock"), O_RDWR | O_CREAT);
  wait_for_lock(lock, file);
  if (!is_present(blob) && !is_present(folder_ / file)) {
    download(client, {path, file, *size, is_hex(id, kSha256Digits) ? id : ""}, blob);
  }
  link_into_snapshot(blob, folder_ / file);
}

}  // namespace bitmill
