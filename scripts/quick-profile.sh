# shellcheck shell=sh
# This builds in half the time. It is for the program, which spends its time waiting, and for modules that only tests load.
export CARGO_PROFILE_RELEASE_LTO=off CARGO_PROFILE_RELEASE_OPT_LEVEL=1 CARGO_PROFILE_RELEASE_CODEGEN_UNITS=16
