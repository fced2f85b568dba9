#include "runtime/images/webp.h"

#include <webp/demux.h>

#include <memory>

#include "base/error.h"

namespace kerf {
namespace {

WebPData data_of(std::string_view file) { return {reinterpret_cast<const uint8_t*>(file.data()), file.size()}; }

// Empty if there is none. It lies within the file.
std::string_view chunk(const WebPDemuxer& file, const char* type) {
    WebPChunkIterator found{};
    if (!WebPDemuxGetChunk(&file, type, 1, &found)) return {};
    const std::string_view bytes(reinterpret_cast<const char*>(found.chunk.bytes), found.chunk.size);
    WebPDemuxReleaseChunkIterator(&found);
    return bytes;
}

}  // namespace

ImageMetadata read_webp_metadata(std::string_view file) {
    const WebPData data = data_of(file);
    const std::unique_ptr<WebPDemuxer, decltype(&WebPDemuxDelete)> chunks(WebPDemux(&data), WebPDemuxDelete);
    if (!chunks) return {};
    return {.width = WebPDemuxGetI(chunks.get(), WEBP_FF_CANVAS_WIDTH),
            .height = WebPDemuxGetI(chunks.get(), WEBP_FF_CANVAS_HEIGHT),
            .exif = chunk(*chunks, "EXIF"),
            .xmp = chunk(*chunks, "XMP "),
            .complete = true};
}

// The decoder of animations takes a still image as one of a single frame.
void decode_webp(std::string_view file, std::string_view name, const RgbaSink& use) {
    const WebPData data = data_of(file);
    const std::unique_ptr<WebPAnimDecoder, decltype(&WebPAnimDecoderDelete)> decoder(WebPAnimDecoderNew(&data, nullptr),
                                                                                     WebPAnimDecoderDelete);
    WebPAnimInfo info{};
    uint8_t* rgba = nullptr;
    int milliseconds = 0;
    if (!decoder || !WebPAnimDecoderGetInfo(decoder.get(), &info) ||
        !WebPAnimDecoderGetNext(decoder.get(), &rgba, &milliseconds))
        throw Error(Status::bad_file, "{} is damaged", name);
    use(rgba, static_cast<int>(info.canvas_width), static_cast<int>(info.canvas_height));
}

}  // namespace kerf
