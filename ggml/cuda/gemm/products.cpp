#include "ggml/cuda/gemm/products.h"

#include <algorithm>
#include <bit>
#include <utility>

#include "base/numeric.h"

namespace kerf::cuda {
namespace {

constexpr uint64_t kUnpackBytes = 128 << 20;

// Room for partial sums: twice what the card's registers hold, or less for small products. It never shrinks as the
// tokens grow, which the sizing of scratch relies on.
int64_t partial_floats(const Device& device, const DenseProducts& products, int units) {
    int64_t rows = 0;
    for (const GemmPart& part : products.parts) rows += round_up(part.matrix.rows, 8 * kWarpRows);
    const int64_t registers = int64_t{device.multiprocessors} * 8 * kWarpRows * kMostGemmTokens;
    return 2 * std::min(registers, rows * round_up(products.tokens, 16) * units);
}

void run_gemm(Pass& pass, const DenseProducts& products, const Operand& x) {
    const ScratchScope scope(pass);
    const Device& device = pass.device();
    std::vector<Format> formats;
    formats.reserve(products.parts.size());
    for (const GemmPart& part : products.parts) formats.push_back(part.matrix.format);
    // Blocks take equal numbers of tokens, as near to the most that fit as that allows.
    const int most = fit_gemm_block(device, {formats, x.int8, products.tokens}).tokens;
    GemmArgs args{
        .block = fit_gemm_block(device, {formats, x.int8, ceil_div(products.tokens, ceil_div(products.tokens, most))}),
        .tokens = products.tokens,
        .x = x,
        .residual = products.residual,
        .paired = products.pair.has_value(),
        .pair = products.pair.value_or(Gating{})};
    args.token_blocks = ceil_div(args.tokens, args.block.tokens);
    for (const GemmPart& part : products.parts) {
        args.parts[args.part_count++] = {part.matrix, part.out, args.row_blocks};
        if (!args.paired || args.part_count == 1) args.row_blocks += row_blocks(part.matrix, args.block, args.paired);
    }
    const int64_t room = partial_floats(device, products, x.units);
    args.partials = pass.scratch<float>(room);
    args.grid = plan_gemm_grid(device, args.block, args.row_blocks * args.token_blocks, x.units, room);
    launch_gemm(pass.stream, args);
}

// The matrix is unpacked a slab at a time.
void multiply_with_cublas(Pass& pass, const Matrix& matrix, const Operand& x, int tokens, float* out) {
    const ScratchScope scope(pass);
    const uint64_t tile_values = uint64_t{kTileRows} * matrix.cols();
    const auto most = static_cast<int>(std::clamp<uint64_t>(kUnpackBytes / (2 * tile_values), 1, 32768));
    const int tiles = matrix.tile_count(), slab = ceil_div(tiles, ceil_div(tiles, most));
    auto* unpacked = pass.scratch<uint16_t>(slab * tile_values);
    for (int first = 0; first < tiles && !pass.stream.dry; first += slab) {
        launch_unpack(pass.stream, matrix, first, std::min(slab, tiles - first), unpacked);
        const int row = first * kTileRows;
        pass.cublas->multiply({.w = unpacked,
                               .x = x.values,
                               .out = out + row,
                               .rows = std::min(slab * kTileRows, matrix.rows - row),
                               .cols = matrix.cols(),
                               .tokens = tokens,
                               .x_stride = x.units * kUnitCols,
                               .out_stride = matrix.rows});
    }
}

void run_cublas(Pass& pass, const DenseProducts& products, const Operand& x) {
    ProductEpilogue epilogue{.pair = products.pair.value_or(Gating{}),
                             .token_scales = x.scales,
                             .residual = products.residual,
                             .tokens = products.tokens};
    for (size_t i = 0; i < products.parts.size(); ++i) {
        const GemmPart& part = products.parts[i];
        const bool second = products.pair && i == 1;
        epilogue.matrices[second] = part.matrix;
        epilogue.products[second] =
            second ? pass.scratch<float>(int64_t{products.tokens} * part.matrix.rows) : part.out;
        multiply_with_cublas(pass, part.matrix, x, products.tokens, epilogue.products[second]);
        if (!products.pair || second) launch_product_epilogue(pass.stream, epilogue);
    }
}

// cuBLAS needs a kernel before it and one after, which a matrix with few rows or short ones does not repay.
bool suits_cublas(const Matrix& matrix) { return matrix.rows >= 512 && matrix.cols() >= 1024; }

// Of parts that share an operand.
void multiply_together(Pass& pass, DenseProducts products, bool int8) {
    const ScratchScope scope(pass);
    const std::vector<GemmPart> all = std::exchange(products.parts, {});
    const Operand x = make_operand(pass, {products.input, all[0].matrix}, products.tokens, all[0].matrix.cols(), int8);
    if (products.apart) {
        for (const GemmPart& part : all) {
            products.parts = {part};
            run_gemm(pass, products, x);
        }
        return;
    }
    const bool may_use_cublas = !int8 && pass.has_cublas && products.tokens >= cublas_tokens(pass.device());
    DenseProducts by_cublas = products;
    for (const GemmPart& part : all)
        (may_use_cublas && suits_cublas(part.matrix) ? by_cublas : products).parts.push_back(part);
    if (!products.parts.empty()) run_gemm(pass, products, x);
    run_cublas(pass, by_cublas, x);
}

}  // namespace

int cublas_tokens(const Device& device) {
    // Only the data-centre cards since Hopper have tensor-core instructions that outrun mma.sync.
    return device.architecture == 90 || device.architecture / 10 == 10 ? 4 * kMostGemmTokens + 1 : INT32_MAX;
}

bool rounds_to_int8(const Device& device, const Format& format, int tokens) {
    return device.int8_activations && tokens > kMostUnroundedTokens && has_int8_gemm(format);
}

Input with_simple_prologue(Pass& pass, const Input& input, int tokens, bool heads_allowed) {
    // A norm over the whole row is applied to the results, so the gating must be linear in the value.
    const int size = input.norm.size;
    const bool whole_row = size == input.width && (!input.gate || input.gating.kind != Gating::clamped_swiglu);
    const bool heads = heads_allowed && size < input.width && size >= 8 && size <= kSegmentCols &&
                       std::has_single_bit(static_cast<unsigned>(size));
    // A GeGLU is normally an epilogue, so the prologue, which every GEMV inlines, does not carry its code.
    const bool known_gate = !input.gate || input.gating.kind != Gating::geglu;
    if (known_gate && (!input.norm.gain || whole_row || heads)) return input;
    auto* evaluated = pass.scratch<float>(static_cast<uint64_t>(tokens) * input.width);
    launch_evaluate(pass.stream, input, tokens, evaluated);
    return {evaluated, input.width};
}

Operand make_operand(Pass& pass, const OperandSource& source, int rows, int cols, bool int8) {
    Operand operand{.scales = pass.scratch<float>(rows), .units = ceil_div(cols, kUnitCols), .int8 = int8};
    operand.values = pass.scratch<uint8_t>(int64_t{rows} * operand.row_bytes());
    launch_make_operand(pass.stream, source, rows, operand);
    return operand;
}

int row_blocks(const Matrix& matrix, const GemmBlock& block, bool paired) {
    return ceil_div(matrix.tile_count(), paired ? block.warps : 2 * block.warps);
}

void launch_gemm(const Stream& stream, const GemmArgs& args) {
    args.x.int8 ? launch_int8_gemm(stream, args) : launch_f16_gemm(stream, args);
    if (args.grid.split_blocks) launch_split_k_reduction(stream, args);
}

void multiply(Pass& pass, DenseProducts products) {
    const auto reordered = [](const GemmPart& part) { return part.matrix.order != nullptr; };
    const auto rounds = [&](const GemmPart& part) {
        return products.may_round && rounds_to_int8(pass.device(), part.matrix.format, products.tokens);
    };
    const bool any_order = std::ranges::any_of(products.parts, reordered);
    products.input = with_simple_prologue(pass, products.input, products.tokens, !any_order);

    if (products.pair && (any_order || products.parts[0].matrix.format != products.parts[1].matrix.format)) {
        const Gating gating = *std::exchange(products.pair, std::nullopt);
        const int rows = products.parts[0].matrix.rows;
        float *const gate = products.parts[0].out, *const value = pass.scratch<float>(int64_t{products.tokens} * rows);
        products.parts[1].out = value;
        multiply(pass, products);
        return launch_evaluate(pass.stream, {value, rows, {}, gate, gating}, products.tokens, gate);
    }

    std::vector<GemmPart> left = std::move(products.parts);
    while (!left.empty()) {
        const GemmPart first = left[0];
        const auto shares_operand = [&](const GemmPart& part) {
            return part.matrix.order == first.matrix.order && rounds(part) == rounds(first);
        };
        products.parts.clear();
        std::ranges::copy_if(left, std::back_inserter(products.parts), shares_operand);
        std::erase_if(left, shares_operand);
        multiply_together(pass, products, rounds(first));
    }
}

}  // namespace kerf::cuda
