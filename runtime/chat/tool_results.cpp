#include "runtime/chat/tool_results.h"

#include <map>

namespace kerf {
namespace {

// A call's result, as an index into the messages.
using Answer = std::optional<size_t>;

// Calls by id or by name. Those with equal keys are in the order in which they were made.
using CallIndex = std::multimap<std::string_view, Answer*>;

// The first call with this key that has no result yet, or null.
Answer* take_open(CallIndex& calls, std::string_view key) {
    for (auto next = calls.lower_bound(key); next != calls.end() && next->first == key; next = calls.erase(next))
        if (!*next->second) return next->second;
    return nullptr;
}

class Pairing {
public:
    explicit Pairing(Messages& messages) : messages_(messages), answers_(messages.size()), paired_(messages.size()) {
        for (size_t first = 0; first < messages.size();) {
            size_t end = first + 1;
            while (end < messages.size() && messages[end].role == Role::tool) ++end;
            open_calls(first);
            pair_by_name_and_place(first, pair_by_id(first + 1, end));
            first = end;
        }
    }

    Messages take_in_order() {
        Messages ordered;
        ordered.reserve(messages_.size());
        for (size_t i = 0; i < messages_.size(); ++i) {
            if (paired_[i]) continue;
            std::vector<Message::Call> calls;
            for (const bool answered : {true, false})
                for (size_t call = 0; call < answers_[i].size(); ++call)
                    if (answers_[i][call].has_value() == answered) calls.push_back(std::move(messages_[i].calls[call]));
            ordered.emplace_back(std::move(messages_[i])).calls = std::move(calls);
            for (const Answer& answer : answers_[i])
                if (answer) ordered.push_back(std::move(messages_[*answer]));
        }
        return ordered;
    }

private:
    // Some clients begin their ids afresh with each message, so a new call hides older ones with its id.
    void open_calls(size_t caller) {
        const std::vector<Message::Call>& calls = messages_[caller].calls;
        answers_[caller].resize(calls.size());
        for (const Message::Call& call : calls) by_id_.erase(call.id);
        for (size_t i = 0; i < calls.size(); ++i)
            if (!calls[i].id.empty()) by_id_.emplace(calls[i].id, &answers_[caller][i]);
    }

    bool pair(Answer* call, size_t result) {
        if (!call) return false;
        *call = result;
        paired_[result] = true;
        return true;
    }

    // Returns the results that are left.
    std::vector<size_t> pair_by_id(size_t begin, size_t end) {
        std::map<std::string_view, Message*> first_results;
        std::vector<size_t> left;
        for (size_t i = begin; i < end; ++i) {
            Message& result = messages_[i];
            answers_[i].resize(result.calls.size());
            if (pair(take_open(by_id_, result.call_id), i)) {
                first_results[result.call_id] = &result;
            } else if (const auto first = first_results.find(result.call_id); first != first_results.end()) {
                std::vector<Message::Part>& parts = first->second->parts;
                parts.emplace_back("\n\n");
                parts.insert(parts.end(), result.parts.begin(), result.parts.end());
                paired_[i] = true;
            } else {
                left.push_back(i);
            }
        }
        return left;
    }

    void pair_by_name_and_place(size_t caller, const std::vector<size_t>& results) {
        if (results.empty()) return;
        CallIndex by_name, by_place;
        for (size_t i = 0; i < answers_[caller].size(); ++i) {
            by_name.emplace(messages_[caller].calls[i].name, &answers_[caller][i]);
            by_place.emplace("", &answers_[caller][i]);
        }
        for (const size_t i : results)
            if (const Json& name = messages_[i].extra["name"]; name.is_string())
                pair(take_open(by_name, name.string("")), i);
        for (const size_t i : results)
            if (!paired_[i]) pair(take_open(by_place, ""), i);
    }

    Messages& messages_;
    std::vector<std::vector<Answer>> answers_;  // by message and call
    std::vector<bool> paired_;                  // by message: it is a result that goes with its call
    CallIndex by_id_;
};

}  // namespace

void pair_results_with_calls(Messages& messages) { messages = Pairing(messages).take_in_order(); }

}  // namespace kerf
