#include "server/page.h"

#include <algorithm>

#include "server/http/http.h"

namespace kerf::server {
namespace {

// The page runs and loads only its own files, and only the sanitizer may turn a string into markup. So even if a
// model's markup got past the Markdown renderer, it could neither run nor send anything.
constexpr std::string_view kPolicy =
    "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self' data:; connect-src 'self'; "
    "base-uri 'none'; form-action 'none'; frame-ancestors 'none'; "
    "require-trusted-types-for 'script'; trusted-types dompurify";

std::string_view media_type_of(std::string_view name) {
    if (name.ends_with(".html")) return "text/html; charset=utf-8";
    if (name.ends_with(".css")) return "text/css; charset=utf-8";
    return name.ends_with(".svg") ? "image/svg+xml" : "text/javascript; charset=utf-8";
}

}  // namespace

const PageFile* page_file_at(std::string_view path) {
    constexpr std::string_view kFolder = "/page/";
    if (path != "/" && !path.starts_with(kFolder)) return nullptr;
    const std::span<const PageFile> files = page_files();
    const auto found =
        std::ranges::find(files, path == "/" ? "index.html" : path.substr(kFolder.size()), &PageFile::name);
    return found == files.end() ? nullptr : &*found;
}

void send_page_file(const PageFile& file, Exchange& exchange) {
    exchange.add_header("Content-Security-Policy", kPolicy);
    exchange.add_header("X-Content-Type-Options", "nosniff");
    exchange.add_header("Referrer-Policy", "no-referrer");
    exchange.respond_with(media_type_of(file.name), file.content);
}

}  // namespace kerf::server
