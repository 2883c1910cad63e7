#include "tests/support/temp_dir.h"

#include <gtest/gtest.h>

#include <cstdlib>
#include <fstream>

namespace emberps {

TempDir::TempDir() {
  std::string pattern = std::filesystem::temp_directory_path() / "emberps-test-XXXXXX";
  EXPECT_NE(mkdtemp(pattern.data()), nullptr);
  path_ = pattern;
}

TempDir::~TempDir() {
  std::error_code ignored;
  std::filesystem::remove_all(path_, ignored);
}

std::string TempDir::Write(const std::string& name, const std::string& content) const {
  std::string file = path_ / name;
  EXPECT_TRUE(std::ofstream(file, std::ios::binary) << content);
  return file;
}

}  // namespace emberps
