// No exception may cross into TensorRT: a failure is a message in its log, and a null or non-zero result.
#pragma once

#include <NvInferRuntime.h>

#include <exception>

namespace ttfuse::tensorrt {

void set_logger_finder(nvinfer1::ILoggerFinder* finder) noexcept;

/// To TensorRT's logger, or with none to the standard error.
void log_error(const char* source, const char* message) noexcept;

template <class Result, class Work>
Result guarded(const char* source, Result on_failure, const Work& work) noexcept {
  try {
    return work();
  } catch (const std::exception& error) {
    log_error(source, error.what());
  } catch (...) {
    log_error(source, "an exception that is no std::exception");
  }
  return on_failure;
}

}  // namespace ttfuse::tensorrt
