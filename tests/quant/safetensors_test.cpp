#include "quant/containers/safetensors.h"

#include <numeric>

#include "base/numeric.h"
#include "base/os/bus_error_handler.h"
#include "tests/quant/files.h"

namespace kerf::test {
namespace {

namespace fs = std::filesystem;

std::vector<float> counting(size_t count) {
    std::vector<float> values(count);
    std::iota(values.begin(), values.end(), 0.0F);
    return values;
}

RawTensor counting_tensor(const std::string& dtype, const TensorShape& shape) {
    const std::vector<float> values = counting(checked_product(shape, 1, ""));
    std::vector<uint16_t> halves;
    halves.reserve(values.size());
    for (const float value : values) halves.push_back(dtype == "F16" ? to_f16(value) : to_bf16(value));
    return {dtype, shape, dtype == "F32" ? bytes_of(values) : bytes_of(halves)};
}

std::vector<TensorInfo> parse(std::string_view start, uint64_t file_size) {
    return parse_safetensors_header({reinterpret_cast<const uint8_t*>(start.data()), start.size()}, file_size,
                                    "the file");
}

TEST(Safetensors, FloatsOfEachWidthAreReadAsStored) {
    for (const auto& [dtype, codes] : {std::pair("F32", Codes::f32), {"F16", Codes::f16}, {"BF16", Codes::bf16}}) {
        EditableCheckpoint files;
        files.tensors = {{"m.weight", counting_tensor(dtype, {3, 7})}, {"taps", counting_tensor(dtype, {5, 1, 4})}};
        const WeightPtr weight = files.open()->matrix("m", 3, 7);
        EXPECT_EQ(weight->type().codes, codes);
        EXPECT_EQ(dequantize(*weight), counting(21));
        EXPECT_EQ(files.open()->floats("taps", {5, 4})->read(), counting(20));
    }
}

TEST(Safetensors, StackedExpertsAreReadInEitherOrientation) {
    for (const char* dtype : {"F32", "BF16"}) {
        EditableCheckpoint files;
        files.tensors = {{"experts", counting_tensor(dtype, {2, 19, 5})}};
        const WeightPtr upright = files.open()->stack("experts", 2, 19, 5, false)[1];
        const WeightPtr turned = files.open()->stack("experts", 2, 5, 19, true)[1];
        EXPECT_EQ(turned->name(), "experts.1");
        EXPECT_EQ(dequantize(*upright)[7], 95 + 7);
        const std::vector<float> got = dequantize(*select_rows("", turned, {{2, 3}}));
        for (int i = 0; i < 3 * 19; ++i) ASSERT_EQ(got[i], 95 + i % 19 * 5 + 2 + i / 19) << i;
    }
}

TEST(Safetensors, GettersNameWhatIsMissingOrMisshapenAndAccountForTheRest) {
    EditableCheckpoint files;
    files.tensors = {
        {"m.weight", counting_tensor("F32", {3, 7})}, {"z", {"U8", {0}, ""}}, {"ids", {"I32", {}, "1234"}}};
    const auto checkpoint = files.open();
    EXPECT_EQ(checkpoint->shape("m.weight"), (TensorShape{3, 7}));
    EXPECT_EQ(checkpoint->unused(), (std::vector<std::string>{"ids", "m.weight", "z"}));
    checkpoint->matrix("m", 3, 7);
    EXPECT_EQ(checkpoint->unused(), (std::vector<std::string>{"ids", "z"}));
    EXPECT_TRUE(fails_with(Status::bad_file, {"n.weight is missing"}, [&] { checkpoint->matrix("n", 3, 7); }));
    EXPECT_TRUE(fails_with(Status::bad_file, {"m.weight", "[3, 7]", "[7, 3]"}, [&] { checkpoint->matrix("m", 7, 3); }));
    EXPECT_TRUE(fails_with(Status::bad_file, {"ids", "I32"}, [&] { checkpoint->floats("ids", {1}); }));
}

TEST(Safetensors, TheHeaderAloneDescribesTheFile) {
    const std::string start = safetensors_file(
        R"({"__metadata__": {"format": "pt"}, "a": {"dtype": "BF16", "shape": [65536, 65536], "data_offsets": [0, 8589934592]}}  )",
        "");
    const std::vector<TensorInfo> tensors = parse(start, start.size() + 8589934592);
    ASSERT_EQ(tensors.size(), 1U);
    EXPECT_EQ(tensors[0].offset, start.size());
    EXPECT_EQ(tensors[0].size, 8589934592U);
}

TEST(Safetensors, AHeaderThatDoesNotTileTheDataIsRefused) {
    const auto entry = [](const char* name, const char* shape, const char* range) {
        return text(R"("{}": {{"dtype": "F32", "shape": {}, "data_offsets": {}}})", name, shape, range);
    };
    for (const auto& [entries, word] : std::map<std::string, std::string>{
             {entry("a", "[1]", "[0, 8]"), "does not match"},
             {entry("a", "[3]", "[0, 12]"), "truncated"},
             {entry("a", "[1]", "[0, 4]"), "4 bytes after"},
             {entry("a", "[1]", "[4, 8]"), "gap"},
             {entry("a", "[2]", "[0, 8]") + "," + entry("b", "[1]", "[4, 8]"), "overlaps"},
             {entry("a", "[2]", "[8, 0]"), "[begin, end]"},
             {entry("a", "[-1, -2]", "[0, 8]"), "impossible shape"},
             {entry("a", "[4611686018427387906]", "[0, 8]"), "impossible shape"},
             {entry("a", "[1, 1, 1, 1, 1, 1, 1, 1, 2]", "[0, 8]"), "axes"},
             {R"("a": 3)", "dtype"},
             {R"("a)", "not valid JSON"},
         }) {
        const std::string file = safetensors_file("{" + entries + "}", "12345678");
        EXPECT_TRUE(fails_with(Status::bad_file, {"the file", word}, [&] { parse(file, file.size()); })) << entries;
    }
}

TEST(Safetensors, EveryPrefixOfAFileIsCalledTruncated) {
    const std::string file = safetensors_file({{"a", counting_tensor("F32", {2})}});
    for (size_t size = 0; size < file.size(); ++size)
        EXPECT_TRUE(fails_with(Status::bad_file, {"truncated"}, [&] { parse(file.substr(0, size), size); })) << size;
}

class ShardedFolder : public ::testing::Test {
protected:
    ShardedFolder() {
        folder.write("config.json", "\xEF\xBB\xBF{\"model_type\": \"test\"}\r\n");
        write_index("extra.safetensors");
        folder.write("model-00001-of-00001.safetensors", safetensors_file({{"a", counting_tensor("F32", {2})}}));
        folder.write("extra.safetensors", safetensors_file({{"b", counting_tensor("F32", {3})}}));
    }

