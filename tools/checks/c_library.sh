#!/usr/bin/env bash
# Uses the C library as others would: from a copy outside the checkout, by pkg-config and by CMake, as C and as C++,
# and under valgrind. Run it after `cargo xtask c-library`.
#
#   bash tools/checks/c_library.sh QLOWER    the command, whose output the example must match bit for bit
set -euo pipefail
root=$(cd "$(dirname "${BASH_SOURCE[0]}")/../.." && pwd)
# shellcheck source=tools/cross/packages.sh
source "$root/tools/cross/packages.sh"
need_packages cmake:cmake pkg-config:pkg-config valgrind:valgrind c++:g++
qlower=$(realpath "$1")
work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT
cp -r "${CARGO_TARGET_DIR:-$root/target}/c" "$work/moved"
cd "$work"
cp "$root/demo/fashion.qmodel" "$root/demo/pictures/bag.png" .
"$qlower" run fashion.qmodel --input bag.png -o expected.npy >/dev/null

example=moved/share/qlower/example
export PKG_CONFIG_PATH=$work/moved/lib/pkgconfig
read -ra flags <<<"-Wall -Wextra -Wpedantic -Werror $(pkg-config --cflags --libs qlower) -Wl,-rpath,$work/moved/lib"
cc -std=c99 $example/classify.c "${flags[@]}" -o as-c
c++ -std=c++11 -x c++ $example/classify.c "${flags[@]}" -o as-cpp
cmake -S $example -B build -DCMAKE_PREFIX_PATH="$work/moved" >/dev/null
cmake --build build >/dev/null
! ldd build/classify | grep libqlower || fail "qlower::static needs the shared library"

# Ending with status 9 tells its findings from the example's own refusals.
checked=(valgrind --quiet --leak-check=full "--errors-for-leak-kinds=definite,indirect" "--show-leak-kinds=definite,indirect"
    --error-exitcode=9)
for program in ./as-c ./as-cpp build/classify build/classify-shared "${checked[*]} ./as-cpp"; do
    rm -f scores.bin
    $program fashion.qmodel bag.png scores.bin >classes.txt
    head -n 1 classes.txt | grep Bag || fail "$program did not find the bag"
    cmp scores.bin <(tail -c 40 expected.npy) || fail "$program has other bits than the command"
done

head -c 9999 fashion.qmodel >cut.qmodel
for files in "cut.qmodel bag.png" "fashion.qmodel expected.npy"; do
    status=0
    # shellcheck disable=SC2086
    "${checked[@]}" ./as-c $files || status=$?
    [ $status = 1 ] || fail "the example ended with $status on $files"
done

awk '/^```/ { inside = !inside && $0 == "```c"; next } inside' "$root/docs/c.md" >manual.c
cc -std=c99 manual.c "${flags[@]}" -o manual
"${checked[@]}" ./manual
