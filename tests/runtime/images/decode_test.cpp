// From files to the tower's pixels, against what Pillow and transformers gave (tests/tools/image_fixtures.py).
#include "runtime/images/decode.h"

#include <random>

#include "base/os/files.h"
#include "runtime/images/reader.h"
#include "tests/support/json.h"
#include "tests/support/support.h"

namespace kerf::test {
namespace {

using namespace std::string_literals;

std::string file(const std::string& name) { return read_file("tests/data/images/" + name); }
Pixels decoded(const std::string& name) { return decode_image(file(name), name); }

int largest_difference(const Pixels& image, const std::string& recorded) {
    const std::string expected = file(recorded + ".rgb");
    int largest = image.rgb.size() == expected.size() ? 0 : 256;
    for (size_t i = 0; i < std::min(image.rgb.size(), expected.size()); ++i)
        largest = std::max(largest, std::abs(image.rgb[i] - static_cast<uint8_t>(expected[i])));
    return largest;
}

TEST(Decode, EveryOrientationComesOutUpright) {
    for (int orientation = 1; orientation <= 8; ++orientation) {
        const std::string name = text("orientation_{}.png", orientation);
        EXPECT_EQ(decoded(name).width, orientation < 5 ? 7 : 5) << name;
        EXPECT_EQ(largest_difference(decoded(name), name), 0) << name;
    }
}

TEST(Decode, APngMayBeginItsPixelsWithAnEmptyChunk) {
    std::string png = file("alpha.png");
    png.insert(png.find("IDAT") - 4, "\0\0\0\0IDAT\x35\xaf\x06\x1e"s);
    EXPECT_EQ(largest_difference(decode_image(png, "the image"), "alpha.png"), 0);
}

TEST(Decode, TransparencyIsFlattenedOnWhite) {
    for (const char* name : {"alpha.png", "palette.png", "alpha.webp", "palette.gif"})
        EXPECT_EQ(largest_difference(decoded(name), name), 0) << name;
}

// JPEG allows decoders to differ by a level in each of Y, Cb and Cr, which makes up to three in a color.
TEST(Decode, JpegsMatchLibjpeg) {
    for (const char* name : {"turned.jpg", "progressive.jpg", "grey.jpg", "webcam.jpg", "cmyk.jpg", "xmp.jpg"})
        EXPECT_LE(largest_difference(decoded(name), name), 3) << name;
    EXPECT_EQ(decoded("turned.jpg").width, 18);
}

TEST(Decode, RarerFilesMatchPillow) {
    for (const char* name : {"turned.webp", "animated.webp", "animated.gif", "xmp.png", "endless.png"})
        EXPECT_EQ(largest_difference(decoded(name), name), 0) << name;
    EXPECT_EQ(decoded("turned.webp").width, 18);
    EXPECT_EQ(decoded("xmp.png").width, 5);
}

TEST(Decode, OtherFormatsAreRefusedByName) {
    for (const auto& refusal : {std::pair{"other.bmp", "BMP"}, {"other.tiff", "TIFF"}})
        EXPECT_TRUE(fails_with(Status::unsupported, {refusal.first, refusal.second, "PNG or JPEG"},
                               [&] { decoded(refusal.first); }));
    EXPECT_TRUE(fails_with(Status::unsupported, {"HEIC"}, [] { decode_image("\0\0\0\030ftypheic"s, "x"); }));
    EXPECT_TRUE(fails_with(Status::unsupported, {"neither"}, [] { decode_image("words", "x"); }));
    EXPECT_TRUE(fails_with(Status::unsupported, {"empty"}, [] { decode_image("", "x"); }));
}

TEST(Decode, TheLimitsAreStatedBeforeAnythingIsAllocated) {
    std::string huge = file("tall.png");
    huge.replace(16, 8, "\0\0\x20\x01\0\0\x20\0"s);
    EXPECT_TRUE(fails_with(Status::unsupported, {"8193 x 8192", "limit"}, [&] { decode_image(huge, "x"); }));
    huge.resize(kMaxImageBytes + 1);
    EXPECT_TRUE(fails_with(Status::unsupported, {"64", "limit"}, [&] { decode_image(huge, "x"); }));
}

TEST(Decode, AFileThatIsCutShortIsRefused) {
    for (const char* name : {"endless.png", "turned.jpg", "progressive.jpg", "turned.webp", "palette.gif"}) {
        const std::string whole = file(name);
        for (size_t size = 12; size + 1 < whole.size(); ++size)
            ASSERT_TRUE(fails_with(Status::bad_file, {name}, [&] { decode_image(whole.substr(0, size), name); }))
                << size;
    }
}

TEST(Decode, AHuffmanTableWithTooManyCodesIsRefusedBeforeOrBetweenScans) {
    const std::string whole = file("progressive.jpg");
    for (const size_t marker : {whole.find("\xff\xc4"), whole.rfind("\xff\xc4")}) {
        const std::string damaged = std::string(whole).replace(marker + 5, 16, 16, '\xfe');
        EXPECT_TRUE(fails_with(Status::bad_file, {"damaged or cut short"}, [&] { decode_image(damaged, "x"); }));
    }
}

TEST(Decode, ASecondFrameHeaderCannotHideTheSizeInTheFirst) {
    std::string jpeg = file("grey.jpg");
    const size_t frame = jpeg.find("\xff\xc0"), size = 2 + static_cast<uint8_t>(jpeg.at(frame + 3));
    std::string smaller = jpeg.substr(frame, size);
    smaller.replace(5, 4, {0, 1, 0, 1});
    jpeg.insert(frame + size, "\xff\xd9" + std::string{0, 2} + smaller);
    EXPECT_TRUE(fails_with(Status::bad_file, {"damaged"}, [&] { decode_image(jpeg, "x"); }));
}

TEST(Decode, RandomDamageGivesAnImageOrAnError) {
    std::mt19937 random(1);
    int refused = 0;
    for (const char* name :
         {"palette.png", "orientation_6.png", "turned.jpg", "progressive.jpg", "turned.webp", "animated.gif"}) {
        for (int round = 0; round < 300; ++round) {
            std::string damaged = file(name);
            for (int i = 0; i < 2; ++i) damaged[random() % damaged.size()] = static_cast<char>(random());
            try {
                const Pixels image = decode_image(damaged, name);
                EXPECT_EQ(std::ssize(image.rgb), int64_t{3} * image.width * image.height);
            } catch (const Error& error) {
                EXPECT_TRUE(error.status() == Status::bad_file || error.status() == Status::unsupported)
                    << error.what();
                ++refused;
            }
        }
    }
    EXPECT_GT(refused, 100);
}

TEST(Resize, GivesPillowsBytes) {
    EXPECT_EQ(largest_difference(resized(decoded("wide.png"), 24, 16), "wide_24x16"), 0);
    EXPECT_EQ(largest_difference(resized(decoded("wide.png"), 96, 8), "wide_96x8"), 0);
}

TEST(Resize, TheGridIsThatOfTransformersAndNeverOverTheLimit) {
    const Json recorded = read_json("tests/data/images/grids.json");
    for (const Json& entry : recorded.array("grids")) {
        const auto at = [&](int index) { return static_cast<int>(entry.array("a grid")[index].integer("a size")); };
        const Grid grid = fitted_grid(at(0), at(1), {.patch = 16, .merge = 2}, at(2));
        EXPECT_EQ(std::pair(grid.rows, grid.cols), std::pair(at(3), at(4))) << entry.dump();
        for (const int limit : {1, 7, 64}) {
            const int cells = fitted_grid(at(0), at(1), {.patch = 16, .merge = 2}, limit).cells();
            EXPECT_TRUE(cells >= 1 && cells <= limit) << entry.dump() << " gives " << cells;
        }
    }
}

std::string file_in(std::string_view url) { return std::string(ImageFile::from_url(url).bytes("x")); }

TEST(DataUrl, HoldsTheFileInBase64) {
    EXPECT_EQ(ImageFile("\xff\xd8\xff\xfb").url("x"), "data:image/jpeg;base64,/9j/+w==");
    EXPECT_EQ(file_in("data:;base64,_9j_\r\n-w"), "\xff\xd8\xff\xfb");
    for (size_t size = 30; size < 33; ++size) {
        const std::string bytes = file("tall.png").substr(0, size);
        EXPECT_EQ(file_in(ImageFile(bytes).url("x")), bytes);
    }
    EXPECT_TRUE(fails_with(Status::invalid_argument, {"base64"}, [] { file_in("data:;base64,a*"); }));
    for (const char* url : {"", "photo.png", "file:///photo.png", "data:image/png,raw"})
        EXPECT_TRUE(fails_with(Status::invalid_argument, {"fetches no"}, [&] { file_in(url); }));
}

TEST(ImageReader, RefusesWhatItCannotPlace) {
    const ImageReader reader({.patch = 16, .merge = 2, .placeholder = 9}, 64, 100);
    const ImageFile wide(file("wide.png"));
    EXPECT_EQ(reader.place({1, 9, 2}, std::vector{wide}).images.at(0).first, 1);
    EXPECT_TRUE(fails_with(Status::invalid_argument, {"placeholders"}, [&] {
        reader.place({9, 9}, std::vector{wide});
    }));
    EXPECT_TRUE(fails_with(Status::context_full, {"image 2"}, [&] { reader.place({9, 9, 9}, std::vector(3, wide)); }));
}

TEST(ImageReader, ShowsAnImageOfLowDetailInNoMorePixelsThanASquareOf512) {
    const ImageReader reader({.patch = 64, .merge = 2, .min_pixels = 1 << 20}, 64, 100);
    ImageFile wide(file("wide.png"));
    EXPECT_GT(reader.read(wide, "x")->grid.cells(), 50);
    wide.low_detail = true;
    const ImagePtr low = reader.read(wide, "x");
    EXPECT_LE(low->width * low->height, 512 * 512);
    EXPECT_GE(low->grid.cells(), 10);
}

// Each is enlarged to a single cell of 3 MiB, so that the pixels of all of them cannot be kept.
TEST(ImageReader, DecodesEachFileOfALongChatOnceForEachSalt) {
    const ImageReader reader({.patch = 512, .merge = 2, .min_pixels = 1 << 20, .placeholder = 9}, 1, 100);
    std::vector<ImageFile> files;
    files.reserve(34);
    for (size_t i = 0; i < 34; ++i) files.emplace_back(file("palette.png") + std::string(i, ' '));
    const std::vector<int> placeholders(files.size(), 9);
    const Prompt first = reader.place(placeholders, files), again = reader.place(placeholders, files);
    for (size_t i = 0; i < files.size(); ++i) {
        const std::shared_ptr<const Pixels> kept = again.images[i].image->decoded;
        EXPECT_TRUE(!kept || kept == first.images[i].image->decoded) << i;
    }
    EXPECT_EQ(again.tokens, first.tokens);
    ASSERT_EQ(again.images[0].image->decoded, nullptr);
    EXPECT_TRUE(again.images[0].image->pixels()->rgb == first.images[0].image->pixels()->rgb);

    const std::shared_ptr<const Pixels> last = first.images.back().image->decoded;
    EXPECT_EQ(reader.read(files.back(), "x")->decoded, last);
    EXPECT_NE(reader.read(files.back(), "x", "another salt")->decoded, last);
}

}  // namespace
}  // namespace kerf::test
