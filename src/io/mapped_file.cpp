#include "io/mapped_file.hpp"

#include <fcntl.h>
#include <sys/mman.h>
#include <sys/stat.h>

#include "io/descriptor.hpp"
#include "io/messages.hpp"

namespace ttfuse {

MappedFile map_file(const std::filesystem::path& path) {
  // Without O_NONBLOCK, opening a pipe would wait for a writer.
  const Descriptor file(open(path.c_str(), O_RDONLY | O_CLOEXEC | O_NONBLOCK));
  struct stat status{};
  check_system(file.is_open() && fstat(file.number(), &status) == 0, "read", path);
  if (!S_ISREG(status.st_mode)) fail(ErrorKind::file, "cannot read {}: not a regular file", quote(path.native()));
  const auto size = static_cast<size_t>(status.st_size);
  if (size == 0) return {};
  void* memory = mmap(nullptr, size, PROT_READ, MAP_PRIVATE, file.number(), 0);
  check_system(memory != MAP_FAILED, "map", path);
  return {{static_cast<const std::byte*>(memory), size}, {memory, [size](void* mapped) { munmap(mapped, size); }}};
}

}  // namespace ttfuse
