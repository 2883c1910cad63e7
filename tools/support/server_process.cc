#include "tools/support/server_process.h"

#include <fcntl.h>
#include <poll.h>
#include <sys/mman.h>

#include <algorithm>
#include <array>
#include <cerrno>
#include <csignal>

#include "absl/strings/ascii.h"
#include "absl/strings/strip.h"
#include "absl/time/clock.h"
#include "common/status.h"
#include "common/text.h"

namespace emberps {
namespace {

absl::StatusOr<FileDescriptor> OpenLog(const std::filesystem::path& path) {
  FileDescriptor log(path.empty() ? memfd_create("ps_server.log", MFD_CLOEXEC)
                                  : open(path.c_str(), O_RDWR | O_CREAT | O_APPEND | O_CLOEXEC, 0666));
  if (!log.valid()) return absl::ErrnoToStatus(errno, absl::StrCat("cannot open the log ", Quoted(path.string())));
  return log;
}

off_t SizeOf(const FileDescriptor& file) { return lseek(file.get(), 0, SEEK_END); }

std::string LastLine(const FileDescriptor& file, off_t start) {
  std::array<char, 4096> tail{};
  const off_t offset = std::max(start, SizeOf(file) - static_cast<off_t>(tail.size()));
  const ssize_t size = std::max<ssize_t>(0, pread(file.get(), tail.data(), tail.size(), offset));
  const absl::string_view text = absl::StripTrailingAsciiWhitespace(absl::string_view(tail.data(), size));
  return std::string(text.substr(text.rfind('\n') + 1));
}

}  // namespace

absl::StatusOr<std::unique_ptr<ServerProcess>> ServerProcess::Start(const Options& options, absl::Duration timeout) {
  EMBER_ASSIGN_OR_RETURN(std::unique_ptr<ServerProcess> server, StartWithoutWaiting(options));
  EMBER_RETURN_IF_ERROR(server->WaitUntilListening(timeout));
  return server;
}

absl::StatusOr<std::unique_ptr<ServerProcess>> ServerProcess::StartWithoutWaiting(const Options& options) {
  std::unique_ptr<ServerProcess> server(new ServerProcess);
  EMBER_ASSIGN_OR_RETURN(server->log_, OpenLog(options.log_file));
  server->log_start_ = SizeOf(server->log_);

  std::array<int, 2> ends{};
  if (pipe2(ends.data(), O_CLOEXEC) != 0) return absl::ErrnoToStatus(errno, "cannot make a pipe for ps_server");
  server->output_ = FileDescriptor(ends[0]);
  const FileDescriptor writer(ends[1]);

  ChildProcess::Options child{.command = {options.program},
                              .environment = options.environment,
                              .stdout_fd = writer.get(),
                              .stderr_fd = server->log_.get(),
                              // In a shared group, the end of another member can bring a paused server SIGHUP.
                              .process_group = 0};
  child.command.insert(child.command.end(), options.flags.begin(), options.flags.end());
  EMBER_ASSIGN_OR_RETURN(server->process_, ChildProcess::Start(child));
  return server;
}

absl::Status ServerProcess::WaitUntilListening(absl::Duration timeout) {
  constexpr int kSliceMs = 10;
  const absl::Time deadline = absl::Now() + timeout;
  while (address_.empty()) {
    pollfd readable{.fd = output_.get(), .events = POLLIN};
    char next = 0;
    if (poll(&readable, 1, kSliceMs) <= 0) {
      EMBER_RETURN_IF_ERROR(CheckRunning());
    } else if (read(output_.get(), &next, 1) != 1) {
      // Its output closes a moment before its exit code is known.
      if (const auto end = process_->Wait(absl::Milliseconds(kSliceMs))) return Explain(*end);
    } else if (next != '\n') {
      unfinished_line_ += next;
      continue;
    } else {
      absl::string_view line = unfinished_line_;
      if (absl::ConsumePrefix(&line, "listening on ")) address_ = std::string(line);
      unfinished_line_.clear();
    }
    if (address_.empty() && absl::Now() >= deadline) {
      return absl::DeadlineExceededError(
          absl::StrCat("ps_server is not listening after ", absl::FormatDuration(timeout)));
    }
  }
  return absl::OkStatus();
}

absl::Status ServerProcess::CheckRunning() {
  const std::optional<ProcessEnd> end = process_->Poll();
  return end.has_value() ? Explain(*end) : absl::OkStatus();
}

absl::Status ServerProcess::Stop(absl::Duration timeout) {
  process_->Signal(SIGTERM);
  process_->Signal(SIGCONT);  // A paused server would never see the request.
  if (const auto end = process_->Wait(timeout)) return end->ok() ? absl::OkStatus() : Explain(*end);
  Kill();
  return absl::DeadlineExceededError(
      absl::StrCat("ps_server did not stop within ", absl::FormatDuration(timeout), " and was killed"));
}

absl::Status ServerProcess::Explain(const ProcessEnd& end) const {
  std::string message = absl::StrCat("ps_server ", end.ToString());
  const bool gave_up = end.signal == 0 ? !end.ok() : end.signal == SIGABRT;
  if (const std::string line = LastLine(log_, log_start_); gave_up && !line.empty()) {
    absl::StrAppend(&message, ": ", absl::StripPrefix(line, "ps_server: "));
  }
  return absl::UnavailableError(message);
}

}  // namespace emberps
