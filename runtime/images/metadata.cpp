#include "runtime/images/metadata.h"

#include <algorithm>

namespace kerf {
namespace {

using namespace std::string_view_literals;

// Bytes in which whatever lies past the end reads as nothing.
struct Fields {
    std::string_view bytes;
    bool big_endian = true;

    std::string_view part(size_t at, size_t size) const { return bytes.substr(std::min(at, bytes.size()), size); }

    size_t number(size_t at, size_t size) const {
        const std::string_view digits = part(at, size);
        size_t value = 0;
        for (size_t i = 0; digits.size() == size && i < size; ++i)
            value = value << 8 | static_cast<uint8_t>(digits[big_endian ? i : size - 1 - i]);
        return value;
    }
};

// EXIF data is a TIFF file, whose first directory has entries of 12 bytes.
int exif_orientation(std::string_view exif) {
    constexpr size_t kOrientationTag = 0x112;
    const Fields tiff{exif, exif.starts_with("MM")};
    const size_t directory = tiff.number(4, 4);
    for (size_t left = tiff.number(directory, 2), entry = directory + 2; left > 0; --left, entry += 12) {
        const size_t value = tiff.number(entry + 8, 2);
        if (tiff.number(entry, 2) == kOrientationTag && value >= 1 && value <= 8) return static_cast<int>(value);
    }
    return 1;
}

// A chunk is its length, its type, its data and a checksum.
ImageMetadata png_metadata(const Fields& file) {
    ImageMetadata found;
    for (size_t at = kPngSignature.size(); at < file.bytes.size() && !found.complete; at += 12 + file.number(at, 4)) {
        const std::string_view type = file.part(at + 4, 4);
        if (type == "IHDR") {
            found.width = static_cast<int64_t>(file.number(at + 8, 4));
            found.height = static_cast<int64_t>(file.number(at + 12, 4));
        }
        if (type == "eXIf") found.orientation = exif_orientation(file.part(at + 8, file.number(at, 4)));
        found.complete = type == "IEND";
    }
    return found;
}

// A segment is 0xff, a marker, its length and its data. Stray bytes may lie between them.
// Before version 2.28, stb_image writes past a Huffman table that has more than 256 codes.
bool tables_fit(const Fields& file, size_t at, size_t end) {
    constexpr size_t kLengths = 16, kMostCodes = 256;
    while (at < end) {
        size_t codes = 0;
        for (size_t length = 1; length <= kLengths; ++length) codes += file.number(at + length, 1);
        if (codes > kMostCodes) return false;
        at += 1 + kLengths + codes;
    }
    return true;
}

ImageMetadata jpeg_metadata(const Fields& file) {
    constexpr size_t kFirstFrame = 0xc0, kLastFrame = 0xc2, kTables = 0xc4, kFirstRestart = 0xd0, kLastRestart = 0xd7,
                     kEnd = 0xd9, kScan = 0xda, kApplication1 = 0xe1;
    constexpr std::string_view kExif = "Exif\0\0"sv;
    ImageMetadata found;
    bool scanned = false;
    for (size_t at = 2; (at = file.bytes.find_first_not_of('\xff', file.bytes.find('\xff', at))) != file.bytes.npos;) {
        const size_t marker = file.number(at, 1), length = file.number(at + 1, 2);
        const std::string_view data = file.part(at + 3, std::max<size_t>(length, 2) - 2);
        if (marker == 0 || (marker >= kFirstRestart && marker <= kLastRestart)) continue;  // within a scan
        found.complete = scanned && marker == kEnd;
        if (found.complete || (marker == kTables && !tables_fit(file, at + 3, at + 1 + length))) break;
        scanned = scanned || marker == kScan;
        if (!scanned && marker >= kFirstFrame && marker <= kLastFrame) {
            if (found.width || found.height) break;  // a decoder would go by the first
            found.height = static_cast<int64_t>(file.number(at + 4, 2));
            found.width = static_cast<int64_t>(file.number(at + 6, 2));
        }
        if (marker == kApplication1 && data.starts_with(kExif))
            found.orientation = exif_orientation(data.substr(kExif.size()));
        at += 1 + length;
    }
    return found;
}

}  // namespace

ImageMetadata read_metadata(std::string_view file) {
    return file.starts_with(kPngSignature) ? png_metadata({file}) : jpeg_metadata({file});
}

}  // namespace kerf
