#include "runtime/images/metadata.h"

#include <algorithm>

namespace kerf {
namespace {

using namespace std::string_view_literals;

constexpr std::string_view kExifHeading = "Exif\0\0"sv, kXmpHeading = "http://ns.adobe.com/xap/1.0/\0"sv;

constexpr std::string_view kPngEnd = "\0\0\0\0IEND\xae\x42\x60\x82"sv;

// Adobe's segment, which says that four components are CMYK.
constexpr std::string_view kCmykSegment =
    "\xff\xee\0\x0e"
    "Adobe\0\x64\0\0\0\0\0"sv;

// A segment with the typical Huffman tables of ITU-T T.81, annex K.3. The frames of webcams leave them out.
constexpr std::string_view kTypicalTables =
    "\xff\xc4\x01\xa2\x00\x00\x01\x05\x01\x01\x01\x01\x01\x01\x00\x00\x00\x00\x00\x00\x00\x00\x01\x02\x03\x04\x05\x06"
    "\x07\x08\x09\x0a\x0b\x10\x00\x02\x01\x03\x03\x02\x04\x03\x05\x05\x04\x04\x00\x00\x01\x7d\x01\x02\x03\x00\x04\x11"
    "\x05\x12\x21\x31\x41\x06\x13\x51\x61\x07\x22\x71\x14\x32\x81\x91\xa1\x08\x23\x42\xb1\xc1\x15\x52\xd1\xf0\x24\x33"
    "\x62\x72\x82\x09\x0a\x16\x17\x18\x19\x1a\x25\x26\x27\x28\x29\x2a\x34\x35\x36\x37\x38\x39\x3a\x43\x44\x45\x46\x47"
    "\x48\x49\x4a\x53\x54\x55\x56\x57\x58\x59\x5a\x63\x64\x65\x66\x67\x68\x69\x6a\x73\x74\x75\x76\x77\x78\x79\x7a\x83"
    "\x84\x85\x86\x87\x88\x89\x8a\x92\x93\x94\x95\x96\x97\x98\x99\x9a\xa2\xa3\xa4\xa5\xa6\xa7\xa8\xa9\xaa\xb2\xb3\xb4"
    "\xb5\xb6\xb7\xb8\xb9\xba\xc2\xc3\xc4\xc5\xc6\xc7\xc8\xc9\xca\xd2\xd3\xd4\xd5\xd6\xd7\xd8\xd9\xda\xe1\xe2\xe3\xe4"
    "\xe5\xe6\xe7\xe8\xe9\xea\xf1\xf2\xf3\xf4\xf5\xf6\xf7\xf8\xf9\xfa\x01\x00\x03\x01\x01\x01\x01\x01\x01\x01\x01\x01"
    "\x00\x00\x00\x00\x00\x00\x01\x02\x03\x04\x05\x06\x07\x08\x09\x0a\x0b\x11\x00\x02\x01\x02\x04\x04\x03\x04\x07\x05"
    "\x04\x04\x00\x01\x02\x77\x00\x01\x02\x03\x11\x04\x05\x21\x31\x06\x12\x41\x51\x07\x61\x71\x13\x22\x32\x81\x08\x14"
    "\x42\x91\xa1\xb1\xc1\x09\x23\x33\x52\xf0\x15\x62\x72\xd1\x0a\x16\x24\x34\xe1\x25\xf1\x17\x18\x19\x1a\x26\x27\x28"
    "\x29\x2a\x35\x36\x37\x38\x39\x3a\x43\x44\x45\x46\x47\x48\x49\x4a\x53\x54\x55\x56\x57\x58\x59\x5a\x63\x64\x65\x66"
    "\x67\x68\x69\x6a\x73\x74\x75\x76\x77\x78\x79\x7a\x82\x83\x84\x85\x86\x87\x88\x89\x8a\x92\x93\x94\x95\x96\x97\x98"
    "\x99\x9a\xa2\xa3\xa4\xa5\xa6\xa7\xa8\xa9\xaa\xb2\xb3\xb4\xb5\xb6\xb7\xb8\xb9\xba\xc2\xc3\xc4\xc5\xc6\xc7\xc8\xc9"
    "\xca\xd2\xd3\xd4\xd5\xd6\xd7\xd8\xd9\xda\xe2\xe3\xe4\xe5\xe6\xe7\xe8\xe9\xea\xf2\xf3\xf4\xf5\xf6\xf7\xf8\xf9\xfa"sv;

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

// EXIF data is a TIFF file, whose first directory has entries of 12 bytes. 0 if it states none.
int exif_orientation(std::string_view exif) {
    constexpr size_t kOrientationTag = 0x112;
    if (exif.starts_with(kExifHeading)) exif.remove_prefix(kExifHeading.size());
    const Fields tiff{exif, exif.starts_with("MM")};
    const size_t directory = tiff.number(4, 4);
    for (size_t left = tiff.number(directory, 2), entry = directory + 2; left > 0; --left, entry += 12) {
        const size_t value = tiff.number(entry + 8, 2);
        if (tiff.number(entry, 2) == kOrientationTag && value >= 1 && value <= 8) return static_cast<int>(value);
    }
    return 0;
}

// It is an attribute or an element. 0 if there is none.
int xmp_orientation(std::string_view xmp) {
    for (const std::string_view opening : {"tiff:Orientation=\"", "tiff:Orientation='", "tiff:Orientation>"}) {
        const size_t at = xmp.find(opening);
        const std::string_view digit = at == xmp.npos ? "" : xmp.substr(at + opening.size(), 1);
        if (digit >= "1" && digit <= "8") return digit[0] - '0';
    }
    return 0;
}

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

// GIF's data comes in blocks that begin with their size, of which the last is empty. Returns the offset after that.
size_t skip_blocks(const Fields& file, size_t at) {
    while (const size_t size = file.number(at, 1)) at += 1 + size;
    return at + 1;
}

size_t palette_bytes(size_t flags) { return flags & 0x80 ? size_t{6} << (flags & 7) : 0; }

}  // namespace

int ImageMetadata::orientation() const {
    const int stated = exif_orientation(exif);
    return stated ? stated : std::max(xmp_orientation(xmp), 1);
}

// After the signature, a chunk is its length, its type, its data and a checksum.
ImageMetadata read_png_metadata(std::string_view bytes) {
    const Fields file{bytes};
    ImageMetadata found;
    size_t at = 8;
    bool has_pixels = false;
    for (; at + 12 + file.number(at, 4) <= bytes.size(); at += 12 + file.number(at, 4)) {
        const std::string_view type = file.part(at + 4, 4), data = file.part(at + 8, file.number(at, 4));
        if (type == "IHDR") {
            found.width = static_cast<int64_t>(file.number(at + 8, 4));
            found.height = static_cast<int64_t>(file.number(at + 12, 4));
        }
        if (type == "eXIf") found.exif = data;
        if (type == "iTXt" && data.starts_with("XML:com.adobe.xmp")) found.xmp = data;
        has_pixels = has_pixels || type == "IDAT";
        found.complete = type == "IEND";
        if (found.complete) return found;
    }
    // Whether all of the pixels are there is for the decoder to find.
    found.complete = has_pixels && file.part(at + 4, 4) != "IDAT";
    found.omitted = kPngEnd;
    found.omitted_at = at;
    return found;
}

// A segment is 0xff, a marker, its length and its data. Stray bytes may lie between them.
ImageMetadata read_jpeg_metadata(std::string_view bytes) {
    constexpr size_t kFirstFrame = 0xc0, kLastFrame = 0xc2, kTables = 0xc4, kFirstRestart = 0xd0, kLastRestart = 0xd7,
                     kEnd = 0xd9, kScan = 0xda, kApplication1 = 0xe1, kAdobe = 0xee;
    const Fields file{bytes};
    ImageMetadata found{.omitted_at = 2};
    bool scanned = false, has_tables = false, has_adobe_segment = false;
    size_t components = 0;
    for (size_t at = 2; (at = bytes.find_first_not_of('\xff', bytes.find('\xff', at))) != bytes.npos;) {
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
            components = file.number(at + 8, 1);
        }
        has_tables = has_tables || marker == kTables;
        has_adobe_segment = has_adobe_segment || (marker == kAdobe && data.starts_with("Adobe"));
        if (marker == kApplication1 && data.starts_with(kExifHeading)) found.exif = data;
        if (marker == kApplication1 && data.starts_with(kXmpHeading)) found.xmp = data;
        at += 1 + length;
    }
    if (!has_tables) found.omitted += kTypicalTables;
    if (components == 4 && !has_adobe_segment) found.omitted += kCmykSegment;
    return found;
}

// A header and a palette, any extensions, and then the first frame.
ImageMetadata read_gif_metadata(std::string_view bytes) {
    constexpr size_t kExtension = 0x21, kFrame = 0x2c, kHeaderBytes = 13, kFrameHeaderBytes = 10;
    const Fields file{bytes, false};
    size_t at = kHeaderBytes + palette_bytes(file.number(10, 1));
    while (file.number(at, 1) == kExtension) at = skip_blocks(file, at + 2);
    const size_t pixels = at + kFrameHeaderBytes + palette_bytes(file.number(at + 9, 1)) + 1;  // after the code size
    return {.width = static_cast<int64_t>(file.number(6, 2)),
            .height = static_cast<int64_t>(file.number(8, 2)),
            .complete = file.number(at, 1) == kFrame && skip_blocks(file, pixels) <= bytes.size()};
}

}  // namespace kerf
