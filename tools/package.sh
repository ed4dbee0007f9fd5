#!/usr/bin/env bash
# `./dev build`, `package`, `install` and `gpu-kit`: copies Bazel's outputs into trees that run from anywhere.
set -euo pipefail
cd "$(dirname "${BASH_SOURCE[0]}")/.."

capture_header=server/worker/backend/cuda/include/weft/capture.h
python_env=$WEFT_BUILD_ENV/../python3.12
strip=$WEFT_BUILD_ENV/bin/x86_64-conda-linux-gnu-strip

# Usage: place SOURCE TARGET LIB_DIR
# Copies a program or shared library, stripped, and the environment's libraries that it needs.
place() {
  local source=$1 target=$2 lib=$3 name path
  mkdir -p "$(dirname "$target")" "$lib"
  # The toolchain's start-up file has a note that it needs x86-64-v2, for which the loader would
  # refuse an older processor. The code needs only the baseline, as the wheel's tag says. The notes
  # all go, since strip leaves their segment misplaced if only some do.
  "$strip" --strip-unneeded --remove-section='.note.*' -o "$target" "$source"
  chmod 755 "$target"
  "$WEFT_BUILD_ENV/bin/patchelf" --force-rpath \
    --set-rpath "\$ORIGIN/$(realpath --relative-to="$(dirname "$target")" "$lib")" "$target"
  # conda's libraries already look for each other in their own directory.
  env -u LD_LIBRARY_PATH ldd "$source" | while read -r name _ path; do
    path=${path% (*}
    if [[ $path == "$WEFT_BUILD_ENV"/* && ! -e $lib/$name ]]; then
      "$strip" --strip-debug -o "$lib/$name" "$path"
    fi
  done
}

# Usage: place_nvrtc DIRECTORY
# Copies NVRTC, unchanged, with those of CUDA's headers that NVIDIA's licence lets others pass on.
place_nvrtc() {
  local from=$WEFT_CUDA_HOME
  mkdir -p "$1/lib" "$1/include"
  cp --dereference -t "$1/lib" "$from"/lib/libnvrtc.so.13 "$from"/lib/libnvrtc-builtins.so.13.0
  cp -R -t "$1/include" "$from"/include/{cccl,nv,cuComplex.h,cuda_{fp*,bf16.*,awbarrier*,pipeline*}} \
    "$from"/include/{cuda.h,cuda_runtime_api.h,device_types.h,vector_types.h,vector_functions.h}
}

copy_dist() {
  local tree=dist/weft name
  # The lock is held to the script's end, so that two runs in one checkout take turns.
  mkdir -p dist
  exec 9<dist
  flock 9
  rm -rf "$tree"
  for name in weft weftd; do
    place "bazel-bin/programs/$name" "$tree/bin/$name" "$tree/lib"
  done
  for name in weft-worker weft-keeper weft-compile; do
    place "bazel-bin/programs/$name" "$tree/libexec/weft/$name" "$tree/lib"
  done
  place_nvrtc "$tree/libexec/weft/cuda"
  place bazel-bin/programs/libweft.so "$tree/lib/libweft.so" "$tree/lib"
  mkdir "$tree/lib/python"
  for name in bazel-bin/client/python/native/weft_rings.*.so; do
    place "$name" "$tree/lib/python/${name##*/}" "$tree/lib"
    # An extension needs only the libraries that Python's process has.
    "$WEFT_BUILD_ENV/bin/patchelf" --remove-rpath "$tree/lib/python/${name##*/}"
  done
  install -D -m 644 -t "$tree/include/weft" "$capture_header" client/library/include/weft/*.h
  install -D -m 644 -t "$tree/lib/cmake/weft" client/library/weft-config.cmake
  mkdir -p "$tree/share/weft"
  cp -R LICENSE README.md deploy docs examples proto/weft "$tree/share/weft/"
  "$python_env/bin/python" -I -B tools/notices.py "$tree" "$WEFT_BUILD_ENV" "$python_env" \
    >"$tree/share/weft/NOTICES"
  chmod -R a+rX "$tree"
  echo "$tree: $(du -sh "$tree" | cut -f1)"
}

# Usage: install_tree PREFIX
# Each file is replaced, never written over, so a daemon that runs from PREFIX goes on.
install_tree() {
  mkdir -p "$1"
  cp -R --remove-destination --preserve=mode dist/weft/. "$1/"
  echo "installed $1/bin/weft and $1/bin/weftd"
}

pack_tarball() {
  local archive=dist/weft-linux-x86_64.tar.gz
  tar -C dist --owner=0 --group=0 -czf "$archive" weft
  echo "$archive: $(du -h "$archive" | cut -f1)"
}

make_wheel() {
  # An earlier one may have another tag, and then `pip install weft-*.whl` would find two.
  rm -f dist/weft-*.whl
  WEFT_CLIENT_ONLY=0 "$WEFT_LINT_ENV/bin/python" -B -m pip wheel --quiet --no-index \
    --no-build-isolation --no-deps --wheel-dir dist .
  du -h dist/weft-*.whl
}

# Usage: add_with_data KIT PROGRAM
# Copies a program and its Bazel `data` to the paths that they have in the repository.
add_with_data() {
  local kit=$1 runfiles=bazel-bin/$2.runfiles/weft file
  find -L "$runfiles" -type f -printf '%P\n' | while read -r file; do
    if [[ -e $kit/$file ]]; then
      continue
    elif [[ -x $runfiles/$file ]] && cmp -s -n 4 "$runfiles/$file" <(printf '\177ELF'); then
      place "$runfiles/$file" "$kit/$file" "$kit/dist/weft/lib"
    else
      mkdir -p "$(dirname "$kit/$file")"
      cp --dereference "$runfiles/$file" "$kit/$file"
    fi
  done
}

# Usage: build_gpu_kit [BAZEL_PATTERN]...
build_gpu_kit() {
  local kit=dist/weft-gpu-kit archive=dist/weft-gpu-kit.tar.xz query labels=() label program size
  query=$(./dev bazel query "attr(tags, '[\\[ ]gpu[,\\]]', kind(cc_test, set(${*:-//...})))")
  if [[ $query ]]; then mapfile -t labels <<<"$query"; fi
  ./dev bazel build //:programs //client/python/native //bench:all_runners //tests/soak "${labels[@]}"
  copy_dist

  rm -rf "$kit"
  mkdir -p "$kit/dist" "$kit/programs"
  cp -R dist/weft "$kit/dist/"
  # The kit uses the toolkit of the machine that it runs on.
  rm -rf "$kit/dist/weft/libexec/weft/cuda"
  git ls-files -z examples docs deploy README.md pytest.ini client/python tests/python 'bench/*.py' \
    bench/programs bench/checked_kernels.cu bench/solvers/heat_openmp.cc |
    xargs -0 cp --parents --target-directory="$kit"
  cp tools/gpu_kit_run.sh "$kit/run"
  ln -sr "$kit"/dist/weft/bin/* "$kit"/dist/weft/libexec/weft/* "$kit/programs/"
  ./dev bazel cquery --output=files //bench:all_runners | while read -r program; do
    place "$program" "$kit/${program#*/bin/}" "$kit/dist/weft/lib"
  done
  place bazel-bin/tests/soak/soak "$kit/tests/soak/soak" "$kit/dist/weft/lib"
  touch "$kit/tests.txt"
  for label in "${labels[@]}"; do
    program=${label#//}
    program=${program/://}
    add_with_data "$kit" "$program"
    echo "$program" >>"$kit/tests.txt"
  done

  tar -C dist -cf - weft-gpu-kit | "$WEFT_BENCH_ENV/bin/xz" -3 -T0 >"$archive.part"
  mv "$archive.part" "$archive"
  rm -rf "$kit"
  size=$(stat -c %s "$archive")
  echo "$archive: $((size >> 20)) MiB, ${#labels[@]} test programs"
  if ((size >= 50 << 20)); then
    echo "dev: the kit must stay under 50 MiB" >&2
    exit 1
  fi
}

case $1 in
  build)
    ./dev bazel build //:programs //client/python/native
    copy_dist
    ;;
  package)
    make_wheel
    pack_tarball
    ;;
  install) install_tree "$2" ;;
  gpu-kit) build_gpu_kit "${@:2}" ;;
esac
