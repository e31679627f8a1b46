#include "ttfuse/ops/registry.hpp"

const ttfuse::ops::Registry* ttfuse_operators() { return &ttfuse::ops::built_in_operators(); }
