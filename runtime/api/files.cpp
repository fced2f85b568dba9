// Models on disk: downloading, finding, listing and removing them.
#include "base/os/bus_error_handler.h"
#include "runtime/api/model_options.h"
#include "runtime/hub/library.h"

namespace kerf::api {
namespace {

HubSettings settings_of(const kerf_model_options* given) {
    const kerf_model_options options = read_options(given);
    return hub_settings(hub_options(options), load_log(options));
}

void report(const char* name, const ModelStatus& status, kerf_files_callback visit, void* user) {
    const kerf_model_files files{.size = sizeof files,
                                 .name = name,
                                 .path = status.path.empty() ? nullptr : status.path.c_str(),
                                 .bytes = status.size,
                                 .bytes_to_download = status.to_download};
    visit(&files, user);
}

}  // namespace
}  // namespace kerf::api

using namespace kerf;
using namespace kerf::api;

kerf_status kerf_model_download(const char* name, const kerf_model_options* options) {
    return guarded([&] { download(required(name, "name"), read_options(options)); });
}

kerf_status kerf_model_find(const char* name, const kerf_model_options* options, kerf_files_callback visit,
                            void* user) {
    return guarded([&] {
        required(visit, "visit");
        const auto find = [&] {
            const BusErrorHandler for_mapped_files;
            return model_status(required(name, "name"), settings_of(options));
        };
        report(name, find(), visit, user);
    });
}

kerf_status kerf_list_models(const kerf_model_options* options, kerf_files_callback visit, void* user) {
    return guarded([&] {
        required(visit, "visit");
        const auto list = [&] {
            const BusErrorHandler for_mapped_files;
            return list_models(settings_of(options));
        };
        for (const KeptModel& model : list())
            report(model.name.c_str(), {.path = model.path, .size = model.size}, visit, user);
    });
}

kerf_status kerf_model_remove(const char* name, const kerf_model_options* options) {
    return guarded([&] {
        const BusErrorHandler for_mapped_files;
        remove_model(required(name, "name"), settings_of(options));
    });
}
