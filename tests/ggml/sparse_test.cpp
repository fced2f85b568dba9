// Sparse attention: the choice of blocks against its formula, and attention over given blocks against the scalar
// kernel.
#include <algorithm>
#include <numeric>
#include <utility>

#include "base/numeric.h"
#include "ggml/scalar/kernels.h"
#include "tests/ggml/backends.h"
#include "tests/ggml/random_weights.h"

namespace kerf::test {
namespace {

TEST(KeyBlocks, ATokenSeesItsChosenBlocksAndThenItsUnfinishedOne) {
    const KeyBlocks blocks{.size = 4, .chosen = 2, .first = 1};
    const auto seen = [&](int position, std::vector<float> selected) {
        std::vector<int> positions(blocks.seen(position));
        for (int i = 0; i < std::ssize(positions); ++i)
            positions[i] = blocks.seen_position(position, selected.data(), i);
        return positions;
    };
    EXPECT_EQ(seen(3, {}), (std::vector{1, 2, 3}));
    EXPECT_EQ(seen(5, {0}), (std::vector{1, 2, 3, 4, 5}));
    EXPECT_EQ(seen(12, {0, 1}), (std::vector{1, 2, 3, 4, 5, 6, 7, 8}));  // it ends a block, and does not see itself
    EXPECT_EQ(seen(19, {1, 3}), (std::vector{5, 6, 7, 8, 13, 14, 15, 16, 17, 18, 19}));
    EXPECT_EQ(blocks.most_seen(), blocks.seen(19));
}

// An indexer over one sequence, with positions on three axes as in an image.
class Indexing {
public:
    Indexing(KeyBlocks blocks, int heads, int dim, int tokens) : heads_(heads), dim_(dim), tokens_(tokens) {
        scoring_ = {blocks, random_.norm(dim), random_.norm(dim), {random_.constant(dim / 4, 0.3F)}};
        for (int pair = 0; pair < dim / 4; ++pair) scoring_.rotary.axes.push_back(pair % 3);
        q_ = random_.normals(static_cast<size_t>(tokens) * heads * dim);
        k_ = random_.normals(static_cast<size_t>(tokens) * dim);
        for (int token = tokens - 2; token >= 0; token -= kBlankEvery)
            std::fill_n(&q_[token * heads * dim], heads * dim, 0.0F);
        for (int page = ceil_div(tokens, kPageTokens); page > 0; --page) pages_.push_back(page - 1);
        const std::vector<float> gain = scoring_.k_norm.gain->read();
        keys_.resize(static_cast<size_t>(tokens) / blocks.size * dim);
        for (int block = 0; block < tokens / blocks.size; ++block) {
            for (int token = blocks.start(block); token <= blocks.last(block); ++token)
                for (int i = 0; i < dim; ++i)
                    keys_[block * dim + i] += k_[token * dim + i] / static_cast<float>(blocks.size);
            prepare(&keys_[block * dim], gain, blocks.start(block));
        }
    }

    // The steps take the last tokens. Those before them are only stored, by another program whose state is moved over.
    void check(const Device& device, const std::vector<int>& steps) {
        int start = tokens_ - std::accumulate(steps.begin(), steps.end(), 0);
        Graph graph;
        const Tensor k = input(graph, dim_), q = input(graph, heads_ * dim_);
        const Tensor selected = output(select_blocks(q, k, scoring_));
        const std::unique_ptr<Program> program = load(graph, device, std::ranges::max(steps));
        if (start > 0) take_over(*program, device, start);
        for (const int length : steps) {
            program->write(q.id, std::span(q_).subspan(start * q.width(), length * q.width()));
            run(*program, k, start, length);
            std::vector<float> got(static_cast<size_t>(length) * selected.width());
            program->read(selected.id, got);
            for (int i = 0; i < length; ++i, ++start)
                expect_the_best(start, std::span(got).subspan(i * selected.width(), scoring_.blocks.taken(start)),
                                device);
        }
    }

private:
    static constexpr int kBlankEvery = 7;  // of the queries, which then score every block 0

