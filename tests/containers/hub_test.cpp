#include "containers/hub.h"

#include <sys/file.h>

#include <future>

#include "containers/paths.h"
#include "samples.h"
#include "support/mock_hub.h"

namespace bitmill {
namespace {

namespace fs = std::filesystem;
using testing::Each;
using testing::ElementsAre;
using testing::Field;
using testing::IsEmpty;
using Request = MockHub::Request;
using Reply = MockHub::Reply;

class Hub : public testing::Test {
 protected:
  Hub() {
    for (int i = 0; i < 1000; ++i) weights_ += fmt::format("{:9} ", i);
    hub_.files = {{"config.json", "{}"},
                  {"model.safetensors", weights_},
                  {"consolidated.safetensors", "again"},
                  {"onnx/model.onnx", "again"},
                  {"pytorch_model.bin", "again"}};
  }

  static fs::path fetch(const std::string& revision = "main") {
    HubModel model("owner/model", revision);
    model.fetch("config.json");
    model.fetch("absent.json");
    model.fetch_weights();
    return model.folder();
  }
  static std::string fetch_weights() { return contents_of(fetch() / "model.safetensors"); }

  fs::path blob() const { return repository_ / "blobs" / hub_.id_of("model.safetensors"); }
  void leave_partial(const std::string& bytes) const {
    fs::create_directories(blob().parent_path());
    write_file(blob() += ".incomplete", bytes);
  }
  static auto starts_at(std::size_t start) { return Field(&Request::start, start); }

