#include "runtime/constraints/pattern.h"

#include <algorithm>
#include <numeric>
#include <string>

namespace kerf::constraints {
namespace {

int64_t capped(int64_t count) { return std::min(count, Count::kUnbounded); }

std::optional<std::string> expression_of(std::string_view format) {
    const std::string leap_year = R"((\d\d(0[48]|[2468][048]|[13579][26])|(0[48]|[2468][048]|[13579][26])00))";
    std::string date = R"((([1-9]\d{3}|0[1-9]\d\d)-((0[1-9]|1[0-2])-(0[1-9]|1\d|2[0-8])|(0[13-9]|1[0-2])-(29|30)|)"
                       R"((0[13578]|1[02])-31)|)" +
                       leap_year + "-02-29)";
    const std::string clock = R"(([01]\d|2[0-3]):[0-5]\d)";
    std::string time = clock + R"(:[0-5]\d(\.\d{1,9})?(Z|[+-])" + clock + ")";
    const std::string span = R"(T(\d+H(\d+M(\d+S)?)?|\d+M(\d+S)?|\d+S))";
    const std::string label = "[A-Za-z0-9]+(-+[A-Za-z0-9]+)*", octet = R"((25[0-5]|2[0-4]\d|1\d\d|[1-9]?\d))";
    const std::string hex = "[0-9a-fA-F]", group = hex + "{1,4}";
    const std::string path = R"(([\w.~!$&'()*+,;=:@/?-]|%)" + hex + "{2})*";
    if (format == "date") return date;
    if (format == "time") return time;
    if (format == "date-time") return date + "T" + time;
    if (format == "duration") return R"(P((\d+Y(\d+M(\d+D)?)?|\d+M(\d+D)?|\d+D)()" + span + ")?|" + span + R"(|\d+W))";
    if (format == "hostname") return label + R"((\.)" + label + ")*";
    if (format == "email") return R"([\w%+'-]+(\.[\w%+'-]+)*@)" + label + R"((\.)" + label + ")+";
    if (format == "uuid") return hex + "{8}(-" + hex + "{4}){3}-" + hex + "{12}";
    if (format == "ipv4") return octet + R"((\.)" + octet + "){3}";
    if (format == "uri") return "[a-z][a-z0-9+.-]*:" + path + "(#" + path + ")?";
    if (format != "ipv6") return std::nullopt;
    const auto groups = [&](int least, int most) {
        return group + "(:" + group + "){" + std::to_string(least - 1) + "," + std::to_string(most - 1) + "}";
    };
    std::string address = groups(8, 8) + "|::(" + groups(1, 7) + ")?|" + groups(7, 7) + "::";
    for (int before = 1; before < 7; ++before)
        address += "|" + groups(before, before) + "::(" + groups(1, 7 - before) + ")?";
    return address;
}

// Each part keeps its least length. What the whole may have beyond that is shared equally, except that what a short
// part leaves goes to the others. What it must have beyond that is asked of the longest parts.
std::vector<Count> share_lengths(const std::vector<Pattern>& parts, Count wanted) {
    std::vector<Count> shares;
    shares.reserve(parts.size());
    int64_t least = 0;
    for (const Pattern& part : parts) least += shares.emplace_back(part.lengths()).least;
    std::vector<size_t> order(parts.size());
    std::iota(order.begin(), order.end(), 0);
    std::ranges::stable_sort(order, {}, [&](size_t i) { return shares[i].most - shares[i].least; });
    int64_t spare = wanted.most - least, lacking = std::max<int64_t>(wanted.least - least, 0);
    for (size_t done = 0; wanted.is_bounded() && done < order.size(); ++done) {
        Count& share = shares[order[done]];
        share.most = std::min(share.most, share.least + spare / static_cast<int64_t>(order.size() - done));
        spare -= share.most - share.least;
    }
    for (auto i = order.rbegin(); i != order.rend(); ++i) {
        const int64_t more = std::min(lacking, shares[*i].most - shares[*i].least);
        shares[*i].least += more;
        lacking -= more;
    }
    return shares;
}

}  // namespace

std::optional<Pattern> Pattern::of_format(std::string_view format) {
    const std::optional<std::string> expression = expression_of(format);
    return expression ? std::optional(parse("^(" + *expression + ")$")) : std::nullopt;
}

Count Pattern::lengths() const {
    if (kind == Kind::character) return {1, 1};
    Count total{.least = kind == Kind::choice ? Count::kUnbounded : 0, .most = 0};
    for (const Pattern& part : parts) {
        const Count own = part.lengths();
        if (kind == Kind::repeat) return {capped(own.least * repeats.least), capped(own.most * repeats.most)};
        total = kind == Kind::choice ? Count{std::min(total.least, own.least), std::max(total.most, own.most)}
                                     : Count{capped(total.least + own.least), capped(total.most + own.most)};
    }
    return total;
}

std::optional<Pattern> Pattern::with_lengths(Count wanted) const {
    const Count own = lengths();
    if (wanted.contains(own)) return *this;
    if (own.least > wanted.most || own.most < wanted.least) return std::nullopt;
    Pattern held{.kind = kind};
    if (kind == Kind::choice) {
        for (const Pattern& option : parts)
            if (std::optional<Pattern> kept = option.with_lengths(wanted)) held.parts.push_back(*std::move(kept));
    } else if (kind == Kind::sequence) {
        const std::vector<Count> shares = share_lengths(parts, wanted);
        for (size_t i = 0; i < parts.size(); ++i) {
            std::optional<Pattern> kept = parts[i].with_lengths(shares[i]);
            if (!kept) return std::nullopt;
            held.parts.push_back(*std::move(kept));
        }
    } else {
        const Count each = parts[0].lengths();
        if (each.least == 0 || (wanted.is_bounded() && !each.is_bounded())) return std::nullopt;
        held.repeats = {std::max(repeats.least, (wanted.least + each.least - 1) / each.least),
                        wanted.is_bounded() ? std::min(repeats.most, wanted.most / each.most) : repeats.most};
        if (held.repeats.least <= held.repeats.most) held.parts = parts;
    }
    return !held.parts.empty() && wanted.contains(held.lengths()) ? std::optional(held) : std::nullopt;
}

}  // namespace kerf::constraints
