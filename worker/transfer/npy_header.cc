#include "worker/transfer/npy_header.h"

#include <filesystem>
#include <fstream>
#include <sstream>

#include "absl/strings/match.h"
#include "common/text.h"
#include "worker/transfer/fields.h"

namespace emberps {

bool LooksLikeNpy(const std::string& path) {
  std::error_code unreadable;
  std::string start(6, '\0');
  return std::filesystem::is_regular_file(path, unreadable) && std::ifstream(path).read(start.data(), 6) &&
         start == "\x93NUMPY";
}

// The magic, the version and a length are followed by a Python dict, which ends with a newline.
absl::StatusOr<SafetensorsHeader> ReadNpyHeader(std::istream& file, uint64_t file_bytes) {
  constexpr size_t kLengthAt = 8;
  std::string text(4096, '\0');
  file.read(text.data(), std::ssize(text));
  file.clear();
  const size_t start = kLengthAt + (text[6] == 1 ? 2 : 4);
  const size_t end = text.find('\n', start);
  if (end == std::string::npos) return BadInput("its .npy header is damaged");
  const std::string dict = text.substr(start, end - start);

  SafetensorsHeader::Tensor weights = {.shape = {0, 0}, .end = file_bytes - end - 1};
  for (const auto& [code, dtype] : {std::pair("'<f2'", "F16"), {"'<f4'", "F32"}, {"'<f8'", "F64"}}) {
    if (absl::StrContains(dict, absl::StrCat("'descr': ", code))) weights.dtype = dtype;
  }
  std::istringstream shape(dict.substr(dict.rfind('(') + 1));
  char comma = 0;
  char close = 0;
  if (weights.dtype.empty() || !(shape >> weights.shape[0] >> comma >> weights.shape[1] >> close) || close != ')') {
    return BadInput("it must hold floats of shape (rows, dim), but holds ",
                    Quoted(dict.substr(0, dict.rfind('}') + 1)));
  }
  if (!absl::StrContains(dict, "'fortran_order': False"))
    return BadInput("it is stored by columns; save numpy.ascontiguousarray of the array");
  return SafetensorsHeader{.tensors = {{"weights", weights}}, .bytes = end + 1};
}

}  // namespace emberps
