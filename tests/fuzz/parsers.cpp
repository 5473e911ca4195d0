#include "fuzz/parsers.h"

#include <array>
#include <protozero/pbf_writer.hpp>

#include "base/mapped_file.h"
#include "containers/bytes.h"
#include "containers/gguf.h"
#include "containers/imatrix.h"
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

void write_safetensors_seeds(const fs::path& folder) {
  const std::array<std::string_view, 3> headers{
      R"({"__metadata__":{"format":"pt"},"a":{"dtype":"BF16","shape":[2,4],"data_offsets":[0,16]}})",
      R"({"w":{"dtype":"F8_E4M3","shape":[2,3,4],"data_offsets":[0,24]},
          "w_scale_inv":{"dtype":"F16","shape":[2,2,2],"data_offsets":[24,40]}})",
      R"({"w_blocks":{"dtype":"U8","shape":[2,1,16],"data_offsets":[0,32]},
          "w_scales":{"dtype":"U8","shape":[2,1],"data_offsets":[32,34]}})"};
  for (const std::string_view header : headers) {
    std::string bytes;
    append_bytes<Index>(bytes, std::ssize(header));
    write_file(folder / std::to_string(header.size()), bytes.append(header).append(40, '0'));
  }
}

void read_safetensors_file(const fs::path& file) {
  for (const Tensor& tensor : unpack_modules(read_safetensors(file), {.block = {2, 2}}))
    read_values(tensor);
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
