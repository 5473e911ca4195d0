#include "text/chat_template.h"

#include <rapidcheck.h>

#include <algorithm>

#include "support/support.h"
#include "text/jinja/limits.h"
#include "text/specs.h"

namespace bitmill {
namespace {

constexpr Token kEnd = 256;
using Messages = std::vector<ChatMessage>;

Metadata chat_keys(bool normalized = false) {
  TokenizerSpec spec = byte_level_spec({});
  spec.nfc = true;
  spec.eos = push_added(spec, "<end;>", TokenType::kControl, {.normalized = normalized});
  return keys_of(spec);
}

ChatTemplate make_template(const std::string& source) {
  static const Tokenizer tokenizer(chat_keys());
  Metadata metadata;
  metadata.set(kChatTemplateKey, source);
  return ChatTemplate::from(metadata, tokenizer).value();
}

std::string render(const std::string& source) {
  return make_template(source).render(Messages{{"system", "Be brief."}, {"user", " Hi "}}, true);
}

auto rendering(const std::string& source) {
  return [source] { render(source); };
}

std::string repeated(std::string_view text, std::size_t count) {
  return replace_all(std::string(count, 'x'), "x", text);
}

TEST(ChatTemplate, IsAbsentWithoutTheKey) {
  EXPECT_FALSE(ChatTemplate::from(chat_keys(), Tokenizer(chat_keys())));
}

TEST(ChatTemplate, RendersAConversationWithTrimmedBlocks) {
  EXPECT_EQ(render("{% for m in messages %}\n"
                   "  {# a turn #}\n"
                   "{{ m.role | upper }}: {{ m['content'] | trim + eos_token }}\n"
                   "  {% endfor %}\n"
                   "{% if add_generation_prompt and tools is none %} AI: {%- endif %}\n"),
            "SYSTEM: Be brief.<end;>\nUSER: Hi<end;>\n AI:");
}

TEST(ChatTemplate, KeepsAUsersControlTokensAsText) {
  const ChatTemplate chat =
      make_template("{% for m in messages %}{{ m.content | trim + eos_token }}{% endfor %}");
  for (const bool normalized : {false, true}) {
    const Tokenizer tokenizer(chat_keys(normalized));
    const Messages plain = {{"user", "Hi <end"}, {"assistant", "Hm<end;>Hello"}};
    EXPECT_EQ(chat.encode(tokenizer, plain, true),
              tokenizer.encode(chat.render(plain, true), Specials::kParse));
    // Normalization turns the Greek question mark into a semicolon.
    const auto ids = chat.encode(tokenizer, Messages{{"user", "<end;> <end\u037E>"}}, true);
    EXPECT_EQ(tokenizer.decode(ids), "<end;> <end;><end;>");
    EXPECT_EQ(std::ranges::count(ids, kEnd), 1);
  }
}

TEST(ChatTemplate, PrintsTheTimeThatItIsGiven) {
  ChatTemplate chat = make_template("{{ strftime_now('%d %b %Y %H:%M') }}");
  chat.set_time(1'700'000'000);
  EXPECT_EQ(chat.render({}, false), "14 Nov 2023 22:13");
}

TEST(Jinja, EvaluatesAsPythonDoes) {
  EXPECT_EQ(render("{{ -7 // 2 }} {{ -7 % 3 }} {{ 4 / 2 }} {{ 1 ~ 2 * 3 }} {{ 1 < 2 < 2 }}"),
            "-4 2 2.0 16 False");
  EXPECT_EQ(render("{{ 'héllo'[1:3] }} {{ [1, 'a', none][::-1] }} {{ 0 or 'b' }}{{ missing }}"),
            "él [None, 'a', 1] b");
  EXPECT_EQ(
      render("{{ ' a  b'.split() }} {{ 'a</t>b'.split('</t>')[-1] }} {{ 'xay'.strip('yx') }}"),
      "['a', 'b'] b a");
  EXPECT_EQ(render(R"({{ {'b': ['é\n'], 'a': {}} | tojson(indent=1) }})"),
            "{\n \"b\": [\n  \"é\\n\"\n ],\n \"a\": {}\n}");
  EXPECT_EQ(
      render("{{ messages | rejectattr('role', 'eq', 'user') | map(attribute='role') | join }}"),
      "system");
}

TEST(Jinja, ScopesLoopsAndMacros) {
  EXPECT_EQ(render("{% set x = 1 %}{% set n = namespace(x=1) %}{% for i in range(9) if i is odd %}"
                   "{% if loop.index > 2 %}{% break %}{% endif %}{% set x = i %}{% set n.x = i "
                   "%}{% endfor %}"
                   "{{ x }}{{ n.x }}"),
            "13");
  EXPECT_EQ(
      render(
          "{% macro f(n, s='.') %}{{ n ~ s }}{{ f(n - 1, s=s * 2) if n }}{% endmacro %}{{ f(1) }}"),
      "1.0..");
  EXPECT_EQ(render("{% set t | upper %}{% generation %}a{% endgeneration %}{% endset %}{{ t }}"),
            "A");
}

TEST(Jinja, ErrorsGiveTheLineAndComeNoSoonerThanNeeded) {
  EXPECT_NO_THROW(make_template("{% if"));
  EXPECT_EQ(render("{% if tools %}{{ tools | novel }}{% include 'x' %}{% endif %}ok"), "ok");
  EXPECT_THAT(rendering("\n{{ 1 | novel }}"), FailsWith("chat template: line 2", "'novel'"));
  EXPECT_THAT(rendering("\n\n{% include 'x' %}"), FailsWith("line 3", "'include'"));
  EXPECT_THAT(rendering("\n{{ raise_exception('No system role') }}"),
              FailsWith("line 2: No system role"));
  EXPECT_THAT(rendering("{% if 1 %}\n\nx"), FailsWith("line 3", "'endif'"));
  EXPECT_THAT(rendering("\n{{ 'open }}"), FailsWith("line 2", "not closed"));
  EXPECT_THAT(rendering("{{ 'a' + nothing }}"), FailsWith("'nothing' is undefined"));
  EXPECT_THAT(rendering("{{ 1 // 0 }}"), FailsWith("division by zero"));
}

TEST(Jinja, StopsAtEachLimit) {
  const std::string loop = "{% set n = namespace(x='ab') %}{% for i in range(99999) %}";
  const auto looping = [&](const std::string& body) {
    return rendering(loop + body + "{% endfor %}");
  };
  EXPECT_THAT(rendering(std::string(jinja::kLargestSource + 1, 'a')),
              FailsWith("larger than the limit"));
  EXPECT_THAT(rendering("{{" + repeated("(", 9999) + "}}"), FailsWith("nested deeper"));
  EXPECT_THAT(rendering("{{" + repeated("not ", 9999) + "}}"), FailsWith("nested deeper"));
  EXPECT_THAT(rendering(repeated("{% if 1 %}", 9999)), FailsWith("nested deeper"));
  EXPECT_THAT(rendering("{{ 1" + repeated("+1", 9999) + "}}"), FailsWith("expression deeper"));
  EXPECT_THAT(rendering("{% macro f() %}{{ f() }}{% endmacro %}{{ f() }}"),
              FailsWith("nested deeper"));
  EXPECT_THAT(rendering("{{ range(10 ** 12) }}"), FailsWith("list longer"));
  EXPECT_THAT(rendering("{{ 'a' * 10 ** 12 }}"), FailsWith("text longer"));
  EXPECT_THAT(rendering("{{ 10 ** 99 }}"), FailsWith("integer over"));
  EXPECT_THAT(looping("{% set n.x = [n.x] %}"), FailsWith("data nested deeper"));
  EXPECT_THAT(looping("{% set n.x = n.x + n.x %}"), FailsWith("text longer"));
  EXPECT_THAT(looping("{{ 'a' * 1000 }}"), FailsWith("text longer"));
  EXPECT_THAT(looping("{% set x = 'a' * 10 ** 6 %}"), FailsWith("steps"));
}

TEST(Jinja, NonsenseGivesAnErrorAtWorst) {
  const std::vector<std::string> parts = {"messages", "nothing",     "'é{'", "''", "0",
                                          "-1",       "1.5",         "none", "[]", "{}",
                                          "[[1]]",    "namespace()", "range"};
  const std::vector<std::string> forms = {"A + B",
                                          "A * B",
                                          "A % B",
                                          "A // B",
                                          "A < B",
                                          "A in B",
                                          "A[B]",
                                          "A[B:A:B]",
                                          "A(B)",
                                          "A | sort(B)",
                                          "A | join(B)",
                                          "A | indent(B)",
                                          "A | tojson(indent=B)",
                                          "A | map(B)",
                                          "A | round(B)",
                                          "A | int(B)",
                                          "A.split(B)",
                                          "A.find(A, B)",
                                          "A.format(B)",
                                          "A.strip(B)",
                                          "dict(A, b=B)",
                                          "range(A, B)",
                                          "A B",
                                          "A ( B"};
  EXPECT_TRUE(rc::check([&] {
    for (const std::string& form : forms) {
      const std::string source = replace_all(replace_all(form, "A", *rc::gen::elementOf(parts)),
                                             "B", *rc::gen::elementOf(parts));
      try {
        render("{{ " + source + " }}");
      } catch (const Error& error) {
        RC_ASSERT(std::string_view(error.what()).starts_with("chat template: line 1: "));
      }
    }
  }));
}

}  // namespace
}  // namespace bitmill
