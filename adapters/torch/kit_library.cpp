// Registers every operator of a kit library with PyTorch.
#include <dlfcn.h>
#include <torch/csrc/stable/library.h>

#include <list>
#include <mutex>

#include "kit_calls.hpp"
#include "tt/check.hpp"
#include "ttfuse/ops/registry.hpp"

namespace ttfuse::pytorch {
namespace {

constexpr size_t kMaxOperators = 128;
constexpr std::array kEntries{Entry::run, Entry::prepare, Entry::tactics, Entry::outputs};
constexpr std::array kKernels{run_operator, prepare_state, list_tactics, trace_outputs};

struct Slot {
  const ops::Definition* definition = nullptr;
  std::array<std::vector<Parameter>, kEntries.size()> parameters;
};

std::array<Slot, kMaxOperators> slots;

[[gnu::noinline]] void call(size_t number, StableIValue* stack) {
  const Slot& slot = slots[number / kEntries.size()];
  const ops::Definition& definition = *slot.definition;
  const size_t entry = number % kEntries.size();
  try {
    kKernels[entry](definition, take_arguments(definition, slot.parameters[entry], stack), stack);
  } catch (const Error& error) {
    fail(error.kind(), "{}: {}", definition.full_name(), error.what());
  }
}

/// A stable kernel is a bare function, with no argument that could say which operator it serves.
template <size_t kNumber>
void numbered_call(StableIValue* stack, uint64_t /*arguments*/, uint64_t /*results*/) {
  call(kNumber, stack);
}

constexpr auto kNumberedCalls = []<size_t... kNumber>(std::index_sequence<kNumber...>) {
  return std::array<decltype(&numbered_call<0>), sizeof...(kNumber)>{numbered_call<kNumber>...};
}(std::make_index_sequence<kMaxOperators * kEntries.size()>{});

/// Deleting one withdraws what was registered through it.
using Library = std::unique_ptr<TorchLibraryOpaque, decltype(&aoti_torch_delete_library_object)>;

/// `key` is null for the library that takes schemas.
TorchLibraryHandle open_library(std::list<Library>& libraries, const std::string& space, const char* key) {
  TorchLibraryHandle handle = nullptr;
  TORCH_ERROR_CODE_CHECK(key == nullptr
                             ? aoti_torch_library_init_fragment(space.c_str(), __FILE__, __LINE__, &handle)
                             : aoti_torch_library_init_impl(space.c_str(), key, __FILE__, __LINE__, &handle));
  return libraries.emplace_front(handle, aoti_torch_delete_library_object).get();
}

void register_definition(const ops::Definition& definition, size_t slot, std::list<Library>& libraries) {
  require(slot < kMaxOperators, "{} is one more than the limit of {} operators", definition.full_name(), kMaxOperators);
  slots[slot].definition = &definition;
  for (const Entry entry : kEntries) {
    if (entry == Entry::prepare && !has_weights(definition)) continue;
    slots[slot].parameters[static_cast<size_t>(entry)] = parameters_of(definition, entry);
    const std::string schema = schema_of(definition, entry);
    require(aoti_torch_library_def(open_library(libraries, definition.space, nullptr), schema.c_str()) == 0,
            "PyTorch refused {}::{}: that name may be taken", definition.space, schema);
    using Keys = std::vector<const char*>;
    for (const char* key : entry == Entry::outputs ? Keys({"CompositeImplicitAutograd"}) : Keys({"CPU", "CUDA"})) {
      TORCH_ERROR_CODE_CHECK(
          torch_library_impl(open_library(libraries, definition.space, key), name_of(definition, entry).c_str(),
                             kNumberedCalls[slot * kEntries.size() + static_cast<size_t>(entry)], TORCH_ABI_VERSION));
    }
  }
}

const ops::Registry& registry_of(const std::string& path) {
  void* library = dlopen(path.c_str(), RTLD_NOW | RTLD_LOCAL);
  if (library == nullptr) fail(ErrorKind::file, "cannot load the operator library {}", dlerror());
  const auto operators = reinterpret_cast<const ops::Registry* (*)()>(dlsym(library, "ttfuse_operators"));
  if (operators == nullptr) fail(ErrorKind::file, "{} has no operators, expected it to use TTFUSE_OPERATORS", path);
  return *operators();
}

/// Registers all of a library's operators or none, and returns their names. With no path they are the built-in ones.
std::vector<std::string> load_operators(const std::optional<std::string>& path) {
  static std::mutex mutex;
  static std::vector<std::string> registered;
  static auto& kept = *new std::list<Library>;  // Never destroyed, since PyTorch may go first.
  const std::lock_guard lock(mutex);
  std::vector<std::string> names;
  std::list<Library> libraries;
  for (const ops::Definition& definition : (path ? registry_of(*path) : ops::built_in_operators()).definitions()) {
    require(!std::ranges::contains(registered, definition.full_name()), "{} is already registered",
            definition.full_name());
    register_definition(definition, registered.size() + names.size(), libraries);
    names.push_back(definition.full_name());
  }
  registered.append_range(names);
  kept.splice(kept.end(), libraries);
  return names;
}

}  // namespace

STABLE_TORCH_LIBRARY_FRAGMENT(ttfuse, library) { library.def("load_operators(str? path) -> str[]"); }

STABLE_TORCH_LIBRARY_IMPL(ttfuse, CompositeExplicitAutograd, library) {
  library.impl("load_operators", TORCH_BOX(&load_operators));
}

}  // namespace ttfuse::pytorch
