#!/usr/bin/env bash
# usage: arrays.sh COMPILER [FLAG].. Builds arrays.f90 in the current folder, and runs it as it is and with each mistake.
set -euo pipefail
read -ra khumbu <<<"$(pkg-config --libs khumbu)"
"$@" "$(pkg-config --variable=fortrandir khumbu)"/khumbu{_bindings,}.f90 "$(dirname "$0")/arrays.f90" "${khumbu[@]}" -o arrays
timeout 60 ./arrays

# usage: refused CAUSE MISTAKE..
refused() {
    for mistake in "${@:2}"; do
        if timeout 60 ./arrays "$mistake" 2>said || ! grep -q "^error: buffer $1" said; then
            echo "the mistake \"$mistake\" is not refused with: $1" && cat said && exit 1
        fi
    done
}
refused '"bad" is not contiguous' component complex plane pointer skipping
refused '"bad" is reversed' reversed
refused '"section" cannot change its strides' rebound
refused '"field" cannot change its type or kind' kind type
refused '"field" cannot change its shape' shape
refused '"field" cannot change its bounds' bounds
echo "arrays that do not fit are refused under $*"