  MockHub hub_;
  std::string weights_;
  fs::path repository_ = hub_.home / "hub/models--owner--model";
};

TEST(HubNames, AreToldFromPaths) {
  for (const char* name : {"gpt2", "Owner/Model-1.7B_v2"}) EXPECT_TRUE(is_hub_name(name)) << name;
  for (const char* path :
       {"", "./a", "../a", "/a", "~/a", "a/", "a/b/c", "a/..", "a b", "a/m.gguf"}) {
    EXPECT_FALSE(is_hub_name(path)) << path;
  }
  EXPECT_EQ(hub_name_of("/c/models--owner--model/snapshots/123"), "owner/model");
  EXPECT_EQ(hub_name_of("/c/mine/snapshots/123"), std::nullopt);
}

TEST_F(Hub, FillsTheStandardCacheWithOnlyWhatIsNeeded) {
  const fs::path folder = fetch();
  EXPECT_EQ(folder, repository_ / "snapshots" / hub_.commit);
  EXPECT_THAT(names_in(folder), ElementsAre("config.json", "model.safetensors"));
  EXPECT_EQ(fs::read_symlink(folder / "model.safetensors"), "../../blobs" / blob().filename());
  EXPECT_EQ(contents_of(blob()), weights_);
  EXPECT_EQ(contents_of(repository_ / "refs/main"), hub_.commit);
  hub_.front.take_requests();
  fetch();
  EXPECT_EQ(hub_.front.take_requests().size(), 1);
}

TEST_F(Hub, FindsTheCacheAsPythonDoes) {
  hub_.set_variable("HF_HOME", "");
  hub_.set_variable("XDG_CACHE_HOME", hub_.home / "xdg");
  EXPECT_THAT(fetch(), testing::StartsWith(hub_.home / "xdg/huggingface/hub/models--"));
  hub_.set_variable("HF_HUB_CACHE", hub_.home / "own");
  EXPECT_THAT(fetch(), testing::StartsWith(hub_.home / "own/models--"));
}

TEST_F(Hub, FollowsTheIndex) {
  hub_.files.erase("model.safetensors");
  hub_.files["model.safetensors.index.json"] = R"({"weight_map": {"w": "sub/w.safetensors"}})";
  hub_.files["sub/w.safetensors"] = weights_;
  hub_.files["stale.safetensors"] = "old";
  EXPECT_EQ(contents_of(fetch() / "sub/w.safetensors"), weights_);
  EXPECT_EQ(hub_.storage.take_requests().size(), 1);
}

TEST_F(Hub, ANewRevisionReusesBlobs) {
  fetch();
  hub_.storage.take_requests();
  hub_.front.take_requests();
  hub_.commit.assign(40, 'b');
  EXPECT_EQ(contents_of(fetch("refs/pr/1") / "model.safetensors"), weights_);
  EXPECT_THAT(hub_.front.take_requests().at(0).path, testing::EndsWith("/refs%2Fpr%2F1"));
  EXPECT_EQ(contents_of(repository_ / "refs/refs/pr/1"), hub_.commit);
  EXPECT_THAT(hub_.storage.take_requests(), IsEmpty());
}

TEST_F(Hub, TheTokenGoesToTheEndpointAlone) {
  hub_.home.write("token", "from-file\n");
  fetch();
  EXPECT_THAT(hub_.front.take_requests(), Each(Field(&Request::authorization, "Bearer from-file")));
  EXPECT_THAT(hub_.storage.take_requests(), ElementsAre(Field(&Request::authorization, "")));
  hub_.set_variable("HF_TOKEN", "from-variable");
  fetch();
  EXPECT_EQ(hub_.front.take_requests().at(0).authorization, "Bearer from-variable");
}

TEST_F(Hub, TheTokenFollowsARenamedModel) {
  hub_.set_variable("HF_TOKEN", "secret");
  hub_.alter_front = [](const Request& request, Reply& reply) {
    std::string path = request.path;
    const std::size_t at = path.find("/former");
    if (at != std::string::npos)
      reply = {307, "Location: " + path.replace(at, 7, "/owner/model") + "\r\n"};
  };
  HubModel model("former", "main");
  model.fetch_weights();
  EXPECT_EQ(contents_of(model.folder() / "model.safetensors"), weights_);
  EXPECT_THAT(hub_.front.take_requests(), Each(Field(&Request::authorization, "Bearer secret")));
}

TEST_F(Hub, GoesThroughAProxy) {
  MockServer proxy([&](Request request) {
    request.path.erase(0, hub_.front.url().size());
    return hub_.answer(request);
  });
  for (const char* variable : {"HTTP_PROXY", "http_proxy"}) {
    hub_.set_variable(variable, proxy.url());
    EXPECT_THAT(HubModel("owner/model", "main").names(), testing::Contains("config.json"));
    EXPECT_EQ(proxy.take_requests().size(), 1);
  }
  EXPECT_THAT(hub_.front.take_requests(), IsEmpty());
}

TEST_F(Hub, ResumesAnEarlierRunAndBrokenConnections) {
  leave_partial(weights_.substr(0, 1000));
  hub_.alter_storage = [](const Request&, Reply& reply) { reply.cut_after = 4000; };
  EXPECT_EQ(fetch_weights(), weights_);
  EXPECT_THAT(hub_.storage.take_requests(),
              ElementsAre(starts_at(1000), starts_at(5000), starts_at(9000)));
}

TEST_F(Hub, CopesWithAServerThatIsBusyAndIgnoresRanges) {
  leave_partial(weights_.substr(0, 1000));
  hub_.alter_storage = [this, calls = 0](const Request&, Reply& reply) mutable {
    reply = ++calls == 1 ? Reply{503, "", "busy"} : Reply{200, "", weights_};
  };
  EXPECT_EQ(fetch_weights(), weights_);
  EXPECT_EQ(hub_.storage.take_requests().size(), 2);
}

TEST_F(Hub, StartsOverAfterADamagedPartialFile) {
  leave_partial("rubbish");
  EXPECT_EQ(fetch_weights(), weights_);
  EXPECT_THAT(hub_.storage.take_requests(), ElementsAre(starts_at(7), starts_at(0)));
}

TEST_F(Hub, KeepsNoBadDownload) {
  hub_.alter_storage = [](const Request&, Reply& reply) { reply.body[5] = '!'; };
  EXPECT_THAT(fetch_weights, FailsWith("owner/model", "model.safetensors", "SHA-256"));
  EXPECT_THAT(names_in(repository_ / "blobs"), ElementsAre(hub_.id_of("config.json")));
  hub_.alter_storage = [](const Request&, Reply& reply) { reply.body += "more"; };
  EXPECT_THAT(fetch_weights, FailsWith("more than the 10000 bytes"));
  hub_.alter_storage = [](const Request&, Reply& reply) { reply.body.pop_back(); };
  EXPECT_THAT(fetch_weights, FailsWith("only 9999 of 10000"));
  EXPECT_FALSE(fs::exists(blob()));
}

TEST_F(Hub, WaitsForAnotherDownloader) {
  const fs::path locks = hub_.home / "hub/.locks/models--owner--model";
  const fs::path target = blob();
  fs::create_directories(locks);
  fs::create_directories(target.parent_path());
  const Descriptor lock(locks / (target.filename() += ".lock"), O_RDWR | O_CREAT);
  flock(lock.number(), LOCK_EX);
  auto fetched = std::async(std::launch::async, fetch_weights);
  EXPECT_EQ(fetched.wait_for(std::chrono::milliseconds(100)), std::future_status::timeout);
  write_file(target, weights_);
  flock(lock.number(), LOCK_UN);
  EXPECT_EQ(fetched.get(), weights_);
  EXPECT_THAT(hub_.storage.take_requests(), IsEmpty());
}

TEST_F(Hub, UsesTheCacheWhenTheHubIsDownOrOffLimits) {
  const fs::path folder = fetch();
  hub_.alter_front = [](const Request&, Reply& reply) { reply.status = 0; };
  EXPECT_EQ(fetch(), folder);
  EXPECT_THAT([] { fetch("v2"); }, FailsWith("owner/model", "v2", hub_.front.url()));
  hub_.front.take_requests();
  hub_.set_variable("HF_HUB_OFFLINE", "TRUE");
  EXPECT_EQ(fetch(), folder);
  EXPECT_EQ(fetch(hub_.commit), folder);
  EXPECT_THAT([] { fetch("v2"); }, FailsWith("HF_HUB_OFFLINE"));
  fs::remove(folder / "model.safetensors");
  EXPECT_THAT(fetch_weights, FailsWith("cache has no safetensors"));
  EXPECT_THAT(hub_.front.take_requests(), IsEmpty());
}

TEST_F(Hub, ExplainsRefusals) {
  EXPECT_THAT([] { return HubModel("models/typo", "main"); },
              FailsWith("models/typo: no such file or folder", "HF_TOKEN"));
  EXPECT_FALSE(fs::exists(hub_.home / "hub"));
  hub_.alter_front = [](const Request& request, Reply& reply) {
    if (request.method == "HEAD") reply = {403, "X-Error-Code: GatedRepo\r\n"};
  };
  EXPECT_THAT(fetch_weights, FailsWith("owner/model", "gated", "HF_TOKEN"));
}

TEST_F(Hub, NothingThatTheServerSaysLeavesTheCache) {
  EXPECT_THAT([] { fetch("../../x"); }, FailsWith("not a revision"));
  hub_.alter_front = [](const Request& request, Reply& reply) {
    if (request.method == "HEAD") reply.headers = "ETag: \"../../x\"\r\n";
  };
  EXPECT_THAT(fetch_weights, FailsWith("ETag"));
  hub_.files["../x.safetensors"] = "";
  EXPECT_THAT(fetch_weights, FailsWith("outside"));
  hub_.commit = "../../x";
  EXPECT_THAT(fetch_weights, FailsWith("not a commit"));
}

}  // namespace
}  // namespace bitmill
