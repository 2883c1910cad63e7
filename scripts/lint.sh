#!/usr/bin/env bash
# Usage: lint.sh [FILE...]
# Checks those files, or the whole project, and reports every finding before it fails.
set -euo pipefail
root=$(realpath "$(dirname "${BASH_SOURCE[0]}")/..")

if (($# > 0)); then
  tree=build-lint-files
  listing=$(realpath --canonicalize-existing --relative-to="$root" -- "$@")
else
  tree=build-lint
  listing=$(cd "$root" && find . \( -path './build*' -o -name .git -o -name .cache \) -prune -o -type f -printf '%P\n')
fi
cd "$root"

formatted=()
compiled=()
scripts=()
python=()
typed=()
while read -r file; do
  case $file in
    *.cc) formatted+=("$file") compiled+=("$file") ;;
    *.h) formatted+=("$file") ;;
    tests/*.py) python+=("$file") ;;
    *.py | *.pyi) python+=("$file") typed+=("$file") ;;
    *.sh | dev | .ci/run | */postinst | */prerm) scripts+=("$file") ;;
  esac
done < <(sort <<<"$listing")

# clang-tidy needs the compiler's command for every file, and the generated headers, but none of them compiled.
if ((${#compiled[@]} > 0)); then
  scripts/check_tree.sh "${tree#build-}" cmake_object_order_depends_target_emberps_{,standard_,etcd_}proto
fi

# A unity file stands for the sources that it includes. The longest go first, so that no core is left idle at the end.
if [[ $tree == build-lint ]]; then
  mapfile -t unities < <(sed -n 's|^ *"file": "\(.*/Unity/.*\.cxx\)".*|\1|p' "$tree/compile_commands.json")
  included=$(sed -n 's|^#include "\(.*\)"$|\1|p' "${unities[@]}" | xargs -d '\n' realpath --relative-to=. --)
  mapfile -t compiled < <(ls -S "${unities[@]}"; printf '%s\n' "${compiled[@]}" | grep -vxF "$included")
fi

# Prints a file's findings in one piece, and nothing if it has none.
tidy() {
  local output
  output=$(clang-tidy-19 -p "$tree" --quiet "$1" 2>&1) && return
  grep -Ev '^[0-9]+ warnings? generated' <<<"$output"
  return 1
}
export -f tidy
export tree

failed=()
if ((${#formatted[@]} > 0)); then
  echo "clang-format: ${#formatted[@]} files" >&2
  clang-format-19 --dry-run --Werror "${formatted[@]}" || failed+=(clang-format)
fi
mapfile -t product < <(printf '%s\n' "${formatted[@]}" | grep -vE '^(tests/|common/mutex\.h$|$)')
if ((${#product[@]} > 0)) && grep -HnE '^([^/]|/[^/])*std::(\w*mutex|condition_variable\w*)\b' "${product[@]}"; then
  echo "locks: replace these with the types of common/mutex.h, since clang checks no others" >&2
  failed+=("the check of locks")
fi
if ((${#scripts[@]} > 0)); then
  echo "shellcheck: ${#scripts[@]} files" >&2
  shellcheck "${scripts[@]}" || failed+=(shellcheck)
fi
if ((${#python[@]} > 0)); then
  echo "ruff: ${#python[@]} files" >&2
  build/venv/bin/ruff check --quiet "${python[@]}" || failed+=("ruff check")
  build/venv/bin/ruff format --quiet --diff "${python[@]}" || failed+=("ruff format")
fi
if ((${#typed[@]} > 0)); then
  echo "mypy: ${#typed[@]} files" >&2
  build/venv/bin/mypy --no-error-summary "${typed[@]}" || failed+=(mypy)
fi
if ((${#compiled[@]} > 0)); then
  echo "clang-tidy: ${#compiled[@]} files and all that they include" >&2
  printf '%s\0' "${compiled[@]}" | xargs -0 -n 1 -P "$(scripts/jobs.sh)" bash -c 'tidy "$@"' tidy || failed+=(clang-tidy)
fi

if ((${#failed[@]} > 0)); then
  echo "dev: findings by ${failed[*]}" >&2
  exit 1
fi