    static Position place(int token) { return {token / 2, token % 11, token % 5}; }

    void prepare(float* head, const std::vector<float>& gain, int token) const {
        scalar::rms_norm(head, gain.data(), dim_, scoring_.k_norm.eps, head);
        scalar::rope(head, scoring_.rotary, scoring_.rotary.frequencies->read().data(), place(token));
    }

    std::unique_ptr<Program> load(const Graph& graph, const Device& device, int tokens) const {
        std::unique_ptr<Program> program =
            compile(graph, device,
                    {.tokens = tokens, .slots = 2, .context = tokens_, .pages = static_cast<int>(pages_.size())});
        program->load({});
        return program;
    }

    void run(Program& program, Tensor k, int start, int length) const {
        Step step{{{.slot = 1, .start = start, .length = length, .outputs = 1, .pages = pages_}},
                  std::vector<int>(length)};
        for (int token = start; token < start + length; ++token) step.positions.push_back(place(token));
        program.write(k.id, std::span(k_).subspan(start * dim_, length * dim_));
        program.run(step);
    }

    void take_over(Program& target, const Device& device, int tokens) const {
        Graph graph;
        const Tensor k = input(graph, dim_);
        append_blocks(k, scoring_);
        const std::unique_ptr<Program> source = load(graph, device, tokens);
        run(*source, k, 0, tokens);
        const auto move = [&](StateOf owner, int index) {
            std::vector<uint8_t> state(source->state_bytes(owner));
            source->read_state(owner, index, state);
            target.write_state(owner, index, state);
        };
        move(StateOf::slot, 1);
        for (const int page : pages_) move(StateOf::page, page);
    }

    void expect_the_best(int token, std::span<const float> got, const Device& device) {
        const std::vector<float> gain = scoring_.q_norm.gain->read();
        std::vector<float> scores(scoring_.blocks.complete(token));
        for (int head = 0; head < heads_; ++head) {
            std::vector<float> query(dim_);
            std::copy_n(&q_[(token * heads_ + head) * dim_], dim_, query.begin());
            prepare(query.data(), gain, token);
            for (size_t block = 0; block < scores.size(); ++block)
                scores[block] += std::max(scalar::dot(query.data(), &keys_[block * dim_], dim_), 0.0F);
        }
        const bool is_blank = (tokens_ - 2 - token) % kBlankEvery == 0;
        float least = INFINITY, previous = -1;
        for (const float block : got) {
            ASSERT_TRUE(block > previous && block < static_cast<float>(scores.size()))
                << "token " << token << ": " << block;
            ASSERT_TRUE(!is_blank || block == previous + 1)
                << "token " << token << " has only ties, and chose " << block;
            least = std::min(least, std::exchange(scores[static_cast<size_t>(previous = block)], 0));
        }
        // Each head's product spreads by sqrt(dim), and f16 operands move it by 0.05% of that.
        const double slack = (device.kind == Device::scalar ? 1e-5 : 4e-3) * std::sqrt(heads_ * dim_);
        if (!scores.empty()) {
            ASSERT_LE(std::ranges::max(scores), least + slack) << "token " << token;
        }
    }

