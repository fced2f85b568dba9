#pragma once

#include <string>
#include <vector>

#include "base/json.h"
#include "runtime/chat/chat_template.h"
#include "runtime/text/tokenizer.h"
#include "tests/support/json.h"
#include "tests/support/support.h"

namespace kerf::test {

// With single quotes for double ones, to spare the backslashes.
inline Json json(std::string document) {
    for (char& c : document) c = c == '\'' ? '"' : c;
    return Json::parse(document, "the test's JSON");
}

// The small test tokenizer, with these added tokens in place of its own. Their ids run from kFirstAddedId.
constexpr int kFirstAddedId = 930;
inline Tokenizer tokenizer_with(const std::vector<std::string>& special, const std::vector<std::string>& ordinary = {},
                                Json file = read_json("tests/data/tokenizer/tokenizer.json")) {
    Json::Array added;
    for (const auto* group : {&special, &ordinary})
        for (const std::string& spelling : *group)
            added.emplace_back(Json::Object{{"id", kFirstAddedId + added.size()},
                                            {"content", spelling},
                                            {"special", group == &special},
                                            {"normalized", false},
                                            {"single_word", false},
                                            {"lstrip", false},
                                            {"rstrip", false}});
    file.set("added_tokens", std::move(added));
    return Tokenizer::from_folder(TempFolder().write("tokenizer.json", file.dump()).parent_path(), "");
}

inline Reply parsed_reply(const ChatTemplate& chat, const ChatRequest& request, const std::string& written) {
    const auto parser = chat.render_for(tokenizer_with({}), request).parser;
    Reply reply;
    for (const ReplyEvent& event : parser->feed(written)) reply.add(event);
    for (const ReplyEvent& event : parser->finish()) reply.add(event);
    return reply;
}

}  // namespace kerf::test
