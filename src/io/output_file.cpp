#include "io/output_file.hpp"

#include <fcntl.h>
#include <sys/stat.h>

#include <random>

#include "io/messages.hpp"

namespace ttfuse {

namespace fs = std::filesystem;

std::string new_draft_name() { return fmt::format(".ttfuse-{}-{:08x}", getpid(), std::random_device{}()); }

OutputFile::OutputFile(fs::path path, std::span<const fs::path> inputs) : path_(std::move(path)) {
  // A path that cannot be examined cannot be opened either, and that error is the one to report.
  std::error_code ignored;
  for (const fs::path& input : inputs) {
    if (fs::equivalent(input, path_, ignored)) {
      fail(ErrorKind::file, "cannot write {}: it is the input {}, expected another file", quote(path_.native()),
           quote(input.native()));
    }
  }
  const bool replaces = fs::exists(path_, ignored);
  if (!path_.has_filename() || (replaces && !fs::is_regular_file(path_, ignored))) {
    fail(ErrorKind::file, "cannot write {}: not a regular file", quote(path_.native()));
  }
  // Renaming would replace it all the same.
  const fs::perms permissions = fs::status(path_, ignored).permissions();
  if (replaces && (permissions & fs::perms::owner_write) == fs::perms::none)
    fail(ErrorKind::file, "cannot write {}: it is read-only", quote(path_.native()));
  target_ = replaces ? fs::canonical(path_, ignored) : fs::absolute(path_, ignored);
  draft_ = target_.parent_path() / new_draft_name();

  // A draft with no name vanishes even if the process is killed. NFS has no such files.
  constexpr mode_t kMode = 0666;
  file_ = Descriptor(open(target_.parent_path().c_str(), O_TMPFILE | O_WRONLY | O_CLOEXEC, kMode));
  if (!file_.is_open()) {
    file_ = Descriptor(open(draft_.c_str(), O_CREAT | O_EXCL | O_WRONLY | O_CLOEXEC, kMode));
    draft_has_name_ = file_.is_open();
  }
  check_system(file_.is_open(), "write", path_);
  if (replaces) fchmod(file_.number(), static_cast<mode_t>(permissions));
}

OutputFile::~OutputFile() {
  if (draft_has_name_) unlink(draft_.c_str());
}

void OutputFile::write(std::span<const std::byte> bytes) {
  while (!bytes.empty()) {
    const ssize_t written = TEMP_FAILURE_RETRY(::write(file_.number(), bytes.data(), bytes.size()));
    check_system(written >= 0, "write", path_);
    bytes = bytes.subspan(written);
  }
}

void OutputFile::commit() {
  if (!draft_has_name_) {
    const std::string unnamed = fmt::format("/proc/self/fd/{}", file_.number());
    draft_has_name_ = linkat(AT_FDCWD, unnamed.c_str(), AT_FDCWD, draft_.c_str(), AT_SYMLINK_FOLLOW) == 0;
  }
  check_system(draft_has_name_ && file_.close() && ::rename(draft_.c_str(), target_.c_str()) == 0, "write", path_);
  draft_has_name_ = false;
}

}  // namespace ttfuse
