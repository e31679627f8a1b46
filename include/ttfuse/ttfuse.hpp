// The whole C++ API.
#pragma once

#include "ttfuse/backward.hpp"
#include "ttfuse/compress.hpp"
#include "ttfuse/error.hpp"
#include "ttfuse/import.hpp"
#include "ttfuse/layer.hpp"
#include "ttfuse/layer_file.hpp"
#include "ttfuse/model_files.hpp"
#include "ttfuse/modes.hpp"
#include "ttfuse/quantize.hpp"
#include "ttfuse/scaled_gemm.hpp"
#include "ttfuse/tuner.hpp"
