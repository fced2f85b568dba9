// The log must neither hold up the server nor reach a client.
#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

#include <csignal>
#include <fstream>
#include <thread>

#include "tests/runtime/scripted_model.h"
#include "tests/server/client.h"

namespace kerf::test {
namespace {

class Log : public ::testing::Test {
protected:
    Command serve(const std::string& redirections, int port) const {
        return {{"sh", "-c", "exec \"$@\" " + redirections, "sh", KERF_PROGRAM, "serve", model_.path(), "--devices",
                 "cpu", "-t", "1", "--port", std::to_string(port)}};
    }

    static HttpResponse complete(Connection& connection) {
        connection.send(http_request("POST", kText, R"({"prompt": "a"})"));
        return connection.response();
    }

    ScriptedModel model_;
};

TEST_F(Log, ThatNobodyReadsStopsNeitherRepliesNorShutdown) {
    const TempFolder folder;
    const std::string fifo = folder.path() / "log";
    ASSERT_EQ(::mkfifo(fifo.c_str(), 0600), 0);
    Background server(serve("2>" + fifo, 0));
    std::ifstream log(fifo);
    std::string line;
    while (!line.starts_with("listening on")) ASSERT_TRUE(std::getline(log, line));

    const int filler = ::open(fifo.c_str(), O_WRONLY | O_NONBLOCK);
    while (::write(filler, "x", 1) == 1) {
    }
    ::close(filler);
    Connection connection(std::stoi(line.substr(line.rfind(':') + 1)));
    for (int request = 0; request < 3; ++request) EXPECT_EQ(complete(connection).choice()["text"], "Hello there!");
    EXPECT_EQ(server.stop(SIGTERM), 0);
}

TEST_F(Log, TellsOnceOfAFieldThatIsIgnored) {
    const TempFolder folder;
    const std::string fifo = folder.path() / "log";
    ASSERT_EQ(::mkfifo(fifo.c_str(), 0600), 0);
    const Background server(serve("2>" + fifo, 0));
    std::ifstream log(fifo);
    std::string line;
    while (!line.starts_with("listening on")) ASSERT_TRUE(std::getline(log, line));

    Connection connection(std::stoi(line.substr(line.rfind(':') + 1)));
    for (const char* body : {R"({"prompt": "a", "chat_id": 1})", R"({"prompt": "a", "chat_id": 2, "last_tab": 3})"}) {
        connection.send(http_request("POST", kText, body));
        EXPECT_EQ(connection.response().choice()["text"], "Hello there!");
    }
    int mentions = 0;
    while (std::getline(log, line) && line.find("last_tab") == std::string::npos)
        mentions += line.find("chat_id") != std::string::npos;
    EXPECT_EQ(mentions, 1);
}

TEST_F(Log, GoesToNoClientIfTheStandardStreamsAreClosed) {
    const int port = Server(model_.path()).port();  // which is then free
    Background server(serve("<&- >&- 2>&-", port));
    std::optional<Connection> connection;
    for (int attempt = 0; !connection; ++attempt) {
        ASSERT_LT(attempt, 6000);
        try {
            connection.emplace(port);
        } catch (const Error&) {
            std::this_thread::sleep_for(std::chrono::milliseconds(10));
        }
    }
    for (int request = 0; request < 3; ++request) EXPECT_EQ(complete(*connection).choice()["text"], "Hello there!");
    EXPECT_EQ(server.stop(SIGTERM), 0);
    EXPECT_EQ(connection->rest(), "");
}

}  // namespace
}  // namespace kerf::test
