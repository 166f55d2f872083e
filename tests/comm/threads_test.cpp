// Thread ranks: the common suite, and every way for a run to end early.
#include <atomic>
#include <catch2/catch_test_macros.hpp>
#include <catch2/generators/catch_generators.hpp>
#include <catch2/matchers/catch_matchers_string.hpp>
#include <stdexcept>
#include <string>
#include <tgraph/comm/threads.hpp>
#include <thread>
#include <vector>

#include "comm/suite.hpp"

#ifdef __GLIBC__
#include <pthread.h>
#endif

namespace {

using namespace tgraph;
using Catch::Matchers::ContainsSubstring;
using detail::Group;

using test::error_of;

/// On a buffer that is freed as soon as the call ends, however it ends.
void sum_temporary(Communicator& comm) {
  std::vector<f32> values(10'000, 1);
  comm.all_reduce({1, comm.size()}, values.data(), std::ssize(values), DType::f32, Reduction::sum);
}

}  // namespace

TEST_CASE("thread ranks pass the communicator suite") {
  const int ranks = GENERATE(1, 2, 3, 4, 12);
  std::vector<std::string> failures(static_cast<std::size_t>(ranks), "did not run");
  run_ranks(ranks, [&](Communicator& comm) {
    failures[static_cast<std::size_t>(comm.rank())] = test::CommunicatorSuite::run(comm);
  });
  for (const std::string& failure : failures) {
    CAPTURE(failure);
    CHECK(failure.empty());
  }
}

TEST_CASE("rank 0 alone runs on the caller's thread") {
  const auto caller = std::this_thread::get_id();
  std::atomic<int> right = 0;
  run_ranks(3, [&](Communicator& comm) {
    const bool on_caller = std::this_thread::get_id() == caller;
    right += on_caller == (comm.rank() == 0) && comm.size() == 3 && comm.ranks_in_process() == 3;
  });
  CHECK(right == 3);
}

TEST_CASE("the number of thread ranks is from 1 to 1024") {
  for (const int ranks : {-1, 0, 1025}) {
    CHECK_THAT(error_of([&] { run_ranks(ranks, [](Communicator&) {}); }),
               ContainsSubstring("from 1 to 1024"));
  }
  std::atomic<int> right = 0;
  run_ranks(1024, [&](Communicator& comm) {
    i32 one = 1;
    comm.all_reduce({1, 1024}, &one, 1, DType::i32, Reduction::sum);
    right += one == 1024;
  });
  CHECK(right == 1024);
}

TEST_CASE("a rank's exception ends the others and comes out as it was thrown") {
  for (int round = 0; round < 120; ++round) {
    const auto body = [&](Communicator& comm) {
      for (int call = 0; call < 3; ++call) {
        if (comm.rank() == round % 4 && call == round % 3) throw std::domain_error("the cause");
        sum_temporary(comm);
      }
    };
    CHECK_THROWS_AS(run_ranks(4, body), std::domain_error);
  }
  CHECK_THROWS_AS(run_ranks(2, [](Communicator&) { throw 7; }), int);
}

TEST_CASE("a rank that returns early is named") {
  const int leaver = GENERATE(0, 2);
  const auto body = [&](Communicator& comm) {
    sum_temporary(comm);
    if (comm.rank() != leaver) sum_temporary(comm);
  };
  CHECK_THAT(error_of([&] { run_ranks(3, body); }),
             ContainsSubstring(detail::text("rank ", leaver, " returned")));
}

TEST_CASE("a party outlasts the ranks outside it, however they leave, but not its own") {
  const bool throws = GENERATE(false, true);
  std::atomic<int> sums = 0;
  std::string last;
  const auto body = [&](Communicator& comm) {
    if (comm.rank() >= 2) return throws ? throw std::domain_error("the cause") : void();
    std::ignore = error_of([&] { sum_temporary(comm); });  // so another has left by now
    comm.keep_to(Group{1, 2});
    i32 one = 1;
    const auto sum = [&] { comm.all_reduce({1, 2}, &one, 1, DType::i32, Reduction::sum); };
    sum();
    sums += one;
    if (comm.rank() == 0) last = error_of(sum);
  };
  if (throws) {
    CHECK_THROWS_AS(run_ranks(4, body), std::domain_error);
  } else {
    run_ranks(4, body);
  }
  CHECK(sums == 4);
  CHECK_THAT(last, ContainsSubstring("rank 1 returned"));
}

TEST_CASE("a message waits for its peer alone") {
  std::string last;
  run_ranks(3, [&](Communicator& comm) {
    if (comm.rank() == 2) return;
    std::ignore = error_of([&] { sum_temporary(comm); });  // so it has left by now
    std::byte letter{};
    detail::Postings messages(&comm, 1);
    const auto pass = [&] {
      const detail::Transfer transfer{1 - comm.rank(), &letter, 1};
      comm.rank() == 0 ? messages.receive(transfer, detail::Topic::sums)
                       : messages.send(transfer, detail::Topic::sums);
      messages.complete();
    };
    pass();
    if (comm.rank() == 0) last = error_of(pass);
    messages.withdraw();
  });
  CHECK_THAT(last, ContainsSubstring("rank 1 returned"));
}

TEST_CASE("retries do not stand in for a rank that has left") {
  std::atomic<int> refusals = 0;
  run_ranks(3, [&](Communicator& comm) {
    if (comm.rank() == 1) return;
    for (int attempt = 0; attempt < 5; ++attempt) refusals += !error_of([&] { sum_temporary(comm); }).empty();
  });
  CHECK(refusals == 10);
}

TEST_CASE("ranks that disagree all get the error, with their buffers untouched") {
  struct Odd {
    Group group;
    Index count;
    DType dtype;
    Reduction reduction;
    const char* words;
  };
  const Odd usual{{1, 2}, 8, DType::f32, Reduction::sum, "sum of 8 f32 over 2 ranks at stride 1"};
  const Odd odd = GENERATE(Odd{{1, 2}, 0, DType::f32, Reduction::sum, "rank 3 asks for the sum of 0 f32"},
                           Odd{{1, 2}, 8, DType::i32, Reduction::sum, "rank 3 asks for the sum of 8 i32"},
                           Odd{{1, 2}, 8, DType::f32, Reduction::max, "rank 3 asks for the max"},
                           Odd{{2, 2}, 8, DType::f32, Reduction::sum, "at stride 2"});
  std::vector<std::string> messages(4);
  std::atomic<int> untouched = 0;
  run_ranks(4, [&](Communicator& comm) {
    const Odd& call = comm.rank() == 3 ? odd : usual;
    std::vector<f32> values(8, 1);
    messages[static_cast<std::size_t>(comm.rank())] =
        error_of([&] { comm.all_reduce(call.group, values.data(), call.count, call.dtype, call.reduction); });
    untouched += values == std::vector<f32>(8, 1);
    sum_temporary(comm);
  });
  CHECK(untouched == 4);
  for (const std::string& message : messages) {
    CHECK_THAT(message, ContainsSubstring(odd.words) && ContainsSubstring(usual.words));
  }
}

TEST_CASE("an exchange whose sides differ is an error, and nothing is written") {
  const Index sent = GENERATE(-1, 3, 5);
  std::vector<std::byte> inbox(4);
  const auto body = [&](Communicator& comm) {
    std::vector<std::byte> outbox(5, std::byte{1});
    std::vector<detail::Transfer> sends, receives;
    if (comm.rank() == 0 && sent >= 0) sends.push_back({1, outbox.data(), sent});
    if (comm.rank() == 1) receives.push_back({0, inbox.data(), 4});
    comm.exchange(sends, receives);
  };
  CHECK_THAT(error_of([&] { run_ranks(2, body); }), ContainsSubstring("what rank 0 sends to rank 1"));
  CHECK(inbox == std::vector<std::byte>(4));
}

TEST_CASE("an exchange that meets an all-reduce is an error") {
  const auto body = [](Communicator& comm) {
    comm.rank() == 0 ? sum_temporary(comm) : comm.exchange({}, {});
  };
  CHECK_THAT(error_of([&] { run_ranks(2, body); }), ContainsSubstring("rank 1 asks for an exchange"));
}

#ifdef __GLIBC__
TEST_CASE("a thread that cannot start is an error, and no rank runs") {
  pthread_attr_t usual;
  pthread_attr_t impossible;
  REQUIRE(pthread_getattr_default_np(&usual) == 0);
  pthread_attr_init(&impossible);
  pthread_attr_setstacksize(&impossible, std::size_t{1} << 60);
  REQUIRE(pthread_setattr_default_np(&impossible) == 0);
  std::atomic<int> started = 0;
  const std::string message = error_of([&] { run_ranks(3, [&](Communicator&) { ++started; }); });
  pthread_setattr_default_np(&usual);
  pthread_attr_destroy(&impossible);
  pthread_attr_destroy(&usual);
  CHECK_THAT(message, ContainsSubstring("could not start a thread for rank 1 of 3"));
  CHECK(started == 0);
}
#endif