    void write_index(const std::string& second) const {
        folder.write("model.safetensors.index.json",
                     text(R"({{"weight_map": {{"a": "model-00001-of-00001.safetensors", "b": "{}"}}}})", second));
    }
    fs::path path(const char* name) const { return folder.path() / name; }
    ::testing::AssertionResult refused(Status status, std::initializer_list<std::string_view> words) const {
        return fails_with(status, words, [&] { Checkpoint::open(folder.path()); });
    }

    TempFolder folder;
};

TEST_F(ShardedFolder, OpensByItsFolderConfigOrShardThroughLinks) {
    const TempFolder blobs;
    fs::rename(path("extra.safetensors"), blobs.path() / "1f3a");
    fs::create_symlink(blobs.path() / "1f3a", path("extra.safetensors"));
    for (const fs::path& name : {folder.path(), path("config.json"), path("extra.safetensors")}) {
        const auto checkpoint = Checkpoint::open(name);
        EXPECT_EQ(checkpoint->path(), folder.path());
        EXPECT_EQ(checkpoint->config()["model_type"], Json("test"));
        EXPECT_EQ(checkpoint->floats("b", {3})->read(), counting(3));
    }
    fs::remove(blobs.path() / "1f3a");
    EXPECT_TRUE(refused(Status::not_found, {"extra.safetensors", "broken link"}));
}

TEST_F(ShardedFolder, AShardOfAnotherIndexOpensWithItsOwnSiblings) {
    folder.write("tuned-00001-of-00002.safetensors", safetensors_file({{"c", counting_tensor("F32", {1})}}));
    folder.write("tuned-00002-of-00002.safetensors", safetensors_file({{"d", counting_tensor("F32", {1})}}));
    const auto open = [&] { return Checkpoint::open(path("tuned-00002-of-00002.safetensors")); };
    EXPECT_TRUE(fails_with(Status::not_found, {"tuned-00002", "to list the shards"}, open));
    folder.write("tuned.safetensors.index.json", R"({"weight_map": {"c": "tuned-00001-of-00002.safetensors",
                                                                    "d": "tuned-00002-of-00002.safetensors"}})");
    EXPECT_EQ(open()->unused(), (std::vector<std::string>{"c", "d"}));
}

