#include "runtime/text/tokenizer_file.h"

#include <rapidjson/error/en.h>
#include <rapidjson/reader.h>
#include <rapidjson/stringbuffer.h>
#include <rapidjson/writer.h>

#include "base/error.h"
#include "base/json_allocator.h"
#include "base/utf8.h"
#include "runtime/text/tokenizer_spec.h"

namespace kerf {
namespace {

// Receives RapidJSON's events. It keeps those inside the two big tables, and writes the others out as JSON again.
class Sieve : public rapidjson::BaseReaderHandler<rapidjson::UTF8<>, Sieve> {
public:
    explicit Sieve(TokenizerFile& file) : file_(file) {}

    std::string_view settings() const { return {buffer_.GetString(), buffer_.GetSize()}; }

    bool Null() { return outside_tables() && writer_.Null(); }
    bool Bool(bool value) { return outside_tables() && writer_.Bool(value); }
    bool Double(double value) { return outside_tables() && writer_.Double(value); }
    bool Uint64(uint64_t value) { return outside_tables() && writer_.Uint64(value); }
    bool Int(int value) { return Int64(value); }
    bool Uint(unsigned value) { return Int64(value); }
    bool Int64(int64_t value) {
        if (table_ != Table::vocabulary) return outside_tables() && writer_.Int64(value);
        const size_t id = token_id(value, "an id in model.vocab");
        if (id >= file_.spellings.size()) file_.spellings.resize(id + 1);
        if (!file_.spellings[id].empty()) throw Error(Status::bad_file, "two tokens have the id {}", id);
        file_.spellings[id] = key_;
        return true;
    }

    bool String(const char* data, rapidjson::SizeType size, bool) {
        if (table_ == Table::merges) {
            add_merge(MergeRule::parse({data, size}));
        } else if (table_ == Table::merge_pair) {
            MergeRule& rule = file_.merges.back();
            (rule.left.data() ? rule.right : rule.left) = {data, size};
        } else {
            return outside_tables() && writer_.String(data, size);
        }
        return true;
    }

    bool Key(const char* data, rapidjson::SizeType size, bool) {
        key_ = {data, size};
        if (depth_ == 1) section_ = key_;
        return table_ == Table::vocabulary || writer_.Key(data, size);
    }

    bool StartObject() { return open("vocab", Table::vocabulary) && writer_.StartObject(); }
    bool EndObject(rapidjson::SizeType) { return close() && writer_.EndObject(); }

    bool StartArray() {
        if (table_ != Table::merges) return open("merges", Table::merges) && writer_.StartArray();
        table_ = Table::merge_pair;
        add_merge({});
        return true;
    }
    bool EndArray(rapidjson::SizeType count) {
        if (table_ != Table::merge_pair) return close() && writer_.EndArray();
        if (count != 2) throw Error(Status::bad_file, "merge {} has {} parts, not 2", file_.merges.size(), count);
        table_ = Table::merges;
        return true;
    }

private:
    enum class Table { none, vocabulary, merges, merge_pair };

    void add_merge(MergeRule rule) {
        if (file_.merges.size() == Tokenizer::kMaxTokens)
            throw Error(Status::unsupported, "it has more than {} merges", Tokenizer::kMaxTokens);
        file_.merges.push_back(rule);
    }

    bool outside_tables() {
        if (++values_ > Json::kMaxValues) throw Error(Status::bad_file, "it has more than {} values", Json::kMaxValues);
        if (table_ == Table::none) return true;
        throw Error(Status::bad_file, "{}",
                    table_ == Table::vocabulary ? "model.vocab must map tokens to whole numbers"
                                                : "model.merges must hold strings, or pairs of strings");
    }

    bool open(std::string_view table_name, Table table) {
        outside_tables();
        if (depth_ == 2 && section_ == "model" && key_ == table_name) table_ = table;
        if (++depth_ > Json::kMaxDepth)
            throw Error(Status::bad_file, "it nests deeper than {} levels", Json::kMaxDepth);
        return true;
    }

    bool close() {
        table_ = Table::none;
        --depth_;
        return true;
    }

    TokenizerFile& file_;
    using Buffer = rapidjson::GenericStringBuffer<rapidjson::UTF8<>, ThrowingAllocator>;
    Buffer buffer_;
    rapidjson::Writer<Buffer, rapidjson::UTF8<>, rapidjson::UTF8<>, ThrowingAllocator> writer_{buffer_};
    std::string_view section_, key_;  // the latest key of the root, and of any object
    Table table_ = Table::none;
    int depth_ = 0;
    size_t values_ = 0;  // outside the tables
};

}  // namespace

TokenizerFile TokenizerFile::parse(std::string& document) {
    // Checked first, since half a number would otherwise be reported as a wrong id.
    if (const size_t last = document.find_last_not_of(" \t\r\n"); last == std::string::npos || document[last] != '}')
        throw Error(Status::bad_file, "it is not valid JSON, and may have been cut short; download it again");
    if (const size_t offset = find_invalid_utf8(document); offset != std::string_view::npos)
        throw Error(Status::bad_file, "it is not valid UTF-8 at byte offset {}; download it again", offset);

    TokenizerFile file;
    Sieve sieve(file);
    rapidjson::InsituStringStream stream(document.data());
    const rapidjson::ParseResult result = rapidjson::Reader().Parse<rapidjson::kParseInsituFlag>(stream, sieve);
    if (!result)
        throw Error(Status::bad_file, "it is not valid JSON at byte offset {} of {}: {}", result.Offset(),
                    document.size(), rapidjson::GetParseError_En(result.Code()));
    file.settings = Json::parse(sieve.settings(), "the file");
    return file;
}

}  // namespace kerf
