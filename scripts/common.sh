# Sourced by the other scripts: the project's root, and environments made from conda-forge.

root=$(cd "$(dirname "${BASH_SOURCE[0]}")/.." && pwd)

# Prints the first of micromamba, mamba and conda that is on PATH, or fails.
find_conda() {
  command -v micromamba || command -v mamba || command -v conda
}

# fill_environment FOLDER FILE: makes FOLDER anew, unless it was completed from this very FILE.
fill_environment() {
  local folder=$1 file=$2
  cmp -s "$file" "$folder/made-from.yml" && return
  echo "Installing ${file#"$root"/} into ${folder#"$root"/}/" >&2
  rm -rf "$folder"
  "$(find_conda)" env create --quiet --yes --prefix "$folder" --file "$file" >&2
  cp "$file" "$folder/made-from.yml"
}

# Fills .deps/ and prefers its tools. Without conda, CMake finds or fetches the libraries itself.
use_dependencies() {
  if find_conda >/dev/null; then
    fill_environment "$root/.deps" "$root/environment.yml"
  fi
  export PATH="$root/.deps/bin:$PATH"
  if command -v ninja >/dev/null; then
    export CMAKE_GENERATOR=${CMAKE_GENERATOR:-Ninja}
  fi
  export CMAKE_BUILD_PARALLEL_LEVEL=${CMAKE_BUILD_PARALLEL_LEVEL:-$(nproc 2>/dev/null || getconf _NPROCESSORS_ONLN)}
}
