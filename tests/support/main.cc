#include <gtest/gtest.h>

#include <cstdlib>

int main(int argc, char** argv) {
  // Property tests repeat from run to run, unless RC_PARAMS says otherwise.
  setenv("RC_PARAMS", "seed=20260101", 0);
  testing::InitGoogleTest(&argc, argv);
  return RUN_ALL_TESTS();
}
