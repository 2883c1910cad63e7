#include <glog/logging.h>
#include <malloc.h>
#include <sys/resource.h>

#include <csignal>
#include <cstdio>
#include <exception>
#include <future>
#include <iostream>
#include <new>
#include <system_error>

#include "common/status.h"
#include "common/transport.h"
#include "config/command_line.h"
#include "config/server_flags.h"
#include "server/service/heap_trimmer.h"
#include "server/service/server.h"
#include "server/service/tls_memory.h"

namespace emberps::server {
namespace {

std::terminate_handler default_terminate = nullptr;

// Other processes may take what this one counted on at its start. That is no bug to dump a core for, and to end here
// is as safe as a kill.
[[noreturn]] void ExplainShortage() {
  const auto quit = [](const char* message) {
    std::fputs(message, stderr);
    std::_Exit(1);
  };
  try {
    if (std::current_exception() != nullptr) throw;
  } catch (const std::bad_alloc&) {
    quit("ps_server: the system refuses more memory: raise its limit, or lower --cache_mb\n");
  } catch (const std::system_error& error) {
    if (error.code() == std::errc::resource_unavailable_try_again) {
      quit("ps_server: the system refuses another thread: raise RLIMIT_NPROC or the cgroup's pids.max\n");
    }
  } catch (...) {  // NOLINT(bugprone-empty-catch): the default handler names it.
  }
  default_terminate();
  std::abort();
}

void TuneProcess() {
  default_terminate = std::set_terminate(ExplainShortage);
  // Message buffers are reused from the heap, instead of being mapped and faulted in for every request.
  mallopt(M_MMAP_THRESHOLD, 16 << 20);
  mallopt(M_TRIM_THRESHOLD, 32 << 20);
  // gRPC's many threads would otherwise each keep such a heap.
  mallopt(M_ARENA_MAX, 4);
  // RocksDB keeps many files open, and each worker has a connection.
  if (rlimit files{}; getrlimit(RLIMIT_NOFILE, &files) == 0) {
    files.rlim_cur = files.rlim_max;
    setrlimit(RLIMIT_NOFILE, &files);
  }
  SkipDeadlockDetection();
  // These come back as errors of the call that caused them.
  std::signal(SIGPIPE, SIG_IGN);
  std::signal(SIGXFSZ, SIG_IGN);
}

absl::Status Run(int argc, char** argv) {
  // Before the flags, whose certificates OpenSSL checks.
  const absl::Status tls_limited = LimitTlsMemory();
  EMBER_ASSIGN_OR_RETURN(ServerFlags flags, LoadServerFlags(argc, argv));
  FLAGS_logtostderr = true;
  google::InitGoogleLogging(argv[0]);
  LOG_IF(WARNING, !tls_limited.ok()) << tls_limited.message();
  TuneProcess();

  // Blocked before any thread starts, so that only sigwait takes them.
  sigset_t stop_signals;
  sigemptyset(&stop_signals);
  sigaddset(&stop_signals, SIGTERM);
  sigaddset(&stop_signals, SIGINT);
  pthread_sigmask(SIG_BLOCK, &stop_signals, nullptr);

  const SystemLimits limits = ReadSystemLimits();
  // Nobody has chosen the default, so it is no reason to refuse.
  if (size_t& cache = flags.options.cache_bytes; cache == kDefaultCacheMb << 20) cache = FitCache(limits, cache);
  EMBER_ASSIGN_OR_RETURN(const Resources resources, PlanResources(limits, flags.options.cache_bytes));
  EMBER_RETURN_IF_ERROR(ProbeThreads());
  HeapTrimmer trimmer(flags.options.cache_bytes);
  auto starting = std::async(std::launch::async, [&] { return Server::Start(flags.options, flags.access, resources); });
  while (starting.wait_for(std::chrono::milliseconds(50)) == std::future_status::timeout) {
    // Recovery may be long, and is as safe to cut short as anything else.
    if (const timespec now{}; sigtimedwait(&stop_signals, nullptr, &now) > 0) std::_Exit(0);
  }
  EMBER_ASSIGN_OR_RETURN(const std::unique_ptr<Server> server, starting.get());
  std::cout << "listening on " << flags.options.host << ":" << server->port() << std::endl;
  int signal = 0;
  sigwait(&stop_signals, &signal);
  return server->Stop();
}

}  // namespace
}  // namespace emberps::server

int main(int argc, char** argv) { return emberps::ExitCode("ps_server", emberps::server::Run(argc, argv)); }
