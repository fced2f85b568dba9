#include <algorithm>

#include "runtime/api/shared_model.h"

using namespace kerf;
using namespace kerf::api;

kerf_status kerf_embed(kerf_model* model, const char* const* texts, size_t count, const kerf_embed_options* options,
                       float* vectors, size_t capacity) {
    return guarded([&] {
        LoadedModel& loaded = *required(model, "model")->shared->loaded;
        const kerf_embed_options known = read_struct(options, "kerf_embed_options");
        EmbeddingOptions wanted{.dimensions = known.dimensions};
        if (known.prompt_name) wanted.prompt_name = known.prompt_name;
        const Embedder embedder = loaded.embedder(wanted);
        if (capacity / embedder.dimensions() < count)
            throw Error(Status::invalid_argument, "there is room for {} floats, but {} vectors have {} each", capacity,
                        count, embedder.dimensions());
        if (count) required(vectors, "vectors");

        std::vector<std::vector<int>> inputs;
        inputs.reserve(count);
        for (size_t i = 0; i < count; ++i) {
            const std::string name = text("texts[{}]", i);
            const char* words = required(required(texts, "texts")[i], name.c_str());
            inputs.push_back(embedder.tokens_of(words, name, loaded.engine().context()));
        }
        size_t done = 0;
        const auto write = [&](const std::vector<float>& vector) {
            std::ranges::copy(vector, vectors + done++ * vector.size());
            if (known.on_progress) known.on_progress(KERF_STAGE_EMBED, done, count, known.user);
        };
        embedder.embed(loaded.engine(), std::move(inputs), write, flag_of(known.cancel));
    });
}
