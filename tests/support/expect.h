// Defines a test assertion for input that must be rejected.
#pragma once

#include <gmock/gmock.h>

#include "base/error.h"

// Expects the statement to throw an InputError whose message contains `text`.
#define EXPECT_REJECTED(statement, text) \
  EXPECT_THAT([&] { statement; },        \
              testing::ThrowsMessage<grappe::InputError>(testing::HasSubstr(text)))
