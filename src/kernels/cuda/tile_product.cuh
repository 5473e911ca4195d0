#pragma once

#include "kernels/cuda/encode.cuh"
#include "kernels/cuda/finish.cuh"
#include "kernels/cuda/unpack.cuh"
#include "kernels/cuda/weight_stream.cuh"

// More than a few tokens, in three phases: encode the input once for all teams; multiply, 256 rows
// by a tile of tokens at a time; add up the partial sums, always in the same order.
namespace bitmill::cuda {

#ifndef BITMILL_WARPGROUP_PRODUCT
// sums (16 x Tokens) += weights (16 x 128) times 16 slices of an image.
template <int Tokens>
BITMILL_DEVICE void multiply_slices(float (&sums)[Tokens / 2], Fragments& weights,
                                    const std::byte* slices) {
  const int lane = thread_index() % kLanes;
  slices += (lane / 8 % 2 * Tokens + lane / 16 * 8 + lane % 8) * kSliceBytes;
  BITMILL_UNROLL
  for (int k = 0; k < 8; ++k) {
    BITMILL_UNROLL
    for (int token = 0; token < Tokens; token += 16) {
      Pair x[4];
      load_fragments(x, slices + (2 * k * Tokens + token) * kSliceBytes);
      multiply_fragments(sums + token / 2, weights + 4 * k, x[0], x[1]);
      multiply_fragments(sums + token / 2 + 4, weights + 4 * k, x[2], x[3]);
    }
  }
}

template <int Tokens>
BITMILL_DEVICE void finish_slices(float (& /*sums*/)[Tokens / 2]) {}
#endif

BITMILL_DEVICE void encode_tiles(Team& team, const Products& step) {
  each_share(team, step.encoding, step.input.tokens, step.blocks.value, [&](const Crew& crew) {
    encode_image(team, crew, step.input, in_global(step.image.place_of(crew.token)),
                 step.image.tile_tokens);
  });
}

// Teams take tiles in order, so no two pairs of them have the same sum. A row for each token.
BITMILL_DEVICE float* partial_sums(const Products& step, int tile, int team) {
  return in_global(step.partial_sums) + Index{tile + team} * step.image.tile_tokens * kUnitRows;
}

// The blocks of the image that a team's items need, through a few stages of shared memory.
template <int Tokens>
class ImageStream {
  static constexpr int kBytes = image_block_bytes(Tokens);

 public:
  BITMILL_DEVICE ImageStream(Team& team, const Products& step, int first_item)
      : team_(team), step_(step), stages_(step.stages), item_(first_item) {
    team.await();
    if (team.warp >= stages_) return;
    Arrival::order_copies();
    fetch(item_ + team.warp, team.warp);
  }

  BITMILL_DEVICE const std::byte* take() {
    Team::control().stage_arrivals[stage_].wait(team_.stage_parities >> stage_ & 1);
    team_.stage_parities ^= 1U << stage_;
    return Team::scratch() + stage_ * kBytes;
  }

  // The last warp to leave a stage refills it, so none waits for another.
  BITMILL_DEVICE void release() {
    if (is_last_of<kWarps>(&Team::control().stage_users[stage_])) fetch(item_ + stages_, stage_);
    ++item_;
    stage_ = stage_ + 1 == stages_ ? 0 : stage_ + 1;
  }

 private:
  BITMILL_DEVICE void fetch(int item, int stage) const {
    const int block = item - step_.unit_items.into(item) * step_.unit_items.value;
    Team::control().stage_arrivals[stage].copy(
        Team::scratch() + stage * kBytes, step_.image.data + Index{block} * kBytes, kBytes,
        /*read_once=*/false, item < Items::of_team(step_).end);
  }

  Team& team_;
  const Products& step_;
  int stages_;
  int item_;
  int stage_ = 0;
};

template <int Tokens>
BITMILL_DEVICE void multiply_tiles(Team& team, const Products& step, WeightStream& stream) {
  Items items = Items::of_team(step);
  ImageStream<Tokens> image(team, step, items.first);
  while (items.first < items.end) {
    const Run run(step, items, team.warp);
    const Operand& operand = step.operands[run.operand];
    items.first += run.count;
    float sums[Tokens / 2] = {};
    stream.each_tile(
        run,
        [&](auto unpacker, const std::byte* tile) BITMILL_LAMBDA {
          Fragments weights[2];
          unpacker.unpack(operand.decoding, tile, 0, team.lane, weights[0]);
          const std::byte* slices = image.take();
          multiply_slices<Tokens>(sums, weights[0], slices);
          // The widest tile leaves no registers to unpack the second half meanwhile.
          if constexpr (Tokens > 64) finish_slices<Tokens>(sums);
          unpacker.unpack(operand.decoding, tile, 1, team.lane, weights[1]);
          multiply_slices<Tokens>(sums, weights[1], slices + image_block_bytes(Tokens) / 2);
        },
        [&]() BITMILL_LAMBDA {
          finish_slices<Tokens>(sums);
          image.release();
        });
    float* out = partial_sums(step, run.sums, team_index()) + team.lane % 4 * 2 * kUnitRows +
                 team.warp * kStripRows + team.lane / 4 * 2;
    BITMILL_UNROLL
    for (int i = 0; i < Tokens / 4; ++i) {
      const float* four = sums + i / 2 * 4;
      store_pack(out + (i / 2 * 8 + i % 2) * kUnitRows,
                 Pack<float, 2>{{four[i % 2], four[i % 2 + 2]}});
    }
  }
}

// A lane's share of a unit's results for one token: two runs of four rows.
class UnitResults {
 public:
  BITMILL_DEVICE UnitResults(const Products& step, Place place, int token, int lane)
      : step_(step), unit_(place.unit), token_(token), lane_(lane) {}

