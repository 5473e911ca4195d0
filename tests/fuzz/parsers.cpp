#include "fuzz/parsers.h"

#include <array>
#include <protozero/pbf_writer.hpp>

#include "base/mapped_file.h"
#include "containers/bytes.h"
#include "containers/gguf.h"
#include "containers/imatrix.h"
#include "containers/json_file.h"
#include "containers/packed/unpack.h"
#include "text/chat_template.h"
#include "text/hf_tokenizer.h"
#include "text/tokenizer_spec.h"

namespace bitmill {
namespace {

namespace fs = std::filesystem;

constexpr std::string_view kSampleText = "<s> the  th\u00e9\n12 \xff</s>";

void read_values(const Tensor& tensor) {
  if (!tensor.source || tensor.format == nullptr) return;
  Matrix row(1, tensor.cols());
  tensor.read_floats(0, row.view());
  tensor.read_floats(tensor.rows() - 1, row.view());
}

void use_tokenizer(const Metadata& metadata) {
  const Tokenizer tokenizer(metadata);
  tokenizer.decode(tokenizer.encode(kSampleText, Specials::kParse));
  tokenizer.encode_escaped(tokenizer.escape(kSampleText));
  tokenizer.piece(static_cast<Token>(tokenizer.size() - 1));
}

Metadata small_tokenizer(bool byte_level) {
  using enum TokenType;
  TokenizerSpec spec;
  spec.byte_level = byte_level;
  spec.tokens = {"<unk>", "<s>", "</s>", "t", "h", "th", "<0x0A>"};
  spec.types = {
      kUnknown, kControl, kControl, kNormal, kNormal, kNormal, byte_level ? kNormal : kByte};
  spec.merges = {"t h"};
  spec.added = {{.id = 1, .rstrip = true}, {2}};
  if (byte_level) spec.split_patterns = {R"(\p{L}+|\s+)"};
  spec.bos = 1;
  spec.eos = 2;
  spec.stops = {2};
  Metadata metadata;
  write_tokenizer_keys(spec, metadata);
  return metadata;
}

void write_gguf_seeds(const fs::path& folder) {
  for (const bool byte_level : {false, true}) {
    GgufWriter(folder / (byte_level ? "bytes.gguf" : "pieces.gguf"), small_tokenizer(byte_level),
               {{"norm", {4}, find_format("F32")},
                {"matrix", {32, 2}, find_format("Q4_0")},
                {"experts", {256, 1, 2}, find_format("IQ2_XS")}});
  }
}

void read_gguf_file(const fs::path& file) {
  const GgufFile gguf = read_gguf(file);
  for (const Tensor& tensor : gguf.tensors) read_values(tensor);
  use_tokenizer(gguf.metadata);
}

struct SeedTensor {
  std::string name;
  std::string dtype;
  std::vector<Index> shape;
  std::string start{};  // Of its bytes; the rest are zeros.
};

void write_safetensors_seed(const fs::path& folder, const std::vector<SeedTensor>& tensors) {
  Json header{{"__metadata__", {{"format", "pt"}}}};
  std::string data;
  for (auto [name, dtype, shape, start] : tensors) {
    const Index width = dtype.ends_with("32") ? 4 : dtype.ends_with("16") ? 2 : 1;
    start.resize(std::ranges::fold_left(shape, width, std::multiplies()));
    header[name] = {{"dtype", dtype},
                    {"shape", shape},
                    {"data_offsets", {data.size(), data.size() + start.size()}}};
    data += start;
  }
  std::string bytes;
  append_bytes<Index>(bytes, std::ssize(header.dump()));
  write_file(folder / tensors[0].name, bytes + header.dump() + data);
}

void write_safetensors_seeds(const fs::path& folder) {
  const std::vector<std::vector<SeedTensor>> seeds{
      {{"a", "BF16", {2, 4}}},
      {{"w", "F8_E4M3", {2, 3, 4}}, {"w_scale_inv", "F16", {2, 2, 2}}},
      {{"w_blocks", "U8", {2, 1, 16}}, {"w_scales", "U8", {2, 1}}},
      {{"g.qweight", "I32", {4, 32}},
       {"g.qzeros", "I32", {1, 4}},
       {"g.scales", "F16", {1, 32}},
       {"g.g_idx", "I32", {32}}},
      {{"awq.qweight", "I32", {32, 4}},
       {"awq.qzeros", "I32", {1, 4}},
       {"awq.scales", "F16", {1, 32}}},
      {{"c.weight_packed", "I32", {8, 4}},
       {"c.weight_scale", "F16", {8, 1}},
       {"c.weight_zero_point", "I32", {1, 1}},
       {"c.weight_shape", "I32", {2}, {8, 0, 0, 0, 32}}},
      {{"b.weight", "I8", {2, 32}}, {"b.weight_scale", "F32", {2, 1}}},
      {{"e.trellis", "I16", {8, 8, 16}}, {"e.suh", "F16", {128}}, {"e.svh", "F16", {128}}}};
  for (const auto& seed : seeds) write_safetensors_seed(folder, seed);
}

void read_safetensors_file(const fs::path& file) {
  const std::vector<SafeTensor> stored = read_safetensors(file);
  // What config.json would say.
  const bool is_awq = !stored.empty() && stored[0].name.starts_with("awq");
  const Packing packing{
      is_awq ? Container::kAwq : Container::kGptq, {2, 2}, stored.size() % 2 == 0};
  for (const Tensor& tensor : unpack_modules(stored, packing)) read_values(tensor);
}

void write_imatrix_seeds(const fs::path& folder) {
  const Imatrix imatrix{
      .entries = {{"up.weight", {{1, 2}, {8}}}, {"exps.weight", {{1, 2, 3, 4}, {8, 0}}}},
      .datasets = {"text"},
      .chunk_count = 2};
  write_imatrix(folder / "seed.gguf", imatrix, ImatrixForm::kGguf);
  write_imatrix(folder / "seed.dat", imatrix, ImatrixForm::kLegacy);
}

void read_imatrix_file(const fs::path& file) {
  Imatrix imatrix = read_imatrix(file);
  imatrix.merge(Imatrix(imatrix));
  for (const auto& [name, entry] : imatrix.entries) entry.importance();
}

void write_tokenizer_seeds(const fs::path& folder) {
  write_file(folder / "bytes.json", R"({"normalizer":{"type":"NFC"},
    "added_tokens":[{"id":3,"content":"<s>","special":true,"lstrip":true,"normalized":false}],
    "pre_tokenizer":{"type":"Sequence","pretokenizers":[{"type":"Digits","individual_digits":true},
      {"type":"ByteLevel","add_prefix_space":false,"use_regex":true}]},
    "model":{"type":"BPE","vocab":{"t":0,"h":1,"th":2},"merges":[["t","h"]]}})");
  write_file(folder / "pieces.json", R"({
    "pre_tokenizer":{"type":"Metaspace","replacement":"\u2581","prepend_scheme":"first"},
    "post_processor":{"type":"TemplateProcessing","special_tokens":{"<s>":{"ids":[0]}},
      "single":[{"SpecialToken":{"id":"<s>"}},{"Sequence":{"id":"A"}}]},
    "model":{"type":"BPE","byte_fallback":true,"unk_token":"<s>",
      "vocab":{"<s>":0,"t":1,"h":2,"th":3,"<0x0A>":4},"merges":["t h"]}})");
}

