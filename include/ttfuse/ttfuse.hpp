// The whole C++ API.
#pragma once

#include "ttfuse/compress.hpp"
#include "ttfuse/error.hpp"
#include "ttfuse/import.hpp"
#include "ttfuse/layer.hpp"
#include "ttfuse/layer_file.hpp"
#include "ttfuse/model_files.hpp"
#include "ttfuse/modes.hpp"
#include "ttfuse/tuner.hpp"
