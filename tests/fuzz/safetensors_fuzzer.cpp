// Safetensors folders, from the header to the decoded weights of each quantization format.
//
// Nearly any change to a file makes its tensors stop tiling it. So an input that begins with a brace is a recipe for a
// well-formed folder instead: its configs, the types and shapes of its tensors, their bytes, and the modules to read.
#include <algorithm>

#include "base/os/files.h"
#include "quant/containers/model_files.h"
#include "quant/containers/safetensors.h"
#include "tests/fuzz/fuzzer.h"
#include "tests/quant/files.h"
#include "tests/support/json.h"

namespace kerf::fuzz {
namespace {

constexpr uint64_t kMostWeights = 1 << 16;
constexpr const char* kConfigs[] = {"config.json", "quantize_config.json", "hf_quant_config.json"};

TensorShape shape_of(const Json& axes) {
    TensorShape shape;
    for (const Json& axis : axes.array("a shape")) shape.push_back(axis.integer("an axis"));
    const auto is_long = [](int64_t axis) { return static_cast<uint64_t>(axis) > kMostWeights; };
    if (std::ranges::any_of(shape, is_long) || checked_product(shape, 1, "a tensor") > kMostWeights)
        throw Error(Status::unsupported, "the shape is too large to be quick");
    return shape;
}

size_t element_bytes(const std::string& dtype) {
    return dtype.ends_with("64") ? 8 : dtype.ends_with("32") ? 4 : dtype.ends_with("16") ? 2 : 1;
}

// A tensor is [dtype, shape, 32-bit words that repeat to fill it]. Only those that are more than codes have many words.
Json recipe_of(const std::string& fixture) {
    const std::filesystem::path folder = test::kFormatFixtures / fixture;
    Json recipe, tensors, modules;
    for (const char* name : kConfigs)
        if (is_file(folder / name)) recipe.set(name, test::read_json(folder / name));
    for (const auto& [name, tensor] : test::EditableCheckpoint(fixture).tensors) {
        const bool indices = name.ends_with("g_idx") || name.ends_with("weight_shape");
        std::vector<uint32_t> words(indices ? tensor.bytes.size() / 4 : 1);
        tensor.bytes.copy(reinterpret_cast<char*>(words.data()), 4 * words.size());
        tensors.set(name, Json::Array{tensor.dtype, Json::Array(tensor.shape.begin(), tensor.shape.end()),
                                      Json::Array(words.begin(), words.end())});
    }
    const Json expected = test::read_json(folder / "expected.json");
    for (const auto& [name, entry] : expected.object(fixture)) modules.set(name, entry["shape"]);
    recipe.set("tensors", tensors);
    recipe.set("modules", modules);
    return recipe;
}

test::RawTensor tensor_of(const Json::Array& recipe) {
    if (recipe.size() != 3 || recipe[2].array("words").empty()) throw Error(Status::bad_file, "this is no tensor");
    test::RawTensor tensor{recipe[0].string("a dtype"), shape_of(recipe[1])};
    std::vector<uint32_t> words;
    for (const Json& word : recipe[2].array("words")) words.push_back(word.integer("a word"));
    const size_t size = checked_product(tensor.shape, element_bytes(tensor.dtype), "a tensor");
    for (tensor.bytes = test::bytes_of(words); tensor.bytes.size() < size;) tensor.bytes += tensor.bytes;
    tensor.bytes.resize(size);
    return tensor;
}

void read_module(Checkpoint& checkpoint, const std::string& name, const TensorShape& shape) {
    if (shape.size() < 2 || std::ranges::count(shape, 0)) return;
    const int rows = static_cast<int>(shape.end()[-2]), inputs = static_cast<int>(shape.back());
    const std::vector<WeightPtr> weights =
        shape.size() == 2 ? std::vector{checkpoint.matrix(name, rows, inputs)}
                          : checkpoint.stack(name, static_cast<int>(shape[0]), rows, inputs, false);
    KERF_ASSERT(std::ssize(dequantize(*weights.back())) == int64_t{rows} * inputs);
}

void follow(const Json& recipe) {
    const test::TempFolder folder;
    for (const char* name : kConfigs)
        if (!recipe[name].is_null()) folder.write(name, recipe[name].dump());
    if (const Json& index = recipe["index"]; !index.is_null())
        folder.write("model.safetensors.index.json", index.dump());
    test::RawTensors tensors;
    for (const auto& [name, tensor] : recipe["tensors"].object("tensors"))
        tensors[name] = tensor_of(tensor.array(name));
    folder.write("model.safetensors", test::safetensors_file(tensors));
    const std::unique_ptr<Checkpoint> checkpoint = Checkpoint::open(folder.path());
    for (const auto& module : recipe["modules"].object("modules"))
        may_refuse([&] { read_module(*checkpoint, module.first, shape_of(module.second)); });
}

}  // namespace

std::vector<std::string> seeds() {
    std::vector<std::string> inputs;
    for (const auto& fixture : std::filesystem::directory_iterator(test::kFormatFixtures))
        if (is_file(fixture.path() / "config.json")) inputs.push_back(recipe_of(fixture.path().filename()).dump());
    Json indexed = recipe_of("awq");
    indexed.set("index", Json::parse(R"({"weight_map": {"a": "model.safetensors"}})", "the index"));
    inputs.push_back(indexed.dump());
    for (const char* fixture : {"fp8_tensor", "mxfp4"})
        inputs.push_back(read_file(test::kFormatFixtures / fixture / "model.safetensors"));
    return inputs;
}

void parse(std::string_view input) {
    if (input.starts_with('{')) return follow(Json::parse(input, "the recipe"));
    const std::span bytes(reinterpret_cast<const uint8_t*>(input.data()), input.size());
    for (const TensorInfo& tensor : parse_safetensors_header(bytes, bytes.size(), "the input"))
        KERF_ASSERT(tensor.offset <= input.size() && tensor.size <= input.size() - tensor.offset);
}

}  // namespace kerf::fuzz
