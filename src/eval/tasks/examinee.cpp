#include "eval/tasks/examinee.h"

#include <cmath>
#include <numeric>

#include "base/error.h"
#include "base/parallel.h"
#include "eval/prefix_cache.h"
#include "model/sampler.h"
#include "simd/isa.h"
#include "text/strings.h"

namespace bitmill {
namespace {

Text encode_prompt(const Tokenizer& tokenizer, std::string_view text) {
  Text tokens = tokenizer.encode(text, Specials::kParse);
  const std::optional<Token> start = tokenizer.start_token();
  if (start && (tokens.empty() || tokens[0] != *start)) tokens.insert(tokens.begin(), *start);
  return tokens;
}

// A question with choices, as tokens.
struct Choices {
  Text prompt;
  std::vector<Text> endings;
  Journal journal;
  // Of each ending's tokens, one ending after another.
  std::vector<float> log_probabilities;

  Index offset_of(std::size_t ending) const {
    return token_count(std::span(endings).first(ending));
  }

  Answer answer() const {
    Index shared = std::ssize(endings[0]);
    for (const Text& ending : endings) {
      shared = std::min({shared, shared_start(ending, endings[0]), std::ssize(ending) - 1});
    }
    Answer answer;
    auto first = log_probabilities.begin();
    for (const Text& ending : endings) {
      const auto last = first + std::ssize(ending);
      answer.log_likelihoods.push_back(std::accumulate(first, last, 0.0));
      answer.per_token.push_back(std::accumulate(first + shared, last, 0.0) /
                                 static_cast<double>(std::ssize(ending) - shared));
      first = last;
    }
    return answer;
  }
};

// An ending is the tokens of the whole text beyond as many as the prompt alone has.
Choices encode_choices(const Tokenizer& tokenizer, const Question& question, Index context,
                       const Journal& journal) {
  Choices choices{encode_prompt(tokenizer, trim_end(question.prompt, is_space)), {}, {}, {}};
  choices.journal = journal.about(choices.prompt);
  for (const std::string& choice : question.choices) {
    const Text whole = encode_prompt(tokenizer, question.prompt + " " + choice);
    const Index count = std::ssize(whole) - std::ssize(choices.prompt);
    if (count < 1 || count > context) {
      fail("the choice \"{:.60}\" has {} tokens, and must have 1 to {}", choice, count, context);
    }
    choices.journal =
        choices.journal.about(choices.endings.emplace_back(whole.end() - count, whole.end()));
  }
  choices.log_probabilities.resize(token_count(choices.endings));
  return choices;
}

// One text to run. It serves all of a question's endings that differ only in their last token.
struct Reading {
  Choices* choices;
  std::vector<std::size_t> endings;

  Index predictions() const { return std::ssize(choices->endings[endings[0]]); }
  Index length() const { return std::ssize(choices->prompt) + predictions() - 1; }

  Text tokens(Index context) const {
    Text tokens = choices->prompt;
    const Text& ending = choices->endings[endings[0]];
    tokens.insert(tokens.end(), ending.begin(), ending.end() - 1);
    tokens.erase(tokens.begin(), tokens.end() - std::min(context, std::ssize(tokens)));
    return tokens;
  }

  void take(Index position, std::span<float> logits) const {
    if (std::isnan(logits[dispatch<RowKernels>().log_softmax(logits)])) {
      fail("its logits are not finite");
    }
    for (const std::size_t ending : endings) {
      choices->log_probabilities[choices->offset_of(ending) + position] =
          logits[choices->endings[ending][position]];
    }
  }
};

void add_readings(Choices& choices, std::vector<Reading>& readings) {
  const Index first = std::ssize(readings);
  for (std::size_t i = 0; i < choices.endings.size(); ++i) {
    const Text& ending = choices.endings[i];
    const auto same =
        std::find_if(readings.begin() + first, readings.end(), [&](const Reading& one) {
          const Text& other = choices.endings[one.endings[0]];
          return std::equal(ending.begin(), ending.end() - 1, other.begin(), other.end() - 1);
        });
    if (same == readings.end()) {
      readings.push_back({&choices, {i}});
    } else {
      same->endings.push_back(i);
    }
  }
}

// A response that is being written.
struct Draft {
  Text tokens;
  Index room;
  Journal journal;
  std::string* response;
  bool finished = false;

