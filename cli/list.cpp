#include "base/json.h"
#include "base/text.h"
#include "cli/commands.h"
#include "cli/terminal.h"
#include "runtime/hub/library.h"

namespace kerf::cli {

void list(Flags& flags) {
    bool as_json = false;
    flags.flag("--json", "Print JSON, with each model's path", as_json);
    flags.parse();

    Json::Array entries;
    std::vector<std::vector<std::string>> rows{{"name", "size"}};
    for (const KeptModel& model : list_models(HubSettings::from_environment())) {
        entries.emplace_back(Json::Object{{"name", model.name}, {"size", model.size}, {"path", model.path.string()}});
        rows.push_back({model.name, bytes_text(model.size)});
    }
    if (as_json)
        print(Json(entries).dump(2) + "\n");
    else if (entries.empty())
        note("there are no models yet; `kerf pull org/name` downloads one");
    else
        print(table(rows));
}

}  // namespace kerf::cli