  BITMILL_DEVICE void write(int operand_index) const {
    const Operand& operand = step_.operands[operand_index];
    const Finish finish = operand.finish;
    float* out = operand.out[token_];
    const int rows = operand.rows;
    float old[8] = {};
    if (needs_old_value(finish)) load(out, rows, old);
    float values[8];
    total(operand_index, values);
    float gates[8] = {1, 1, 1, 1, 1, 1, 1, 1};
    if (step_.gated) total(1, gates);
    BITMILL_UNROLL
    for (int i = 0; i < 8; ++i) values[i] = finished(finish, values[i], old[i]) * gates[i];
    BITMILL_UNROLL
    for (int i = 0; i < 8; i += 4) {
      if (is_whole(out, i, rows)) {
        store_pack(in_global(out) + row(i),
                   Pack<float, 4>{{values[i], values[i + 1], values[i + 2], values[i + 3]}});
        continue;
      }
      BITMILL_UNROLL
      for (int j = 0; j < 4; ++j) {
        if (row(i + j) < rows) out[row(i + j)] = values[i + j];
      }
    }
  }

 private:
  BITMILL_DEVICE int place(int i) const { return i / 4 * 4 * kLanes + 4 * lane_ + i % 4; }
  BITMILL_DEVICE int row(int i) const { return unit_ * kUnitRows + place(i); }
  BITMILL_DEVICE bool is_whole(const float* first, int i, int rows) const {
    return row(i) + 4 <= rows && reinterpret_cast<std::uintptr_t>(first) % 16 == 0;
  }

  BITMILL_DEVICE void load(const float* first, int rows, float (&values)[8]) const {
    BITMILL_UNROLL
    for (int i = 0; i < 8; i += 4) {
      if (is_whole(first, i, rows)) {
        const auto four = load_pack<4>(in_global(first) + row(i));
        BITMILL_UNROLL
        for (int j = 0; j < 4; ++j) values[i + j] = four[j];
        continue;
      }
      BITMILL_UNROLL
      for (int j = 0; j < 4; ++j) {
        if (row(i + j) < rows) values[i + j] = first[row(i + j)];
      }
    }
  }

  // With the rows' factors and biases.
  BITMILL_DEVICE void total(int operand_index, float (&values)[8]) const {
    const Operand& operand = step_.operands[operand_index];
    const int start = operand_index == 0 ? 0 : step_.operands[operand_index - 1].end;
    float factors[8] = {1, 1, 1, 1, 1, 1, 1, 1};
    float biases[8] = {};
    if (operand.row_factors != nullptr) load(operand.row_factors, operand.rows, factors);
    if (operand.bias != nullptr) load(operand.bias, operand.rows, biases);
    const float* first = reinterpret_cast<const float*>(operand.tiles) +
                         (Index{token_} * (operand.end - start) + unit_) * kUnitRows;
    int parts = 1;
    if (step_.kind == Kind::kTileProduct) {
      const int tile = (start + unit_) * step_.token_tiles.value + token_ / step_.image.tile_tokens;
      const int team = step_.team_items.into(tile * step_.blocks.value);
      parts += step_.team_items.into((tile + 1) * step_.blocks.value - 1) - team;
      first =
          partial_sums(step_, tile, team) + (token_ & (step_.image.tile_tokens - 1)) * kUnitRows;
    }
    const int stride = step_.image.tile_tokens * kUnitRows;
    float sums[8] = {};
    // As many at once as a square matrix has.
    constexpr int kParts = 9;
    for (; parts > 0; parts -= kParts, first += kParts * stride) {
      Pack<float, 4> packs[kParts][2] = {};
      BITMILL_UNROLL
      for (int i = 0; i < kParts; ++i) {
        if (i >= parts) break;
        packs[i][0] = load_pack<4>(in_global(first) + i * stride + place(0));
        packs[i][1] = load_pack<4>(in_global(first) + i * stride + place(4));
      }
      BITMILL_UNROLL
      for (int i = 0; i < kParts; ++i) {
        if (i >= parts) break;
        BITMILL_UNROLL
        for (int j = 0; j < 8; ++j) sums[j] += packs[i][j / 4][j % 4];
      }
    }
    BITMILL_UNROLL
    for (int i = 0; i < 8; ++i) values[i] = sums[i] * factors[i] + biases[i];
  }

  const Products& step_;
  int unit_;
  int token_;
  int lane_;
};

BITMILL_DEVICE void finish_units(Team& team, const Products& step) {
  team.await();
  each_share(team, step.finishing, step.input.tokens, step.units, [&](const Crew& crew) {
    if (crew.token >= step.input.tokens) return;
    for (int unit = crew.first_block + crew.member; unit < crew.end_block; unit += crew.warps) {
      const Place place = place_of(step, unit);
      UnitResults(step, place, crew.token, team.lane).write(place.operand);
    }
  });
}

// The first two phases.
BITMILL_DEVICE void start_tile_product(Team& team, const Products& step, WeightStream& stream) {
  if (!step.is_encoded) {
    encode_tiles(team, step);
    team.await();  // In a team that had nothing to encode.
    team.arrive();
  }
  team.forget_derived_values();
  switch (from_first_lane(step.image.tile_tokens)) {
    case 16:
      multiply_tiles<16>(team, step, stream);
      break;
    case 32:
      multiply_tiles<32>(team, step, stream);
      break;
#ifdef BITMILL_WARPGROUP_PRODUCT
    case 128:
      multiply_tiles<128>(team, step, stream);
      break;
#endif
    default:
      multiply_tiles<64>(team, step, stream);
  }
  team.arrive();
  stream.find_next_run();
  team.forget_derived_values();
}

}  // namespace bitmill::cuda
