#!/usr/bin/env bash
# Stands in for rustc, and compiles the kernels without coverage: instrumenting them takes longer
# than all else, and their branches follow the numbers in a file, not its structure.
if [[ ${CARGO_PKG_NAME:-} =~ ^(qkernels|backend-.*)$ ]]; then
    arguments=()
    for argument; do
        [[ $argument == *sancov* || $argument == *sanitizer-coverage* ]] || arguments+=("$argument")
    done
    exec "${arguments[@]}"
fi
exec "$@"
