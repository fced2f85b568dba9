// Choosing a transport, with fakes that misbehave as a broken peer-to-peer link does.
#include "ggml/multi/link.h"

#include "base/waiting.h"
#include "ggml/multi/host_transport.h"
#include "tests/support/mentions.h"
#include "tests/support/support.h"

namespace kerf::test {
namespace {

using namespace std::chrono_literals;

enum class Fault : uint8_t { none, stalls, corrupts_large_messages, repeats_old_data, throws };

// Only the last rank is at fault.
class FakeTransport final : public Transport {
public:
    explicit FakeTransport(Fault fault) : fault_(fault) {}

    void sum(int rank, std::span<const float> part, std::span<float> total) override {
        const Fault fault = rank == 2 ? fault_ : Fault::none;
        if (fault == Fault::stalls) poll_until([&] { return interrupted_.load(); }, 1h);
        if (fault == Fault::throws) throw Error(Status::device, "the bus is on fire");
        if (fault == Fault::repeats_old_data && old_.size() != part.size()) old_.assign(part.begin(), part.end());
        wire_.sum(rank, fault == Fault::repeats_old_data ? old_ : part, total);
        if (fault == Fault::corrupts_large_messages && total.size() > 4096) total.back() += 1;
    }

    void interrupt() noexcept override {
        interrupted_ = true;
        wire_.interrupt();
    }

    void reset() override { wire_.reset(); }
    Fault fault() const { return fault_; }

private:
    Fault fault_;
    HostTransport wire_{3};
    std::atomic<bool> interrupted_ = false;
    std::vector<float> old_;
};

Link::Route route(const std::string& name, Fault fault) {
    return {name, 5000, [fault] { return std::make_unique<FakeTransport>(fault); }};
}

class Links : public testing::Test {
protected:
    Fault connect(const Link::Route& preferred, Fault of_fallback = Fault::none) {
        return dynamic_cast<FakeTransport&>(link_.connect({preferred, route("through the host", of_fallback)})).fault();
    }

    void expect_fallback(const Link::Route& preferred, std::string_view reason) {
        EXPECT_EQ(connect(preferred), Fault::none);
        EXPECT_TRUE(
            mentions(link_.warning(), {"cuda:0,cuda:1,cuda:2 exchange through the host", "peer to peer", reason}));
    }

    Link link_{{{Device::cuda, 0}, {Device::cuda, 1}, {Device::cuda, 2}}};
};

TEST_F(Links, TakeTheFirstRouteThatWorksWithoutCommentAndKeepIt) {
    const Transport& first = link_.connect({route("peer to peer", Fault::none)});
    EXPECT_EQ(&link_.connect({route("another way", Fault::throws)}), &first);
    EXPECT_EQ(link_.warning(), "");
}

TEST_F(Links, FallBackFromOneThatStalls) {
    static_assert(Link::kProbeTime < 2s);
    expect_fallback(route("peer to peer", Fault::stalls), "did not arrive");
}

TEST_F(Links, FallBackFromOneThatCorruptsOnlyLargeMessagesOnOneRank) {
    expect_fallback(route("peer to peer", Fault::corrupts_large_messages), "wrong bytes");
}

TEST_F(Links, FallBackFromOneThatRepeatsOldData) {
    expect_fallback(route("peer to peer", Fault::repeats_old_data), "wrong bytes");
}

TEST_F(Links, FallBackFromOneThatFails) { expect_fallback(route("peer to peer", Fault::throws), "on fire"); }

TEST_F(Links, FallBackFromOneThatDoesNotOpen) {
    const auto refuse = []() -> std::unique_ptr<Transport> { throw Error(Status::device, "too many peers"); };
    expect_fallback({"peer to peer", 1, refuse}, "too many peers");
}

TEST_F(Links, WithNoRouteThatWorksAreAnErrorThatGivesEachReason) {
    EXPECT_TRUE(fails_with(Status::device, {"on fire", "wrong bytes", "--split-mode layer"},
                           [&] { connect(route("peer to peer", Fault::throws), Fault::repeats_old_data); }));
}

TEST(HostTransport, GivesUpOnARankThatNeverComes) {
    HostTransport transport(2, 10ms);
    std::vector<float> part(4), total(4);
    EXPECT_TRUE(fails_with(Status::device, {"has not answered"}, [&] { transport.sum(0, part, total); }));
}

}  // namespace
}  // namespace kerf::test
