#pragma once

#include <gmock/gmock.h>

#include "ttfuse/error.hpp"

namespace ttfuse {

template <class Action>
void expect_error(Action action, const std::string& part_of_message) {
  EXPECT_THAT([&] { action(); }, testing::ThrowsMessage<Error>(testing::HasSubstr(part_of_message)));
}

}  // namespace ttfuse
