#include "server/prometheus.h"

#include "base/text.h"

namespace kerf::server {
namespace {

struct Subject {
    std::string label;
    const ModelState& state;
    const Tally& tally;
};

struct Gauge {
    const char *name, *help;
    double (*read)(const ModelState&);
};

template <class Value, class Owner = Tally>
struct Member {
    const char *name, *help;
    Value Owner::*value;
};

double of_pool(int pages, const ModelState& state) {
    return pages > 0 ? static_cast<double>(pages) / state.report->pages : 0;
}

const Gauge kGauges[] = {
    {"vllm:num_requests_running", "Replies in the batch.",
     [](const ModelState& state) -> double { return state.load.running; }},
    {"vllm:num_requests_waiting", "Replies in the queue, and requests that wait for the model to load.",
     [](const ModelState& state) -> double { return state.load.waiting; }},
    {"vllm:kv_cache_usage_perc", "The part of the pool that running replies hold, from 0 to 1.",
     [](const ModelState& state) { return of_pool(state.load.held_pages, state); }},
    {"kerf_kv_cache_kept_ratio", "The part of the pool that is only kept for reuse, from 0 to 1.",
     [](const ModelState& state) { return of_pool(state.load.kept_pages, state); }},
    {"kerf_kv_cache_tokens", "The size of the pool.",
     [](const ModelState& state) -> double {
         return state.phase == ModelState::loaded ? int64_t{state.report->pages} * kPageTokens : 0;
     }},
    {"kerf_model_loaded", "1 while the model is loaded, and else 0.",
     [](const ModelState& state) -> double { return state.phase == ModelState::loaded; }},
};

const Member<int64_t, ModelState> kLoadCounters[] = {
    {"kerf_model_loads_total", "Loads of the model.", &ModelState::loads},
    {"kerf_model_load_failures_total", "Loads that failed.", &ModelState::failed_loads},
};

const Member<int64_t> kCounters[] = {
    {"vllm:prompt_tokens_total", "Tokens of prompts, with the reused ones.", &Tally::prompt_tokens},
    {"kerf_prefilled_tokens_total", "Tokens of prompts that were computed.", &Tally::prefilled_tokens},
    {"vllm:generation_tokens_total", "Tokens of replies.", &Tally::generated_tokens},
    {"vllm:prefix_cache_queries_total", "Tokens of prompts that were looked up.", &Tally::prompt_tokens},
    {"vllm:prefix_cache_hits_total", "Tokens of prompts that were reused.", &Tally::reused_tokens},
    {"vllm:num_preemptions_total", "Times that a reply gave up its pages to older ones.", &Tally::preemptions},
    {"vllm:spec_decode_num_drafts_total", "Rounds that verified drafts.", &Tally::draft_rounds},
    {"vllm:spec_decode_num_draft_tokens_total", "Drafts that were verified.", &Tally::drafted_tokens},
    {"vllm:spec_decode_num_accepted_tokens_total", "Drafts that were accepted.", &Tally::accepted_tokens},
};

const Member<Histogram> kHistograms[] = {
    {"vllm:time_to_first_token_seconds", "From a request's arrival to its first token.", &Tally::first_token_time},
    {"vllm:inter_token_latency_seconds", "Between two decode steps of a reply.", &Tally::round_time},
    {"vllm:request_time_per_output_token_seconds", "A reply's mean time for a token.", &Tally::time_per_token},
    {"vllm:e2e_request_latency_seconds", "From a request's arrival to its last token.", &Tally::whole_time},
    {"vllm:request_queue_time_seconds", "A reply's time in the queue of its loaded model.", &Tally::queue_time},
    {"vllm:request_prefill_time_seconds", "From leaving the queue to the first token.", &Tally::prefill_time},
    {"vllm:request_decode_time_seconds", "From a reply's first token to its last.", &Tally::decode_time},
    {"vllm:request_prompt_tokens", "The length of a prompt.", &Tally::prompt_length},
    {"vllm:request_generation_tokens", "The length of a reply.", &Tally::reply_length},
};

std::string label_of(std::string_view name, std::string_view value) {
    std::string escaped;
    for (const char c : value) {
        if (c == '\\' || c == '"' || c == '\n') escaped += '\\';
        escaped += c == '\n' ? 'n' : c;
    }
    return text("{}=\"{}\"", name, escaped);
}

class Exposition {
public:
    explicit Exposition(std::vector<Subject> subjects) : subjects_(std::move(subjects)) {}

    // Calls `write` for each model, which adds its samples.
    void family(const char* name, const char* type, const char* help,
                const std::function<void(const Subject&)>& write) {
        name_ = name;
        out_ += text("# HELP {0} {1}\n# TYPE {0} {2}\n", name, help, type);
        for (const Subject& subject : subjects_) write(subject);
    }

    template <class Number>
    void sample(const std::string& labels, Number value, std::string_view suffix = "") {
        out_ += text("{}{}{{{}}} {}\n", name_, suffix, labels, value);
    }

    void histogram(const std::string& labels, const Histogram& values) {
        int64_t count = 0;
        for (size_t index = 0; index < values.counts.size(); ++index) {
            const std::string bound = index < values.bounds.size() ? text("{}", values.bounds[index]) : "+Inf";
            sample(text("{},{}", labels, label_of("le", bound)), count += values.counts[index], "_bucket");
        }
        sample(labels, values.sum, "_sum");
        sample(labels, count, "_count");
    }

    const std::string& whole() const { return out_; }

private:
    const std::vector<Subject> subjects_;
    std::string_view name_;
    std::string out_;
};

void add_memory(const Subject& subject, Exposition& out) {
    if (subject.state.phase != ModelState::loaded) return;
    std::map<std::string, Footprint> by_name;  // a device may be named twice, and a series must not be
    for (const auto& [device, footprint] : subject.state.report->devices) by_name[device.name()] += footprint;
    for (const auto& [name, bytes] : by_name)
        for (const auto& [use, size] :
             {std::pair{"weights", bytes.weights}, {"cache", bytes.cache}, {"scratch", bytes.scratch}})
            out.sample(join({subject.label, label_of("device", name), label_of("use", use)}, ","), size);
}

}  // namespace

std::string prometheus_text(const ModelStates& states, Tallies tallies) {
    std::vector<Subject> subjects;
    subjects.reserve(states.size());
    for (const auto& [name, state] : states) subjects.push_back({label_of("model_name", name), state, tallies[name]});
    Exposition out(std::move(subjects));
    for (const Gauge& gauge : kGauges)
        out.family(gauge.name, "gauge", gauge.help,
                   [&](const Subject& model) { out.sample(model.label, gauge.read(model.state)); });
    out.family("kerf_memory_bytes", "gauge", "What the plan takes of each device.",
               [&](const Subject& model) { add_memory(model, out); });
    for (const auto& counter : kLoadCounters)
        out.family(counter.name, "counter", counter.help,
                   [&](const Subject& model) { out.sample(model.label, model.state.*counter.value); });
    for (const auto& counter : kCounters)
        out.family(counter.name, "counter", counter.help,
                   [&](const Subject& model) { out.sample(model.label, model.tally.*counter.value); });
    out.family("vllm:request_success_total", "counter", "Replies, by how they ended.", [&](const Subject& model) {
        for (const auto& [reason, count] : model.tally.endings)
            out.sample(text("{},{}", model.label, label_of("finished_reason", reason)), count);
    });
    for (const auto& histogram : kHistograms)
        out.family(histogram.name, "histogram", histogram.help,
                   [&](const Subject& model) { out.histogram(model.label, model.tally.*histogram.value); });
    return out.whole();
}

}  // namespace kerf::server
