#include "tests/models/fixture.h"

#include <algorithm>
#include <cstring>

#include "base/os/files.h"
#include "tests/models/logits.h"
#include "tests/support/json.h"

namespace kerf::test {

Fixture::Fixture(const std::string& name)
    : folder(std::filesystem::path("tests/data/models") / name), config(read_json(folder / "config.json")) {
    const Json manifest = read_json(folder / "tensors.json");
    for (const Json& token : manifest["tokens"].array("tokens"))
        tokens.push_back(static_cast<int>(token.integer("a token")));
    for (const auto& [tensor, entry] : manifest["tensors"].object("tensors")) {
        const Json::Array& recipe = entry.array(tensor);
        Shape shape;
        for (const Json& size : recipe[2].array(tensor)) shape.push_back(size.integer(tensor));
        tensors[tensor] = seeded_floats(tensor, recipe[0].number(tensor), recipe[1].number(tensor), shape);
    }
    if (const Json& exact = manifest["integers"]; exact.is_object())
        for (const auto& [tensor, numbers] : exact.object("integers"))
            for (const Json& number : numbers.array(tensor)) integers[tensor].push_back(number.integer(tensor));
    const MappedFile recorded(folder / "logits.f32");
    logits.resize(recorded.bytes().size() / sizeof(float));
    std::memcpy(logits.data(), recorded.bytes().data(), logits.size() * sizeof(float));
}

CheckpointFiles Fixture::files(const std::string& dtype) const {
    CheckpointFiles files{config};
    for (const auto& [name, tensor] : tensors) files.tensors[name] = stored(tensor, dtype);
    for (const auto& [name, numbers] : integers)
        files.tensors[name] = {"I64",
                               {std::ssize(numbers)},
                               {reinterpret_cast<const char*>(numbers.data()), numbers.size() * sizeof(int64_t)}};
    return files;
}

FloatTensor Fixture::take(const std::string& name) {
    FloatTensor tensor = std::move(tensors.at(name));
    tensors.erase(name);
    return tensor;
}

std::vector<double> Fixture::errors(const Model& model) const {
    const std::vector<float> got = logits_of(model, scalar_device(1), tokens, {static_cast<int>(tokens.size())});
    return row_errors(got, logits, model.info().vocabulary);
}

double Fixture::worst_error(const Model& model) const { return worst(errors(model)); }

std::vector<std::string> architecture_fixtures() {
    return {"llama",   "qwen2",  "qwen3",      "qwen3_moe",  "qwen3_next", "qwen3_5",  "qwen3_5_moe",
            "gpt_oss", "gemma4", "gemma4_moe", "gemma4_e2b", "smollm3",    "qwen4_exp"};
}

std::string architecture_of(const std::string& fixture) { return fixture.starts_with("gemma4") ? "gemma4" : fixture; }

std::vector<std::string> all_fixtures() {
    std::vector<std::string> names = architecture_fixtures();
    names.insert(names.end(), {"qwen3_windowed", "qwen3_moe_mixed", "qwen3_5_text", "gpt_oss_wide", "gemma4_wide",
                               "qwen4", "qwen4_moe", "gemma4_e4b"});
    return names;
}

}  // namespace kerf::test
