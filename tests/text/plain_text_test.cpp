#include "support/support.h"
#include "text/regex.h"
#include "text/text_file.h"
#include "text/unicode.h"

namespace bitmill {
namespace {

using namespace std::string_view_literals;

TEST(TextFile, ReadsWhatAWindowsEditorSaves) {
  const TempFolder folder;
  EXPECT_EQ(read_text_file(folder.write("a.txt", "\xEF\xBB\xBFune\r\nété\r\r\n")), "une\nété\r\n");
}

TEST(TextFile, RefusesOtherEncodingsWithTheLineAndTheFix) {
  const TempFolder folder;
  const auto reading = [&](std::string_view contents) {
    return [path = folder.write("a.txt", contents)] { read_text_file(path); };
  };
  EXPECT_THAT(reading("one\ncaf\xE9\n"), FailsWith("a.txt: line 2", "0xE9", "iconv"));
  EXPECT_THAT(reading("\xFF\xFEh\0i\0"sv), FailsWith("a.txt: line 1", "UTF-16"));
  EXPECT_THAT(reading("\n\nELF\0"sv), FailsWith("a.txt: line 3", "binary"));
  EXPECT_THAT(reading("\xED\xA0\x80"), FailsWith("not UTF-8"));
}

TEST(Regex, SearchesAnywhere) {
  const Regex regex(R"(blk\.[0-3]\.ffn_(up|down))");
  EXPECT_TRUE(regex.search("blk.2.ffn_down.weight"));
  EXPECT_FALSE(regex.search("blk.12.ffn_down.weight"));
  EXPECT_FALSE(regex.search({}));
  EXPECT_THAT([&] { regex.search("\xFF"); }, FailsWith("UTF-8"));
  EXPECT_THAT([] { return Regex("*attn"); }, FailsWith("'*attn'", "offset 0"));
}

TEST(Regex, SplitKeepsGapsAndPassesEmptyMatches) {
  std::string marked;
  Regex(R"(\d*)").split("é12ab", [&](std::string_view piece) { marked.append(piece).append("|"); });
  EXPECT_EQ(marked, "é|12|a|b|");
}

TEST(Regex, GivesUpOnEndlessBacktracking) {
  EXPECT_THAT([] { Regex("^(a+)+$").search(std::string(60, 'a') + "b"); }, FailsWith("limit"));
}

TEST(Unicode, ComposesAndOrdersMarks) {
  EXPECT_EQ(to_nfc("cafe\u0301 a\u0307\u0323 \u212B"), "caf\u00E9 \u1EA1\u0307 \u00C5");
  EXPECT_EQ(to_nfc("\u1112\u1161\u11AB\uAC00\u11A7"), "\uD55C\uAC00\u11A7");
  EXPECT_EQ(to_nfc("\xFF\u0301\xC3"), "\xFF\u0301\xC3");
}

}  // namespace
}  // namespace bitmill