TEST_F(ShardedFolder, AShardThatIsCutShortAfterOpeningIsAnError) {
    const BusErrorHandler handler;
    for (const size_t size : {size_t{0}, size_t{100}, size_t{8000}}) {
        folder.write("extra.safetensors", safetensors_file({{"b", counting_tensor("F32", {2000})}}));
        const ConstantPtr tensor = Checkpoint::open(folder.path())->floats("b", {2000});
        fs::resize_file(path("extra.safetensors"), size);
        EXPECT_TRUE(fails_with(Status::io, {"extra.safetensors changed"}, [&] { tensor->read(); })) << size;
    }
}

TEST_F(ShardedFolder, ASingleFileWinsOverALeftoverIndex) {
    folder.write("model.safetensors", safetensors_file({{"c", counting_tensor("F32", {1})}}));
    EXPECT_EQ(Checkpoint::open(folder.path())->unused(), std::vector<std::string>{"c"});
}

TEST_F(ShardedFolder, TheIndexCannotLeadOutOfTheFolder) {
    for (const std::string& name : {path("extra.safetensors").string(), std::string("sub/../../extra.safetensors")}) {
        write_index(name);
        EXPECT_TRUE(refused(Status::bad_file, {name, "outside"}));
    }
}

TEST_F(ShardedFolder, ABadShardNamesItsCause) {
    folder.write("extra.safetensors", safetensors_file({{"a", counting_tensor("F32", {2})}}));
    EXPECT_TRUE(refused(Status::bad_file, {"tensor a twice"}));
    folder.write("extra.safetensors", "version https://git-lfs.github.com/spec/v1\noid sha256:1f3a\nsize 12\n");
    EXPECT_TRUE(refused(Status::bad_file, {"extra.safetensors", "git lfs pull"}));
    folder.write("extra.safetensors", "<!doctype html>");
    EXPECT_TRUE(refused(Status::bad_file, {"web page"}));
    folder.write("extra.safetensors", std::string(100, '\0'));
    EXPECT_TRUE(refused(Status::bad_file, {"not a safetensors file"}));
    fs::rename(path("extra.safetensors"), path("extra.safetensors.part"));
    EXPECT_TRUE(refused(Status::not_found, {"extra.safetensors.part", "unfinished download"}));
    fs::remove(path("extra.safetensors.part"));
    EXPECT_TRUE(refused(Status::not_found, {"extra.safetensors is missing"}));
    fs::remove(path("model.safetensors.index.json"));
    EXPECT_TRUE(refused(Status::not_found, {"no model.safetensors.index.json"}));
}

TEST(Checkpoint, AFolderWithoutWeightsNamesWhatItHoldsInstead) {
    struct Case {
        const char* file;
        Status status;
        const char* word;
    };
    for (const Case& each : std::initializer_list<Case>{
             {"README.md", Status::not_found, "holds no model"},
             {"config.json", Status::not_found, "no .safetensors files"},
             {"model.safetensors", Status::not_found, "config.json is missing"},
             {"model.safetensors.incomplete", Status::not_found, "unfinished download"},
             {"pytorch_model.bin", Status::unsupported, "pytorch_model.bin"},
             {"adapter_config.json", Status::unsupported, "org/base"},
             {"tiny-Q8_0.gguf", Status::invalid_argument, "tiny-Q8_0.gguf"},
         }) {
        const TempFolder folder;
        folder.write(each.file, R"({"base_model_name_or_path": "org/base"})");
        EXPECT_TRUE(fails_with(each.status, {each.word}, [&] { Checkpoint::open(folder.path()); })) << each.file;
    }
    EXPECT_TRUE(fails_with(Status::not_found, {"no/such/model"}, [] { Checkpoint::open("no/such/model"); }));
}

}  // namespace
}  // namespace kerf::test
