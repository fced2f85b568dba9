#include "runtime/constraints/grammar_compiler.h"

#include <xgrammar/compiler.h>
#include <xgrammar/matcher.h>

#include <algorithm>
#include <atomic>
#include <semaphore>

#include "base/error.h"
#include "base/lru_cache.h"
#include "runtime/constraints/vocabulary.h"
#include "runtime/constraints/xgrammar_hooks.h"

namespace kerf {
namespace {

using Clock = std::chrono::steady_clock;

constexpr size_t kCacheBytes = size_t{128} << 20;

// An ambiguous grammar can make every mask slow, and all requests wait for it. So a reply's masks may take this long
// each, and save up to the reserve for slower ones.
constexpr Clock::duration kTimePerMask = std::chrono::milliseconds(50), kTimeInReserve = std::chrono::seconds(5);

// XGrammar reports what is wrong with a grammar as a plain std::runtime_error.
template <class Step>
auto blaming_grammar(const std::string& name, const Step& step) {
    try {
        return step();
    } catch (const Error&) {
        throw;
    } catch (const std::runtime_error& error) {
        throw Error(Status::invalid_argument, "{}: {}", name, error.what());
    }
}

// Leave to compile, for as long as it exists.
class Turn {
public:
    Turn(std::counting_semaphore<>& turns, const std::function<void()>& check) : turns_(turns) {
        constexpr std::chrono::milliseconds kBetweenChecks(5);
        while (!turns_.try_acquire_for(kBetweenChecks))
            if (check) check();
    }
    Turn(const Turn&) = delete;
    Turn& operator=(const Turn&) = delete;
    ~Turn() { turns_.release(); }

private:
    std::counting_semaphore<>& turns_;
};

class GrammarMasks : public TokenMasks {
public:
    GrammarMasks(const xgrammar::CompiledGrammar& compiled, std::string name)
        : matcher_(compiled), name_(std::move(name)), mask_(mask_words(compiled.GetTokenizerInfo().GetVocabSize())) {}

    void accept(int token) override { unmatched_.push_back(token); }

    void fill(std::span<const int> drafts, std::span<uint32_t> masks) noexcept override {
        try {
            if (!failure_) return fill_or_throw(drafts, masks);
        } catch (...) {
            failure_ = std::current_exception();
        }
        std::ranges::fill(masks, UINT32_MAX);
    }

    void check() const override {
        if (failure_) std::rethrow_exception(failure_);
    }

private:
    bool is_stop(int token) const { return std::ranges::count(matcher_.GetStopTokenIds(), token) > 0; }

    void catch_up() {
        for (const int token : unmatched_) {
            if (is_stop(token)) {
                matcher_.Reset();
            } else if (!matcher_.AcceptToken(token)) {
                throw Error(Status::internal, "internal error: token {} breaks the grammar for {}", token, name_);
            }
        }
        unmatched_.clear();
    }

    // The model's vocabulary may be padded, or lack the tokenizer's last tokens.
    void write_mask(std::span<uint32_t> out) {
        int64_t words = std::ssize(mask_);
        DLTensor tensor{.data = mask_.data(),
                        .device = {kDLCPU, 0},
                        .ndim = 1,
                        .dtype = xgrammar::GetBitmaskDLType(),
                        .shape = &words};
        matcher_.FillNextTokenBitmask(&tensor);
        std::fill(std::copy_n(mask_.begin(), std::min(mask_.size(), out.size()), out.begin()), out.end(), 0);
        if (std::ranges::all_of(out, [](uint32_t word) { return word == 0; }))
            throw Error(Status::invalid_argument, "{} leads to a point where the model has no token to go on with",
                        name_);
    }

