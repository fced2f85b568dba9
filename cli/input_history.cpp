#include "cli/input_history.h"

#include <span>

#include "base/json.h"
#include "base/os/disk.h"
#include "base/os/files.h"
#include "base/os/machine.h"
#include "cli/terminal.h"

namespace kerf::cli {
namespace {

namespace fs = std::filesystem;

constexpr size_t kLongestEntry = 16 << 10;  // a pasted document is recalled in its own chat alone

std::string line_for(const std::string& entry) { return Json(entry).dump() + '\n'; }

}  // namespace

InputHistory::InputHistory(bool wanted) {
    if (!wanted || environment("KERF_NO_HISTORY")) return;
    if (const auto state = environment("XDG_STATE_HOME"))
        file_ = fs::path(*state) / "kerf/history";
    else if (const auto home = environment("HOME"))
        file_ = fs::path(*home) / ".local/state/kerf/history";
}

std::vector<std::string> InputHistory::read() {
    std::vector<std::string> entries;
    if (file_.empty() || !size_on_disk(file_)) return entries;
    try {
        fs::permissions(file_, fs::perms::group_all | fs::perms::others_all, fs::perm_options::remove);
        for (const std::string& line : split(read_text_file(file_), '\n')) {
            try {
                if (!line.empty()) entries.push_back(Json::parse(line, "").string(""));
            } catch (const Error&) {
                continue;  // a full disk may have cut it short
            }
        }
        const bool needs_trimming = std::ssize(entries) > 2L * kEntries;
        if (entries.size() > kEntries) entries.erase(entries.begin(), entries.end() - kEntries);
        if (needs_trimming)
            replace_file(fs::canonical(file_), Readers::owner, [&](OpenFile& file) {
                for (const std::string& entry : entries) file.append(line_for(entry));
            });
    } catch (const std::exception& error) {
        give_up(error);
    }
    if (!entries.empty()) latest_ = entries.back();
    return entries;
}

void InputHistory::add(const std::string& entry) {
    if (file_.empty() || entry.size() > kLongestEntry || entry == latest_) return;
    latest_ = entry;
    try {
        OpenFile(file_, Readers::owner).append(line_for(entry));
    } catch (const Error& error) {
        give_up(error);
    }
}

void InputHistory::give_up(const std::exception& error) {
    note(text("warning: what you type is not kept for later chats: {}", error.what()));
    file_.clear();
}

}  // namespace kerf::cli