  void add(Token token, const Tokenizer& tokenizer, std::span<const std::string> stop_texts) {
    tokens.push_back(token);
    finished = --room == 0 || tokenizer.is_stop(token);
    if (tokenizer.is_control(token) || tokenizer.is_stop(token)) return;
    *response += tokenizer.piece(token);
    for (const std::string& stop : stop_texts) {
      const std::size_t place = response->find(stop);
      if (place == std::string::npos) continue;
      response->resize(place);
      finished = true;
    }
  }
};

}  // namespace

Examinee::Examinee(const Checkpoint& model, bool chats, const Journal& journal)
    : model_(model),
      tokenizer_(tokenizer_of(model)),
      chat_template_(chats ? chat_template_of(model, tokenizer_) : std::nullopt),
      engine_(model),
      journal_(journal.about(model)) {}

std::vector<Answer> Examinee::answer(const Task& task) {
  const std::string label = fmt::format("{}, {}", task.title, model_.name);
  return with_context(fmt::format("{}: {}", model_.origin, task.name), [&] {
    return task.most_tokens > 0 ? respond(task, label) : choose(task, label);
  });
}

std::vector<Answer> Examinee::choose(const Task& task, const std::string& label) {
  const Index context = engine_.config().context;
  std::vector<Choices> questions(task.questions.size());
  parallel_for(std::ssize(questions), [&](Index i) {
    questions[i] = encode_choices(tokenizer_, task.questions[i], context, journal_);
  });
  std::vector<Reading> readings;
  for (Choices& choices : questions) {
    const Journal::Entry* kept = choices.journal.find();
    if (kept != nullptr && kept->numbers.size() == choices.log_probabilities.size()) {
      choices.log_probabilities = kept->numbers;
    } else {
      add_readings(choices, readings);
    }
  }
  Index longest = 1;
  for (const Reading& reading : readings) longest = std::max(longest, reading.length());

  PrefixCache cache(engine_, std::min(longest, context));
  Progress progress(label, static_cast<double>(readings.size()));
  for (std::span<const Reading> left = readings; !left.empty();) {
    const auto batch = left.first(std::min(cache.slots(), std::ssize(left)));
    std::vector<Text> texts(batch.size());
    std::vector<PrefixCache::Request> requests;
    for (Index slot = 0; slot < std::ssize(batch); ++slot) {
      texts[slot] = batch[slot].tokens(context);
      requests.push_back({slot, texts[slot], batch[slot].predictions()});
    }
    cache.run(requests, [&](Index slot, Index position, std::span<float> logits) {
      batch[slot].take(position, logits);
    });
    for (const Reading& reading : batch) {
      left = left.subspan(1);
      if (!left.empty() && left[0].choices == reading.choices) continue;
      reading.choices->journal.keep({reading.choices->log_probabilities});
    }
    progress.advance(static_cast<double>(batch.size()));
  }
  std::vector<Answer> answers(questions.size());
  std::ranges::transform(questions, answers.begin(), &Choices::answer);
  return answers;
}

std::vector<Answer> Examinee::respond(const Task& task, const std::string& label) {
  const Index context = engine_.config().context;
  const Index room = task.most_tokens < context ? task.most_tokens : ceil_div(context, 2);
  const Journal journal = journal_.about(fmt::format("{} {}", task.name, room));
  std::vector<Answer> answers(task.questions.size());
  std::vector<Draft> drafts;
  Index longest = 1;
  for (std::size_t i = 0; i < answers.size(); ++i) {
    const std::string& prompt = task.questions[i].prompt;
    const std::array<ChatMessage, 1> chat{{{"user", prompt}}};
    Text tokens = chat_template_ ? chat_template_->encode(tokenizer_, chat, true)
                                 : encode_prompt(tokenizer_, prompt);
    tokens.erase(tokens.begin(), tokens.end() - std::min(context - room, std::ssize(tokens)));
    if (tokens.empty()) fail("no token of the prompt \"{:.60}\" is left", prompt);
    const Journal place = journal.about(tokens);
    if (const Journal::Entry* kept = place.find()) {
      answers[i].response = kept->text;
    } else {
      longest = std::max(longest, std::ssize(tokens) + room);
      drafts.push_back({std::move(tokens), room, place, &answers[i].response});
    }
  }

  PrefixCache cache(engine_, longest);
  Progress progress(label, static_cast<double>(std::ssize(drafts) * room));
  std::vector<Draft*> active(cache.slots());
  for (auto next = drafts.begin();;) {
    // A slot is given to the next question as soon as it is free, which keeps the batch full.
    std::vector<PrefixCache::Request> requests;
    for (Index slot = 0; slot < cache.slots(); ++slot) {
      if (active[slot] == nullptr && next != drafts.end()) active[slot] = &*next++;
      if (active[slot] != nullptr) requests.push_back({slot, active[slot]->tokens});
    }
    if (requests.empty()) return answers;
    std::vector<Token> chosen(active.size());
    cache.run(requests, [&](Index slot, Index /*prediction*/, std::span<float> logits) {
      const Index known = std::min(std::ssize(logits), tokenizer_.size());
      chosen[slot] = Sampler({.temperature = 0}).sample(logits.first(known), {});
    });
    for (const PrefixCache::Request& request : requests) {
      Draft& draft = *active[request.slot];
      draft.add(chosen[request.slot], tokenizer_, task.stop_texts);
      progress.advance(static_cast<double>(draft.finished ? 1 + draft.room : 1));
      if (!draft.finished) continue;
      *draft.response = as_valid_utf8(*draft.response);
      draft.journal.keep({{}, *draft.response});
      active[request.slot] = nullptr;
    }
  }
}

}  // namespace bitmill
