# shellcheck shell=sh
# The program spends its time waiting, so the module's slow optimisation would gain it nothing.
export CARGO_PROFILE_RELEASE_LTO=off CARGO_PROFILE_RELEASE_OPT_LEVEL=1 CARGO_PROFILE_RELEASE_CODEGEN_UNITS=16
