#include "ggml/exec/known_cards.h"

#include "base/error.h"

namespace kerf {

const KnownCard& known_card(const std::string& name, std::string_view source) {
    static constexpr KnownCard kCards[] = {
        {80, "A100", 80, 108, 166912}, {86, "RTX 3090", 24, 82, 101376},   {89, "RTX 4090", 24, 128, 101376},
        {90, "H100", 80, 132, 232448}, {120, "RTX 5090", 32, 170, 101376}, {121, "GB10", 119, 48, 101376, true},
    };
    std::vector<std::string> names;
    for (const KnownCard& card : kCards)
        if (names.emplace_back(text("sm_{}", card.architecture)) == name) return card;
    throw Error(Status::invalid_argument, "{}: kerf knows no card {}; it knows {}", source, name, join(names, ", "));
}

}  // namespace kerf
