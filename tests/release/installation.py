"""A version as `cmake --install` leaves it for a C++ user."""

import subprocess
import tempfile
from pathlib import Path

from processes import output_of

BUILD_TIMEOUT_S = 900


class Installation:
    def __init__(self, source, prefix):
        self.prefix = prefix
        self.programs = prefix / "bin"
        output_of("cmake", "--install", source / "build", "--prefix", prefix)

    def build(self, project):
        """Builds a CMake project that finds this installation, and returns the folder of its programs."""
        folder = Path(tempfile.mkdtemp(dir=self.prefix.parent))
        options = [f"-DCMAKE_PREFIX_PATH={self.prefix}", "-DCMAKE_UNITY_BUILD=ON"]
        # Without the new tags, LD_LIBRARY_PATH cannot put another version's library in the place of this one's.
        options.append("-DCMAKE_EXE_LINKER_FLAGS=-Wl,--disable-new-dtags")
        output_of("cmake", "-S", project, "-B", folder, "-G", "Ninja", *options)
        subprocess.run(["cmake", "--build", folder], check=True, timeout=BUILD_TIMEOUT_S)
        return folder
