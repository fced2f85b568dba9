#include "models/plan/advice.h"

#include "base/text.h"

namespace kerf {
namespace {

const char* effect_of_remedies(Advice::Kind kind) {
    switch (kind) {
        case Advice::Kind::does_not_fit: return "fits";
        case Advice::Kind::shorter_context: return "holds it";
        case Advice::Kind::idle_device: return "uses it too";
        default: return "avoids that";
    }
}

}  // namespace

std::string Advice::message() const {
    std::string sentence = finding;
    for (const Remedy& remedy : remedies) {
        const std::string change =
            remedy.value ? setting(remedy.setting, *remedy.value) : "leaving out " + setting(remedy.setting);
        sentence += text("; {} {}", change, effect_of_remedies(kind));
        if (remedy.shorter_context) sentence += text(" with a context of {}", remedy.shorter_context);
    }
    return sentence;
}

std::vector<std::string> messages_of(const std::vector<Advice>& advice) {
    std::vector<std::string> messages;
    messages.reserve(advice.size());
    for (const Advice& each : advice) messages.push_back(each.message());
    return messages;
}

}  // namespace kerf