    void fill_or_throw(std::span<const int> drafts, std::span<uint32_t> masks) {
        const Clock::time_point start = Clock::now();
        const size_t words = masks.size() / (drafts.size() + 1);
        catch_up();
        write_mask(masks.first(words));
        size_t legal = 0;
        while (legal < drafts.size() && !is_stop(drafts[legal]) && matcher_.AcceptToken(drafts[legal]))
            write_mask(masks.subspan(++legal * words, words));
        if (legal > 0) matcher_.Rollback(static_cast<int>(legal));
        // The rest count only after a stop token that does not end the reply, which is then followed by another.
        for (size_t i = legal + 1; i <= drafts.size(); ++i) {
            const std::span<uint32_t> unused = masks.subspan(i * words, words);
            std::ranges::copy(masks.subspan(legal * words, words), unused.begin());
            if (const int stop = drafts[legal]; is_stop(stop) && stop / 32 < std::ssize(unused)) {
                std::ranges::fill(unused, 0);
                unused[stop / 32] = 1U << stop % 32;
            }
        }
        time_left_ =
            std::min(time_left_ + kTimePerMask * static_cast<int>(legal + 1), kTimeInReserve) - (Clock::now() - start);
        if (time_left_ < Clock::duration::zero())
            throw Error(Status::unsupported,
                        "{} can be read in so many ways that following it is too slow; simplify it", name_);
    }

    xgrammar::GrammarMatcher matcher_;
    const std::string name_;
    std::vector<uint32_t> mask_;
    std::vector<int> unmatched_;
    Clock::duration time_left_ = kTimeInReserve;
    std::exception_ptr failure_;
};

}  // namespace

void check_grammar(const std::string& ebnf, const std::string& name) {
    blaming_grammar(name, [&] { return xgrammar::Grammar::FromEBNF(ebnf); });
}

struct GrammarCompiler::State {
    xgrammar::GrammarCompiler prepared() {
        const std::lock_guard lock(mutex);
        if (compiler.IsNull()) {
            const xgrammar::TokenizerInfo vocabulary(constraints::grammar_spellings(tokenizer),
                                                     xgrammar::VocabType::RAW, tokenizer.size(), stop_tokens);
            compiler = xgrammar::GrammarCompiler(vocabulary, /*max_threads=*/1, /*cache_enabled=*/true, kCacheBytes);
        }
        return compiler;
    }

    xgrammar::CompiledGrammar compile(const Grammar& grammar, const Options& options) {
        const Turn turn(turns, options.check);
        xgrammar::GrammarCompiler own = prepared();
        const Clock::time_point deadline = Clock::now() + options.patience;
        const auto check = [&] {
            if (options.check) options.check();
            if (Clock::now() >= deadline)
                throw Error(Status::unsupported, "the grammar for {} takes more than {} s to compile; simplify it",
                            grammar.name, std::chrono::duration<double>(options.patience).count());
        };
        check();
        const CompileWatch watch(check);
        // Its cache of rules is wanted. Its cache of whole grammars would keep a failure, so a comment makes each new.
        const std::string rules = text("{}# {}\n", grammar.rules, attempts++);
        return blaming_grammar(grammar.name, [&] { return own.CompileGrammar(rules, Grammar::kRoot); });
    }

    const Tokenizer tokenizer;
    const std::vector<int> stop_tokens;
    std::mutex mutex;
    xgrammar::GrammarCompiler compiler{xgrammar::NullObj{}};
    std::counting_semaphore<> turns{kMostAtOnce};
    std::atomic<uint64_t> attempts = 0;
    LruCache<xgrammar::CompiledGrammar> cache{kCacheBytes};
};

GrammarCompiler::GrammarCompiler(Tokenizer tokenizer, std::vector<int> stop_tokens)
    : state_(new State{std::move(tokenizer), std::move(stop_tokens)}) {}

GrammarCompiler::~GrammarCompiler() = default;

std::unique_ptr<TokenMasks> GrammarCompiler::masks(const Grammar& grammar, const Options& options) const {
    std::string key = text("{}:{}{}", options.salt.size(), options.salt, grammar.rules);
    std::shared_ptr<const xgrammar::CompiledGrammar> compiled = state_->cache.find(key);
    if (!compiled) {
        compiled = std::make_shared<xgrammar::CompiledGrammar>(state_->compile(grammar, options));
        state_->cache.insert(std::move(key), compiled, compiled->MemorySizeBytes());
    }
    return std::make_unique<GrammarMasks>(*compiled, grammar.name);
}

}  // namespace kerf
