// A PEFT adapter that makes the scripted model say "Hello there?".
#pragma once

#include <cmath>

#include "tests/runtime/scripted_model.h"

namespace kerf::test {

// After " there", it adds twice the usual logit to that of '?'.
struct ScriptedAdapter {
    explicit ScriptedAdapter(const ScriptedModel& base) {
        const int64_t width = base.files.tensors.at("lm_head.weight").shape[1];
        FloatTensor a{{1, width}, std::vector<float>(width)};
        FloatTensor b{{ScriptedModel::kVocabulary, 1}, std::vector<float>(ScriptedModel::kVocabulary)};
        a.values[ScriptedModel::first_piece + 1] = 1 / std::sqrt(static_cast<float>(width));
        b.values['?'] = 2 * ScriptedModel::kLogit;
        CheckpointFiles files;
        files.tensors["base_model.model.lm_head.lora_A.weight"] = stored(a, "F32");
        files.tensors["base_model.model.lm_head.lora_B.weight"] = stored(b, "F32");
        files.write(folder.path());
        std::filesystem::remove(folder.path() / "config.json");
        std::filesystem::rename(folder.path() / "model.safetensors", folder.path() / "adapter_model.safetensors");
        set_base(base.path());
    }

    void set_base(const Json& base) const {
        const Json config = Json::Object{{"peft_type", "LORA"}, {"lora_alpha", 1}, {"base_model_name_or_path", base}};
        folder.write("adapter_config.json", config.dump());
    }

    std::string path() const { return folder.path(); }

    const TempFolder folder;
};

}  // namespace kerf::test
