#include "log.hpp"

#include <array>
#include <atomic>
#include <cstdio>

namespace ttfuse::tensorrt {
namespace {

std::atomic<nvinfer1::ILoggerFinder*> logger_finder{nullptr};

}  // namespace

void set_logger_finder(nvinfer1::ILoggerFinder* finder) noexcept { logger_finder = finder; }

void log_error(const char* source, const char* message) noexcept {
  std::array<char, 2048> text{};  // Not a string, because the error may be a lack of memory.
  std::snprintf(text.data(), text.size(), "%s: %s", source, message);
  nvinfer1::ILoggerFinder* finder = logger_finder;
  if (nvinfer1::ILogger* logger = finder != nullptr ? finder->findLogger() : nullptr) {
    logger->log(nvinfer1::ILogger::Severity::kERROR, text.data());
  } else {
    std::fprintf(stderr, "%s\n", text.data());
  }
}

}  // namespace ttfuse::tensorrt
