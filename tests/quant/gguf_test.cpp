#include "quant/containers/gguf.h"

#include "tests/quant/files.h"

namespace kerf::test {
namespace {

namespace fs = std::filesystem;

std::string u32(uint32_t value) { return bytes_of<uint32_t>({value}); }
std::string u64(uint64_t value) { return bytes_of<uint64_t>({value}); }
std::string counted(const std::string& string) { return u64(string.size()) + string; }

// A file with one tensor, by default a row of Q8_0.
struct TinyGguf {
    uint32_t version = 3, type = 8;
    std::vector<std::string> keys;
    uint64_t rows = 1, inputs = 32, offset = 0;
    std::string data = std::string(34, '\0');

    std::string header() const {
        return "GGUF" + u32(version) + u64(1) + u64(keys.size()) + join(keys, "") + counted("m.weight") + u32(2) +
               u64(inputs) + u64(rows) + u32(type) + u64(offset);
    }
    std::string file() const { return header() + std::string(-header().size() % 32, '\0') + data; }
    std::unique_ptr<Checkpoint> open() const { return Checkpoint::open(TempFolder().write("m.gguf", file())); }
};

std::optional<GgufHeader> parse(std::string_view start, uint64_t file_size) {
    return parse_gguf_header({reinterpret_cast<const uint8_t*>(start.data()), start.size()}, file_size, "the file");
}

fs::path part(const fs::path& folder, int number) { return folder / text("model-{:05}-of-00003.gguf", number); }

TEST(Gguf, MetadataIsOneFlatObjectFromTheFirstPartWhicheverIsNamed) {
    const auto checkpoint = Checkpoint::open(part(kFormatFixtures / "gguf", 2));
    EXPECT_EQ(checkpoint->container(), Checkpoint::Container::gguf);
    EXPECT_EQ(checkpoint->path(), part(kFormatFixtures / "gguf", 1));
    EXPECT_EQ(checkpoint->shape("quantized_exps.weight"), (TensorShape{3, 2, 64}));
    const Json expected =
        Json::parse(R"({"general.architecture": "test", "test.count": 1099511627776, "test.negative": -3,
        "test.epsilon": 0.25, "test.flag": true, "test.tokens": ["a", "é", ""], "test.nested": [[1, 2], [3]]})",
                    "");
    for (const auto& [key, value] : expected.object("")) EXPECT_EQ(checkpoint->config()[key], value) << key;
}

TEST(Gguf, AMissingMisplacedOrRenamedPartIsNamed) {
    const TempFolder temporary;
    const fs::path& folder = temporary.path();
    fs::copy(kFormatFixtures / "gguf", folder);
    const auto open = [&] { Checkpoint::open(part(folder, 1)); };
    fs::rename(part(folder, 3), part(folder, 2));
    EXPECT_TRUE(fails_with(Status::bad_file, {"model-00002-of-00003.gguf", "part 3 of 3"}, open));
    fs::rename(part(folder, 2), folder / "renamed.gguf");
    EXPECT_TRUE(fails_with(Status::not_found, {"model-00002-of-00003.gguf is missing"}, open));
    EXPECT_TRUE(fails_with(Status::not_found, {"ends in -00003-of-00003.gguf"},
                           [&] { Checkpoint::open(folder / "renamed.gguf"); }));
}

TEST(Gguf, APrefixIsTruncatedIfTheFileEndsThereAndElseAsksForMore) {
    const TinyGguf gguf{.keys = {counted("key") + u32(8) + counted("value")}};
    const std::string file = gguf.file();
    for (size_t size = 0; size < file.size(); ++size) {
        EXPECT_TRUE(fails_with(Status::bad_file, {"truncated"}, [&] { parse(file.substr(0, size), size); })) << size;
        EXPECT_EQ(parse(file.substr(0, size), file.size()).has_value(), size >= gguf.header().size()) << size;
    }
}

TEST(Gguf, OtherTypesAndVersionsAreRefusedByName) {
    for (const auto& [gguf, word] : std::vector<std::pair<TinyGguf, std::string>>{
             {{.type = 15}, "m.weight has type Q8_K"},
             {{.type = 999}, "number 999"},
             {{.version = 1}, "version 1"},
             {{.version = 3 << 24}, "big-endian"},
             {{.keys = {counted("general.type") + u32(8) + counted("adapter")}}, "adapter"},
         })
        EXPECT_TRUE(fails_with(Status::unsupported, {word}, [&tiny = gguf] { tiny.open(); }));
}

TEST(Gguf, ADamagedHeaderIsRefused) {
    const std::string flag = counted("flag") + u32(7) + "\1";
    std::string nested = counted("nested") + u32(9);
    for (int level = 0; level < 100; ++level) nested += u32(9) + u64(1);
    for (const auto& [gguf, word] : std::vector<std::pair<TinyGguf, std::string>>{
             {{.inputs = 31}, "whole blocks"},
             {{.rows = uint64_t{1} << 62}, "impossible shape"},
             {{.offset = 2}, "misplaced"},
             {{.offset = UINT64_MAX - 31}, "misplaced"},
             {{.keys = {flag, flag}}, "flag twice"},
             {{.keys = {nested}}, "nests deeper"},
             {{.keys = {counted("key") + u32(13)}}, "unknown type 13"},
             {{.keys = {counted("key") + u32(8) + u64(UINT64_MAX)}}, "larger than"},
             {{.keys = {counted("key") + u32(9) + u32(0) + u64(uint64_t{1} << 40)}}, "limit"},
             {{.keys = {counted("general.alignment") + u32(4) + u32(0)}}, "general.alignment"},
         })
        EXPECT_TRUE(fails_with(Status::bad_file, {"m.gguf", word}, [&tiny = gguf] { tiny.open(); }));
    EXPECT_TRUE(fails_with(Status::bad_file, {"not a GGUF file"}, [] { Checkpoint::open("LICENSE"); }));
}

TEST(Gguf, AnInfiniteScaleIsNamedWhenRead) {
    const WeightPtr weight =
        TinyGguf{.data = bytes_of<uint16_t>({0x7c00}) + std::string(32, '\1')}.open()->matrix("m", 1, 32);
    EXPECT_TRUE(fails_with(Status::bad_file, {"m.weight", "infinite"}, [&] { dequantize(*weight); }));
}

TEST(Gguf, ANanAmongFp8WeightsIsNamedWhenRead) {
    const WeightPtr weight = TinyGguf{.type = 43, .data = std::string(31, '\1') + '\xff'}.open()->matrix("m", 1, 32);
    EXPECT_TRUE(fails_with(Status::bad_file, {"m.weight", "NaN"}, [&] { dequantize(*weight); }));
}

}  // namespace
}  // namespace kerf::test