void write_sentence_piece_seeds(const fs::path& folder) {
  std::string bytes;
  protozero::pbf_writer model(bytes);
  const TokenizerSpec spec = read_tokenizer_keys(small_tokenizer(false));
  for (Token id = 0; id < spec.size(); ++id) {
    protozero::pbf_writer piece(model, 1);
    piece.add_string(1, spec.tokens[id]);
    piece.add_float(2, static_cast<float>(-id));
    piece.add_enum(3, static_cast<int>(spec.types[id]));
  }
  {
    protozero::pbf_writer trainer(model, 2);
    trainer.add_enum(3, 2);      // BPE.
    trainer.add_bool(35, true);  // With byte fallback.
  }
  protozero::pbf_writer(model, 3).add_bool(4, false);  // Spaces are kept.
  write_file(folder / "seed.model", bytes);
}

void read_tokenizer_file(const fs::path& file) {
  Metadata metadata;
  import_tokenizer(file.parent_path(), 0, metadata);
  use_tokenizer(metadata);
}

void write_template_seeds(const fs::path& folder) {
  write_file(folder / "turns.jinja", R"({{- bos_token }}{# note #}
    {%- set ns = namespace(seen=false, n=0) -%}
    {%- for m in messages[::-1] if m['role'] != 'tool' and m.content is string -%}
      {%- if loop.first or not ns.seen %}{% set ns.n = ns.n + loop.index0 * 2 // 1 % 7 %}
      {%- elif m.role in ('user', "x") %}{% continue %}{% else %}{% break %}{% endif -%}
      {{ m.content.split('</think>')[-1].lstrip('\n').replace('a', 'b') | trim ~ eos_token }}
    {%- else %}{{ raise_exception('empty') }}{% endfor %}
    {{ 'assistant' if add_generation_prompt else strftime_now('%d %b') }})");
  write_file(folder / "filters.jinja", R"({% macro show(x, width=2) %}{{ x | tojson(indent=width) }}
    {% endmacro %}{{ show({'a': [1, 2.5, none]}) | indent(3) }}{% filter upper %}a{% endfilter %}
    {{ messages | selectattr('role', 'equalto', 'user') | map(attribute='content') | join(', ') }}
    {{ range(1, 9, 2) | reverse | list | sort | unique | sum }}{{ '%s %d' | format('a', 2 ** 3) }}
    {% for k, v in dict(a=1) | dictsort %}{{ k * 3 }}{{ v | float | round(1) | int }}{% endfor %}
    {% set text %}{{ missing | default('x') | length }}{% endset %}{{ text[1:].startswith('x') }})");
}

void read_template_file(const fs::path& file) {
  static const Tokenizer tokenizer(small_tokenizer(true));
  Metadata metadata;
  metadata.set(kChatTemplateKey, read_file(file, 1 << 20));
  const std::array<ChatMessage, 3> chat{
      {{"system", "Be brief."}, {"user", std::string(kSampleText)}, {"assistant", "a</think>b"}}};
  if (const auto parsed = ChatTemplate::from(metadata, tokenizer)) parsed->render(chat, true);
}

}  // namespace

std::span<const FuzzedParser> fuzzed_parsers() {
  static constexpr std::array<FuzzedParser, 6> kAll{{
      {"gguf", "model.gguf", write_gguf_seeds, read_gguf_file},
      {"safetensors", "model.safetensors", write_safetensors_seeds, read_safetensors_file},
      {"imatrix", "imatrix", write_imatrix_seeds, read_imatrix_file},
      {"tokenizer", "tokenizer.json", write_tokenizer_seeds, read_tokenizer_file},
      {"sentencepiece", "tokenizer.model", write_sentence_piece_seeds, read_tokenizer_file},
      {"template", "chat_template.jinja", write_template_seeds, read_template_file},
  }};
  return kAll;
}

}  // namespace bitmill