    Random random_{3};
    int heads_, dim_, tokens_;
    BlockScoring scoring_;
    std::vector<float> q_, k_, keys_;
    std::vector<int> pages_;
};

// They end inside blocks and inside pages.
const std::vector<int> kSteps = {1, 1, 1, 70, 1, 5, 2, 141, 1, 1, 1, 1, 35, 8, 1};
const int kTokens = std::accumulate(kSteps.begin(), kSteps.end(), 0);

TEST_P(EveryBackend, TheIndexerChoosesTheBestCompleteBlocksInAnySteps) {
    for (const auto& [size, chosen, heads, dim] :
         {std::array{4, 9, 4, 128}, {1, 33, 1, 20}, {2, 5, 3, 72}, {16, 3, 16, 256}}) {
        SCOPED_TRACE(testing::Message() << "blocks of " << size);
        Indexing({.size = size, .chosen = chosen}, heads, dim, kTokens).check(device(), kSteps);
    }
}

// On a GPU the scores then outgrow the registers, and the long step goes in two batches.
TEST_P(EveryBackend, TheIndexerChoosesAmongTensOfThousandsOfBlocks) {
    const std::vector<int> steps = {1, device().kind == Device::cuda ? 230 : 3, 1};
    Indexing({.size = 1, .chosen = 1500}, 1, 12, 41'003).check(device(), steps);
    Indexing({.size = 4, .chosen = 512}, 2, 12, 20'002).check(device(), {1, 1, 5});
}

struct SparseCase {
    AttentionShape shape;
    KeyBlocks blocks;
};

// Three sequences, each with its own random choices, share every step.
std::vector<float> attend_sparsely(const Device& device, const SparseCase& tried, CacheType cache) {
    const std::vector<std::array<int, 3>> steps = {{1, 1, 1}, {150, 3, 0}, {1, 1, 0}, {2, 0, 5},
                                                   {1, 0, 0}, {9, 40, 1},  {1, 1, 1}};
    const auto& [shape, blocks] = tried;
    Random random(4);
    Graph graph;
    const Tensor q = input(graph, shape.heads * shape.head_dim), k = input(graph, shape.kv_heads * shape.head_dim);
    const Tensor v = input(graph, k.width()), selected = input(graph, blocks.chosen);
    const Tensor out = output(restricted(attention(q, k, v, shape), selected, blocks));
    Runner runner(graph, device, {.tokens = 160, .outputs = 160, .slots = 3, .context = 192, .cache = cache});
    std::vector<float> all;
    std::array<int, 3> positions{};
    for (const std::array<int, 3>& lengths : steps) {
        std::vector<Runner::Feed> feeds;
        std::vector<float> choices;
        for (const int slot : {2, 0, 1}) {
            if (lengths[slot]) feeds.push_back({slot, lengths[slot]});
            for (int i = 0; i < lengths[slot]; ++i, ++positions[slot]) {
                std::vector<float> own(blocks.complete(positions[slot]));
                std::iota(own.begin(), own.end(), 0.0F);
                while (std::ssize(own) > blocks.chosen)
                    own.erase(own.begin() + random.between(0, static_cast<int>(own.size()) - 1));
                own.resize(blocks.chosen, NAN);
                choices.insert(choices.end(), own.begin(), own.end());
            }
        }
        const size_t tokens = choices.size() / blocks.chosen;
        const std::vector<float> qs = random.normals(tokens * q.width()), ks = random.normals(tokens * k.width()),
                                 vs = random.normals(tokens * k.width());
        const std::vector<float> got =
            runner.step(feeds, {{q.id, qs}, {k.id, ks}, {v.id, vs}, {selected.id, choices}}, out);
        all.insert(all.end(), got.begin(), got.end());
    }
    return all;
}

// The tolerances are those of dense attention (sequence_test.cpp).
TEST_P(TunedBackend, SparseAttentionMatchesTheScalarKernel) {
    for (const SparseCase& tried : {SparseCase{{12, 1, 256, 0.0625F}, {.size = 4, .chosen = 35}},
                                    {{6, 2, 100, 0.1F}, {.size = 2, .chosen = 9}},
                                    {{38, 2, 24, 0.2F}, {.size = 16, .chosen = 2}},
                                    {{2, 1, 40, 0.15F}, {.size = 4, .chosen = 38}},
                                    {{1, 1, 64, 0.125F}, {.size = 1, .chosen = 1}}}) {
        const std::vector<float> expected = attend_sparsely(scalar_device(1), tried, CacheType::f16);
        for (const auto& [cache, tolerance] : {std::pair{CacheType::f16, 3e-3}, {CacheType::fp8, 0.12}})
            EXPECT_LT(worst_error(attend_sparsely(device(), tried, cache), expected,
                                  tried.shape.heads * tried.shape.head_dim),
                      tolerance)
                << "heads of " << tried.shape.head_dim;
    }
}

}  // namespace
}  // namespace kerf::test
