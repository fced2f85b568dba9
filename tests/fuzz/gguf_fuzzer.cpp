// GGUF files: the header, each matrix, and then the file as a model or as a vision tower. Zeros follow the input, so
// that a header can do without its data.
#include <algorithm>

#include "base/os/files.h"
#include "models/plan/plan.h"
#include "quant/containers/gguf.h"
#include "tests/fuzz/fuzzer.h"
#include "tests/models/fixture.h"
#include "tests/quant/files.h"

namespace kerf::fuzz {
namespace {

constexpr uint64_t kFileBytes = 1 << 20, kMostWeights = 1 << 14;
constexpr const char* kSecondPart = "model-00002-of-00003.gguf";

std::optional<GgufHeader> header_of(std::string_view start) {
    return parse_gguf_header({reinterpret_cast<const uint8_t*>(start.data()), start.size()}, kFileBytes, "the input");
}

std::string without_data(const std::filesystem::path& path) {
    const std::string file = read_file(path);
    return file.substr(0, header_of(file).value_or(GgufHeader()).tensors.at(0).offset);
}

// The input stands between the other parts of a split file, in case it says that it is one.
class Folder : public test::TempFolder {
public:
    Folder() {
        for (const char* part : {"model-00001-of-00003.gguf", "model-00003-of-00003.gguf"})
            std::filesystem::copy(test::kFormatFixtures / "gguf" / part, path());
    }
};

void read_matrix(Checkpoint& checkpoint, const TensorInfo& tensor) {
    const TensorShape& shape = tensor.shape;
    if (shape.size() < 2 || tensor.size == 0 || checked_product(shape, 1, tensor.name) > kMostWeights) return;
    const std::string module = tensor.name.substr(0, tensor.name.rfind('.'));
    const int count = static_cast<int>(shape[0]), rows = static_cast<int>(shape.end()[-2]);
    const int inputs = static_cast<int>(shape.back());
    const WeightPtr weight = shape.size() == 2 ? checkpoint.matrix(module, rows, inputs)
                                               : checkpoint.stack(module, count, rows, inputs, false).back();
    WeightRows last;
    weight->read(rows - 1, 1, last);
}

}  // namespace

std::vector<std::string> seeds() {
    std::vector<std::string> inputs{read_file(test::kFormatFixtures / "gguf" / kSecondPart),
                                    without_data("tests/data/models/qwen3_5_vision/mmproj-BF16.gguf")};
    inputs.push_back(read_file(test::fixture_model("gguf_small")));
    for (const std::string& fixture : test::architecture_fixtures())
        inputs.push_back(without_data(text("tests/data/models/{}/model.gguf", fixture)));
    return inputs;
}

void parse(std::string_view input) {
    static const Folder folder;
    const std::optional<GgufHeader> header = header_of(input);
    if (!header) return;
    const std::filesystem::path path = folder.write(kSecondPart, input);
    resize_file(path, kFileBytes);
    const std::unique_ptr<Checkpoint> checkpoint = Checkpoint::open(path);
    for (const TensorInfo& tensor : header->tensors) may_refuse([&] { read_matrix(*checkpoint, tensor); });
    // The seeds of weight types hold matrices, and no model.
    if (!header->metadata["split.count"].is_null() || header->metadata["general.architecture"] == Json("test")) return;

    const std::unique_ptr<Model> model =
        header->metadata["general.architecture"] == Json("clip")
            ? test::describe("tests/data/models/qwen3_5_vision/model.gguf", {.mmproj = path})
            : test::describe(path);
    make_plan(*model, {.devices = "cpu", .memory = {1 << 30}, .threads = 1});
}

}  // namespace kerf::fuzz
