#include "runtime/tuning_file.hpp"

#include <fcntl.h>
#include <sys/file.h>

#include <sstream>
#include <thread>

#include "io/mapped_file.hpp"
#include "io/messages.hpp"
#include "io/numbers.hpp"
#include "io/output_file.hpp"

namespace ttfuse {
namespace {

namespace fs = std::filesystem;

constexpr std::string_view kHeader = "ttfuse tuning cache, version 1\n";
/// Room for about 50,000 winners. Every process reads the file, so a larger one is not worth its time.
constexpr size_t kMaxBytes = size_t{8} << 20;

std::string entries_in(const fs::path& path) {
  try {
    const MappedFile file = map_file(path);
    const std::string_view text = as_text(file.bytes);
    return text.size() <= kMaxBytes && text.starts_with(kHeader) ? std::string(text.substr(kHeader.size())) : "";
  } catch (const Error&) {
    return "";
  }
}

/// On a file of its own, because saving replaces the cache. It is held until the descriptor closes.
Descriptor lock(const fs::path& path) {
  constexpr mode_t kMode = 0666;
  Descriptor file(open(path.c_str(), O_RDWR | O_CREAT | O_CLOEXEC | O_NOFOLLOW, kMode));
  check_system(file.is_open(), "write", path);
  // A holder needs milliseconds, unless it is suspended, and then it must not hang this process.
  const auto deadline = std::chrono::steady_clock::now() + std::chrono::seconds(5);
  while (flock(file.number(), LOCK_EX | LOCK_NB) != 0) {
    check_system(errno == EWOULDBLOCK && std::chrono::steady_clock::now() < deadline, "lock", path);
    std::this_thread::sleep_for(std::chrono::milliseconds(1));
  }
  return file;
}

}  // namespace

Choices read_tuning_file(const fs::path& path) {
  Choices choices;
  std::istringstream lines(entries_in(path));
  for (std::string line; std::getline(lines, line);) {
    const size_t tab = line.find('\t');
    if (tab == std::string::npos) continue;
    const auto numbers = parse_integers(std::string_view(line).substr(tab + 1));
    if (numbers && numbers->size() == Choice{}.size())
      std::ranges::copy(*numbers, choices[line.substr(0, tab)].begin());
  }
  return choices;
}

void merge_into_tuning_file(const fs::path& path, Choices choices) {
  std::error_code error;
  fs::create_directories(fs::absolute(path).parent_path(), error);
  if (error) fail(ErrorKind::file, "cannot write {}: {}", quote(path.native()), error.message());
  OutputFile file(path, {});
  const Descriptor held = lock(path.native() + ".lock");
  choices.merge(read_tuning_file(path));
  std::string text(kHeader);
  for (const auto& [key, choice] : choices) text += fmt::format("{}\t{}\n", key, fmt::join(choice, ","));
  file.write(std::as_bytes(std::span(text)));
  file.commit();
}

}  // namespace ttfuse
